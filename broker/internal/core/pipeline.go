package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	// gatherLimit is how much may wait for a store before senders wait too.
	gatherLimit = 8 << 20
	// lazyDelay is how long acks wait for a batch to ride along with.
	lazyDelay = 5 * time.Millisecond
	lazyOps   = 8192
	stepBytes = 128
)

// pipeline is the group commit: it gathers operations while the store works on
// the batch before, and carries out what follows from each batch in order. All
// that is staged without releasing the lock lands in one atomic batch.
type pipeline struct {
	core   *Core
	engine store.Engine // acquired at first need, if store is nil
	wake   chan struct{}
	lazy   *time.Timer
	// underWay counts submitted batches, for a clean stop.
	underWay sync.WaitGroup
	lingerer lingerer
	// refused says that the store had no room for the last batch, which no later one may pass.
	refused bool

	store     store.Store
	next      *commit
	spare     []*commit
	lazyArmed bool
	// Batches are numbered from 1.
	completed, synced uint64
	// staged counts operations, so that a caller can tell whether it added any.
	staged uint64
	// unapplied is the payload bytes that usage does not show yet.
	unapplied int64
	usage     store.Usage
}

// commit is one batch and what waits for it.
type commit struct {
	number   uint64
	batch    store.Batch
	adds     []stagedAdd
	arrivals []arrival
	steps    []step
	// bytes is the memory it pins, and payload what it adds to the store.
	bytes, payload int64
	urgent, sync   bool
	done           func(error)

	// Reused space for the operations to point into.
	lists    []store.ListID
	messages []store.Message
	heads    []byte
}

// stagedAdd is an AddMessage that is encoded later, without the lock.
type stagedAdd struct {
	op, firstList, endList int
	msg                    *message.Message
	deadline               int64
}

// arrival puts a message in a backlog once its batch is done.
type arrival struct {
	backlog *backlog
	msg     *message.Message
	seq     uint64
	band    uint8
	place   place
}

// step is a receipt to give, or else a function to call, once its batch is done.
type step struct {
	conn  *Conn
	token Token
	err   error
	call  func()
}

func (c *Core) startPipeline(s store.Store, engine store.Engine) *pipeline {
	p := &pipeline{core: c, store: s, engine: engine, wake: make(chan struct{}, 1)}
	p.next = p.newCommit(1)
	if s != nil {
		p.usage = s.Usage()
	}
	p.lazy = time.AfterFunc(time.Hour, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		p.lazyArmed = false
		p.hurry()
	})
	p.lazy.Stop()
	c.workers.Go(p.run)
	return p
}

func (p *pipeline) newCommit(number uint64) *commit {
	if last := len(p.spare) - 1; last >= 0 {
		cm := p.spare[last]
		p.spare, cm.number = p.spare[:last], number
		return cm
	}
	cm := &commit{number: number}
	cm.done = func(err error) {
		if errors.Is(err, store.ErrFull) {
			p.refused = true
		} else {
			p.complete(cm, err)
		}
	}
	return cm
}

func (cm *commit) empty() bool {
	return !cm.sync && len(cm.batch.Ops)+len(cm.arrivals)+len(cm.steps) == 0
}

func (p *pipeline) idle() bool { return p.next.empty() && p.completed+1 == p.next.number }

// hurry submits what is gathered as soon as the store is free.
func (p *pipeline) hurry() {
	if p.next.urgent || p.next.empty() {
		return
	}
	p.next.urgent = true
	p.signal()
}

func (p *pipeline) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// needSync makes the gathered batch, and so all before it, durable.
func (p *pipeline) needSync() {
	p.next.sync = true
	p.hurry()
}

func (p *pipeline) stage(op store.Op) {
	cm := p.next
	cm.batch.Ops = append(cm.batch.Ops, op)
	p.staged++
	switch {
	case cm.urgent:
	case len(cm.batch.Ops) >= lazyOps:
		p.hurry()
	case !p.lazyArmed:
		p.lazyArmed = true
		p.lazy.Reset(lazyDelay)
	}
}

// stageValue puts a value, or deletes it if its Data is nil.
func (p *pipeline) stageValue(v store.Value) {
	kind := store.PutValue
	if v.Data == nil {
		kind = store.DeleteValue
	}
	p.next.bytes += int64(len(v.Data)) + stepBytes
	p.stage(store.Op{Kind: kind, Value: &v})
}

