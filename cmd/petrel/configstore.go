package main

import (
	"cmp"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/leveldb"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/replicated"
	"github.com/petrel/petrel/broker/store/sqlstore"
)

func (f *brokerFlags) storeIsFromFile() bool { return f.Config != "" && f.Store == "" }

// storeOf returns the engine that --store names, or else the file. It is not acquired yet.
func (f *brokerFlags) storeOf(file *config.File, standby bool) (store.Engine, error) {
	use := storeUse{dataDir: file.Broker.DataDir, brokerName: file.Broker.Name, standby: standby, log: file.Broker.Logger}
	if !f.storeIsFromFile() {
		return f.engine(use)
	}
	if f.Lease != 0 {
		return nil, errors.New("--lease goes with --store; in the file, <lease-database-locker> does the same")
	}
	described := file.Store
	if f.given() && described.Kind != config.StoreReplicated {
		return nil, errNotReplicated
	}
	use.standby = standby || described.Standby
	switch described.Kind {
	case config.StoreJournal:
		described.Journal.Standby, described.Journal.Logger = use.standby, use.log
		return journal.New(described.Journal), nil
	case config.StoreLevelDB:
		return leveldb.New(leveldb.Config{Dir: described.Dir, CacheSize: described.CacheSize, Standby: use.standby, Logger: use.log}), nil
	case config.StoreSQL:
		settings, _, err := f.sqlConfig(described.SQL, use)
		return sqlstore.New(settings), err
	case config.StoreReplicated:
		return f.node(nodeConfig(described, use.log))
	}
	return memory.New(), nil
}

// neighbours returns the chosen store, which is zero if it has no directory, and warns of the others near it.
func (f *brokerFlags) neighbours(file *config.File) (chosen localStore, others []localStore) {
	if f.storeIsFromFile() {
		if file.Store.Kind != config.StoreSQL {
			chosen = localStore{string(file.Store.Kind), file.Store.Dir}
		}
	} else if kind, dir, ok := f.local(file.Broker.DataDir); ok {
		chosen = localStore{kind, dir}
	}
	dataDirs := []string{f.Data}
	if f.Data == "" {
		dataDirs = []string{broker.DefaultDataDir, config.DefaultDataDir}
	}
	if f.Config != "" {
		dataDirs = append(dataDirs, filepath.Dir(file.Broker.DataDir)) // without the broker's name
	}
	others = otherStores(chosen, dataDirs)
	for _, other := range others {
		file.Broker.Logger.Warn("another store is nearby, and this broker does not serve its messages; `petrel export` and `import` move them", "dir", other.dir)
	}
	return chosen, others
}

// checkStore lets the engine judge the file's settings while their line is known.
func (f *brokerFlags) checkStore(described config.Store) (notes []string, err error) {
	use := storeUse{log: slog.New(slog.DiscardHandler)}
	switch {
	case described.Kind == config.StoreSQL && described.SQL.URL != "":
		_, notes, err = f.sqlConfig(described.SQL, use)
	case described.Kind == config.StoreReplicated:
		_, err = f.node(nodeConfig(described, use.log))
	}
	return notes, err
}

func nodeConfig(described config.Store, log *slog.Logger) replicated.Config {
	c := described.Cluster
	return replicated.Config{
		Dir: described.Dir, Bind: c.Bind, Hostname: c.Hostname, Replicas: c.Replicas, SecurityToken: string(c.SecurityToken), Logger: log,
		ZooKeeper: replicated.ZooKeeper{
			Address: strings.Join(c.ZooKeeperAddresses, ","), Path: c.ZooKeeperPath,
			Password: string(c.ZooKeeperPassword), SessionTimeout: c.ZooKeeperTimeout,
		},
	}
}

func (f storeChoice) sqlConfig(described config.SQL, use storeUse) (sqlstore.Config, []string, error) {
	database, notes, err := sqlstore.ParseURL(string(described.URL))
	if err != nil {
		return sqlstore.Config{}, nil, err
	}
	database.User = cmp.Or(described.User, database.User)
	database.Password = cmp.Or(string(described.Password), database.Password, f.StorePassword)
	settings := sqlstore.Config{
		Database: database, SkipCreateTables: described.SkipCreateTables || use.existing, Lease: described.Lease, KeepAlive: described.KeepAlive,
		BrokerName: use.brokerName, Standby: use.standby, Logger: use.log,
	}
	return settings, notes, settings.Validate()
}
