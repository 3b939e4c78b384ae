package replicated

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/pebblekv"
	tenure "github.com/petrel/petrel/broker/store/internal/term"
)

const (
	// pipelineDepth is how many batches are under way at once. More would make
	// each one smaller, and so cost more syncs.
	pipelineDepth = 2
	maxBatchSize  = 1 << 30
)

var errDeposed = fmt.Errorf("%w: this node is no longer the cluster's master", store.ErrLockLost)

// view is the half of store.Store that reads.
type view struct {
	*tenure.Term
	state *state
	// from is state.read, or stands in for it.
	from func(func(pebble.Reader) error) error
}

func (v view) read(action func(pebble.Reader) error) error {
	if err := v.Usable(); err != nil {
		return err
	}
	return v.from(action)
}

func (v view) Catalog() (store.Catalog, error) {
	v.state.ledgerMu.Lock()
	defer v.state.ledgerMu.Unlock()
	return v.state.ledger.Catalog(), v.Usable()
}

func (v view) Spaces() ([]string, error) {
	v.state.ledgerMu.Lock()
	defer v.state.ledgerMu.Unlock()
	return v.state.ledger.Spaces(), v.Usable()
}

func (v view) Scan(query store.Query) (entries []store.Entry, err error) {
	err = v.read(func(from pebble.Reader) error {
		entries, err = pebblekv.Scan(from, query)
		return err
	})
	for i := range entries {
		// The other nodes have the message, and this one is rebuilt from them.
		if damage := entries[i].Damage; damage != nil && !errors.Is(damage, store.ErrUnreadable) {
			entries[i].Damage = fmt.Errorf("this node's copy %w: %w", store.ErrUnreadable, damage)
		}
	}
	return entries, err
}

func (v view) ReadSnapshot(read func(store.Snapshot) error) error {
	return v.read(func(from pebble.Reader) error { return pebblekv.ReadSnapshot(from, v.Usable, read) })
}

func (v view) Values(space string, visit func(name string, value []byte) error) error {
	return v.read(func(from pebble.Reader) error { return pebblekv.Values(from, space, visit) })
}

// term is a master's store. It lasts no longer than one Raft term.
type term struct {
	view
	node *node
	// id marks the term's entries in the log.
	id, raftTerm uint64
	// slots has an element for each batch that Submit has not waited for.
	slots chan struct{}

	// callbackMu is held while callbacks run, which keeps them in order.
	callbackMu sync.Mutex
	pendingMu  sync.Mutex
	pending    []func(error)
	underWay   sync.WaitGroup
}

type proposal struct {
	term *term
	data []byte
}

func newTerm(n *node, raftTerm uint64) *term {
	s := n.replica.state
	return &term{view: view{tenure.New(), s, s.read}, node: n, id: newID(), raftTerm: raftTerm, slots: make(chan struct{}, pipelineDepth-1)}
}

// begin commits an empty batch, after which the state holds every earlier one.
func (t *term) begin(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { t.abort(ctx.Err()) })()
	return store.Apply(t)
}

func (t *term) Submit(batch *store.Batch, done func(error)) {
	t.underWay.Add(1)
	t.pendingMu.Lock()
	t.pending = append(t.pending, done)
	t.pendingMu.Unlock()
	if err := t.propose(batch); err != nil {
		t.abort(err)
	}
}

func (t *term) propose(batch *store.Batch) error {
	if err := t.Usable(); err != nil {
		return err
	}
	// An entry that cannot be applied would stop every node.
	for i := range batch.Ops {
		if err := batch.Ops[i].Validate(); err != nil {
			return err
		}
	}
	data := encodeBatch(t.id, batch)
	if len(data) > maxBatchSize {
		return fmt.Errorf("a batch of %d bytes is over the replicated store's limit of %d", len(data), maxBatchSize)
	}
	select {
	case t.node.proposals <- proposal{t, data}:
	case <-t.Lost():
		return t.Err()
	}
	select {
	case t.slots <- struct{}{}:
		return nil
	case <-t.Lost():
		return t.Err()
	}
}

// confirm completes the oldest batch, which has been applied.
func (t *term) confirm() {
	if t.Err() != nil || !t.completeOldest(nil) {
		return
	}
	select {
	case <-t.slots:
	case <-t.Lost():
	}
}

// abort ends the term. The batches under way may still be committed by the next master.
func (t *term) abort(cause error) {
	for cause = t.Fail(cause); t.completeOldest(cause); {
	}
}

func (t *term) completeOldest(err error) bool {
	t.callbackMu.Lock()
	defer t.callbackMu.Unlock()
	t.pendingMu.Lock()
	// Once one batch has failed, no later one may succeed.
	if len(t.pending) == 0 || err == nil && t.Err() != nil {
		t.pendingMu.Unlock()
		return false
	}
	done := t.pending[0]
	t.pending[0], t.pending = nil, t.pending[1:]
	t.pendingMu.Unlock()
	done(err)
	t.underWay.Done()
	return true
}

func (t *term) Usage() store.Usage {
	return store.Usage{Live: t.state.live.Load(), Disk: t.node.onDisk.Load(), Full: t.node.full.Load(), MaxBatch: maxBatchSize}
}

// Close leaves the node in its cluster, and leading if it was.
func (t *term) Close() error {
	if t.End() {
		t.underWay.Wait()
	}
	return nil
}