// stageAdd enters a message in a list. Lists staged in a row share one body.
func (p *pipeline) stageAdd(key store.Key, m *message.Message, deadline int64) {
	cm := p.next
	cm.lists = append(cm.lists, key.List)
	if n := len(cm.adds); n > 0 && cm.adds[n-1].op == len(cm.batch.Ops)-1 && cm.batch.Ops[cm.adds[n-1].op].Key.Seq == key.Seq {
		cm.adds[n-1].endList++
		return
	}
	cm.adds = append(cm.adds, stagedAdd{len(cm.batch.Ops), len(cm.lists) - 1, len(cm.lists), m, deadline})
	size := m.Size()
	cm.bytes += size + message.Overhead
	cm.payload += size
	p.unapplied += size
	p.stage(store.Op{Kind: store.AddMessage, Key: store.Key{Band: key.Band, Seq: key.Seq}})
	p.hurry()
}

func (p *pipeline) stageArrival(a arrival) {
	p.next.arrivals = append(p.next.arrivals, a)
	if a.place != stored {
		p.next.bytes += a.msg.Weight()
	}
	p.hurry()
}

func (p *pipeline) stageStep(s step) {
	p.next.steps = append(p.next.steps, s)
	p.next.bytes += stepBytes
	p.hurry()
	if p.lingerer.waiting && len(p.next.steps) == p.lingerer.company {
		p.signal()
	}
}

// drain releases the lock until the store shows all that has been staged.
func (p *pipeline) drain() error {
	last := p.next.number
	if p.next.empty() {
		last--
	}
	p.hurry()
	return p.core.unlockUntil(func() bool { return p.completed >= last })
}

// flush is drain, and it is durable too.
func (p *pipeline) flush() error {
	p.needSync()
	return p.drain()
}

func (p *pipeline) used() int64 { return p.usage.Live + p.unapplied }

// refreshUsage asks the store, since no batch is about to.
func (p *pipeline) refreshUsage() {
	if p.store != nil && p.idle() {
		p.usage = p.store.Usage()
	}
}

// fits reports whether the disk can take so many bytes and still have room for
// acks. Moving a message that the broker already has needs no more than that.
func (p *pipeline) fits(size int64) bool {
	return p.usage.Room == 0 || p.unapplied+size < p.usage.Room
}

// run is the only caller of Submit. It starts without the lock.
func (p *pipeline) run() {
	c := p.core
	var lost <-chan struct{}
	if p.engine == nil {
		lost = p.store.Lost()
	}
	for {
		select {
		case <-p.wake:
			for again := true; again; {
				began := time.Now()
				again = p.submitGathered(false) && p.linger(time.Since(began))
			}
		case <-lost:
			lost = nil
			c.lock()
			p.fail(p.store.Err())
			c.dispatchAndUnlock()
		case <-c.stopped:
			p.finish()
			return
		}
	}
}

func (p *pipeline) finish() {
	p.lazy.Stop()
	if p.engine == nil {
		p.submitGathered(true)
	}
	p.underWay.Wait()
	if p.engine != nil && p.store != nil {
		if err := p.store.Close(); err != nil {
			p.core.log.Warn("the temporary store did not close", "error", err)
		}
	}
}

// submitGathered reports whether it submitted a small batch that senders wait for.
func (p *pipeline) submitGathered(evenLazy bool) bool {
	c := p.core
	c.mu.Lock()
	cm := p.next
	if cm.empty() || !cm.urgent && !evenLazy || p.refused || c.panicked {
		c.mu.Unlock()
		return false
	}
	small := cm.sync && len(cm.steps) > 0 && cm.bytes < smallCommit
	p.lingerer.company, p.lingerer.waiting = 0, false
	if p == c.disk {
		c.producers.stageChanged(p)
	}
	p.next = p.newCommit(cm.number + 1)
	if cm.bytes >= gatherLimit {
		c.progress.Broadcast()
	}
	c.mu.Unlock()

	cm.encode()
	p.underWay.Add(1)
	if p.store == nil {
		if err := p.acquire(); err != nil {
			cm.done(err)
			return false
		}
	}
	if p.store.Submit(&cm.batch, cm.done); p.refused {
		p.resubmit(cm)
		return false
	}
	return small
}

