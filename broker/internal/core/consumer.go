package core

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/internal/selector"
)

// ConsumerOptions says what a consumer wants.
type ConsumerOptions struct {
	// ID is for advisories; the Core makes one up if it is zero.
	ID message.ConsumerID
	// Destination may be a wildcard, a composite or both.
	Destination address.Address
	Selector    string
	// Prefetch is how many messages it may hold unacknowledged. With 0 it gets
	// only what Pull and Allow ask for.
	Prefetch int
	// WindowBytes, if positive, stops its prefetch once it holds so many bytes.
	WindowBytes int64
	// DefaultPrefetch says that the client did not choose it, so a policy may.
	DefaultPrefetch bool
	// Subscription names a durable subscription of the connection's client id.
	Subscription string
	// PersistentOnlyOffline keeps non-persistent messages out of a new durable
	// subscription while it has no consumer.
	PersistentOnlyOffline bool
	Browse                bool
	NoLocal               bool
	Exclusive             bool
	// Retroactive starts a new subscription with its topics' history or retained messages.
	Retroactive bool
	Priority    int
	// PendingLimit is as in policy.Destination; the smaller applies.
	PendingLimit int
	// Attachment is the adapter's own.
	Attachment any
}

// The arguments of Close, beside the Seq of the last message that the application saw.
const (
	SeenNone uint64 = 0
	SeenAll  uint64 = math.MaxUint64
)

// Consumer receives messages on a connection.
type Consumer struct {
	// Fixed by Subscribe.
	conn *Conn
	// who and connection are the conn's, which a later Login may replace during a scan.
	who        Identity
	connection string
	options    ConsumerOptions
	number     int64
	parts      []address.Address
	selector   *selector.Selector
	// filters says that it may refuse a message; guarded, that permission is one reason.
	filters, guarded bool
	interest

	readers []*reader
	// own is the backlog that a browser is fed through.
	own *backlog

	// held is the unacknowledged entries, in the order of delivery.
	held       entries
	heldWeight int64
	reported   int
	// released is how many entries in held a commit is just taking out.
	released int
	// hint is where in held the last search ended.
	hint int
	// lastSettled is the highest Seq that it has acknowledged.
	lastSettled uint64

	prefetch int
	// Beyond its prefetch it gets messages until delivered reaches allowed.
	delivered, allowed uint64
	settled            uint64
	draining           bool
	pull               alarm

	isolation, silence alarm
	// batches says that it did not acknowledge a suspect by itself.
	batches bool

	starved, reportedSlow, closed bool
	// dismissed is why the Core closed it, if it did.
	dismissed error
}

// Subscribe starts a consumer. Its first deliveries may be in the outbox on
// return. For a durable subscription or a new queue, Confirm says when it is stored.
func (conn *Conn) Subscribe(options ConsumerOptions) (*Consumer, error) {
	consumer := &Consumer{conn: conn, options: options, prefetch: max(options.Prefetch, 0)}
	var err error
	if consumer.parts, err = checkedParts(options.Destination); err != nil {
		return nil, err
	}
	if consumer.selector, err = selector.Compile(options.Selector); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSelector, err)
	}
	if err := conn.change(consumer.start); err != nil {
		return nil, err
	}
	return consumer, nil
}

// selects reads only what Subscribe fixed, so it needs no lock.
func (consumer *Consumer) selects(m *message.Message) bool {
	return consumer.mayHave(m) && consumer.selector.Matches(m)
}

func (consumer *Consumer) selectsEntry(e *entry) bool {
	// A subscription has tried its selector already, when the message was published.
	return consumer.mayHave(e.msg) && (e.lane.backlog.destination == nil || consumer.selector.Matches(e))
}

func (consumer *Consumer) mayHave(m *message.Message) bool {
	return (!consumer.options.NoLocal || m.ID.Producer.Connection != consumer.connection) && (!consumer.guarded || may(consumer.who, Read, m.Destination))
}

