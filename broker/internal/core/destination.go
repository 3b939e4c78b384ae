package core

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/route"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
)

// destination is a queue or a topic.
type destination struct {
	core    *Core
	address address.Address
	policy  *policy.Destination
	// number is from the same count as a consumer's, so it tells which came first.
	number int64
	// owner is the connection that a temporary destination ends with.
	owner *Conn
	// remote is set if that connection is a link to the broker where the destination really is.
	remote *Remote
	// One of queue and topic is set.
	queue *backlog
	topic *topic
	// sources is a queue's places among the queues of the virtual topics that feed it.
	sources   []filed[virtualQueue]
	producers route.List[*producer]

	lastUse int64
	idle    alarm
	// nextFullWarning keeps a destination that hovers at its limit from flooding the log.
	nextFullWarning int64
	// forwards says that a forward starts here.
	forwards bool
	// declared keeps it from being removed for lack of use.
	declared      bool
	full, removed bool
}

// topic is what only a topic has.
type topic struct {
	// audience is the subscriptions that name it, or nil.
	audience *audience
	// past is what it keeps for later subscribers, or nil.
	past *past
	// unused is its place among the unused topics, or nil.
	unused *route.Link[*destination]
	// counts is its own, and those of the subscriptions that it has had.
	counts  Counts
	virtual bool
	// generation is that of virtualTopics, as of when it last made the queues that wildcards ask for.
	generation uint64
}

// weight is about the memory of the destination, without its backlog and its place in trees.
func (d *destination) weight() int64 {
	weight := int64(unsafe.Sizeof(*d)) + nameSlotBytes + int64(len(d.address.Name))
	if d.topic != nil {
		return weight + int64(unsafe.Sizeof(*d.topic)) + nameLinkBytes
	}
	return weight + int64(len(d.address.Name)) // its stored description has the name again
}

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
	if err := c.admitNew(who, a); err != nil {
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
	return c.permitSources(who, a)
}

// admitNew says why who may not create a destination, or why there is no room for it.
func (c *Core) admitNew(who Identity, a address.Address) error {
	if err := c.permitCreate(who, a); err != nil {
		return err
	}
	return c.makeRoomFor(a)
}

func (c *Core) makeRoomFor(a address.Address) error {
	if err := c.checkMatchesOfNew(a); err != nil {
		return err
	}
	return c.makeRoomInRegistry(true)
}

// create registers and announces a destination. A queue that the store already has comes with its list.
func (c *Core) create(a address.Address, owner *Conn, list *store.ListSummary) *destination {
	d := c.register(a, owner, list)
	d.announce()
	return d
}

func (c *Core) register(a address.Address, owner *Conn, list *store.ListSummary) *destination {
	d := &destination{
		core: c, address: a, policy: c.rules.Policy(a), number: c.newMessageID().Sequence,
		owner: owner, forwards: c.rules.Forward(a) != nil, lastUse: c.now(),
	}
	c.destinations[a] = d
	c.names.put(c.ledger, a, d)
	if owner != nil {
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
		d.joinVirtualTopics()
	} else {
		d.topic = &topic{virtual: !isAdvisory(a) && c.rules.IsVirtual(a)}
		d.reviewUse()
	}
	c.ledger.Charge(memory.Names, d.weight())
	d.watchIdle()
	return d
}

