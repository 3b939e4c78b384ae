// Package leveldb is a store in a log-structured merge tree, on Pebble. It
// serves the <levelDB> element of activemq.xml, with files of its own: lock,
// and Pebble's in pebble/. The key "t" has the format's version. That becomes 2
// with the first payload of over 256 KiB, which is stored in pieces.
package leveldb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/dirlock"
	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/internal/ledger"
	"github.com/petrel/petrel/broker/store/internal/pebblekv"
	"github.com/petrel/petrel/broker/store/internal/term"
)

// Subdirectory holds Pebble's files. Where letter case does not count, its
// LOCK would otherwise be the directory's lock.
const Subdirectory = "pebble"

// Config describes a store. Only Dir is required.
type Config struct {
	// Dir holds the files. It is created if need be.
	Dir string
	// CacheSize [indexCacheSize] is the memory for caching, in bytes: 32 MiB.
	CacheSize int64
	// Reserve is the free disk space below which the store reports itself full: 256 MiB.
	Reserve int64
	// Standby makes Acquire wait for a directory that another broker holds,
	// instead of failing with store.ErrInUse.
	Standby bool
	// Logger hears of trouble in the background: slog.Default().
	Logger *slog.Logger
}

// Engine is a store's directory. It implements store.Engine.
type Engine struct {
	config Config
	lock   dirlock.Dir
	files  vfs.FS
}

// New returns the engine for a directory, which it first touches in Acquire.
func New(config Config) *Engine {
	config.CacheSize = cmp.Or(config.CacheSize, 32<<20)
	config.Reserve = cmp.Or(config.Reserve, 256<<20)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &Engine{config: config, lock: dirlock.Dir{Path: config.Dir, Standby: config.Standby, Logger: config.Logger}, files: vfs.Default}
}

// Acquire locks the directory and recovers the store.
func (e *Engine) Acquire(ctx context.Context) (store.Store, error) {
	if e.config.Dir == "" || e.config.CacheSize < 0 || e.config.Reserve < 0 {
		return nil, errors.New("leveldb: it needs a directory, and its sizes cannot be negative")
	}
	if err := disk.MakeDir(e.config.Dir); err != nil {
		return nil, fmt.Errorf("leveldb: %w", err)
	}
	if err := e.refuseForeign(); err != nil {
		return nil, err
	}
	var s *database
	err := e.lock.Acquire(ctx, func(lock *dirlock.Lock) error {
		s = &database{Term: term.New(), config: e.config, lock: lock, ledger: ledger.New(), stop: make(chan struct{})}
		if err := e.open(s); err != nil {
			return errors.Join(fmt.Errorf("leveldb in %s: %w", e.config.Dir, err), s.closeFiles())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.live.Store(s.ledger.Live)
	s.measure()
	s.background.Go(s.watch)
	return s, nil
}

func (e *Engine) refuseForeign() error {
	entries, err := os.ReadDir(e.config.Dir)
	for _, entry := range entries {
		if name := entry.Name(); name == "store-version.txt" || strings.HasSuffix(name, ".index") || name == "db.data" {
			return fmt.Errorf("%s belongs to ActiveMQ or to another kind of store: use an empty directory, "+
				"and move the messages with `petrel migrate` or `petrel export`", filepath.Join(e.config.Dir, name))
		}
	}
	return err
}

func (e *Engine) open(s *database) (err error) {
	path := filepath.Join(e.config.Dir, Subdirectory)
	if err := disk.MakeDir(path); err != nil {
		return err
	}
	s.pebbleLock, err = pebble.LockDirectory(path, e.files)
	if err != nil {
		if _, cannotOpen := errors.AsType[*fs.PathError](err); cannotOpen {
			return err
		}
		return store.ErrInUse
	}
	options := pebblekv.Options(e.files, e.config.CacheSize, e.config.Logger)
	options.Lock = s.pebbleLock
	// Opening for writing rewrites files, so the format is checked before that.
	readOnly := options.Clone()
	readOnly.ReadOnly = true
	if db, err := pebble.Open(path, readOnly); err == nil {
		s.ledger, err = pebblekv.Load(db)
		if err := errors.Join(err, db.Close()); err != nil {
			return err
		}
	} else if !errors.Is(err, pebble.ErrDBDoesNotExist) {
		return err
	}
	s.db, err = pebble.Open(path, options)
	return err
}

// Status implements store.Engine.
func (e *Engine) Status() store.Status { return e.lock.Status("leveldb") }

// Close does nothing: the engine keeps nothing open between terms.
func (e *Engine) Close() error { return nil }
