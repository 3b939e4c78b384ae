package core

import (
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

// defaultBand holds the messages of a destination that ignores priority.
const defaultBand = 4

func bandOf(rules *policy.Destination, m *message.Message) uint8 {
	if rules.Prioritized {
		return m.Priority
	}
	return defaultBand
}

// publish gives a message to all that should have it.
// They get it in a row and under one sequence number, so the store keeps one body.
func (c *Core) publish(out outgoing) {
	m, d := out.msg, out.destination
	switch {
	case out.Nowhere:
		c.totals.Dropped++
		return
	case out.Queues != nil:
		c.publishToQueues(m, out.Queues)
		return
	case d == nil || d.removed:
		d = c.remake(m, m.Destination)
	}
	switch {
	case d == nil:
	case out.Virtual:
		d.publishVirtual(m)
	default:
		d.publish(m)
	}
}

// remake returns a destination that may have been removed while m waited. The send has been
// accepted, so no limit applies. A temporary destination cannot be made again, and gives nil.
func (c *Core) remake(m *message.Message, a address.Address) *destination {
	if a.IsTemporary() && c.destinations[a] == nil {
		lost := m
		if a != m.Destination {
			lost = m.Redirected(a)
		}
		c.undeliverable(lost, fmt.Errorf("%w: %s", ErrNoDestination, a))
		return nil
	}
	return c.restoreDestination(a)
}

func (c *Core) publishToQueues(m *message.Message, names []address.Address) {
	var queues []*destination
	for _, a := range names {
		if d := c.remake(m, a); d != nil {
			queues = append(queues, d)
		}
	}
	enqueueInAll(queues, m, c.nextSeq())
}

// enqueueInAll goes band by band, since one write to the store serves one band.
func enqueueInAll(queues []*destination, m *message.Message, seq uint64) {
	for _, prioritized := range [...]bool{false, true} {
		for _, d := range queues {
			if d.policy.Prioritized == prioritized {
				d.enqueue(m, seq)
			}
		}
	}
}

func (d *destination) publishVirtual(m *message.Message) {
	c := d.core
	_ = d.createWantedQueues(false) // only a refusal is an error
	seq, taken := d.broadcast(m)
	queues := c.virtualTopics.queues.Get(d.address)
	takers := make([]*destination, 0, queues.Len())
	for q := range queues.All() {
		if q.takes(m) {
			takers = append(takers, q.destination)
		}
	}
	enqueueInAll(takers, m, seq)
	if !taken && len(takers) == 0 && queues.Len() > 0 {
		c.totals.Dropped++
		d.topic.counts.Dropped++
	}
}

// publish gives a message to the queue, or to each subscription that wants it, and to nothing else.
func (d *destination) publish(m *message.Message) {
	if d.queue != nil {
		d.enqueue(m, d.core.nextSeq())
	} else {
		d.broadcast(m)
	}
}

// enqueue gives a queue a message, which may bear the name of a topic or a composite.
func (d *destination) enqueue(m *message.Message, seq uint64) {
	d.notePublished(m)
	d.queue.accept(m, seq, bandOf(d.policy, m))
	d.adviseDelivered(m)
	if len(d.queue.readers) == 0 {
		d.adviseUnheard(m)
	}
}

// broadcast gives a message to a topic's subscriptions, and reports whether any took it.
func (d *destination) broadcast(m *message.Message) (seq uint64, taken bool) {
	c := d.core
	d.notePublished(m)
	d.topic.counts.Enqueued++
	d.replayFirst()
	d.remember(m)
	seq, band := c.nextSeq(), bandOf(d.policy, m)
	c.eachCandidate(d, m, func(sub *subscription) { taken = sub.offer(m, seq, band) || taken })
	d.adviseDelivered(m)
	if !taken {
		d.adviseUnheard(m)
	}
	return seq, taken
}

func (d *destination) notePublished(m *message.Message) {
	c := d.core
	d.noteUse()
	c.totals.Enqueued++
	if c.faults.Published != nil {
		c.faults.Published(d.addressed(m))
	}
}

func (d *destination) adviseDelivered(m *message.Message) {
	if d.policy.Advise.Delivered {
		d.core.adviseOfMessage("MessageDelivered", d.addressed(m))
	}
}

func (d *destination) adviseUnheard(m *message.Message) {
	if !m.Persistent && d.policy.Advise.NoConsumers {
		d.core.advise(advice{topic: "NoConsumer", subject: d.address, whole: d.addressed(m)})
	}
}

func (d *destination) addressed(m *message.Message) *message.Message {
	if d.queue != nil {
		return d.queue.addressed(m)
	}
	return m
}