// announce tells wildcard consumers and advisory subscribers of a new destination.
func (d *destination) announce() {
	if d.queue != nil {
		d.attachWildcards()
	}
	d.core.changed = true
	d.core.advise(d.advisory(false))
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
				err = c.admitNew(conn.who, part)
				if err == nil {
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
// their messages. It is refused while one has consumers. A wildcard also ends
// the virtual-topic subscriptions that it covers, unless they have consumers.
func (conn *Conn) RemoveDestination(a address.Address) error {
	return conn.change(func() error {
		c, who, work := conn.core, conn.who, slicedWork{core: conn.core}
		parts := a.Parts()
		var doomed []*destination
		for _, part := range parts {
			if err := permit(who, Admin, part); err != nil {
				return err
			}
			for _, d := range c.matchingUnlocked(&work, part) {
				if err := cmp.Or(d.permitRemoval(who), d.checkOwner(conn), d.checkUnused()); err != nil {
					return err
				}
				doomed = append(doomed, d)
				work.unlockIfDue(1)
			}
		}
		// The subscriptions go first, or a send between two slices would bring a queue back.
		for _, part := range parts {
			c.removeVirtualSubscriptionsUnlocked(&work, who, part)
		}
		for _, d := range doomed {
			if err := cmp.Or(c.err, d.checkUnused()); err != nil { // a consumer may have come between two slices
				return err
			}
			d.logRemoval(conn)
			c.removeDestination(d)
			work.unlockIfDue(1)
		}
		return nil
	})
}

// removeByName deletes a destination, or the virtual-topic subscription that is
// listed under a wildcard, and closes its consumers.
func (c *Core) removeByName(a address.Address) error {
	if d := c.destinations[a]; d != nil {
		d.logRemoval(nil)
		c.removeDestination(d)
		return nil
	}
	if c.virtualTopics.subscriptions.Get(a) == nil {
		return fmt.Errorf("%w: %s", ErrNoDestination, a)
	}
	for consumer := range c.wildcardQueues.consumers.Get(a).All() {
		consumer.dismiss(fmt.Errorf("%w: %s was deleted", ErrNoDestination, a))
	}
	c.removeVirtualSubscriptions(a)
	return nil
}

func (d *destination) checkOwner(conn *Conn) error {
	if d.owner != nil && d.owner != conn {
		return fmt.Errorf("%w: %q belongs to another connection", ErrDestination, d.address)
	}
	return nil
}

func (d *destination) checkUnused() error {
	for range d.namedConsumers() {
		return fmt.Errorf("%w: %q still has consumers", ErrInUse, d.address)
	}
	return nil
}

func (c *Core) removeDestination(d *destination) {
	if d.removed {
		return
	}
	for _, consumer := range slices.Collect(d.namedConsumers()) {
		consumer.dismiss(fmt.Errorf("%w: %s was deleted", ErrNoDestination, d.address))
	}
	d.removed = true
	d.stopTimers()
	if d.queue != nil {
		d.queue.destroy()
		d.leaveVirtualTopics()
	} else {
		for sub := range d.topic.audience.subscriptions() {
			sub.remove()
		}
		d.forget()
		d.reviewUse()
	}
	delete(c.destinations, d.address)
	c.names.delete(c.ledger, d.address)
	c.ledger.Release(memory.Names, d.weight())
	if d.owner != nil {
		delete(d.owner.temporary, d)
	}
	c.changed = true
	c.advise(d.advisory(true))
}

// namedConsumers yields those that asked for the destination by its name.
func (d *destination) namedConsumers() iter.Seq[*Consumer] {
	return func(yield func(*Consumer) bool) {
		if d.queue != nil {
			for consumer := range d.queue.consumers() {
				if (!consumer.wildcard || slices.Contains(consumer.parts, d.address)) && !yield(consumer) {
					return
				}
			}
			return
		}
		for sub := range d.topic.audience.subscriptions() {
			if sub.consumer != nil && !yield(sub.consumer) {
				return
			}
		}
	}
}

// consumerCount counts those that get the destination's messages, wildcards included.
func (d *destination) consumerCount() int {
	if d.queue != nil {
		return len(d.queue.readers)
	}
	count := 0
	for _, a := range d.core.audiences(d.address, d) {
		count += a.online
	}
	return count
}

// holdsNothing reports whether removing the destination would lose nothing.
func (d *destination) holdsNothing() bool {
	if d.declared || d.producers.Len() > 0 {
		return false
	}
	if d.queue != nil {
		return d.queue.count == 0 && d.queue.expected == 0
	}
	return d.topic.past == nil && d.topic.audience == nil
}

// reviewUse keeps unusedTopics true after a change to what holdsNothing reads.
func (d *destination) reviewUse() {
	if d.address.Kind != address.KindTopic {
		return
	}
	t, unused := d.topic, !d.removed && d.holdsNothing()
	switch {
	case unused && t.unused == nil:
		t.unused = d.core.unusedTopics.Add(d)
	case !unused && t.unused != nil:
		t.unused.Remove()
		t.unused = nil
	}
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
		if !d.holdsNothing() || d.consumerCount() > 0 {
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
