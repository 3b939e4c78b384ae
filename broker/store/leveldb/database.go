package leveldb

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/dirlock"
	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/internal/ledger"
	"github.com/petrel/petrel/broker/store/internal/pebblekv"
	"github.com/petrel/petrel/broker/store/internal/term"
)

// watchEvery is how often lazy batches are synced, and the lock and space looked at.
const watchEvery = 500 * time.Millisecond

// maxBatchSize leaves room below the 4 GiB that Pebble takes in one batch.
const maxBatchSize = 3 << 30

// database is one term.
type database struct {
	*term.Term
	config     Config
	lock       *dirlock.Lock
	pebbleLock *pebble.Lock

	// openMu is shared while db is used, and held to close it.
	openMu sync.RWMutex
	db     *pebble.DB

	writeMu  sync.Mutex
	ledger   *ledger.Ledger
	unsynced bool

	live, onDisk atomic.Int64
	full         atomic.Bool
	stop         chan struct{}
	background   sync.WaitGroup
}

// use runs an action while the term is usable.
func (s *database) use(action func() error) error {
	s.openMu.RLock()
	defer s.openMu.RUnlock()
	if err := s.Usable(); err != nil {
		return err
	}
	return action()
}

// exclusive is use for an action that needs the ledger.
func (s *database) exclusive(action func() error) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	return s.use(action)
}

func (s *database) Submit(batch *store.Batch, done func(error)) {
	done(s.exclusive(func() error {
		return s.failOn(func() error { return s.write(batch) })
	}))
}

// failOn ends the term if a write fails, which Pebble reports with a panic.
func (s *database) failOn(write func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			err = s.Fail(fmt.Errorf("leveldb in %s: %w", s.config.Dir, err))
		}
	}()
	if err := s.lock.Check(); err != nil {
		return err
	}
	return write()
}

func (s *database) write(batch *store.Batch) error {
	if len(batch.Ops) == 0 && (batch.Lazy || !s.unsynced) {
		return nil
	}
	var size int64
	for i := range batch.Ops {
		size += batch.Ops[i].Size()
	}
	changes := pebblekv.NewBatch(s.db, int(size))
	if err := pebblekv.Apply(changes, s.ledger, batch.Ops); err != nil {
		return err
	}
	if err := changes.Commit(&pebble.WriteOptions{Sync: !batch.Lazy}); err != nil {
		return err
	}
	s.unsynced = batch.Lazy
	s.live.Store(s.ledger.Live)
	return changes.Close()
}

func (s *database) watch() {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-tick.C:
		}
		if store.Apply(s) != nil || s.reclaim(time.Now().Add(watchEvery/2)) != nil {
			return
		}
		s.measure()
	}
}

// reclaim removes the entries of dropped lists for a while, and lets batches in between.
func (s *database) reclaim(until time.Time) (err error) {
	for more := true; more && err == nil && time.Now().Before(until); {
		err = s.exclusive(func() error {
			more = len(s.ledger.Dropping) > 0
			if !more {
				return nil
			}
			defer func() { s.live.Store(s.ledger.Live) }()
			return s.failOn(func() error { return pebblekv.Reclaim(s.db, s.ledger) })
		})
	}
	return err
}

func (s *database) measure() {
	s.onDisk.Store(int64(s.db.Metrics().DiskSpaceUsage()))
	free, err := disk.OS{Path: s.config.Dir}.Free()
	s.full.Store(err == nil && free < s.config.Reserve)
	if err == nil {
		s.lock.NoteFree(free)
	}
}

func (s *database) Catalog() (catalog store.Catalog, err error) {
	err = s.exclusive(func() error { catalog = s.ledger.Catalog(); return nil })
	return catalog, err
}

func (s *database) Spaces() (spaces []string, err error) {
	err = s.exclusive(func() error { spaces = s.ledger.Spaces(); return nil })
	return spaces, err
}

func (s *database) Scan(query store.Query) (entries []store.Entry, err error) {
	err = s.use(func() error {
		snapshot := s.db.NewSnapshot()
		defer snapshot.Close()
		entries, err = pebblekv.Scan(snapshot, query)
		return err
	})
	return entries, err
}

func (s *database) Values(space string, visit func(name string, value []byte) error) error {
	return s.use(func() error { return pebblekv.Values(s.db, space, visit) })
}

func (s *database) ReadSnapshot(read func(store.Snapshot) error) error {
	return s.use(func() error {
		snapshot := s.db.NewSnapshot()
		defer snapshot.Close()
		return pebblekv.ReadSnapshot(snapshot, s.Usable, read)
	})
}

func (s *database) Usage() store.Usage {
	return store.Usage{Live: s.live.Load(), Disk: s.onDisk.Load(), Full: s.full.Load(), MaxBatch: maxBatchSize}
}

// Close relies on Pebble to sync its log as it closes.
func (s *database) Close() error {
	if !s.End() {
		return nil
	}
	close(s.stop)
	s.background.Wait()
	s.openMu.Lock()
	defer s.openMu.Unlock()
	defer s.lock.Release()
	return s.closeFiles()
}

func (s *database) closeFiles() (err error) {
	if s.db != nil {
		err = s.db.Close()
	}
	if s.pebbleLock != nil {
		err = errors.Join(err, s.pebbleLock.Close())
	}
	return err
}
