package core

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
)

const (
	// maxNameLength bounds one destination's name, in bytes.
	maxNameLength = 2048
	// maxParts bounds the members of a composite.
	maxParts = 1024
	// defaultBand holds the messages of a destination that ignores priority.
	defaultBand = 4
)

// destination is a queue or a topic.
type destination struct {
	core    *Core
	address address.Address
	policy  *policy.Destination
	// owner is the connection that a temporary destination ends with.
	owner *Conn
	// queue is nil for a topic.
	queue *backlog
	// plain says that a send here needs no further routing.
	plain bool

	subs     []*subscription
	retained *message.Message
	history  history
	// generation is routing's, as of when the topic last made the queues that wildcard consumers ask for.
	generation uint64
	// counts is a topic's own, and those of the subscriptions that it has had.
	counts Counts

	producers int
	// declared keeps it from being removed for lack of use.
	declared      bool
	full, removed bool
	lastUse       int64
	idle          alarm
	// nextFullWarning keeps a destination that hovers at its limit from flooding the log.
	nextFullWarning int64
}

func checkedParts(a address.Address) ([]address.Address, error) {
	if strings.Count(a.Name, ",") >= maxParts {
		return nil, fmt.Errorf("%w: a composite may have %d members", ErrDestination, maxParts)
	}
	parts := a.Parts()
	if len(parts) == 0 {
		return nil, fmt.Errorf("%w: %q names nothing", ErrDestination, a)
	}
	for _, part := range parts {
		switch {
		case part.Name == "" || part.Kind.String() == "":
			return nil, fmt.Errorf("%w: it has no name", ErrDestination)
		case len(part.Name) > maxNameLength:
			return nil, fmt.Errorf("%w: a name may have %d bytes, and this has %d", ErrDestination, maxNameLength, len(part.Name))
		case !isStorable(part.Name):
			return nil, fmt.Errorf("%w: %q is not UTF-8 text without NUL", ErrDestination, part.Name)
		}
	}
	return parts, nil
}

