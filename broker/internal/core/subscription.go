package core

import (
	"slices"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/selector"
)

// subscription collects what is published to some topics in a backlog of its own.
type subscription struct {
	backlog  *backlog
	selector *selector.Selector
	// memberships has one place for each of patterns.
	patterns    []address.Address
	memberships []membership
	// consumer is nil while a durable subscription is offline.
	consumer *Consumer
	// local is the connection whose messages a no-local subscription refuses: its latest consumer's.
	local string
	// offered is the sequence number of the last message that it was offered.
	offered uint64
	// When it began to hold publishers back, and how many it had consumed then.
	stalledSince int64
	stalledAt    uint64
	offline      alarm
}

func (c *Core) policyFor(a address.Address) *policy.Destination {
	if d := c.destinations[a]; d != nil {
		return d.policy
	}
	return c.rules.Policy(a)
}

// filterWeight is about the memory of a selector, and of the members of a composite after the first.
func filterWeight(parts []address.Address, filter *selector.Selector) int64 {
	weight := filter.Weight()
	for _, part := range parts[1:] {
		weight += int(unsafe.Sizeof(part)) + len(part.Name)
	}
	return int64(weight)
}

// weight is about the memory of the subscription, without its backlog, its filter and its index entries.
func (s *subscription) weight() int64 {
	const perPattern = int64(unsafe.Sizeof(membership{})) + nameLinkBytes
	return int64(unsafe.Sizeof(*s)+unsafe.Sizeof(s.patterns[0])) + int64(len(s.patterns[0].Name)) + perPattern*int64(len(s.patterns))
}

// newSubscription joins the topics, and creates those that it names if they are missing.
func (c *Core) newSubscription(patterns []address.Address, filter *selector.Selector) *subscription {
	s := &subscription{
		backlog: c.newBacklog(c.policyFor(patterns[0])), selector: filter,
		patterns: patterns, memberships: make([]membership, len(patterns)),
	}
	s.backlog.subscription = s
	c.ledger.Charge(memory.Names, s.weight())
	c.ledger.Charge(memory.Filters, filterWeight(patterns, filter))
	for i, pattern := range patterns {
		s.memberships[i] = s.join(pattern)
	}
	return s
}

func (s *subscription) matches(topic address.Address) bool {
	return slices.ContainsFunc(s.patterns, func(pattern address.Address) bool { return pattern.Matches(topic) })
}

// admits reports whether the subscription takes a message.
func (s *subscription) admits(m *message.Message) bool {
	b := s.backlog
	if b.extra.NoLocal && m.ID.Producer.Connection == s.local || s.consumer != nil && !s.consumer.mayHave(m) {
		return false
	}
	return (m.Persistent || s.consumer != nil || !b.extra.PersistentOnlyOffline) && s.selector.Matches(m)
}

// offer takes the message if the subscription admits it, and only once however many of its patterns match.
func (s *subscription) offer(m *message.Message, seq uint64, band uint8) bool {
	again := s.offered == seq
	s.offered = seq
	if again || !s.admits(m) {
		return false
	}
	s.backlog.accept(m, seq, band)
	return true
}

// subscribe gives the consumer its subscription, and reports whether that is new.
func (consumer *Consumer) subscribe(topics []address.Address) (fresh bool, err error) {
	c := consumer.conn.core
	s, err := consumer.resume()
	if err != nil {
		return false, err
	}
	fresh = s == nil
	if fresh {
		s = c.newSubscription(topics, consumer.selector)
	}
	if fresh && consumer.options.Subscription != "" {
		s.makeDurable(consumer)
	}
	s.consumer, consumer.subscription, consumer.selector = consumer, s, s.selector
	s.local = consumer.connection
	s.countOnline(1)
	s.offline.cancel()
	consumer.attach(s.backlog)
	return fresh, nil
}

func (s *subscription) countOnline(n int) {
	for _, m := range s.memberships {
		m.audience.online += n
	}
}

// deactivate parts the subscription from its consumer.
func (s *subscription) deactivate() {
	s.consumer = nil
	s.countOnline(-1)
	if s.backlog.durable {
		s.watchOffline()
	} else {
		s.remove()
	}
}

// remove deletes a subscription that has no consumer, with its messages.
func (s *subscription) remove() {
	b := s.backlog
	c := b.core
	if s.consumer != nil || b.destroyed {
		panic("core: a subscription was removed twice, or while it had a consumer")
	}
	if d := c.destinations[s.patterns[0]]; d != nil && s.isOnly(d) {
		d.topic.counts.addDelivery(b.counts)
	}
	for i, pattern := range s.patterns {
		s.leave(pattern, s.memberships[i])
	}
	c.ledger.Release(memory.Names, s.weight())
	c.ledger.Release(memory.Filters, filterWeight(s.patterns, s.selector))
	if b.durable {
		s.unregisterDurable()
	}
	b.destroy()
	c.changed = true
}

// isOnly reports whether d is all that the subscription listens to.
func (s *subscription) isOnly(d *destination) bool {
	return len(s.patterns) == 1 && s.patterns[0] == d.address
}
