package core

import (
	"cmp"
	"fmt"
	"slices"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
)

// interest is a consumer's part in the registry.
type interest struct {
	subscription *subscription
	// patterns is its places among the consumers of wildcards.
	patterns []filed[*Consumer]
	// lastOffered is the number of the last new queue that it was offered.
	lastOffered int64
	// wildcard says that it names queues by one.
	wildcard bool
	// starting says that start has not returned.
	starting bool
}

func isQueueWildcard(a address.Address) bool { return a.IsQueue() && a.IsWildcard() }

// start checks and registers a new consumer. For a wildcard or a replay it works
// in slices, and releases the lock between them.
func (consumer *Consumer) start() error {
	conn, options := consumer.conn, &consumer.options
	c, work := conn.core, slicedWork{core: conn.core}
	consumer.who, consumer.connection = conn.who, conn.login.ID
	consumer.wildcard = slices.ContainsFunc(consumer.parts, isQueueWildcard)
	topics := consumer.parts
	if slices.ContainsFunc(topics, address.Address.IsQueue) {
		topics = slices.DeleteFunc(slices.Clone(topics), address.Address.IsQueue)
	}
	if err := consumer.checkRequest(topics); err != nil {
		return err
	}
	var queues []*destination
	if consumer.wildcard {
		queues = consumer.queuesUnlocked(&work)
	}
	if !conn.open {
		return cmp.Or(conn.evicted, ErrClosed)
	}
	if err := consumer.checkLimits(topics, len(queues)); err != nil {
		return err
	}
	named, err := consumer.ensureNamed()
	if err != nil {
		return err
	}
	consumer.settleOptions(topics)

	fresh := false
	if len(topics) > 0 {
		fresh, err = consumer.subscribe(topics)
		if err != nil {
			return err
		}
	}
	if options.Browse {
		consumer.browse(distinctQueues(slices.Concat(named, queues)))
	} else {
		for _, d := range named {
			consumer.attachQueue(d)
		}
		consumer.registerWildcards()
	}
	addTo(&conn.consumers, consumer)
	c.ledger.Charge(memory.Clients, consumer.ownWeight())
	c.ledger.Charge(memory.Filters, consumer.ownFilterWeight())
	c.changed = true
	consumer.advise(false)

	// The replay comes first, since it must begin before the lock is released.
	if s := consumer.subscription; fresh && (options.Retroactive || s.backlog.policy.AlwaysRetroactive) {
		consumer.replayUnlocked(&work, true)
	}
	for _, d := range named {
		consumer.replayVirtualUnlocked(&work, d)
	}
	if consumer.wildcard && !options.Browse {
		consumer.attachMatchesUnlocked(&work, named)
	}
	if consumer.subscription != nil {
		consumer.replayAdvisoriesUnlocked(&work)
	}
	return nil
}

// checkRequest refuses what the consumer may not ask for, whatever exists.
func (consumer *Consumer) checkRequest(topics []address.Address) error {
	options := &consumer.options
	for _, part := range consumer.parts {
		if err := permit(consumer.who, Read, part); err != nil {
			return err
		}
	}
	switch {
	case options.Subscription != "" && (len(topics) < len(consumer.parts) || options.Browse || slices.ContainsFunc(topics, address.Address.IsTemporary)):
		return fmt.Errorf("%w: a durable subscription needs a lasting topic, not %q", ErrDestination, options.Destination)
	case options.Browse && len(topics) > 0:
		return fmt.Errorf("%w: only a queue can be browsed, not %q", ErrDestination, options.Destination)
	}
	return nil
}

// checkLimits refuses a consumer that there is no room for. Its wildcards match so many queues.
func (consumer *Consumer) checkLimits(topics []address.Address, matches int) error {
	conn := consumer.conn
	c := conn.core
	if len(conn.consumers) >= c.limits.Consumers {
		return fmt.Errorf("%w: a connection may have %d consumers", ErrLimit, c.limits.Consumers)
	}
	// A durable subscriber may always come back for its backlog.
	if s := c.durables[durableKey{conn.login.ClientID, consumer.options.Subscription}]; s != nil && s.changeBy(consumer) == "" {
		return nil
	}
	if err := c.checkRoomForFilter(filterWeight(consumer.parts, consumer.selector)); err != nil {
		return err
	}
	if matches > 0 && c.wildcardQueues.matched+int64(matches)*readerWeight > c.matchLimit() {
		return c.errTooManyMatches()
	}
	// Every Java connection listens for temporary destinations, and must be able to come and drain a full broker.
	if slices.ContainsFunc(topics, func(a address.Address) bool { return !isTempAdvisory(a) }) {
		if err := c.makeRoomInRegistry(false); err != nil {
			return err
		}
	}
	return consumer.checkVirtualSubscriptions()
}

