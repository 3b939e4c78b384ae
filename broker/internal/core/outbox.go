package core

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
)

const (
	// outboxBytes is how much may wait for a writer before its consumers get no more.
	outboxBytes = 1 << 20
	// Once all outboxes take an eighth of the memory limit, each gets more only while it has under tightOutboxBytes.
	tightOutboxBytes = 16 << 10
	// A writer that takes under trackedBytes is trusted to be rid of them at once, unless memory is short.
	trackedBytes = 64 << 10
	eventMemory  = 96
	// A client that asks without reading is made to wait at outboxPause events,
	// and is disconnected at outboxLimit.
	outboxPause = 1 << 15
	outboxLimit = 1 << 17
)

// outboxLoad is the memory that some events keep.
type outboxLoad struct {
	messages []*message.Message
	// bytes is the weight of the messages, and events how many events are charged.
	bytes, events int64
}

func (l *outboxLoad) release(c *Core) {
	freed := l.events * eventMemory
	for _, m := range l.messages {
		m.Outboxes--
		if m.Outboxes == 0 {
			weight := m.Weight()
			freed += weight
			if m.Cached.IsOwned() {
				c.chargedTwice -= weight
			}
		}
	}
	c.ledger.Release(memory.Outboxes, freed)
	*l = outboxLoad{messages: emptied(l.messages)}
}

// outbox is the part of a Conn that its writer drains.
type outbox struct {
	wake func()
	// write, if set, stands in for wake when few connections have news.
	write  func()
	events []Event
	// waiting is what the events keep in memory, and writing what the writer took last.
	waiting, writing outboxLoad
	// starved is the consumers that were passed over because the outbox was full.
	starved []*Consumer
	// stale says that some events are for consumers that have closed since.
	stale bool
	// inCrowd says that the writer has a stream or a wide fan-out to write, and not a conversation.
	inCrowd atomic.Bool
	// redirected says that some events have a Queue, and showsQueues that the writer knows what to do with it.
	redirected, showsQueues bool
}

func (conn *Conn) emit(e Event) {
	if len(conn.events) == 0 {
		conn.core.toWake = append(conn.core.toWake, conn)
	}
	conn.events = append(conn.events, e)
	if conn.open && !conn.since.IsZero() { // only a connection that has logged in is sure to release them
		conn.waiting.events++
		conn.core.ledger.Charge(memory.Outboxes, eventMemory)
	}
}

func (conn *Conn) emitDelivery(e Event) {
	m, weight := e.Message, e.Message.Weight()
	conn.waiting.messages = append(conn.waiting.messages, m)
	conn.waiting.bytes += weight
	m.Outboxes++
	if m.Outboxes == 1 {
		conn.core.ledger.Charge(memory.Outboxes, weight)
		conn.core.chargedTwice += weight // only a loaded entry is delivered
	}
	conn.emit(e)
}

// dropDeliveries empties the outbox of messages, and of its charge, when the connection ends.
func (conn *Conn) dropDeliveries() {
	conn.events = slices.DeleteFunc(conn.events, func(e Event) bool { return e.Kind == Delivery })
	conn.waiting.release(conn.core)
	conn.writing.release(conn.core)
}

func (c *Core) outboxesAreFull() bool {
	return c.ledger.Of(memory.Outboxes) >= max(c.limits.Memory/8, 3*outboxBytes)
}

// outboxHasRoom reports whether the connection's consumers may be given more.
// An empty outbox always has room for one message, so stalled clients stop nobody else.
func (conn *Conn) outboxHasRoom() bool {
	c := conn.core
	if !conn.open || conn.turns.paused || conn.waiting.bytes >= outboxBytes {
		return false
	}
	return !c.outboxesAreFull() || conn.waiting.bytes+conn.writing.bytes < tightOutboxBytes
}

// Take returns all the events that wait, in order. It keeps used, the slice of
// the call before or nil, to gather the next in. Wake is called again when there
// is a new event, and after a large take, since the next call tells that it has been written.
func (conn *Conn) Take(used []Event) []Event {
	used = emptied(used)
	c := conn.core
	conn.lockForWriter()
	defer c.dispatchAndUnlock()
	events := conn.events
	if len(events) > 0 {
		conn.inCrowd.Store(len(events) > FewEvents || events[0].isWidelyShared())
	}
	conn.events = used
	conn.writing.release(c)
	conn.waiting, conn.writing = conn.writing, conn.waiting
	if taken := conn.writing.bytes; taken >= trackedBytes || taken > 0 && c.outboxesAreFull() {
		c.toWake = append(c.toWake, conn)
	} else {
		conn.writing.release(c)
	}
	if len(events) >= outboxPause {
		c.progress.Broadcast()
	}
	if conn.stale {
		conn.stale = false
		events = slices.DeleteFunc(events, func(e Event) bool {
			return e.Consumer != nil && e.Consumer.closed && e.Kind != ConsumerClosed
		})
	}
	if conn.redirected && (!conn.showsQueues || c.faults.AtStep != nil) {
		redirect(events)
	}
	conn.redirected = false
	conn.feedStarved()
	if c.faults.AtStep != nil {
		return conn.cutDeliveries(events)
	}
	return events
}

// redirect replaces each Queue with a copy of the message that is addressed to it.
func redirect(events []Event) {
	for i := range events {
		if e := &events[i]; e.Queue != nil {
			e.Message, e.Queue = e.Message.Redirected(*e.Queue), nil
		}
	}
}

// ShowsQueues says that the writer reads Event.Queue, which spares a copy of
// the message for each such delivery. Otherwise Take never sets it. Call it before all else.
func (conn *Conn) ShowsQueues() { conn.showsQueues = true }

// feedStarved dispatches to the consumers that a full outbox held back. Whoever
// goes first may fill it again, so they take turns at that. But news of temporary
// destinations always leads: Java will not reply to one that it has not heard of.
func (conn *Conn) feedStarved() {
	for _, consumer := range conn.starved {
		if isTempAdvisory(consumer.parts[0]) {
			consumer.touch()
		}
	}
	for i := range conn.starved {
		consumer := conn.starved[(i+1)%len(conn.starved)]
		consumer.starved = false
		consumer.touch()
	}
	conn.starved = emptied(conn.starved)
}

// WriteWith names a function to call in place of wake when few connections have
// something new. It runs on any goroutine, without the lock, and may Take the
// events and write them if that cannot block. Call it before all else.
func (conn *Conn) WriteWith(write func()) { conn.write = write }

// Trim lets go of the outbox's spare memory, for a connection that has gone quiet.
func (conn *Conn) Trim() {
	conn.lockForWriter()
	defer conn.core.dispatchAndUnlock()
	if len(conn.events) == 0 {
		conn.events, conn.waiting.messages = nil, nil
	}
	if len(conn.writing.messages) == 0 {
		conn.writing.messages = nil
	}
}

// Post queues a Posted event at once, so that an adapter's own frame keeps its
// place among the others. It never blocks, and works before Login and after Close.
func (conn *Conn) Post(token Token) {
	conn.core.lock()
	defer conn.core.dispatchAndUnlock()
	if len(conn.events) >= outboxLimit {
		conn.evict(fmt.Errorf("%w: %d frames wait for a client that does not read", ErrLimit, outboxLimit))
		return
	}
	conn.emit(Event{Kind: Posted, Token: token})
}
