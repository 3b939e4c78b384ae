package replicated

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/dirlock"
	"github.com/petrel/petrel/broker/store/internal/pebblekv"
	tenure "github.com/petrel/petrel/broker/store/internal/term"
)

// Stopped returns the store of a node that is not running, to verify, export or
// import. A member of a cluster can only be read, and shows all that its log
// holds, committed or not. An empty directory can be written, which counts
// from Close on: the node that starts on it founds a cluster with those contents.
func Stopped(dir string) store.Engine {
	// Only the defaults are wanted: a stopped node has no peers.
	config, _ := Config{Dir: dir}.complete()
	return stoppedEngine{config}
}

type stoppedEngine struct{ config Config }

func (e stoppedEngine) Status() store.Status {
	return store.Status{Kind: kind, Location: e.config.Dir, Role: store.Standby}
}

func (stoppedEngine) Close() error { return nil }

func (e stoppedEngine) Acquire(context.Context) (store.Store, error) {
	s := &stoppedStore{}
	if err := s.open(e.config); err != nil {
		return nil, errors.Join(fmt.Errorf("replicated store in %s: %w", e.config.Dir, err), s.release())
	}
	return s, nil
}

type stoppedStore struct {
	view
	lock    *dirlock.Lock
	replica *replica

	mu sync.Mutex
	// tail is the entries that the state lacks. They must not reach it, since
	// the cluster may yet replace them.
	tail *pebble.Batch

	// draft names the state of a node that had none.
	draft   string
	written bool
}

func (s *stoppedStore) open(config Config) (err error) {
	s.lock, err = lockDir(config.Dir)
	if err != nil {
		return err
	}
	s.replica, err = openReplica(config, osMedium(config.Dir))
	if err != nil {
		return err
	}
	r := s.replica
	if r.state == nil {
		return s.prepareToFound(config)
	}
	s.view = view{tenure.New(), r.state, s.readTail}
	tail := pebblekv.NewBuffer(r.state.db, r.state.ledger)
	entries, err := r.Log.Entries(r.start.Index+1, r.Last()+1, math.MaxUint64)
	if err == nil && len(entries) > 0 {
		err = stage(tail, entries)
	}
	if err == nil {
		s.tail, err = tail.Uncommitted()
	}
	return err
}

// prepareToFound gives a node with no data an empty state. The node founds a
// cluster only in Close, and only if something was written: merely looking at a
// wiped node must not make a founder of it.
func (s *stoppedStore) prepareToFound(config Config) (err error) {
	if damaged, err := damagedCopies(config.Dir); err != nil || len(damaged) > 0 {
		return errors.Join(err, errors.New("the node's data was damaged, and is not rebuilt yet"))
	}
	s.draft, err = s.replica.buildState(func(*pebble.DB) error { return nil })
	if err != nil {
		return err
	}
	draft, err := openState(s.replica.files, filepath.Join(s.replica.path, s.draft), config.Logger, true)
	if err == nil {
		s.view = view{tenure.New(), draft, draft.read}
	}
	return err
}

func (s *stoppedStore) readTail(action func(pebble.Reader) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return action(s.tail)
}

func (s *stoppedStore) Submit(batch *store.Batch, done func(error)) {
	err := s.Usable()
	if err == nil {
		err = guarded(func() error { return s.write(batch.Ops) })
		if err != nil {
			err = s.Fail(err)
		}
	}
	done(err)
}

func (s *stoppedStore) write(ops []store.Op) error {
	if s.tail != nil {
		return errors.New("this node belongs to a cluster, so only its master can write; import into an empty directory")
	}
	s.state.ledgerMu.Lock()
	defer s.state.ledgerMu.Unlock()
	s.written = true
	changes := s.state.db.NewIndexedBatch()
	if err := pebblekv.Apply(changes, s.state.ledger, ops); err != nil {
		return err
	}
	return errors.Join(changes.Commit(pebble.NoSync), changes.Close())
}

func (s *stoppedStore) Usage() store.Usage {
	s.state.ledgerMu.Lock()
	defer s.state.ledgerMu.Unlock()
	return store.Usage{Live: s.state.ledger.Live}
}

func (s *stoppedStore) Close() (err error) {
	if !s.End() {
		return nil
	}
	if s.tail == nil {
		err = s.closeDraft()
	}
	return errors.Join(err, s.release())
}

func (s *stoppedStore) closeDraft() error {
	if !s.written || s.Err() != nil {
		return errors.Join(s.state.close(), s.replica.removeState(s.draft))
	}
	first, err := s.replica.writeFounding(s.state.db, "")
	if err := errors.Join(err, s.state.db.Flush(), s.state.close()); err != nil {
		return err
	}
	return s.replica.install(s.draft, first)
}

func (s *stoppedStore) release() (err error) {
	if s.tail != nil {
		err = s.tail.Close()
	}
	if s.replica != nil {
		err = errors.Join(err, s.replica.close())
	}
	if s.lock != nil {
		s.lock.Release()
	}
	return err
}
