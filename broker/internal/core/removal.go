package core

import (
	"cmp"
	"fmt"

	"github.com/petrel/petrel/broker/address"
)

// Removable is a destination, or else a durable subscription.
type Removable struct {
	Destination            address.Address
	ClientID, Subscription string
}

// Loss is what would be deleted with a Removable.
type Loss struct {
	// Messages includes those that are still being stored.
	Messages int64
	// UpTo is a seq that every later arrival is above. It is 0 if there are no messages.
	UpTo uint64
	// Subscriptions has the topics of each durable subscription.
	Subscriptions []address.Address
}

func (l *Loss) addBacklog(b *backlog) {
	if held := b.count + b.expected; held > 0 {
		l.Messages, l.UpTo = l.Messages+held, max(l.UpTo, b.lastAccepted.Seq)
	}
}

func (l *Loss) addSubscription(s *subscription) {
	l.addBacklog(s.backlog)
	if s.backlog.durable {
		l.Subscriptions = append(l.Subscriptions, address.Parse(s.backlog.description.Destination, address.KindTopic))
	}
}

func (d *destination) loss() (loss Loss) {
	if d.queue != nil {
		loss.addBacklog(d.queue)
		return loss
	}
	for s := range d.topic.audience.subscriptions() {
		loss.addSubscription(s)
	}
	return loss
}

func (c *Core) lossOf(what Removable) (loss Loss, err error) {
	if what.Subscription != "" {
		s := c.durables[durableKey{what.ClientID, what.Subscription}]
		if s == nil {
			return loss, fmt.Errorf("%w: %q of client %q", ErrNoSubscription, what.Subscription, what.ClientID)
		}
		loss.addSubscription(s)
		return loss, nil
	}
	if d := c.destinations[what.Destination]; d != nil {
		return d.loss(), nil
	}
	if c.virtualTopics.subscriptions.Get(what.Destination) == nil {
		return loss, fmt.Errorf("%w: %s", ErrNoDestination, what.Destination)
	}
	return loss, nil
}

// Loss returns what Remove would delete now.
func (c *Core) Loss(what Removable) (loss Loss, err error) {
	err = c.locked(func() (err error) {
		loss, err = c.lossOf(what)
		return cmp.Or(c.err, err)
	})
	return loss, err
}

// Remove is RemoveDestination or Unsubscribe, unless check refuses the loss. One hold
// of the lock covers both, so no message comes between them.
func (c *Core) Remove(what Removable, check func(Loss) error) error {
	return c.administer(func() error {
		loss, err := c.lossOf(what)
		if err == nil {
			err = check(loss)
		}
		switch {
		case err != nil:
			return err
		case what.Subscription != "":
			return c.unsubscribe(nil, durableKey{what.ClientID, what.Subscription})
		}
		return c.removeByName(what.Destination)
	})
}

// permitRemoval also asks for the other topics of the subscriptions that would go with d, since their messages would too.
func (d *destination) permitRemoval(who Identity) error {
	err := permit(who, Admin, d.address)
	for _, topics := range d.loss().Subscriptions {
		for _, topic := range topics.Parts() {
			err = cmp.Or(err, permit(who, Admin, topic))
		}
	}
	return err
}
