package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/leveldb"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/replicated"
	"github.com/petrel/petrel/broker/store/sqlstore"
	"github.com/petrel/petrel/internal/suggest"
)

// The stores that have a directory, by default the one of this name in --data.
const (
	journalStore    = "journal"
	levelDBStore    = "leveldb"
	replicatedStore = "replicated"
)

var localStores = []string{journalStore, levelDBStore, replicatedStore}

// storeFlags choose a broker's store.
type storeFlags struct {
	storeChoice
	clusterFlags
}

func (f *storeFlags) engine(use storeUse) (store.Engine, error) {
	use.cluster = &f.clusterFlags
	return f.storeChoice.engine(use)
}

// storeChoice names a store.
type storeChoice struct {
	Store         string
	StorePassword string
	Lease         time.Duration
}

func (f *storeChoice) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.Store, "store", "", "The `STORE`: journal (the default), leveldb or replicated, with :DIR to keep it outside --data; "+
		"memory; or a jdbc: URL of MySQL, MariaDB or PostgreSQL.")
	envFlag(flags, &f.StorePassword, "store-password", "PETREL_STORE_PASSWORD", "The database's `PASSWORD`, if it is not in the URL.")
	flags.DurationVar(&f.Lease, "lease", 0, "Lock the database with a lease of this `TIME`, not with an open transaction.")
}

// storeUse is what a command needs of its store.
type storeUse struct {
	dataDir, brokerName string
	standby             bool
	// existing refuses to make a new store.
	existing bool
	// cluster is nil for a command that works on a stopped node's copy.
	cluster *clusterFlags
	log     *slog.Logger
}

// local returns the kind and directory of a store that has one.
func (f storeChoice) local(dataDir string) (kind, dir string, ok bool) {
	kind, dir, _ = strings.Cut(cmp.Or(f.Store, journalStore), ":")
	kind = strings.ToLower(kind)
	return kind, cmp.Or(dir, filepath.Join(dataDir, kind)), slices.Contains(localStores, kind)
}

func (f storeChoice) engine(use storeUse) (store.Engine, error) {
	kind, dir, isLocal := f.local(use.dataDir)
	isSQL := !isLocal && strings.Contains(f.Store, ":")
	if f.Lease != 0 && !isSQL {
		return nil, errors.New("--lease is for a store in a database")
	}
	if kind != replicatedStore && use.cluster != nil && use.cluster.given() {
		return nil, errNotReplicated
	}
	if _, err := os.Stat(dir); isLocal && use.existing && err != nil {
		return nil, fmt.Errorf("there is no %s store: %w", kind, err)
	}
	switch {
	case kind == journalStore:
		return journal.New(journal.Config{Dir: dir, Standby: use.standby, Logger: use.log}), nil
	case kind == levelDBStore:
		return leveldb.New(leveldb.Config{Dir: dir, Standby: use.standby, Logger: use.log}), nil
	case kind == replicatedStore && use.cluster == nil:
		return replicated.Stopped(dir), nil
	case kind == replicatedStore:
		return use.cluster.node(replicated.Config{Dir: dir, Logger: use.log})
	case isSQL:
		return f.sqlEngine(use)
	case kind != "memory":
		return nil, fmt.Errorf("unknown store %q%s: it must be journal, leveldb, replicated, memory or a jdbc: URL",
			kind, suggest.Hint(kind, append([]string{"memory"}, localStores...)))
	case use.standby:
		return nil, errors.New("the memory store ends with its broker, so nothing else can use it")
	}
	return memory.New(), nil
}

func (f storeChoice) sqlEngine(use storeUse) (store.Engine, error) {
	database, notes, err := sqlstore.ParseURL(f.Store)
	if err != nil {
		return nil, err
	}
	for _, note := range notes {
		use.log.Warn(note)
	}
	database.Password = cmp.Or(database.Password, f.StorePassword)
	config := sqlstore.Config{
		Database: database, SkipCreateTables: use.existing, Lease: f.Lease,
		BrokerName: use.brokerName, Standby: use.standby, Logger: use.log,
	}
	return sqlstore.New(config), config.Validate()
}
