package core

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/internal/selector"
)

// ConsumerOptions says what a consumer wants.
type ConsumerOptions struct {
	// ID is for advisories; the Core makes one up if it is zero.
	ID ConsumerID
	// Destination may be a wildcard, a composite or both.
	Destination address.Address
	Selector    string
	// Prefetch is how many messages it may hold unacknowledged. With 0 it gets
	// only what Pull and Allow ask for.
	Prefetch int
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
	// wildcard says that it names queues by one.
	wildcard bool

	readers      []*reader
	subscription *subscription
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

func (consumer *Consumer) start() error {
	conn, options := consumer.conn, &consumer.options
	c := conn.core
	if len(conn.consumers) >= c.limits.Consumers {
		return fmt.Errorf("%w: a connection may have %d consumers", ErrLimit, c.limits.Consumers)
	}
	// A durable subscriber may always come back for its backlog.
	resumes := c.durables[durableKey{conn.login.ClientID, options.Subscription}]
	weight := filterWeight(consumer.parts, consumer.selector)
	if weight > 0 && (resumes == nil || weight > filterWeight(resumes.patterns, resumes.selector)) && c.filtering+weight > c.limits.Memory {
		return fmt.Errorf("%w: selectors and composite subscriptions fill the memory limit of %d bytes", ErrLimit, c.limits.Memory)
	}
	queues, topics, err := consumer.findSources()
	if err != nil {
		return err
	}
	consumer.wildcard = slices.ContainsFunc(consumer.parts, func(a address.Address) bool { return a.IsQueue() && a.IsWildcard() })
	if resumes == nil || !slices.Equal(resumes.patterns, consumer.parts) {
		if err := consumer.checkMatches(queues, topics); err != nil {
			return err
		}
	}
	consumer.who, consumer.connection = conn.who, conn.login.ID
	consumer.number = c.newMessageID().Sequence
	if options.ID == (ConsumerID{}) {
		options.ID = ConsumerID{Connection: conn.login.ID, Session: -1, Value: consumer.number}
	}
	consumer.guarded = conn.who != nil && slices.ContainsFunc(topics, address.Address.IsWildcard)
	consumer.filters = consumer.guarded || (len(queues) > 0 || consumer.wildcard) && (consumer.selector != nil || options.NoLocal)
	if options.DefaultPrefetch {
		consumer.applyPrefetchPolicy()
	}

	switch {
	case options.Subscription != "" && (len(topics) < len(consumer.parts) || options.Browse || slices.ContainsFunc(topics, address.Address.IsTemporary)):
		return fmt.Errorf("%w: a durable subscription needs a lasting topic, not %q", ErrDestination, options.Destination)
	case options.Browse && len(topics) > 0:
		return fmt.Errorf("%w: only a queue can be browsed, not %q", ErrDestination, options.Destination)
	case options.Browse:
		consumer.browse(queues)
	default:
		if len(topics) > 0 {
			if err := consumer.subscribe(topics); err != nil {
				return err
			}
		}
		for _, d := range queues {
			consumer.attach(d.queue)
		}
		if consumer.wildcard {
			c.wildcardConsumers = append(c.wildcardConsumers, consumer)
			c.routing.generation++
		}
	}
	addTo(&conn.consumers, consumer)
	c.filtering += weight
	c.changed = true
	consumer.advise(false)
	return nil
}

// findSources checks permission, and creates the destinations that are named.
func (consumer *Consumer) findSources() (queues []*destination, topics []address.Address, err error) {
	conn := consumer.conn
	c := conn.core
	for _, part := range consumer.parts {
		if err := permit(conn.who, Read, part); err != nil {
			return nil, nil, err
		}
	}
	seen := map[*destination]bool{}
	for _, part := range consumer.parts {
		if !part.IsWildcard() {
			d, err := c.ensure(conn.who, part)
			if err != nil {
				return nil, nil, err
			}
			if err := d.checkOwner(conn); err != nil {
				return nil, nil, err
			}
		}
		if !part.IsQueue() {
			topics = append(topics, part)
			continue
		}
		for _, d := range c.matching(part) {
			if !seen[d] && may(conn.who, Read, d.address) {
				seen[d] = true
				queues = append(queues, d)
			}
		}
	}
	return queues, topics, nil
}

// wants reports whether a wildcard consumer should read a new queue.
func (consumer *Consumer) wants(queue address.Address) bool {
	return !queue.IsTemporary() && may(consumer.conn.who, Read, queue) &&
		slices.ContainsFunc(consumer.parts, func(part address.Address) bool { return part.Matches(queue) })
}

func (consumer *Consumer) applyPrefetchPolicy() {
	if isAdvisory(consumer.parts[0]) {
		return
	}
	rules := consumer.conn.core.policyFor(consumer.parts[0])
	chosen := rules.Prefetch
	if consumer.options.Browse {
		chosen = rules.BrowserPrefetch
	} else if consumer.options.Subscription != "" {
		chosen = rules.DurablePrefetch
	}
	if chosen != nil {
		consumer.prefetch = max(*chosen, 0)
	}
}

// selects reads only what Subscribe fixed, so it needs no lock.
func (consumer *Consumer) selects(m *Message) bool {
	return consumer.mayHave(m) && consumer.selector.Matches(m)
}

func (consumer *Consumer) selectsEntry(e *entry) bool {
	// A subscription has tried its selector already, when the message was published.
	return consumer.mayHave(e.msg) && (e.lane.backlog.destination == nil || consumer.selector.Matches(e))
}

func (consumer *Consumer) mayHave(m *Message) bool {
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
	defer c.unlock()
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
	if consumer.window() <= 0 && consumer.delivered >= consumer.allowed {
		return false
	}
	conn := consumer.conn
	if conn.bytes < outboxBytes {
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
	c.filtering -= filterWeight(consumer.parts, consumer.selector)
	consumer.pull.cancel()
	consumer.isolation.cancel()
	consumer.silence.cancel()
	c.wildcardConsumers = slices.DeleteFunc(c.wildcardConsumers, func(other *Consumer) bool { return other == consumer })

	readers := slices.Clone(consumer.readers)
	consumer.readers = nil
	for _, r := range readers {
		r.detach()
	}
	if consumer.own != nil {
		consumer.own.destroy()
	}
	if consumer.subscription != nil {
		consumer.subscription.deactivate()
	}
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
