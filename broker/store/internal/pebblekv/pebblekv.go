// Package pebblekv lays a store's contents out as keys in Pebble, for the leveldb
// store and for each node of the replicated one. Keys that start with 'a' are
// left to the engine.
package pebblekv

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

const memTableSize = 8 << 20

// Options returns the options to open a database with. A commit that fails panics.
func Options(files vfs.FS, cacheSize int64, log *slog.Logger) *pebble.Options {
	return &pebble.Options{
		FS: files, Logger: logger{log},
		// Pebble takes the memtables out of the cache: the one in use, and one that is flushed or kept for reuse.
		CacheSize: cacheSize + 2*memTableSize,
		// Named, so that a newer Pebble does not upgrade the files unasked. From
		// this version on, a damaged write-ahead log is told from a torn one.
		FormatMajorVersion: pebble.FormatWALSyncChunks,
		MemTableSize:       memTableSize,
		EventListener: &pebble.EventListener{
			BackgroundError: func(err error) { log.Error("the store's upkeep failed", "error", err) },
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				log.Error("the store is damaged", "file", info.Path, "error", info.Details)
			},
		},
	}
}

// Load reads the summary of a store, and refuses a newer format.
func Load(from pebble.Reader) (*ledger.Ledger, error) {
	l := ledger.New()
	_, err := Get(from, []byte{TotalsKey}, func(data []byte) error { return l.Decode(data, FormatVersion) })
	if err != nil {
		return nil, err
	}
	return l, errors.Join(
		each(from, []byte{listKey}, func(_, data []byte) error { return l.RestoreList(data) }),
		each(from, []byte{valueKey}, func(key, data []byte) error {
			space, name, _ := bytes.Cut(key, []byte{0})
			l.Values[ledger.ValueKey{Space: string(space), Name: string(name)}] = ledger.Value{Size: int64(len(data))}
			return nil
		}))
}

// NewBatch returns an indexed batch for about so many bytes of payloads. A large
// one gets its room at once, since to grow is to copy.
func NewBatch(db *pebble.DB, size int) *pebble.Batch {
	if size < 1<<20 {
		return db.NewIndexedBatch()
	}
	return db.NewIndexedBatchWithSize(size + size/8)
}

// Apply writes operations to an indexed batch. Unless that commits, the ledger is wrong.
func Apply(indexed *pebble.Batch, l *ledger.Ledger, ops []store.Op) error {
	tx := transaction{indexed, l}
	if err := l.Apply(tx, ops); err != nil {
		return err
	}
	return tx.writeTotals()
}

// Reclaim removes a slice of a dropped list. If it fails, the ledger is wrong.
func Reclaim(db *pebble.DB, l *ledger.Ledger) error {
	changes := db.NewIndexedBatch()
	if err := errors.Join(l.Reclaim(transaction{changes, l}), Apply(changes, l, nil)); err != nil {
		return err
	}
	return errors.Join(changes.Commit(pebble.NoSync), changes.Close())
}

// ReadSnapshot is store.Snapshotter's, on a reader that does not change. It
// fails once usable does, so that an export does not hold up a Close.
func ReadSnapshot(from pebble.Reader, usable func() error, read func(store.Snapshot) error) error {
	l, err := Load(from)
	if err != nil {
		return err
	}
	return read(snapshot{from, usable, l.Catalog(), l.Spaces()})
}

type snapshot struct {
	from    pebble.Reader
	usable  func() error
	catalog store.Catalog
	spaces  []string
}

func (s snapshot) Catalog() (store.Catalog, error) { return s.catalog, s.usable() }

func (s snapshot) Spaces() ([]string, error) { return s.spaces, s.usable() }

func (s snapshot) Scan(query store.Query) ([]store.Entry, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	return Scan(s.from, query)
}

func (s snapshot) Values(space string, visit func(name string, value []byte) error) error {
	if err := s.usable(); err != nil {
		return err
	}
	return Values(s.from, space, visit)
}

// Values is store.Store's.
func Values(from pebble.Reader, space string, visit func(name string, value []byte) error) error {
	return each(from, keyOfValue(ledger.ValueKey{Space: space}), func(name, data []byte) error {
		return visit(string(name), bytes.Clone(data))
	})
}

type logger struct{ log *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return. The engine turns the panic into the end of its term.
func (l logger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