// resubmit tries a batch again until the disk has room for it. Meanwhile sends
// are parked and nothing is confirmed, but what is stored is still delivered. It
// runs without the lock.
func (p *pipeline) resubmit(cm *commit) {
	c := p.core
	c.log.Error("the disk has no room at all, so nothing is confirmed until it has", "temporary", p.engine != nil)
	c.mu.Lock()
	p.usage.Full, p.usage.Room = true, 1
	c.mu.Unlock()
	for p.refused {
		select {
		case <-c.stopped:
			p.underWay.Done()
			return
		case <-time.After(parkedPoll):
		}
		p.refused = false
		p.store.Submit(&cm.batch, cm.done)
	}
}

// acquire opens the temporary store. Until it can, that store counts as full, which
// parks only the sends that need it. It runs without the lock.
func (p *pipeline) acquire() error {
	c := p.core
	for first := true; ; first = false {
		s, err := p.engine.Acquire(context.Background())
		c.mu.Lock()
		if p.usage.Full = err != nil; err == nil {
			p.store = s
		}
		c.mu.Unlock()
		if err == nil {
			return nil
		}
		if first {
			c.log.Error("the temporary store cannot be opened, so the backlogs that need it wait", "error", err)
		}
		select {
		case <-c.stopped:
			return err
		case <-time.After(time.Second):
		}
	}
}

// encode runs without the lock: the messages are immutable.
func (cm *commit) encode() {
	cm.batch.Lazy = !cm.sync
	cm.messages = append(cm.messages[:0], make([]store.Message, len(cm.adds))...)
	var producer message.ProducerID
	var producerText string
	for i, add := range cm.adds {
		if add.msg.ID.Producer != producer {
			producer, producerText = add.msg.ID.Producer, add.msg.ID.Producer.String()
		}
		start := len(cm.heads)
		cm.heads = add.msg.AppendHead(cm.heads)
		cm.messages[i] = store.Message{
			Lists: cm.lists[add.firstList:add.endList], Head: cm.heads[start:], Body: add.msg.Body,
			Deadline: add.deadline, Producer: producerText, ProducerSeq: add.msg.ID.Sequence,
		}
		cm.batch.Ops[add.op].Message = &cm.messages[i]
	}
}

// complete is called by the store, without the lock.
func (p *pipeline) complete(cm *commit, err error) {
	defer p.underWay.Done()
	c := p.core
	var usage store.Usage
	if err == nil {
		usage = p.store.Usage()
	}
	c.lock()
	defer c.dispatchAndUnlock()
	if err != nil {
		p.fail(err)
	}
	if c.err != nil {
		return
	}
	p.completed, p.usage = cm.number, usage
	p.unapplied -= cm.payload
	p.lingerer.company = len(cm.steps) + len(p.next.steps)
	if cm.sync {
		p.synced = cm.number
	}
	for _, a := range cm.arrivals {
		a.backlog.arriveStaged(a)
	}
	c.spaceFreed()
	// A client that is told of its send can count on the deliveries having left first.
	c.dispatch()
	for _, s := range cm.steps {
		if s.call != nil {
			s.call()
			continue
		}
		s.conn.receiptsDue--
		s.conn.emit(Event{Kind: Receipt, Token: s.token, Err: s.err})
	}
	p.spare = append(p.spare, cm.reset())
	c.progress.Broadcast()
}

func (cm *commit) reset() *commit {
	if cap(cm.heads) > gatherLimit {
		cm.heads = nil
	}
	*cm = commit{
		done:     cm.done,
		batch:    store.Batch{Ops: emptied(cm.batch.Ops)},
		adds:     emptied(cm.adds),
		arrivals: emptied(cm.arrivals),
		steps:    emptied(cm.steps),
		messages: emptied(cm.messages),
		lists:    cm.lists[:0],
		heads:    cm.heads[:0],
	}
	return cm
}

func (p *pipeline) fail(err error) {
	if p.core.err == nil {
		p.core.log.Error("the store failed, so this broker stops serving", "temporary", p.engine != nil, "error", err)
	}
	p.core.stop(fmt.Errorf("%w: the store failed: %w", ErrClosed, err))
}

// emptied returns s for reuse, without its references, unless it has grown large.
func emptied[T any](s []T) []T {
	if cap(s) > 1<<15 {
		return nil
	}
	clear(s)
	return s[:0]
}
