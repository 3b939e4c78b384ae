package core

import (
	"fmt"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/route"
)

// producer is a client's announcement that it will send to some destinations.
type producer struct {
	id     message.ProducerID
	target address.Address
	// number is from the same count as a consumer's.
	number  int64
	places  []producerPlace
	removed bool
}

// producerPlace is a producer's among those of one destination.
type producerPlace struct {
	destination *destination
	link        *route.Link[*producer]
}

func (p *producer) weight() int64 {
	const slotBytes, perPlace = 72, int64(unsafe.Sizeof(producerPlace{})) + nameLinkBytes
	return int64(unsafe.Sizeof(*p)) + slotBytes + int64(len(p.target.Name)) + perPlace*int64(len(p.places))
}

// AddProducer announces a producer, which checks its permission, creates its
// destination and shows it in advisories and statistics. Send does not need it.
// The zero Address is a producer that names a destination with each message.
func (conn *Conn) AddProducer(id message.ProducerID, target address.Address) error {
	return conn.change(func() error {
		c := conn.core
		if conn.producers[id] != nil {
			return nil
		}
		if len(conn.producers) >= c.limits.Producers {
			return fmt.Errorf("%w: a connection may have %d producers", ErrLimit, c.limits.Producers)
		}
		names, err := conn.ensureTargets(target)
		if err != nil {
			return err
		}
		p := &producer{id: id, target: target, number: c.newMessageID().Sequence}
		if conn.producers == nil {
			conn.producers = map[message.ProducerID]*producer{}
		}
		conn.producers[id] = p
		for _, name := range names {
			d := c.restoreDestination(name) // a topic may have made room for a later member
			p.places = append(p.places, producerPlace{d, d.producers.Add(p)})
			d.reviewUse()
			c.advise(p.advisory(d, false))
		}
		c.ledger.Charge(memory.Clients, p.weight())
		return nil
	})
}

// ensureTargets checks a producer's permission, creates the destinations that keep its messages, and names them.
func (conn *Conn) ensureTargets(target address.Address) ([]address.Address, error) {
	if target.IsZero() {
		return nil, nil
	}
	c := conn.core
	parts, err := checkedParts(target)
	if err != nil {
		return nil, err
	}
	var names []address.Address
	for _, part := range parts {
		if err := permit(conn.who, Write, part); err != nil {
			return nil, err
		}
		if c.isService(part) || c.onlyForwards(part) {
			continue
		}
		if _, err := c.ensure(conn.who, part); err != nil {
			return nil, err
		}
		names = append(names, part)
	}
	return names, nil
}

// RemoveProducer takes back AddProducer.
func (conn *Conn) RemoveProducer(id message.ProducerID) {
	conn.core.lock()
	defer conn.core.dispatchAndUnlock()
	conn.removeProducer(id)
}

func (conn *Conn) removeProducer(id message.ProducerID) {
	p := conn.producers[id]
	if p == nil {
		return
	}
	delete(conn.producers, id)
	p.removed = true
	conn.core.ledger.Release(memory.Clients, p.weight())
	for _, place := range p.places {
		d := place.destination
		place.link.Remove()
		d.noteUse()
		d.reviewUse()
		conn.core.advise(p.advisory(d, true))
	}
}
