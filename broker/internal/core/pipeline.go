package core

import (
	"fmt"

	"github.com/petrel/petrel/broker/internal/commit"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// pipeline joins a Core to the group commit of one store.
type pipeline struct {
	*commit.Pipeline[arrival, step]
	core      *Core
	temporary bool
	// backgroundTurn is where background work last got its turn.
	backgroundTurn commit.Mark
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

// startPipeline takes a store, or else an engine to acquire at first need.
func (c *Core) startPipeline(s store.Store, engine store.Engine) *pipeline {
	p := &pipeline{core: c, temporary: s == nil}
	p.Pipeline = commit.New(commit.Config{Store: s, Engine: engine, Ledger: c.ledger, Log: c.log, Stopped: c.stopped}, p)
	c.workers.Go(p.Run)
	return p
}

// Locked takes the lock.
func (p *pipeline) Locked(f func()) {
	p.core.lock()
	defer p.core.dispatchAndUnlock()
	f()
}

// Seal stores producers' windows with the messages that they cover.
func (p *pipeline) Seal() bool {
	c := p.core
	if !p.temporary && !c.panicked {
		c.producers.StageChanged()
		c.keys.StageChanged()
	}
	return !c.panicked
}

// Complete puts a batch's messages in their backlogs, and gives its receipts.
func (p *pipeline) Complete(arrivals []arrival, steps []step) {
	c := p.core
	if c.err != nil {
		return
	}
	for _, a := range arrivals {
		a.backlog.arriveStaged(a)
	}
	c.spaceFreed()
	// A client that is told of its send can count on the deliveries having left first.
	c.dispatch()
	for _, s := range steps {
		if s.call != nil {
			s.call()
			continue
		}
		s.conn.receiptsDue--
		s.conn.emit(Event{Kind: Receipt, Token: s.token, Err: s.err})
	}
	c.progress.Broadcast()
}

// Fail ends the term.
func (p *pipeline) Fail(err error) {
	if p.core.err == nil {
		p.core.log.Error("the store failed, so this broker stops serving", "temporary", p.temporary, "error", err)
	}
	p.core.stop(fmt.Errorf("%w: the store failed: %w", ErrClosed, err))
}

// afterBatch calls f, with the lock, once the gathered batch is done and the receipts staged so far are given.
func (p *pipeline) afterBatch(f func()) { p.StageStep(step{call: f}, false) }

// unlockUntilApplied releases the lock until the store shows all that has been staged.
func (p *pipeline) unlockUntilApplied() error {
	last := p.Latest()
	p.Hurry()
	return p.core.unlockUntil(func() bool { return p.Completed() >= last })
}

// unlockUntilSynced releases the lock until all that has been staged is durable.
func (p *pipeline) unlockUntilSynced() error {
	p.NeedSync()
	return p.unlockUntilApplied()
}

// unlockUntilCalled releases the lock until a ticket is called or the Core stops.
func (p *pipeline) unlockUntilCalled(client *commit.Client, ticket *commit.Ticket) error {
	c := p.core
	c.unlocked(func() {
		select {
		case <-ticket.Ready():
		case <-c.stopped:
		}
	})
	p.Leave(client, ticket)
	c.progress.Broadcast() // Settle waits for the line to empty
	return c.err
}

// unlockWhileBusy holds background work back until a batch has room for more of it.
func (p *pipeline) unlockWhileBusy() error {
	if p.HasRoom(0) || p.IsWithin(p.backgroundTurn, backgroundShare) || p.core.err != nil {
		return p.core.err
	}
	if p.IsStalled() {
		return p.unlockUntilApplied()
	}
	err := p.unlockUntilCalled(nil, p.Join(nil, backgroundShare))
	p.backgroundTurn = p.Mark()
	return err
}

// backgroundShare is the cost that a turn of background work may stage.
const backgroundShare = 256 << 10

// emptied returns s for reuse, without its references, unless it has grown large.
func emptied[T any](s []T) []T {
	if cap(s) > 1<<15 {
		return nil
	}
	clear(s)
	return s[:0]
}
