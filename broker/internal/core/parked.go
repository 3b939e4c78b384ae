package core

import (
	"container/list"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/clock"
)

const (
	// parkedPoll is how often a store is asked whether its disk has room again.
	parkedPoll = 100 * time.Millisecond
	// retriesPerLock is how many parked requests one hold of the lock looks at.
	retriesPerLock = 256
	// What a parked request and a line take in memory, besides the message.
	requestMemory, lineMemory = 144, 192
)

// errHeld keeps a send behind the parked ones before it.
var errHeld = fmt.Errorf("%w: earlier sends are still parked", ErrHold)

// parking is the requests that wait for room. They are retried in rounds, which
// visit each line once, a slice at a time.
type parking struct {
	lines list.List // of *line, in the order of their turn
	count int
	// weight is what they have charged.
	weight int64
	// turns is shared by all, and counts as one client.
	turns turns
	// inLine says that a goroutine waits for their turn.
	inLine bool
	alarm  alarm

	// retry asks for another round, and retryAll for one that tries even the sends whose need is unmet.
	retry, retryAll bool
	round           round
	// retrying guards against a retry that starts another, and continuing says that a goroutine will go on with the round.
	retrying, continuing bool
}

// round is one pass over the lines.
type round struct {
	next *list.Element
	left int
	// unmet is the needs that it found no room for. It is nil if every line is to be tried.
	unmet map[need]bool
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

// parkedRequest is a send, or the commit of its Tx.
type parkedRequest struct {
	pendingSend
	since int64
}

func (r *parkedRequest) weight() int64 {
	if r.Tx != nil {
		return requestMemory
	}
	return requestMemory + r.Message.Weight() + valuesSize(r.Values)
}

func (conn *Conn) lineKey(m *message.Message) address.Address {
	if conn.login.OrderedSends {
		return address.Address{}
	}
	return m.Destination
}

func mustPark(err error) bool {
	return err != nil && (errors.Is(err, ErrHold) || errors.As(err, new(lackOfRoom)))
}

func (c *Core) chargeParked(bytes int64) {
	c.parked.weight += bytes
	c.ledger.Charge(memory.Parked, bytes)
}

// parkAndUnlockIfAhead parks a request. It holds back a client that has several parked once memory is short.
func (conn *Conn) parkAndUnlockIfAhead(key address.Address, s pendingSend) {
	c, request := conn.core, parkedRequest{s, conn.core.now()}
	// Holding a reader back does not stop a client that connects anew for each send.
	if s.Tx == nil && c.parked.weight > 0 && c.parked.weight+request.weight() > c.limits.Memory {
		err := fmt.Errorf("%w: the sends that wait for room fill the memory limit of %d bytes", ErrNoSpace, c.limits.Memory)
		conn.receipt(s.Token, err, false)
		return
	}
	l := conn.lines[key]
	if l == nil {
		if conn.lines == nil {
			conn.lines = map[address.Address]*line{}
		}
		l = &line{conn: conn, key: key}
		conn.lines[key] = l
		c.parked.lines.PushBack(l)
		c.chargeParked(lineMemory)
	}
	l.requests = append(l.requests, request)
	c.chargeParked(request.weight())
	c.parked.count++
	conn.parked++
	c.changed = true
	c.pollParked()
	// Only a client that sends without waiting for answers gets this far ahead.
	_ = c.unlockUntil(func() bool { return c.ledger.Pinned() <= c.limits.Memory/2 || conn.parked <= 1 || !conn.open })
}

func (c *Core) pollParked() {
	if c.parked.alarm.isSet() || c.parked.count == 0 {
		return
	}
	c.setAlarmOn(clock.System{}, &c.parked.alarm, parkedPoll, func() {
		c.disk.RefreshUsage()
		c.spill.RefreshUsage()
		c.parked.retry, c.parked.retryAll = true, true // since some may have run out of patience
		c.pollParked()
	})
}

// spaceFreed has the parked requests tried again before the next dispatch.
func (c *Core) spaceFreed() { c.parked.retry = c.parked.count > 0 }

// retryParked does one slice of a round, and leaves the rest to another goroutine.
func (c *Core) retryParked() {
	p := &c.parked
	if p.retrying || p.continuing || !c.retrySlice() {
		return
	}
	p.continuing = true
	c.spawn(func() {
		for c.retrySlice() {
			c.yieldLock()
		}
		p.continuing = false
	})
}

// retrySlice reports whether another slice should follow at once.
func (c *Core) retrySlice() (more bool) {
	p, r := &c.parked, &c.parked.round
	if c.err != nil {
		return false
	}
	if r.left == 0 {
		*r = round{next: p.lines.Front(), left: p.lines.Len()}
		if !p.retryAll {
			r.unmet = map[need]bool{}
		}
		p.retry, p.retryAll = false, false
	}
	p.retrying = true
	defer func() { p.retrying = false }()
	for budget := retriesPerLock; r.left > 0; {
		if budget <= 0 {
			return true
		}
		place := r.next
		l := place.Value.(*line)
		waited := len(l.requests)
		l.retry(r.unmet, &budget)
		r.next, r.left = place.Next(), r.left-1
		switch {
		case len(l.requests) == 0:
			p.lines.Remove(place)
			delete(l.conn.lines, l.key)
			c.chargeParked(-lineMemory)
		case len(l.requests) < waited:
			p.lines.MoveToBack(place) // or one busy producer would take all the room for ever
			p.retry = p.retry || budget <= 0
		}
	}
	return p.retry
}

// retry answers the line's oldest requests while they find room, and spends the budget on them.
func (l *line) retry(unmet map[need]bool, budget *int) {
	c := l.conn.core
	for len(l.requests) > 0 && *budget > 0 {
		request := &l.requests[0]
		err := c.stageAs(&c.parked.turns, func() error { return l.try(request, unmet) })
		*budget -= 1 + request.copies*retriesPerLock/copiesPerLock
		var lack lackOfRoom
		timedOut := errors.As(err, &lack) && lack.patience > 0 && c.now()-request.since >= lack.patience.Milliseconds()
		switch {
		case asNotYet(err) != nil:
			c.retryParkedInTurn(asNotYet(err))
			return
		case mustPark(err) && !timedOut:
			return
		case err != nil:
			l.refuse(request, err)
		}
		c.chargeParked(-request.weight())
		*request, l.requests = parkedRequest{}, l.requests[1:]
		l.conn.parked--
		c.parked.count--
		c.changed = true
		c.progress.Broadcast()
	}
}

// retryParkedInTurn gives the parked requests one place in line at a store, so that a burst cannot keep them out.
func (c *Core) retryParkedInTurn(wait *notYet) {
	if c.parked.inLine {
		return
	}
	c.parked.inLine = true
	c.spawn(func() {
		_ = wait.pipeline.unlockUntilCalled(wait.client, wait.pipeline.Join(wait.client, wait.cost)) // after a stop nothing is retried
		c.parked.inLine = false
		c.spaceFreed()
	})
}

// try gives a request its receipt, or changes nothing and says why not.
func (l *line) try(request *parkedRequest, unmet map[need]bool) error {
	turns := &l.conn.core.parked.turns
	request.copies = 0
	if request.Tx != nil {
		request.copies = request.Tx.load.copies
		return request.Tx.tryCommit(l.conn, request.Token, turns)
	}
	if len(request.Values) > 0 && !l.conn.open && !request.Will {
		return nil // never confirmed, and its session state may have moved on: the client sends it again
	}
	m := request.Message
	wanted := need{m.Destination, m.Persistent, m.Job != nil}
	if unmet[wanted] {
		return errHeld
	}
	err := l.conn.trySend(&request.pendingSend, turns)
	if unmet != nil && (errors.Is(err, ErrNoSpace) || asNotYet(err) != nil) {
		unmet[wanted] = true
	}
	return err
}

func (l *line) refuse(request *parkedRequest, err error) {
	if request.Tx != nil {
		request.Tx.rollback()
	} else if !l.conn.open {
		l.conn.core.drop(request.Message, err.Error())
	}
	l.conn.receipt(request.Token, err, false)
}
