package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/sqlstore"
)

// stoppedStore is a store that no broker is using: the one that serve would
// open with the same flags.
type stoppedStore struct {
	placeFlags
	storeChoice
	// brokerName is known once a file has been resolved.
	brokerName string
}

func (c *stoppedStore) bind(flags *pflag.FlagSet) {
	c.placeFlags.bind(flags)
	c.storeChoice.bind(flags)
}

func warnings(std streams) *slog.Logger {
	return slog.New(slog.NewTextHandler(std.err, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// resolve returns the same store without the file. A database is described apart.
func (c stoppedStore) resolve() (stoppedStore, *config.SQL, error) {
	if c.Config == "" {
		c.Data = cmp.Or(c.Data, broker.DefaultDataDir)
		return c, nil, nil
	}
	file, err := config.Load(c.Config, config.Options{
		Properties: c.Define, DataDir: c.Data, Logger: slog.New(slog.DiscardHandler),
		SkipStore: c.Store != "", SkipPorts: true, SkipConsole: true, SkipPlugins: true, TLS: broker.TLS{Config: &tls.Config{}},
	})
	if err != nil {
		return c, nil, usageError{err}
	}
	c.Data, c.brokerName = file.Broker.DataDir, file.Broker.Name
	switch {
	case c.Store != "":
	case file.Store.Kind == config.StoreSQL:
		c.Store = string(config.StoreSQL)
		return c, &file.Store.SQL, nil
	default:
		c.Store = string(file.Store.Kind) + ":" + file.Store.Dir
	}
	return c, nil, nil
}

func (c stoppedStore) open(std streams, existing bool) (store.Engine, error) {
	c, database, err := c.resolve()
	if err != nil {
		return nil, err
	}
	use := storeUse{dataDir: c.Data, existing: existing, log: warnings(std)}
	if database != nil {
		settings, _, err := c.sqlConfig(*database, use)
		return sqlstore.New(settings), err
	}
	if kind, _, _ := c.local(c.Data); kind == "memory" {
		return nil, errors.New("the memory store ends with its broker, so nothing else can use it")
	}
	return c.engine(use)
}

func (c stoppedStore) with(ctx context.Context, std streams, existing bool, work func(store.Store) error) error {
	return c.withEngine(ctx, std, existing, func(_ store.Engine, s store.Store) error { return work(s) })
}

func (c stoppedStore) withEngine(ctx context.Context, std streams, existing bool, work func(store.Engine, store.Store) error) error {
	engine, err := c.open(std, existing)
	if err != nil {
		return usageError{err}
	}
	defer engine.Close()
	s, err := engine.Acquire(ctx)
	if err != nil {
		return err
	}
	return errors.Join(work(engine, s), s.Close())
}

// journal returns nil if the store is of another kind.
func (c stoppedStore) journal(std streams) (*journal.Config, error) {
	c, _, err := c.resolve()
	if kind, dir, _ := c.local(c.Data); err == nil && kind == journalStore {
		return &journal.Config{Dir: dir, Logger: warnings(std)}, nil
	}
	return nil, err
}
