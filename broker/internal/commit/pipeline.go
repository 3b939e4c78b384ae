// Package commit is the broker's group commit. A Pipeline gathers operations while
// its store works on the batch before, bounds each batch, lets clients take turns
// at it, and reports in order what was waiting for each.
//
// A Pipeline has no lock of its own. Its methods expect the Owner's lock, unless
// they say otherwise, and all that is staged in one hold of that lock lands in
// one atomic batch.
package commit

import (
	"iter"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	// lazyDelay is how long acks wait for a batch to ride along with.
	lazyDelay = 5 * time.Millisecond
	// lazyOps is how many of them leave without waiting that long.
	lazyOps = 8192
)

// Owner is who stages work. Two kinds of thing can wait for a batch: arrivals (A),
// which put a message in its place, and steps (S), such as receipts.
type Owner[A, S any] interface {
	// Locked runs f with the lock. The Pipeline calls the other methods inside it.
	Locked(f func())
	// Seal may stage the last operations of a batch that is about to leave. If it
	// returns false, what is staged cannot be trusted and never leaves.
	Seal() bool
	// Complete carries out what waited for a batch. It must not keep the slices.
	Complete(arrivals []A, steps []S)
	// Fail says that the store is broken. The Owner then closes Config.Stopped.
	Fail(err error)
}

// Config is what a Pipeline is made from.
type Config struct {
	// Store is where batches go, and its caller closes it. If it is nil, the
	// Pipeline acquires Engine at first need, and closes that Store.
	Store  store.Store
	Engine store.Engine
	Ledger *memory.Ledger
	Log    *slog.Logger
	// Stopped ends Run when it is closed.
	Stopped <-chan struct{}
}

// Pipeline is the group commit of one store.
type Pipeline[A, S any] struct {
	config Config
	owner  Owner[A, S]
	store  store.Store
	space

	// next is being gathered, and unfinished have left but are not done.
	next       *batch[A, S]
	unfinished []*batch[A, S]
	spare      sync.Pool
	// Batches are numbered from 1.
	completed, synced uint64
	// ops and cost count all that was ever staged, and writes the operations other than removals.
	ops, writes uint64
	cost        int64

	latency Latency
	pending pendingBatch

	pace  pace
	turns turns
	submitter
}

// New returns a Pipeline, which submits nothing until Run is called.
func New[A, S any](config Config, owner Owner[A, S]) *Pipeline[A, S] {
	p := &Pipeline[A, S]{config: config, owner: owner, store: config.Store}
	p.wake = make(chan struct{}, 1)
	p.next = p.newBatch(1)
	p.RefreshUsage()
	p.pace = newPace(config.Ledger.Limit(), p.usage.MaxBatch)
	p.lazy = time.AfterFunc(time.Hour, func() {
		owner.Locked(func() {
			p.lazyArmed = false
			p.Hurry()
		})
	})
	p.lazy.Stop()
	return p
}

// Store returns the store to read from. It is nil until an Engine has been acquired.
func (p *Pipeline[A, S]) Store() store.Store { return p.store }

// Gathering is the number of the batch that takes what is staged now.
func (p *Pipeline[A, S]) Gathering() uint64 { return p.next.number }

// Latest is the number of the last batch that has anything in it.
func (p *Pipeline[A, S]) Latest() uint64 {
	if p.next.isEmpty() {
		return p.next.number - 1
	}
	return p.next.number
}

// Completed is the number of the last batch that a scan can see.
func (p *Pipeline[A, S]) Completed() uint64 { return p.completed }

// UnappliedRemovals yields the seqs whose removal from one band of a list is staged, and may not show in a scan yet.
func (p *Pipeline[A, S]) UnappliedRemovals(list store.ListID, band uint8) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, b := range append(slices.Clip(p.unfinished), p.next) {
			for i := range b.batch.Ops {
				op := &b.batch.Ops[i] // not a copy, since encode may be setting its Message
				if op.Kind == store.RemoveEntry && op.Key.List == list && op.Key.Band == band && !yield(op.Key.Seq) {
					return
				}
			}
		}
	}
}

// Synced is the number of the last batch that is known to be durable.
func (p *Pipeline[A, S]) Synced() uint64 { return p.synced }

// IsIdle reports whether the store has done all that was staged, and nobody waits to stage more.
func (p *Pipeline[A, S]) IsIdle() bool { return p.completed == p.Latest() && p.turns.isEmpty() }

// Hurry submits what is gathered as soon as the store is free.
func (p *Pipeline[A, S]) Hurry() {
	if !p.next.urgent && !p.next.isEmpty() {
		p.next.urgent = true
		p.signal()
	}
}

