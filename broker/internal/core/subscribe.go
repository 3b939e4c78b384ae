package core

import (
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
)

func (consumer *Consumer) start() error {
	conn, options := consumer.conn, &consumer.options
	c := conn.core
	if len(conn.consumers) >= c.limits.Consumers {
		return fmt.Errorf("%w: a connection may have %d consumers", ErrLimit, c.limits.Consumers)
	}
	// A durable subscriber may always come back for its backlog.
	resumes := c.durables[durableKey{conn.login.ClientID, options.Subscription}]
	weight := filterWeight(consumer.parts, consumer.selector)
	if weight > 0 && (resumes == nil || weight > filterWeight(resumes.patterns, resumes.selector)) && c.ledger.Of(memory.Filters)+weight > c.limits.Memory {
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
	if options.ID == (message.ConsumerID{}) {
		options.ID = message.ConsumerID{Connection: conn.login.ID, Session: -1, Value: consumer.number}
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
	c.ledger.Charge(memory.Filters, weight)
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

// interest is a consumer's part in the registry.
type interest struct {
	// wildcard says that it names queues by one.
	wildcard     bool
	subscription *subscription
}

// unregister takes back start, for a consumer that has left its backlogs.
func (consumer *Consumer) unregister() {
	c := consumer.conn.core
	c.ledger.Release(memory.Filters, filterWeight(consumer.parts, consumer.selector))
	c.wildcardConsumers = slices.DeleteFunc(c.wildcardConsumers, func(other *Consumer) bool { return other == consumer })
	if consumer.subscription != nil {
		consumer.subscription.deactivate()
	}
}

// countQueues notes that the consumer has joined or left some backlogs.
func (consumer *Consumer) countQueues(n int64) {
	if consumer.wildcard {
		consumer.conn.core.matched += n * queueMatchWeight
	}
}
