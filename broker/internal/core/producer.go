package core

import (
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
)

// producer is a client's announcement that it will send to some destinations.
type producer struct {
	id           message.ProducerID
	target       address.Address
	destinations []*destination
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
		p := &producer{id: id, target: target}
		if !target.IsZero() {
			parts, err := checkedParts(target)
			if err != nil {
				return err
			}
			for _, part := range parts {
				if err := permit(conn.who, Write, part); err != nil {
					return err
				}
				if c.isService(part) || c.routing.onlyForwards(part) {
					continue
				}
				d, err := c.ensure(conn.who, part)
				if err != nil {
					return err
				}
				p.destinations = append(p.destinations, d)
			}
		}
		if conn.producers == nil {
			conn.producers = map[message.ProducerID]*producer{}
		}
		conn.producers[id] = p
		for _, d := range p.destinations {
			d.producers++
			c.advise(p.advisory(d, false))
		}
		return nil
	})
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
	for _, d := range p.destinations {
		d.producers--
		d.noteUse()
		conn.core.advise(p.advisory(d, true))
	}
}
