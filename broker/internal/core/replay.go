package core

import (
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
)

// errNoOrigin says why a dead letter stays where it is.
var errNoOrigin = fmt.Errorf("%w: it does not say which queue or durable subscription it failed in", ErrMessage)

// originOf returns the backlog that a dead letter failed in, and the message as it was there.
func (c *Core) originOf(who Identity, dead *message.Message) (*backlog, *message.Message, error) {
	origin := dead.OriginalDestination
	clientID, _ := dead.Property(originalClientID).(string)
	name, _ := dead.Property(originalSubscription).(string)
	parts, err := concreteParts(origin) // a sender may have chosen it
	if err != nil || parts[0] != origin || origin == dead.Destination || !origin.IsQueue() && name == "" {
		return nil, nil, errNoOrigin
	}
	if err := permit(who, Write, origin); err != nil {
		return nil, nil, err
	}
	m := dead.Clone()
	m.Destination, m.OriginalDestination = origin, address.Address{}
	m.Redeliveries, m.Expiration, m.Arrival = 0, 0, c.now()
	m.EditProperties(nil, CauseProperty, originProperty, originalExpiration, originalDeliveryMode, originalClientID, originalSubscription, redeliveryDelayProperty)
	if origin.IsQueue() {
		d, err := c.ensure(who, origin)
		if err != nil {
			return nil, nil, err
		}
		return d.queue, m, nil
	}
	b, err := c.backlogOf(&Selection{ClientID: clientID, Subscription: name})
	if err == nil && !b.subscription.matches(origin) {
		err = fmt.Errorf("%w: %q of client %q does not listen to %q", ErrNoSubscription, name, clientID, origin)
	}
	return b, m, err
}

// replay returns a dead letter to where it failed, and to nowhere else.
func (c *Core) replay(who Identity, dead *message.Message, from *backlog, seq uint64) error {
	b, m, err := c.originOf(who, dead)
	switch {
	case err != nil:
		return err
	case !c.disk.Fits(m.Size()):
		return c.disk.noSpace("store", c.limits.Store)
	case b.destination != nil:
		b.destination.publish(m)
		from.followHead(seq, b)
	default:
		b.accept(m, c.nextSeq(), bandOf(b.policy, m))
	}
	return nil
}

// Replay returns a dead letter that the consumer holds to the queue or durable subscription
// where it failed, in one batch. After an error the consumer still holds it. Confirm says when it is durable.
func (consumer *Consumer) Replay(ref Ref) error {
	conn := consumer.conn
	return conn.change(func() error {
		e, dead, err := consumer.unlockAndRead(ref)
		if err == nil {
			err = conn.core.replay(conn.who, dead, e.lane.backlog, e.seq)
		}
		if err != nil {
			return err
		}
		consumer.release(e)
		consumer.touch()
		e.conclude(fate{outcome: Consumed})
		return nil
	})
}

// unlockAndRead returns a delivery that is the consumer's to settle, with its message.
func (consumer *Consumer) unlockAndRead(ref Ref) (*entry, *message.Message, error) {
	e, err := consumer.holding(ref)
	if err != nil {
		return nil, nil, err
	}
	b, m := e.lane.backlog, e.msg
	if m == nil {
		err = b.unlockForPages(func() error {
			p, err := e.lane.unlockAndRead(onlyThese([]uint64{e.seq}, 0))
			if len(p.items) > 0 {
				m = p.items[0].msg
			}
			return err
		})
	}
	switch {
	case err != nil:
		return nil, nil, err
	case e.consumer != consumer || e.tx != nil:
		return nil, nil, consumer.errUnmatched(ref)
	case m == nil:
		return nil, nil, fmt.Errorf("%w: it cannot be read from the store", ErrMessage)
	}
	return e, b.addressed(m), nil
}
