package commit

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/store"
)

// submitter is the state of the goroutine that hands batches to the store.
type submitter struct {
	wake      chan struct{}
	lazy      *time.Timer
	lazyArmed bool
	linger    lingerer
	// refused says that the store had no room for the last batch. A store says so before Submit returns.
	refused bool
	// underWay counts the batches that the store has, for a clean stop.
	underWay                     sync.WaitGroup
	underWayCost, underWayMemory int64
}

func (s *submitter) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run submits batches until Config.Stopped is closed, and then what is still
// gathered. It and all else in this file run without the lock.
func (p *Pipeline[A, S]) Run() {
	var lost <-chan struct{}
	if p.config.Store != nil {
		lost = p.config.Store.Lost()
	}
	for {
		select {
		case <-p.wake:
			for again := true; again; {
				began := time.Now()
				again = p.submitGathered(false) && p.waitForSenders(time.Since(began))
			}
		case <-lost:
			lost = nil
			p.owner.Locked(func() { p.owner.Fail(p.store.Err()) })
		case <-p.config.Stopped:
			p.finish()
			return
		}
	}
}

func (p *Pipeline[A, S]) finish() {
	p.lazy.Stop()
	if p.config.Store != nil {
		p.submitGathered(true)
	}
	p.underWay.Wait()
	if p.config.Store == nil && p.store != nil {
		if err := p.store.Close(); err != nil {
			p.config.Log.Warn("the temporary store did not close", "error", err)
		}
	}
}

// submitGathered reports whether it submitted a small batch that senders wait for.
func (p *Pipeline[A, S]) submitGathered(last bool) bool {
	var b *batch[A, S]
	p.owner.Locked(func() { b = p.takeGathered(last) })
	if b == nil {
		return false
	}
	small := b.sync && len(b.steps) > 0 && b.cost < smallCommit
	b.encode()
	p.underWay.Add(1)
	if p.store == nil && !p.acquire() {
		p.underWay.Done()
		return false
	}
	if !p.submit(b) {
		p.submitWhenThereIsRoom(b)
		return false
	}
	return small
}

// takeGathered has the lock. It returns nil if no batch is to leave now.
func (p *Pipeline[A, S]) takeGathered(last bool) *batch[A, S] {
	b := p.next
	if b.isEmpty() {
		p.turns.startBatch(p.pace.limit)
		return nil
	}
	due := b.urgent || p.turns.anyoneWaits()
	// A store that takes batches without blocking must not build up a queue of them.
	busy := p.underWayCost >= p.pace.limit
	if !last && (!due || busy) || p.stalled || !p.owner.Seal() {
		return nil
	}
	p.linger.company, p.linger.waiting = 0, false
	b.left = time.Now()
	p.unfinished = append(p.unfinished, b)
	p.notePending()
	p.underWayCost += b.cost
	p.underWayMemory += b.memory
	p.next = p.newBatch(b.number + 1)
	p.turns.startBatch(p.pace.limit)
	return b
}

// submit reports whether the store had room. If so, b may be reused at any moment.
func (p *Pipeline[A, S]) submit(b *batch[A, S]) bool {
	b.submitted, p.refused = time.Now(), false
	p.store.Submit(&b.batch, b.done)
	return !p.refused
}

// acquire opens the temporary store. Until it can, that store counts as full, which
// holds up only the sends that need it. It reports false if the Pipeline stopped first.
func (p *Pipeline[A, S]) acquire() bool {
	for first := true; ; first = false {
		s, err := p.config.Engine.Acquire(context.Background())
		if err == nil {
			p.owner.Locked(func() { p.store, p.usage.Full, p.stalled = s, false, false })
			return true
		}
		if first {
			p.config.Log.Error("the temporary store cannot be opened, so the backlogs that need it wait", "error", err)
			p.owner.Locked(p.stall)
		}
		select {
		case <-p.config.Stopped:
			return false
		case <-time.After(time.Second):
		}
	}
}

// complete is called by the store.
func (p *Pipeline[A, S]) complete(b *batch[A, S], err error) {
	defer p.underWay.Done()
	took := time.Since(b.submitted)
	var usage store.Usage
	if err == nil {
		usage = p.store.Usage()
	}
	p.owner.Locked(func() {
		if err != nil {
			p.owner.Fail(err)
			return
		}
		p.completed, p.usage, p.stalled = b.number, usage, false
		if b.sync {
			p.synced = b.number
			p.latency.observe(took)
		}
		p.unfinished = slices.DeleteFunc(p.unfinished, func(other *batch[A, S]) bool { return other == b })
		p.notePending()
		p.unapplied -= b.payload
		p.underWayCost -= b.cost
		p.underWayMemory -= b.memory
		p.config.Ledger.Release(memory.Batches, b.memory)
		p.pace.observe(b.cost, b.sync, took)
		p.linger.company = len(b.steps) + len(p.next.steps)
		if p.next.urgent || p.turns.anyoneWaits() {
			p.signal() // the next batch may have been held back for this one
		}
		p.owner.Complete(b.arrivals, b.steps)
		p.recycle(b)
	})
}