// Attachment returns what ConsumerOptions gave.
func (consumer *Consumer) Attachment() any { return consumer.options.Attachment }

// Prefetch returns the prefetch in force, which a policy may have chosen.
func (consumer *Consumer) Prefetch() int {
	consumer.conn.core.mu.Lock()
	defer consumer.conn.core.mu.Unlock()
	return consumer.prefetch
}

// adjust changes an open consumer's credit. It takes the lock.
func (consumer *Consumer) adjust(change func()) {
	c := consumer.conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	if !consumer.closed {
		change()
		consumer.touch()
	}
}

// SetDefaultPrefetch is SetPrefetch for a figure that the client did not choose, so that a policy may.
func (consumer *Consumer) SetDefaultPrefetch(n int) {
	consumer.adjust(func() {
		consumer.prefetch = max(n, 0)
		consumer.applyPrefetchPolicy()
	})
}

// SetPrefetch changes the prefetch.
func (consumer *Consumer) SetPrefetch(n int) {
	consumer.adjust(func() { consumer.prefetch = max(n, 0) })
}

// Allow lets a consumer without prefetch have messages until it has had total
// since it began. With drain, it gets what there is now and then a Drained
// event, unless it reaches the total first.
func (consumer *Consumer) Allow(total uint64, drain bool) {
	consumer.adjust(func() {
		consumer.allowed = total
		consumer.setDraining(drain)
	})
}

// Pull asks for one message for a consumer without prefetch, and for a Drained
// event if none comes in time. A timeout of 0 waits for ever, and a negative one
// not at all. Pulls do not add up.
func (consumer *Consumer) Pull(timeout time.Duration) {
	consumer.adjust(func() {
		if consumer.prefetch > 0 {
			return
		}
		consumer.allowed = consumer.delivered + 1
		consumer.pull.cancel()
		consumer.setDraining(timeout < 0)
		if timeout > 0 {
			consumer.conn.core.setAlarmOn(clock.System{}, &consumer.pull, timeout, func() {
				consumer.setDraining(true)
				consumer.touch()
			})
		}
	})
}

func (consumer *Consumer) setDraining(on bool) {
	c := consumer.conn.core
	if consumer.draining = on; on && !slices.Contains(c.draining, consumer) {
		c.draining = append(c.draining, consumer)
	}
}

// finishDrains tells each draining consumer that has had all there is.
func (c *Core) finishDrains() {
	c.draining = slices.DeleteFunc(c.draining, func(consumer *Consumer) bool {
		if consumer.draining && !consumer.closed && consumer.delivered < consumer.allowed {
			expectsPage := func(r *reader) bool { return r.backlog.paging && (r.waiting != nil || r.backlog.browsing) }
			if consumer.starved || slices.ContainsFunc(consumer.readers, expectsPage) {
				return false
			}
			consumer.delivered = consumer.allowed
			consumer.conn.emit(Event{Kind: Drained, Consumer: consumer, Seq: consumer.allowed})
		}
		consumer.draining = false
		return true
	})
}

func (consumer *Consumer) touch() {
	for _, r := range consumer.readers {
		// A wildcard may read thousands of queues, most of them with nothing to give.
		if b := r.backlog; len(consumer.readers) == 1 || b.count > b.inFlight || b.browsing {
			b.touch()
		}
	}
}

func (consumer *Consumer) window() int {
	return consumer.prefetch - (consumer.held.len() - consumer.reported)
}

func (consumer *Consumer) hasCredit() bool {
	full := consumer.options.WindowBytes > 0 && consumer.heldWeight >= consumer.options.WindowBytes
	if (full || consumer.window() <= 0) && consumer.delivered >= consumer.allowed {
		return false
	}
	conn := consumer.conn
	if conn.outboxHasRoom() {
		return true
	}
	if !consumer.starved {
		consumer.starved = true
		conn.starved = append(conn.starved, consumer)
	}
	return false
}

