package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/clock"
)

const (
	// parkedPoll is how often a store is asked whether its disk has room again.
	parkedPoll = 100 * time.Millisecond
	// stallLimit is how long a non-durable subscriber that acknowledges nothing
	// may hold publishers back once the temporary store is full.
	stallLimit = 10 * time.Second
	// fullWarningGap is the least time between two warnings that one destination is full.
	fullWarningGap = 30 * time.Second
)

// errHeld keeps a send behind the parked ones before it.
var errHeld = fmt.Errorf("%w: earlier sends are still parked", ErrHold)

// parking is the requests that wait for room.
type parking struct {
	lines []*line
	count int
	// weight is their share of the Core's held bytes.
	weight int64
	retry  bool
	// retrying guards against a retry that starts another.
	retrying bool
	alarm    alarm
}

// need is the room that a parked send waits for. Once one send has found none,
// the others with its need are not tried, or each ack would pay for them all.
type need struct {
	destination           address.Address
	persistent, scheduled bool
}

// line is one connection's parked requests for one destination, oldest first.
// It outlives its connection: a client cannot know that a one-way send waits.
type line struct {
	conn     *Conn
	key      address.Address
	requests []parkedRequest
}

// parkedRequest is a send, or the commit of send.Tx.
type parkedRequest struct {
	send   Send
	weight int64
	since  int64
}

func (conn *Conn) lineKey(m *message.Message) address.Address {
	if conn.login.OrderedSends {
		return address.Address{}
	}
	return m.Destination
}

// lackOfRoom is an ErrNoSpace that a request may wait out: for patience, or for ever if that is 0.
type lackOfRoom struct {
	error
	patience time.Duration
}

func (l lackOfRoom) Unwrap() error { return l.error }

func mustPark(err error) bool {
	return err != nil && (errors.Is(err, ErrHold) || errors.As(err, new(lackOfRoom)))
}

// demand is what one send or commit asks of a store.
type demand struct {
	// bytes is the size of its copies so far, which are written in one batch.
	bytes int64
	slack bool
}

// checkRoom says why the copies must wait, if they must. A transaction that also
// consumes gets slack, or a full broker could never be drained by forwarding.
func (c *Core) checkRoom(copies []outgoing, slack bool) error {
	lasting, passing := demand{slack: slack}, demand{slack: slack}
	for _, out := range copies {
		want := &passing
		if out.msg.Persistent || out.msg.Job != nil {
			want = &lasting
		}
		want.bytes += out.msg.Size()
		if err := c.roomFor(out, *want); err != nil {
			if d := out.destination; d != nil && !d.full {
				d.full = true
				if c.now() >= d.nextFullWarning {
					d.nextFullWarning = c.now() + fullWarningGap.Milliseconds()
					c.log.Warn("producers must wait", "destination", d.address.String(), "why", err)
				}
				if d.policy.Advise.Full {
					c.advise(advice{topic: "FULL", subject: d.address, properties: map[string]any{"usageName": err.Error()}})
				}
			}
			if out.msg.Job != nil && !c.scheduler.full {
				c.scheduler.full = true
				c.log.Warn("producers of scheduled messages must wait", "why", err)
			}
			rules := c.policyFor(out.msg.Destination)
			if c.limits.FailIfNoSpace || rules.FailIfNoSpace || !errors.Is(err, ErrNoSpace) {
				return err
			}
			return lackOfRoom{err, cmp.Or(rules.FailIfNoSpaceAfter, c.limits.FailIfNoSpaceAfter)}
		}
		if out.destination != nil {
			out.destination.full = false
		} else if out.msg.Job != nil {
			c.scheduler.full = false
		}
	}
	return nil
}

