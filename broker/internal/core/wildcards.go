package core

import (
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/address"
)

// The memory that joins a wildcard to one queue, and to one topic.
const (
	queueMatchWeight = 256
	topicMatchWeight = 16
)

func (c *Core) matchLimit() int64 { return c.limits.Memory / 4 }

func (c *Core) errTooManyMatches() error {
	return fmt.Errorf("%w: wildcards and the destinations that they match may take a quarter of the memory limit of %d bytes", ErrLimit, c.limits.Memory)
}

// checkMatches refuses a consumer whose wildcards match more than there is room for.
func (consumer *Consumer) checkMatches(queues []*destination, topics []address.Address) error {
	c := consumer.conn.core
	var weight int64
	if consumer.wildcard {
		weight = int64(len(queues)) * queueMatchWeight
	}
	if slices.ContainsFunc(topics, address.Address.IsWildcard) {
		for a := range c.destinations {
			if slices.ContainsFunc(topics, func(pattern address.Address) bool { return pattern.Matches(a) }) {
				weight += topicMatchWeight
			}
		}
	}
	if weight > 0 && c.matched+weight > c.matchLimit() {
		return c.errTooManyMatches()
	}
	return nil
}

// countTopics notes that a subscription has joined or left some topics.
func (s *subscription) countTopics(n int) {
	if s.wildcard {
		s.matchWeight += int64(n) * topicMatchWeight
		s.backlog.core.matched += int64(n) * topicMatchWeight
	}
}

// shedWildcards makes room for new destinations at the cost of the connection
// whose wildcards take the most. It closes none while durable subscriptions take more.
func (c *Core) shedWildcards() {
	c.outgrown = false
	for c.matched > c.matchLimit() {
		var (
			weights   = map[*Conn]int64{}
			consumers = map[*Conn][]*Consumer{}
			heaviest  *Conn // nil stands for the durable subscriptions
		)
		count := func(conn *Conn, consumer *Consumer, weight int64) {
			consumers[conn] = append(consumers[conn], consumer)
			if weights[conn] += weight; weights[conn] > weights[heaviest] {
				heaviest = conn
			}
		}
		for _, consumer := range c.wildcardConsumers {
			count(consumer.conn, consumer, int64(len(consumer.readers))*queueMatchWeight)
		}
		for _, s := range c.wildcardSubs {
			if s.backlog.durable {
				count(nil, nil, s.matchWeight)
			} else {
				count(s.consumer.conn, s.consumer, s.matchWeight)
			}
		}
		if heaviest == nil {
			return
		}
		c.log.Warn("closing wildcard consumers", "client", heaviest.login.ClientID, "from", heaviest.login.RemoteAddress, "why", c.errTooManyMatches())
		for _, consumer := range slices.Backward(consumers[heaviest]) {
			if c.matched > c.matchLimit() && !consumer.closed {
				consumer.dismiss(c.errTooManyMatches())
			}
		}
	}
}

func (c *Core) matchesWildcard(a address.Address) bool {
	return slices.ContainsFunc(c.wildcardSubs, func(s *subscription) bool { return s.matches(a) }) ||
		slices.ContainsFunc(c.wildcardConsumers, func(consumer *Consumer) bool { return consumer.wants(a) })
}