// isStorable reports whether every store can keep s in a text column.
func isStorable(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// ensure returns a destination, and creates it if who may.
func (c *Core) ensure(who Identity, a address.Address) (*destination, error) {
	if d := c.destinations[a]; d != nil {
		return d, nil
	}
	if a.IsTemporary() {
		return nil, fmt.Errorf("%w: %s", ErrNoDestination, a)
	}
	if a.IsWildcard() {
		return nil, fmt.Errorf("%w: %q is a wildcard, which only a consumer may use", ErrDestination, a)
	}
	if err := c.permitCreate(who, a); err != nil {
		return nil, err
	}
	return c.create(a, nil, nil), nil
}

func (c *Core) permitCreate(who Identity, a address.Address) error {
	if !isAdvisory(a) {
		if err := permit(who, Admin, a); err != nil {
			return err
		}
	}
	// Making a virtual topic's queue is subscribing to the topic.
	for _, topic := range c.routing.sourcesOf(a) {
		if err := permit(who, Read, topic); err != nil {
			return err
		}
	}
	// Closing consumers keeps wildcards at their limit, so only durable subscriptions or one huge composite get this far.
	crowded := func() bool { return c.matched > c.matchLimit()+c.matchLimit()/4 && c.matchesWildcard(a) }
	if len(c.destinations) >= c.limits.Destinations || crowded() {
		c.removeUnusedTopics()
	}
	if crowded() {
		return c.errTooManyMatches()
	}
	if len(c.destinations) >= c.limits.Destinations {
		return fmt.Errorf("%w: a broker may have %d destinations", ErrLimit, c.limits.Destinations)
	}
	return nil
}

// removeUnusedTopics makes room: a topic that nobody uses holds nothing.
func (c *Core) removeUnusedTopics() {
	if c.now() < c.routing.nextTopicSweep {
		return
	}
	before := len(c.destinations)
	for _, d := range c.destinations {
		named := slices.ContainsFunc(d.subs, func(s *subscription) bool { return slices.Contains(s.patterns, d.address) })
		if d.address.Kind == address.KindTopic && !named && d.holdsNothing() {
			c.removeDestination(d)
		}
	}
	if before-len(c.destinations) <= before/100 { // or each refusal would cost a full pass
		c.routing.nextTopicSweep = c.now() + 1000
	}
}

// newDestination makes a destination that is not registered yet.
func (c *Core) newDestination(a address.Address) *destination {
	rules := policy.For(c.cfg.Policies, a)
	d := &destination{core: c, address: a, policy: &rules, plain: c.routing.isPlain(a), lastUse: c.now()}
	if !a.IsQueue() {
		for _, sub := range c.wildcardSubs {
			if sub.matches(a) {
				d.subs = append(d.subs, sub)
				sub.countTopics(1)
			}
		}
	}
	return d
}

// create registers a destination. A queue that the store already has comes with its list.
func (c *Core) create(a address.Address, owner *Conn, list *store.ListSummary) *destination {
	d := c.newDestination(a)
	d.owner = owner
	c.destinations[a] = d
	if owner != nil {
		c.temporary[a] = d
		addTo(&owner.temporary, d)
	}
	if a.IsQueue() {
		d.queue = c.newBacklog(d.policy)
		d.queue.destination = d
		if list != nil {
			d.queue.restore(list)
		} else if owner == nil {
			d.queue.makeDurable(store.List{Kind: store.Queue, Destination: a.String()})
		}
		c.routing.noteQueue(d)
		for _, consumer := range c.wildcardConsumers {
			if consumer.wants(a) {
				consumer.attach(d.queue)
			}
		}
	}
	d.watchIdle()
	c.changed, c.outgrown = true, c.matched > c.matchLimit()
	c.advise(d.advisory(false))
	return d
}

// CreateDestination makes a destination if it is missing. A temporary one
// belongs to this connection, and ends with it.
func (conn *Conn) CreateDestination(a address.Address) error {
	return conn.change(func() error {
		c := conn.core
		parts, err := checkedParts(a)
		if err != nil {
			return err
		}
		for _, part := range parts {
			switch d := c.destinations[part]; {
			case !part.IsTemporary():
				_, err = c.ensure(conn.who, part)
			case d == nil:
				if err = c.permitCreate(conn.who, part); err == nil {
					c.create(part, conn, nil)
				}
			default:
				err = d.checkOwner(conn)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// RemoveDestination deletes a destination, or all that a wildcard matches, with
// their messages. It is refused while one has consumers.
func (conn *Conn) RemoveDestination(a address.Address) error {
	return conn.change(func() error {
		c := conn.core
		var doomed []*destination
		for _, part := range a.Parts() {
			if err := permit(conn.who, Admin, part); err != nil {
				return err
			}
			for _, d := range c.matching(part) {
				if err := permit(conn.who, Admin, d.address); err != nil {
					return err
				}
				if err := d.checkOwner(conn); err != nil {
					return err
				}
				if d.namedConsumers() != nil {
					return fmt.Errorf("%w: %q still has consumers", ErrInUse, d.address)
				}
				doomed = append(doomed, d)
			}
		}
		for _, d := range doomed {
			c.removeDestination(d)
		}
		return nil
	})
}

func (d *destination) checkOwner(conn *Conn) error {
	if d.owner != nil && d.owner != conn {
		return fmt.Errorf("%w: %q belongs to another connection", ErrDestination, d.address)
	}
	return nil
}

// matching returns the destinations that a name or a wildcard stands for, by name.
func (c *Core) matching(pattern address.Address) []*destination {
	var found []*destination
	if !pattern.IsWildcard() {
		if d := c.destinations[pattern]; d != nil {
			found = append(found, d)
		}
		return found
	}
	for a, d := range c.destinations {
		if pattern.Matches(a) {
			found = append(found, d)
		}
	}
	slices.SortFunc(found, func(a, b *destination) int { return strings.Compare(a.address.Name, b.address.Name) })
	return found
}

func (c *Core) removeDestination(d *destination) {
	if d.removed {
		return
	}
	for _, consumer := range d.namedConsumers() {
		consumer.dismiss(fmt.Errorf("%w: %s was deleted", ErrNoDestination, d.address))
	}
	d.removed = true
	delete(c.destinations, d.address)
	if d.owner != nil {
		delete(c.temporary, d.address)
		delete(d.owner.temporary, d)
	}
	d.stopTimers()
	if d.queue != nil {
		d.queue.destroy()
		c.routing.noteQueue(d)
	}
	for _, sub := range slices.Clone(d.subs) {
		sub.countTopics(-1)
		if slices.Contains(sub.patterns, d.address) {
			sub.remove()
		}
	}
	d.setRetained(nil)
	d.history.trim(c, policy.History{})
	c.changed = true
	c.advise(d.advisory(true))
}

// consumers returns those that get the destination's messages, wildcards included.
func (d *destination) consumers() []*Consumer {
	var all []*Consumer
	if d.queue != nil {
		all = slices.AppendSeq(all, d.queue.consumers())
	}
	for _, sub := range d.subs {
		if sub.consumer != nil {
			all = append(all, sub.consumer)
		}
	}
	return all
}

// namedConsumers returns those that asked for the destination by its name, or nil.
func (d *destination) namedConsumers() []*Consumer {
	named := slices.DeleteFunc(d.consumers(), func(c *Consumer) bool { return !slices.Contains(c.parts, d.address) })
	if len(named) == 0 {
		return nil
	}
	return named
}

func (d *destination) holdsNothing() bool {
	return !d.declared && d.producers == 0 && d.retained == nil && len(d.history.messages) == 0 &&
		(d.queue == nil || d.queue.count == 0 && d.queue.expected == 0)
}

func (d *destination) noteUse() {
	if d.policy.RemoveAfterIdle > 0 {
		d.lastUse = d.core.now()
	}
}

func (d *destination) watchIdle() {
	patience := d.policy.RemoveAfterIdle.Milliseconds()
	if patience <= 0 || d.owner != nil {
		return
	}
	c := d.core
	c.setAlarm(&d.idle, d.lastUse+patience, func() {
		if !d.holdsNothing() || len(d.subs) > 0 || d.queue != nil && len(d.queue.readers) > 0 {
			d.noteUse()
		}
		if c.now() >= d.lastUse+patience {
			c.removeDestination(d)
		} else {
			d.watchIdle()
		}
	})
}

func (d *destination) stopTimers() {
	d.idle.cancel()
	if d.queue != nil {
		d.queue.stopTimers()
	}
}

// publish gives a message to the queue, or to each subscription that wants it.
func (d *destination) publish(m *message.Message, clientID string) {
	c := d.core
	d.noteUse()
	c.totals.Enqueued++
	if c.faults.Published != nil {
		c.faults.Published(m)
	}
	seq, band := c.nextSeq(), bandOf(d.policy, m)
	heard := false
	if d.queue != nil {
		d.queue.accept(m, seq, band)
		heard = len(d.queue.readers) > 0
	} else {
		d.counts.Enqueued++
		d.remember(m)
		for _, sub := range d.subs {
			if sub.admits(m, clientID) {
				sub.backlog.accept(m, seq, band)
				heard = true
			}
		}
	}
	if !heard && !m.Persistent && d.policy.Advise.NoConsumers {
		c.advise(advice{topic: "NoConsumer", subject: d.address, whole: m})
	}
}

func bandOf(rules *policy.Destination, m *message.Message) uint8 {
	if rules.Prioritized {
		return m.Priority
	}
	return defaultBand
}