func (c *Core) roomFor(out outgoing, want demand) error {
	m, d := out.msg, out.destination
	if m.Job != nil {
		if c.scheduler.bytes >= c.limits.Schedule {
			return fmt.Errorf("%w: scheduled messages are at their limit of %d bytes", ErrNoSpace, c.limits.Schedule)
		}
		return c.roomInStore(want)
	}
	if d == nil {
		return nil
	}
	if d.queue != nil {
		return d.queue.roomFor(m, want)
	}
	if asksToBeRetained(m) && !d.canRetain(m, c.limits.Memory/2) {
		return fmt.Errorf("%w: retained messages may take half the memory limit of %d bytes", ErrLimit, c.limits.Memory)
	}
	for i := len(d.subs) - 1; i >= 0; i-- { // from the end, since an eviction removes some
		if i >= len(d.subs) {
			continue
		}
		sub := d.subs[i]
		if err := sub.backlog.roomFor(m, want); err != nil && !sub.evictIfStalled() {
			return err
		}
	}
	return nil
}

func (b *backlog) roomFor(m *message.Message, want demand) error {
	c := b.core
	if limit := b.policy.MemoryLimit; b.policy.BlockAtMemoryLimit && limit > 0 && !want.slack && b.bytes+b.expectedBytes >= limit {
		return fmt.Errorf("%w: %q is at its memory limit of %d bytes", ErrNoSpace, m.Destination, limit)
	}
	if b.holdsTooManyMoves() {
		return c.disk.noSpace("store", c.limits.Store)
	}
	if m.Persistent && b.durable {
		return c.roomInStore(want)
	}
	if c.spill.overLimit(c.limits.Temp, want) && b.wouldSpill(want.bytes+message.Overhead) {
		return c.spill.noSpace("temporary store", c.limits.Temp)
	}
	return nil
}

func (c *Core) roomInStore(want demand) error {
	if c.faults.StoreFull || c.disk.overLimit(c.limits.Store, want) {
		return c.disk.noSpace("store", c.limits.Store)
	}
	return nil
}

func (p *pipeline) noSpace(name string, limit int64) error {
	if p.IsFull() {
		return fmt.Errorf("%w: the %s is full, at %d bytes, because its disk is", ErrNoSpace, name, p.Used())
	}
	if room, known := p.Room(); known && p.Used() < limit {
		return fmt.Errorf("%w: the disk of the %s has room for only %d bytes", ErrNoSpace, name, room)
	}
	return fmt.Errorf("%w: the %s is full, at %d bytes of %d", ErrNoSpace, name, p.Used(), limit)
}

func (p *pipeline) overLimit(limit int64, want demand) bool {
	if p.IsFull() || !p.Fits(want.bytes) {
		p.RefreshUsage() // room comes back between batches too
	}
	if !p.Fits(want.bytes) {
		return true
	}
	if want.slack {
		return p.Used()-max(limit/10, 1<<20) >= limit
	}
	return p.IsFull() || p.Used() >= limit
}

// evictIfStalled disconnects a non-durable subscriber that holds publishers back
// and has stopped reading, unless a policy asked for them to wait.
func (s *subscription) evictIfStalled() bool {
	b := s.backlog
	if b.durable || b.policy.BlockAtMemoryLimit || s.consumer == nil {
		return false
	}
	now := b.core.now()
	if s.stalledSince == 0 || s.stalledAt != b.counts.Dequeued {
		s.stalledSince, s.stalledAt = now, b.counts.Dequeued
	}
	if now-s.stalledSince < stallLimit.Milliseconds() {
		return false
	}
	conn := s.consumer.conn
	b.core.log.Warn("disconnecting a subscriber that has stopped reading", "client", conn.login.ClientID, "from", conn.login.RemoteAddress, "messages", b.count)
	conn.evict(fmt.Errorf("%w: this subscriber stopped reading and filled the temporary store", ErrNoSpace))
	return true
}