// NeedSync makes the gathered batch, and so all before it, durable.
func (p *Pipeline[A, S]) NeedSync() {
	p.next.sync = true
	p.Hurry()
}

// Stage adds an operation, which leaves with the next batch or within lazyDelay.
func (p *Pipeline[A, S]) Stage(op store.Op) {
	b := p.next
	b.batch.Ops = append(b.batch.Ops, op)
	p.ops++
	var size int64
	if op.Kind != store.RemoveEntry {
		p.writes++
		size = op.Size()
	}
	if op.Kind == store.AddMessage || op.Kind == store.PutValue {
		p.addPayload(size)
	}
	p.count(opCost+size, opMemory+size)
	switch {
	case b.urgent:
	case len(b.batch.Ops) >= lazyOps:
		p.Hurry()
	case !p.lazyArmed:
		p.lazyArmed = true
		p.lazy.Reset(lazyDelay)
	}
}

// StageValue puts a value, or deletes it if its Data is nil.
func (p *Pipeline[A, S]) StageValue(v store.Value) {
	kind := store.PutValue
	if v.Data == nil {
		kind = store.DeleteValue
	}
	p.Stage(store.Op{Kind: kind, Value: &v})
}

// StageAdd enters a message in a list. Lists that are staged in a row, with one
// seq and band, share one body. The message is encoded later, without the lock.
func (p *Pipeline[A, S]) StageAdd(key store.Key, m *message.Message, deadline int64) {
	b := p.next
	p.ops++
	p.writes++
	b.lists = append(b.lists, key.List)
	if b.joinLastAdd(key) {
		p.count(opCost, listMemory)
		return
	}
	b.adds = append(b.adds, add{op: len(b.batch.Ops), firstList: len(b.lists) - 1, endList: len(b.lists), msg: m, deadline: deadline})
	b.batch.Ops = append(b.batch.Ops, store.Op{Kind: store.AddMessage, Key: store.Key{Band: key.Band, Seq: key.Seq}})
	size := m.Size()
	p.addPayload(size)
	head := size - int64(len(m.Body))
	p.count(opCost+size, opMemory+addMemory+head+b.pin(m))
	p.Hurry()
}

// StageArrival has the arrival of m reported once the gathered batch is done.
func (p *Pipeline[A, S]) StageArrival(arrival A, m *message.Message) {
	p.next.arrivals = append(p.next.arrivals, arrival)
	pinned := p.next.pin(m)
	p.count(followUpCost+pinned, followUpMemory+pinned)
	p.Hurry()
}

// StageStep has a step reported once the gathered batch is done. An early step
// depends on nothing but completed batches and removals that were given to
// StandAlone, so it need not wait for a batch that the disk has no room for.
func (p *Pipeline[A, S]) StageStep(step S, early bool) {
	b := p.next
	b.steps, b.early = append(b.steps, step), append(b.early, early)
	p.count(followUpCost, followUpMemory)
	p.Hurry()
	if p.linger.waiting && len(b.steps) == p.linger.company {
		p.signal()
	}
}

// count adds to the gathered batch's cost, and charges the memory that it keeps.
func (p *Pipeline[A, S]) count(cost, bytes int64) {
	p.cost += cost
	p.next.cost += cost
	p.next.memory += bytes
	p.config.Ledger.Charge(memory.Batches, bytes)
}

// Mark is a point in the staging, from which to measure a request.
type Mark struct {
	batch, ops, writes uint64
	cost               int64
}

// Mark returns the present point.
func (p *Pipeline[A, S]) Mark() Mark { return Mark{p.next.number, p.ops, p.writes, p.cost} }

// ChangedSince reports whether any operation has been staged since a mark.
func (p *Pipeline[A, S]) ChangedSince(mark Mark) bool { return p.ops != mark.ops }

// IsWithin reports whether the batch of a mark is still being gathered, and has grown by less than a cost.
func (p *Pipeline[A, S]) IsWithin(mark Mark, cost int64) bool {
	return mark.batch == p.next.number && p.cost-mark.cost < cost
}

// Memory is what the Pipeline has charged for the batches that are not done.
func (p *Pipeline[A, S]) Memory() int64 { return p.next.memory + p.underWayMemory }

// Uncharged is the memory that is kept besides: the store's own, and the unused room of the gathered batch.
func (p *Pipeline[A, S]) Uncharged() int64 {
	return store.MemoryOf(p.store) + max(p.next.room()-p.next.memory, 0)
}