func (c *Core) checkRoomForFilter(weight int64) error {
	if weight > 0 && c.ledger.Of(memory.Filters)+weight > c.limits.Memory {
		return fmt.Errorf("%w: selectors and composite subscriptions fill the memory limit of %d bytes", ErrLimit, c.limits.Memory)
	}
	return nil
}

// ensureNamed creates the destinations that the consumer names, and returns the queues among them.
func (consumer *Consumer) ensureNamed() (queues []*destination, err error) {
	c := consumer.conn.core
	for _, part := range consumer.parts {
		if part.IsWildcard() || isTempAdvisory(part) { // those two are made by subscribing, whatever the limits
			continue
		}
		if part.IsQueue() && c.destinations[part] == nil && consumer.conn.isCommand() {
			return nil, fmt.Errorf("%w: %s", ErrNoDestination, part)
		}
		d, err := c.ensure(consumer.who, part)
		if err != nil {
			return nil, err
		}
		if err := d.checkOwner(consumer.conn); err != nil {
			return nil, err
		}
		if d.queue == nil {
			continue
		}
		if err := d.admitReader(consumer.who); err != nil {
			return nil, err
		}
		queues = append(queues, d)
	}
	return queues, nil
}

// distinctQueues returns those that still exist, once each.
func distinctQueues(queues []*destination) []*destination {
	seen := map[*destination]bool{}
	return slices.DeleteFunc(queues, func(d *destination) bool {
		again := seen[d]
		seen[d] = true
		return again || d.removed
	})
}

// settleOptions fills in what follows from the consumer's options.
func (consumer *Consumer) settleOptions(topics []address.Address) {
	options := &consumer.options
	consumer.number = consumer.conn.core.newMessageID().Sequence
	if options.ID == (message.ConsumerID{}) {
		options.ID = message.ConsumerID{Connection: consumer.connection, Session: -1, Value: consumer.number}
	}
	consumer.guarded = consumer.who != nil && slices.ContainsFunc(topics, address.Address.IsWildcard)
	consumer.filters = consumer.guarded || len(topics) < len(consumer.parts) && (consumer.selector != nil || options.NoLocal || options.Remote != nil)
	if options.DefaultPrefetch {
		consumer.applyPrefetchPolicy()
	}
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

// ownWeight is about the memory of the consumer, without its filter and what it reads.
func (consumer *Consumer) ownWeight() int64 {
	const slotBytes = 24 // in its connection's set
	weight := int(unsafe.Sizeof(*consumer)+unsafe.Sizeof(consumer.parts[0])) + slotBytes + len(consumer.parts[0].Name)
	if consumer.options.Subscription != "" { // it may spell the selector in its own way
		weight += len(consumer.options.Selector)
	}
	return int64(weight)
}

// ownFilterWeight is the weight of the consumer's filter, but for a selector that its subscription pays for.
func (consumer *Consumer) ownFilterWeight() int64 {
	if consumer.subscription != nil {
		return filterWeight(consumer.parts, nil)
	}
	return filterWeight(consumer.parts, consumer.selector)
}

// unregister takes back start, for a consumer that has left its backlogs.
func (consumer *Consumer) unregister() {
	c := consumer.conn.core
	c.ledger.Release(memory.Clients, consumer.ownWeight())
	c.ledger.Release(memory.Filters, consumer.ownFilterWeight())
	c.wildcardQueues.consumers.remove(c.ledger, consumer.patterns...)
	consumer.patterns = nil
	consumer.uncacheSelector()
	if consumer.subscription != nil {
		consumer.subscription.deactivate()
	}
}