// isSlow reports whether messages wait that the consumer has no room for.
func (consumer *Consumer) isSlow() bool {
	return consumer.prefetch > 0 && consumer.window() <= 0 &&
		slices.ContainsFunc(consumer.readers, func(r *reader) bool { return r.backlog.count > r.backlog.inFlight })
}

// Close ends the consumer and gives back what it holds. The messages that the
// application saw come back as redelivered: those up to the Seq lastSeen in the
// order of delivery, or SeenNone, or SeenAll. Acknowledgements in an open
// transaction stay with it.
func (consumer *Consumer) Close(lastSeen uint64) {
	_ = consumer.conn.change(func() error { // its connection has closed it otherwise
		consumer.close(lastSeen, false)
		return nil
	})
}

// dismiss closes a consumer from the broker's side.
func (consumer *Consumer) dismiss(cause error) {
	consumer.dismissed = cause
	consumer.close(SeenAll, false)
	consumer.conn.emit(Event{Kind: ConsumerClosed, Consumer: consumer, Err: cause})
}

func (consumer *Consumer) close(lastSeen uint64, crashed bool) {
	if consumer.closed {
		return
	}
	conn := consumer.conn
	c := conn.core
	consumer.closed, conn.stale, c.changed = true, true, true
	delete(conn.consumers, consumer)
	consumer.pull.cancel()
	consumer.isolation.cancel()
	consumer.silence.cancel()

	readers := slices.Clone(consumer.readers)
	consumer.readers = nil
	for _, r := range readers {
		r.detach()
	}
	if consumer.own != nil {
		consumer.own.destroy()
	}
	consumer.unregister()
	consumer.returnHeld(lastSeen, crashed)
	for _, r := range readers {
		if consumer.filters {
			r.backlog.unloadAhead()
		}
	}
	consumer.advise(true)
}

func (consumer *Consumer) returnHeld(lastSeen uint64, crashed bool) {
	held := consumer.held.all()
	consumer.held = entries{}
	last := slices.IndexFunc(held, func(e *entry) bool { return e.seq == lastSeen })
	var returned []*entry
	for i, e := range held {
		b := e.lane.backlog
		// A session names one message for all its consumers, so it may not be this one's.
		inferred := last < 0 && lastSeen != SeenNone &&
			(e.reported || e.seq <= lastSeen && (b.subscription != nil || lastSeen == consumer.lastSettled))
		if i <= last || inferred || lastSeen == SeenAll {
			e.redeliveries = min(e.redeliveries, math.MaxInt32-2) + 1
		}
		e.consumer = nil
		b.inFlight--
		if crashed && !b.destroyed && e.blame(consumer.connection) {
			continue
		}
		if e.tx == nil {
			returned = append(returned, e)
		}
	}
	giveBack(returned)
}

// watchSilence ends a consumer that goes a whole period holding messages and settling none.
func (consumer *Consumer) watchSilence(rules *policy.Destination) {
	c, settled := consumer.conn.core, consumer.settled
	c.setAlarm(&consumer.silence, c.now()+rules.AbortSilentAfter.Milliseconds(), func() {
		cause := fmt.Errorf("%w: a consumer of %q acknowledged nothing for %s", ErrLimit, consumer.options.Destination, rules.AbortSilentAfter)
		switch {
		case consumer.held.len() == 0:
		case consumer.settled != settled:
			consumer.watchSilence(rules)
		case rules.AbortConnection:
			consumer.conn.evict(cause)
		default:
			consumer.dismiss(cause)
		}
	})
}

func (consumer *Consumer) stats() ConsumerStats {
	s := ConsumerStats{ConsumerFacts: *consumer.facts(), InFlight: consumer.held.len(), Settled: consumer.settled}
	s.Delivered = s.Settled + uint64(s.InFlight)
	for _, r := range consumer.readers {
		s.Waiting += r.backlog.count - r.backlog.inFlight
	}
	s.Slow = consumer.isSlow() || consumer.starved && s.Waiting > 0
	return s
}