func (conn *Conn) park(key address.Address, request parkedRequest) {
	c := conn.core
	// Holding a reader back does not stop a client that connects anew for each send.
	if request.weight > 0 && c.parked.weight > 0 && c.parked.weight+request.weight > c.limits.Memory {
		err := fmt.Errorf("%w: the sends that wait for room fill the memory limit of %d bytes", ErrNoSpace, c.limits.Memory)
		conn.receipt(request.send.Token, err, false)
		return
	}
	l := conn.lines[key]
	if l == nil {
		if conn.lines == nil {
			conn.lines = map[address.Address]*line{}
		}
		l = &line{conn: conn, key: key}
		conn.lines[key] = l
		c.parked.lines = append(c.parked.lines, l)
	}
	request.since = c.now()
	l.requests = append(l.requests, request)
	c.ledger.Charge(memory.Parked, request.weight)
	c.parked.weight += request.weight
	c.parked.count++
	conn.parked++
	c.changed = true
	c.pollParked()
	// Only a client that sends without waiting for answers gets this far ahead.
	_ = c.unlockUntil(func() bool { return c.ledger.Pinned() <= c.limits.Memory/2 || conn.parked <= 1 || !conn.open })
}

func (c *Core) pollParked() {
	if c.parked.alarm.isSet() || len(c.parked.lines) == 0 {
		return
	}
	c.setAlarmOn(clock.System{}, &c.parked.alarm, parkedPoll, func() {
		c.disk.RefreshUsage()
		c.spill.RefreshUsage()
		c.retryParked(nil) // all of them, since some may have run out of patience
		c.pollParked()
	})
}

// spaceFreed has the parked requests tried again when the lock is released.
func (c *Core) spaceFreed() { c.parked.retry = len(c.parked.lines) > 0 }

// retryParked notes in unmet, unless that is nil, the needs that it finds no room for.
func (c *Core) retryParked(unmet map[need]bool) {
	p := &c.parked
	if p.retrying || c.err != nil {
		return
	}
	p.retry, p.retrying = false, true
	var served []*line
	p.lines = slices.DeleteFunc(p.lines, func(l *line) bool {
		waited := len(l.requests)
		for len(l.requests) > 0 && l.retryFirst(unmet) {
			c.ledger.Release(memory.Parked, l.requests[0].weight)
			p.weight -= l.requests[0].weight
			l.conn.parked--
			l.requests[0] = parkedRequest{}
			l.requests = l.requests[1:]
			p.count--
			c.changed = true
			c.progress.Broadcast()
		}
		if len(l.requests) == 0 {
			delete(l.conn.lines, l.key)
		} else if len(l.requests) < waited {
			served = append(served, l)
		}
		return len(l.requests) < waited
	})
	p.lines = append(p.lines, served...) // at the back, or one busy producer would take all the room for ever
	p.retrying = false
}

// retryFirst reports whether the oldest request has had its answer.
func (l *line) retryFirst(unmet map[need]bool) bool {
	c, request := l.conn.core, &l.requests[0]
	s := &request.send
	var err error
	switch {
	case s.Tx != nil:
		err = s.Tx.tryCommit(l.conn, s.Token)
	case len(s.Values) > 0 && !l.conn.open && !s.Will:
		// Never confirmed, and its session state may have moved on: the client sends it again.
	default:
		wanted := need{s.Message.Destination, s.Message.Persistent, s.Message.Job != nil}
		if unmet[wanted] {
			return false
		}
		if err = l.conn.trySend(s); unmet != nil && errors.Is(err, ErrNoSpace) {
			unmet[wanted] = true
		}
	}
	if err == nil {
		return true
	}
	var lack lackOfRoom
	timedOut := errors.As(err, &lack) && lack.patience > 0 && c.now()-request.since >= lack.patience.Milliseconds()
	if mustPark(err) && !timedOut {
		return false
	}
	if s.Tx != nil {
		s.Tx.rollback()
	} else if !l.conn.open {
		c.drop(s.Message, err.Error())
	}
	l.conn.receipt(s.Token, err, false)
	return true
}
