package core

import (
	"iter"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/route"
)

// audience is the subscriptions that name one topic, or one wildcard. It exists while it has any.
type audience struct {
	index route.Index[*subscription]
	all   route.List[*subscription]
	// online counts those that have a consumer.
	online int
}

// membership is a subscription's place in the audience of one of its patterns.
type membership struct {
	audience *audience
	entry    route.Entry[*subscription]
	link     *route.Link[*subscription]
}

const audienceBytes = int64(unsafe.Sizeof(audience{}))

// subscriptions yields them all, and nothing for a nil audience.
func (a *audience) subscriptions() iter.Seq[*subscription] {
	if a == nil {
		return func(func(*subscription) bool) {}
	}
	return a.all.All()
}

// search is the lists that finding a message's subscribers fills. They are kept so that a publish allocates nothing.
type search struct {
	audiences  []*audience
	candidates []*subscription
}

// audiences returns those that listen to a topic. d is that topic, or nil if it
// does not exist. The result is good until the next call.
func (c *Core) audiences(topic address.Address, d *destination) []*audience {
	clear(c.search.audiences)
	found := c.search.audiences[:0]
	if d != nil && d.topic.audience != nil {
		found = append(found, d.topic.audience)
	}
	c.search.audiences = c.wildcardTopics.AppendMatching(found, topic)
	return c.search.audiences
}

// eachCandidate visits the subscriptions that may want a message, once for each of their patterns that matches.
func (c *Core) eachCandidate(d *destination, m *message.Message, visit func(*subscription)) {
	found := c.search.candidates
	c.search.candidates = nil // visit may publish too
	for _, a := range c.audiences(m.Destination, d) {
		found = a.index.AppendCandidates(found, routed{m})
	}
	for _, sub := range found {
		visit(sub)
	}
	clear(found)
	c.search.candidates = found[:0]
}

func (s *subscription) join(pattern address.Address) membership {
	c := s.backlog.core
	a := c.audienceOf(pattern)
	before := a.index.Bytes()
	m := membership{a, a.index.Add(s, s.selector), a.all.Add(s)}
	c.ledger.Charge(memory.Names, a.index.Bytes()-before)
	return m
}

// audienceOf returns the audience of a wildcard or a topic, and makes what is missing.
func (c *Core) audienceOf(pattern address.Address) *audience {
	if pattern.IsWildcard() {
		if c.wildcardTopics.Get(pattern) == nil {
			c.wildcardTopics.put(c.ledger, pattern, new(audience))
			c.ledger.Charge(memory.Names, audienceBytes)
		}
		return c.wildcardTopics.Get(pattern)
	}
	d := c.restoreDestination(pattern)
	if d.topic.audience == nil {
		d.topic.audience = new(audience)
		c.ledger.Charge(memory.Names, audienceBytes)
		d.reviewUse()
	}
	return d.topic.audience
}

func (s *subscription) leave(pattern address.Address, m membership) {
	c, a := s.backlog.core, m.audience
	before := a.index.Bytes()
	a.index.Remove(m.entry)
	m.link.Remove()
	c.ledger.Release(memory.Names, before-a.index.Bytes())
	if a.all.Len() > 0 {
		return
	}
	c.ledger.Release(memory.Names, audienceBytes)
	if pattern.IsWildcard() {
		c.wildcardTopics.delete(c.ledger, pattern)
		return
	}
	d := c.destinations[pattern]
	d.topic.audience = nil
	d.noteUse()
	d.reviewUse()
}
