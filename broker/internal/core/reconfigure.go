package core

import (
	"iter"
	"reflect"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

// Reconfigure applies the settings that [policy.Messaging.SetRules] takes, to what exists as
// well as to what comes later. It works in slices, and each queue or subscription changes in
// one step. It does not wait for the store. After an error nothing has changed. Calls must not overlap.
func (c *Core) Reconfigure(settings policy.Messaging) error {
	rules, err := compileRules(settings)
	if err != nil {
		return err
	}
	return c.locked(func() error {
		if c.err != nil {
			return c.err
		}
		before := c.cfg.Messaging
		c.cfg.SetRules(settings)
		if reflect.DeepEqual(before, c.cfg.Messaging) {
			return nil
		}
		c.rules = rules
		work := &slicedWork{core: c}
		c.redeclareUnlocked(work)
		for _, d := range c.destinations {
			d.reconfigure()
			work.unlockIfDue(1 + d.consumerCount())
		}
		c.reconfigureSubscriptionsUnlocked(work)
		c.refileVirtualSubscriptionsUnlocked(work)
		c.changed = true
		return c.err
	})
}

// redeclareUnlocked creates the start-up destinations. One that is no longer among them keeps its messages.
func (c *Core) redeclareUnlocked(work *slicedWork) {
	declared := map[address.Address]bool{}
	for _, composite := range c.cfg.Destinations {
		for _, a := range composite.Parts() {
			declared[a] = true
			c.restoreDestination(a).declared = true
			work.unlockIfDue(1)
		}
	}
	for a, d := range c.destinations {
		d.declared = declared[a]
		d.reviewUse()
		work.unlockIfDue(1)
	}
}

func (d *destination) reconfigure() {
	c, before := d.core, d.policy
	d.policy, d.forwards = c.rules.Policy(d.address), c.rules.Forward(d.address) != nil
	if d.policy.RemoveAfterIdle != before.RemoveAfterIdle {
		d.idle.cancel()
		d.lastUse = c.now()
		d.watchIdle()
	}
	if d.queue != nil {
		d.queue.setPolicy(d.policy)
		d.rejoinVirtualTopics()
		return
	}
	d.topic.virtual = !isAdvisory(d.address) && c.rules.IsVirtual(d.address)
	if d.topic.past != nil {
		d.changePast(func(p *past) { p.trimHistory(c, d.policy.History) })
	}
}

func (d *destination) rejoinVirtualTopics() {
	c := d.core
	c.virtualTopics.queues.remove(c.ledger, d.sources...)
	d.sources = nil
	d.joinVirtualTopics()
	switch remembers := c.virtualTopics.selectors[d] != nil; {
	case c.cfg.SelectorCache == nil || remembers == d.isSelectorAware():
	case remembers:
		d.storeSelectors(nil)
	default:
		for consumer := range d.queue.consumers() {
			d.cacheSelector(cachedSelector{consumer.options.Selector, consumer.selector})
		}
	}
}

func (c *Core) reconfigureSubscriptionsUnlocked(work *slicedWork) {
	reconfigure := func(s *subscription) {
		if s != nil && !s.backlog.destroyed {
			s.backlog.setPolicy(c.policyFor(s.patterns[0]))
		}
		work.unlockIfDue(1)
	}
	for _, s := range c.durables {
		reconfigure(s)
	}
	for _, conn := range c.conns {
		for consumer := range conn.consumers {
			reconfigure(consumer.subscription)
		}
	}
}

// refileVirtualSubscriptionsUnlocked files each wildcard subscription under the topics that now feed its queues.
func (c *Core) refileVirtualSubscriptionsUnlocked(work *slicedWork) {
	v := &c.virtualTopics
	for _, pattern := range slices.Collect(c.virtualPatterns(address.Queue(">"))) {
		for s := range v.subscriptions.Get(pattern).All() {
			v.wanted.remove(c.ledger, s.topics...)
			s.topics = nil
			for source := range c.rules.Sources(pattern) {
				s.topics = append(s.topics, v.wanted.add(c.ledger, source.Topic, s))
			}
		}
		work.unlockIfDue(1)
	}
	// A wildcard consumer that is connected may only now stand for a virtual topic's queues.
	for _, consumer := range slices.Collect(c.wildcardConsumers()) {
		for _, place := range consumer.patterns {
			c.subscribeVirtual(consumer.who, place.key)
		}
		work.unlockIfDue(1)
	}
	v.generation++
}

func (c *Core) wildcardConsumers() iter.Seq[*Consumer] {
	return func(yield func(*Consumer) bool) {
		for list := range c.wildcardQueues.consumers.Under(address.Queue(">")) {
			for consumer := range list.All() {
				if !yield(consumer) {
					return
				}
			}
		}
	}
}

// setPolicy also undoes what the backlog has built on the policy before. Its messages keep their priority bands.
func (b *backlog) setPolicy(rules *policy.Destination) {
	before := b.policy
	b.policy = rules
	if rules.IgnoreConsumerPriority != before.IgnoreConsumerPriority || rules.AllConsumersExclusive != before.AllConsumersExclusive {
		b.rankReaders()
	}
	if before.StrictGroups && !rules.StrictGroups {
		for _, g := range b.strict.byKey {
			b.returnLine(&g.behind)
			g.end()
		}
	}
	if rules.AbortSilentAfter != before.AbortSilentAfter || rules.AbortConnection != before.AbortConnection {
		for consumer := range b.consumers() {
			consumer.silence.cancel()
			if rules.AbortSilentAfter > 0 && consumer.unacked.len > 0 && !isAdvisory(consumer.parts[0]) {
				consumer.watchSilence(rules)
			}
		}
	}
	if rules.ExpiryPeriod != before.ExpiryPeriod {
		b.expiry.alarm.cancel()
		b.expiry.notBefore = 0
		if b.count > 0 {
			b.sweepAt(b.core.now())
		}
	}
	b.core.spaceFreed()
	b.touch()
}

// rankReaders puts the readers in their order of turns, and chooses the exclusive one, afresh.
func (b *backlog) rankReaders() {
	var withTurn []*reader
	for b.first != nil {
		withTurn = append(withTurn, b.first)
		b.first.become(awaitsMatch)
	}
	for _, r := range withTurn {
		r.takeTurns()
	}
	b.exclusive = nil
	for _, r := range b.readers {
		b.offerExclusive(r)
	}
}
