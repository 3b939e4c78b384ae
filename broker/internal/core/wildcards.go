package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/address"
)

// wildcardQueues is the consumers that name queues by a wildcard. Each has a place
// in every queue that it matches, so those pairs have a limit.
type wildcardQueues struct {
	consumers listTree[*Consumer]
	// matched is the weight of the pairs. The backlogs charge the ledger for them.
	matched int64
	// outgrown says that a new queue has taken matched past its limit.
	outgrown bool
}

func (c *Core) matchLimit() int64 { return c.limits.Memory / 4 }

func (c *Core) errTooManyMatches() error {
	return fmt.Errorf("%w: wildcards and the queues that they match may take a quarter of the memory limit of %d bytes", ErrLimit, c.limits.Memory)
}

// countQueues notes that the consumer has joined or left some backlogs.
func (consumer *Consumer) countQueues(n int64) {
	if consumer.wildcard {
		consumer.conn.core.wildcardQueues.matched += n * readerWeight
	}
}

// registerWildcards has the consumer offered every new queue that it matches.
func (consumer *Consumer) registerWildcards() {
	c := consumer.conn.core
	for _, part := range consumer.parts {
		if isQueueWildcard(part) {
			consumer.patterns = append(consumer.patterns, c.wildcardQueues.consumers.add(c.ledger, part, consumer))
			c.subscribeVirtual(consumer.who, part)
		}
	}
}

// queuesUnlocked returns the queues that the consumer's wildcards match and that it may read, once each.
func (consumer *Consumer) queuesUnlocked(work *slicedWork) []*destination {
	var queues []*destination
	seen := map[*destination]bool{}
	for _, part := range consumer.parts {
		if !isQueueWildcard(part) {
			continue
		}
		for _, d := range consumer.conn.core.underUnlocked(work, part) {
			if !seen[d] && !d.removed && d.admitReader(consumer.who) == nil {
				queues = append(queues, d)
			}
			seen[d] = true
			work.unlockIfDue(1)
		}
	}
	return queues
}

// attachMatchesUnlocked joins a registered consumer to the queues that are older
// than it is, but for those that it names. Newer ones find it themselves.
func (consumer *Consumer) attachMatchesUnlocked(work *slicedWork, named []*destination) {
	c := consumer.conn.core
	for _, d := range consumer.queuesUnlocked(work) {
		if consumer.closed {
			return
		}
		if !d.removed && d.number < consumer.number && !slices.Contains(named, d) {
			consumer.attachQueue(d)
			c.wildcardQueues.outgrown = c.wildcardQueues.matched > c.matchLimit()
		}
		work.unlockIfDue(1)
	}
}

// attachWildcards joins a new queue to the consumers whose wildcards match it.
func (d *destination) attachWildcards() {
	c := d.core
	for consumer := range c.wildcardQueues.consumers.matching(d.address) {
		if consumer.lastOffered != d.number && d.admitReader(consumer.who) == nil {
			consumer.attachQueue(d)
		}
		consumer.lastOffered = d.number
	}
	c.wildcardQueues.outgrown = c.wildcardQueues.matched > c.matchLimit()
}

// checkMatchesOfNew refuses a queue that would add to far too many pairs. Closing
// consumers keeps the pairs at their limit, so only one huge request gets this far.
func (c *Core) checkMatchesOfNew(a address.Address) error {
	if c.wildcardQueues.matched > c.matchLimit()+c.matchLimit()/4 {
		for range c.wildcardQueues.consumers.Matching(a) {
			return c.errTooManyMatches()
		}
	}
	return nil
}

// shedWildcards makes room for new queues by closing wildcard consumers, first those
// of the connection with the most pairs. It frees an eighth of the limit, so that
// the cost of ranking the connections is spread over many new pairs.
func (c *Core) shedWildcards() {
	w := &c.wildcardQueues
	w.outgrown = false
	if w.matched <= c.matchLimit() {
		return
	}
	pairs, all := map[*Conn]int{}, map[*Consumer]struct{}{}
	for list := range w.consumers.Under(address.Queue(">")) {
		for consumer := range list.All() {
			if _, counted := all[consumer]; !counted && len(consumer.readers) > 0 {
				all[consumer] = struct{}{}
				pairs[consumer.conn] += len(consumer.readers)
			}
		}
	}
	heaviestFirst := func(a, b *Consumer) int {
		return cmp.Or(cmp.Compare(pairs[b.conn], pairs[a.conn]), cmp.Compare(b.number, a.number))
	}
	for _, consumer := range slices.SortedFunc(maps.Keys(all), heaviestFirst) {
		if w.matched <= c.matchLimit()-c.matchLimit()/8 {
			return
		}
		login := &consumer.conn.login
		c.log.Warn("closing a wildcard consumer", "client", login.ClientID, "from", login.RemoteAddress, "why", c.errTooManyMatches())
		consumer.dismiss(c.errTooManyMatches())
	}
}
