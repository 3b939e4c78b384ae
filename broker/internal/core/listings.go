package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
)

// listInSlices gathers a listing with the lock, which gather releases between slices.
func listInSlices[T any](c *Core, gather func(*slicedWork) T) T {
	c.lock()
	defer c.dispatchAndUnlock()
	return gather(&slicedWork{core: c})
}

// Destinations returns every destination but the advisory topics, by kind and name.
// A wildcard subscription to virtual topics is listed as an empty queue.
func (c *Core) Destinations() []DestinationStats {
	all := listInSlices(c, func(work *slicedWork) []DestinationStats {
		all := makeUnlocked[DestinationStats](work, len(c.destinations)+c.virtualTopics.count)
		for a, d := range c.destinations {
			if !isAdvisory(a) {
				all = append(all, d.statsUnlocked(work))
			}
			work.unlockIfDue(1)
		}
		for pattern := range c.virtualPatterns(address.Queue(">")) {
			all = append(all, c.virtualStats(pattern))
			work.unlockIfDue(1)
		}
		return all
	})
	slices.SortFunc(all, func(a, b DestinationStats) int { return compareAddresses(a.Address, b.Address) })
	// One that was removed and made again between two slices may have been seen twice.
	return slices.CompactFunc(all, func(a, b DestinationStats) bool { return a.Address == b.Address })
}

// Destination returns one destination's state, if it exists.
func (c *Core) Destination(a address.Address) (DestinationStats, bool) {
	c.lock()
	defer c.dispatchAndUnlock()
	if d := c.destinations[a]; d != nil {
		return d.statsUnlocked(&slicedWork{core: c}), true
	}
	if c.virtualTopics.subscriptions.Get(a) != nil {
		return c.virtualStats(a), true
	}
	return DestinationStats{Address: a}, false
}

func (c *Core) virtualStats(pattern address.Address) DestinationStats {
	return DestinationStats{Address: pattern, Consumers: c.wildcardQueues.consumers.Get(pattern).Len()}
}

func (d *destination) statsUnlocked(work *slicedWork) DestinationStats {
	s := DestinationStats{Address: d.address, Consumers: d.consumerCount(), Producers: d.producers.Len()}
	if b := d.queue; b != nil {
		s.Messages, s.InFlight, s.Bytes, s.Paused, s.Counts = b.count, b.inFlight, b.bytes, b.paused, b.counts
		s.Retrying, s.DeadLetters = b.retrying(), b.extra.DeadLetters
		s.AlsoRead, s.Oldest = d.uncheckedSources(), b.oldest()
		return s
	}
	s.Counts = d.topic.counts
	for sub := range d.topic.audience.subscriptions() {
		if b := sub.backlog; sub.isOnly(d) {
			s.Messages, s.InFlight, s.Bytes = s.Messages+b.count, s.InFlight+b.inFlight, s.Bytes+b.bytes
			s.Retrying += b.retrying()
			s.Oldest = earlier(s.Oldest, b.oldest())
			s.addDelivery(b.counts)
		}
		work.unlockIfDue(1)
	}
	return s
}

// Subscriptions returns the durable subscriptions, by client id and name.
func (c *Core) Subscriptions() []SubscriptionStats {
	all := listInSlices(c, func(work *slicedWork) []SubscriptionStats {
		all := makeUnlocked[SubscriptionStats](work, len(c.durables))
		for _, s := range c.durables {
			all = append(all, s.stats())
			work.unlockIfDue(1)
		}
		return all
	})
	compare := func(a, b SubscriptionStats) int {
		return cmp.Or(cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(a.Name, b.Name))
	}
	slices.SortFunc(all, compare)
	return slices.CompactFunc(all, func(a, b SubscriptionStats) bool { return compare(a, b) == 0 })
}

// Subscription returns one durable subscription's state, if it exists.
func (c *Core) Subscription(clientID, name string) (SubscriptionStats, bool) {
	c.lock()
	defer c.dispatchAndUnlock()
	if s := c.durables[durableKey{clientID, name}]; s != nil {
		return s.stats(), true
	}
	return SubscriptionStats{}, false
}

func (s *subscription) stats() SubscriptionStats {
	b := s.backlog
	list := &b.description
	return SubscriptionStats{
		list.ClientID, list.Name, address.Parse(list.Destination, address.KindTopic), list.Selector,
		b.extra.NoLocal, s.consumer != nil, b.count, b.inFlight, b.bytes, b.oldest(), b.counts,
	}
}

// Connections returns the connections with their consumers, oldest first.
func (c *Core) Connections() []ConnectionStats {
	return listInSlices(c, func(work *slicedWork) []ConnectionStats {
		all := makeUnlocked[ConnectionStats](work, len(c.conns))
		for _, conn := range c.connsUnlocked(work) {
			if conn.open {
				all = append(all, conn.statsUnlocked(work))
			}
			work.unlockIfDue(1)
		}
		return all
	})
}

// AttachedConsumer is a consumer with the connection that it is on.
type AttachedConsumer struct {
	ConsumerStats
	Connection ConnectionFacts
}

// Consumers returns those that a destination delivers to, oldest first, and looks at no others.
func (c *Core) Consumers(of address.Address) []AttachedConsumer {
	return listInSlices(c, func(work *slicedWork) (all []AttachedConsumer) {
		d := c.destinations[of]
		if d == nil {
			return nil
		}
		consumers := d.consumersUnlocked(work)
		sortUnlocked(work, consumers, func(a, b *Consumer) int { return cmp.Compare(a.number, b.number) })
		for _, consumer := range slices.Compact(consumers) {
			if !consumer.closed {
				all = append(all, AttachedConsumer{consumer.stats(), consumer.conn.facts()})
			}
			work.unlockIfDue(1 + len(consumer.readers))
		}
		return all
	})
}

// consumersUnlocked has a topic's consumer once for each of its patterns that matches.
func (d *destination) consumersUnlocked(work *slicedWork) (found []*Consumer) {
	if d.queue != nil {
		return slices.Collect(d.queue.consumers())
	}
	for _, a := range slices.Clone(d.core.audiences(d.address, d)) {
		for sub := range a.subscriptions() {
			if sub.consumer != nil {
				found = append(found, sub.consumer)
			}
			work.unlockIfDue(1)
		}
	}
	return found
}

func (conn *Conn) statsUnlocked(work *slicedWork) ConnectionStats {
	s := ConnectionStats{ConnectionFacts: conn.facts(), Since: conn.since, Producers: len(conn.producers), Transactions: len(conn.txs)}
	for _, l := range conn.lines {
		s.Parked += len(l.requests)
	}
	for _, consumer := range conn.sortedConsumers() {
		if !consumer.closed {
			s.Consumers = append(s.Consumers, consumer.stats())
		}
		work.unlockIfDue(1 + len(consumer.readers))
	}
	return s
}

// connsUnlocked returns the connections, oldest first. Some may have ended by the time it returns.
func (c *Core) connsUnlocked(work *slicedWork) []*Conn {
	type dated struct {
		conn  *Conn
		since time.Time
		id    string
	}
	var found []dated
	for id, conn := range c.conns {
		found = append(found, dated{conn, conn.since, id})
		work.unlockIfDue(1)
	}
	sortUnlocked(work, found, func(a, b dated) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.id, b.id)) })
	conns := make([]*Conn, len(found))
	for i := range found {
		conns[i] = found[i].conn
	}
	return conns
}
