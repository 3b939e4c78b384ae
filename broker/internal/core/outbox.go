package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/message"
)

const (
	// outboxBytes is how much may wait for a writer before its consumers get no more.
	outboxBytes = 1 << 20
	// A client that asks without reading is made to wait at outboxPause events,
	// and is disconnected at outboxLimit.
	outboxPause = 1 << 15
	outboxLimit = 1 << 17
)

// Token is an adapter's own mark on a request, which comes back in its Receipt.
// The zero Token asks for no receipt unless the request fails.
type Token struct {
	N   uint64
	Ref any
}

func (t Token) isZero() bool { return t.N == 0 && t.Ref == nil }

// EventKind says what an Event is, and so which of its fields count.
type EventKind uint8

// The kinds of event.
const (
	// Delivery gives Consumer the Message, which Seq identifies.
	Delivery EventKind = iota + 1
	// Receipt answers the request with Token; Err is nil if it succeeded.
	// Receipts come in the order of their requests, but for parked sends.
	Receipt
	// Drained says that Consumer's Pull or Drain found no more. Seq is the limit
	// given to Allow, all of which now counts as used.
	Drained
	// BrowseEnd follows a browser's last message.
	BrowseEnd
	// ConsumerClosed says that the Core has closed Consumer, because of Err.
	ConsumerClosed
	// Posted returns a Token given to Post.
	Posted
	// Closed says that the Core has ended the connection, because of Err. The
	// adapter may tell the client, and then closes the socket.
	Closed
)

// Event is something for a connection's writer to send.
type Event struct {
	Consumer *Consumer
	Message  *message.Message
	// Seq is unique among a consumer's deliveries and, for a stored message,
	// the same after a restart.
	Seq          uint64
	Token        Token
	Err          error
	Redeliveries int32
	// Failures is the count that the last Retry stored, and Wait what is left of its delay.
	Failures int32
	Wait     time.Duration
	Kind     EventKind
	// FirstInGroup marks the message that gives its group to this consumer.
	FirstInGroup bool
}

// outbox is the part of a Conn that its writer drains.
type outbox struct {
	wake func()
	// write, if set, stands in for wake when few connections have news.
	write  func()
	events []Event
	bytes  int64
	// starved is the consumers that were passed over because the outbox was full.
	starved []*Consumer
	// stale says that some events are for consumers that have closed since.
	stale bool
}

func (conn *Conn) emit(e Event) {
	if len(conn.events) == 0 {
		conn.core.toWake = append(conn.core.toWake, conn)
	}
	conn.events = append(conn.events, e)
}

func (conn *Conn) emitDelivery(e Event) {
	conn.bytes += e.Message.Weight()
	conn.emit(e)
}

// outboxHasRoom reports whether the connection's consumers may be given more.
func (conn *Conn) outboxHasRoom() bool { return conn.bytes < outboxBytes }

// Take returns all the events that wait, in order. It keeps used, the slice of
// the call before or nil, to gather the next in. Wake is called again when there
// is a new event.
func (conn *Conn) Take(used []Event) []Event {
	used = emptied(used)
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	events := conn.events
	conn.events, conn.bytes = used, 0
	if len(events) >= outboxPause {
		c.progress.Broadcast()
	}
	if conn.stale {
		conn.stale = false
		events = slices.DeleteFunc(events, func(e Event) bool {
			return e.Consumer != nil && e.Consumer.closed && e.Kind != ConsumerClosed
		})
	}
	conn.feedStarved()
	return events
}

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
	conn.core.mu.Lock()
	defer conn.core.mu.Unlock()
	if len(conn.events) == 0 {
		conn.events = nil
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

// Confirm queues a Receipt for when all that the connection has done so far is
// durable, parked sends aside. It also works after Close. It may wait for the
// writer, so the writer must not call it.
func (conn *Conn) Confirm(token Token) {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	if conn.waitForRoom() == nil && conn.evicted == nil {
		conn.receipt(token, nil, conn.lastBatch > c.disk.Synced())
	}
}

// receipt answers a request, after a sync if it asks for one, and in any case
// after the receipts before it.
func (conn *Conn) receipt(token Token, err error, sync bool) {
	disk := conn.core.disk
	if sync {
		disk.NeedSync()
	}
	switch {
	case err == nil && token.isZero():
	case sync || conn.receiptsDue > 0:
		conn.receiptsDue++
		disk.StageStep(step{conn: conn, token: token, err: err}, false)
	default:
		conn.core.dispatch()
		conn.emit(Event{Kind: Receipt, Token: token, Err: err})
	}
}

// waitForRoom holds a reader back while the stores or its own writer are behind.
func (conn *Conn) waitForRoom() error {
	c := conn.core
	return cmp.Or(c.unlockUntil(func() bool { return conn.evicted != nil || len(conn.events) < outboxPause }), c.unlockWhileStoresAreBusy())
}
