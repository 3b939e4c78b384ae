package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/store"
)

type durableKey struct{ clientID, name string }

func (s *subscription) key() durableKey {
	return durableKey{s.backlog.description.ClientID, s.backlog.description.Name}
}

// durableWeight is about the memory that a durable subscription takes beyond another's.
func (s *subscription) durableWeight() int64 {
	const slotBytes = 72 // in the map of durables
	list := &s.backlog.description
	return int64(slotBytes + len(list.ClientID) + len(list.Name) + len(list.Destination))
}

func (s *subscription) makeDurable(consumer *Consumer) {
	conn, options := consumer.conn, &consumer.options
	s.backlog.extra = listExtra{NoLocal: options.NoLocal, PersistentOnlyOffline: options.PersistentOnlyOffline, Owner: conn.User()}
	s.backlog.makeDurable(store.List{
		Kind: store.Subscription, Destination: options.Destination.String(),
		ClientID: conn.login.ClientID, Name: options.Subscription, Selector: options.Selector,
	})
	s.registerDurable()
}

func (s *subscription) registerDurable() {
	c := s.backlog.core
	c.durables[s.key()] = s
	c.ledger.Charge(memory.Names, s.durableWeight())
}

func (s *subscription) unregisterDurable() {
	c := s.backlog.core
	delete(c.durables, s.key())
	c.ledger.Release(memory.Names, s.durableWeight())
	s.offline.cancel()
	s.adviseUnsubscribed()
}

var errNoDurables = fmt.Errorf("%w: this broker allows no durable subscriptions", ErrDenied)

func (c *Core) checkDurableLimit() error {
	if len(c.durables) >= c.limits.DurableSubscriptions {
		return fmt.Errorf("%w: a broker may have %d durable subscriptions", ErrLimit, c.limits.DurableSubscriptions)
	}
	return nil
}

// resume returns the durable subscription that the consumer goes on with, if there
// is one. As JMS demands, one with other topics or another selector is deleted.
func (consumer *Consumer) resume() (*subscription, error) {
	conn, options := consumer.conn, &consumer.options
	c := conn.core
	switch {
	case options.Subscription == "":
		return nil, nil
	case c.cfg.NoDurableSubscriptions:
		return nil, errNoDurables
	case conn.login.ClientID == "":
		return nil, fmt.Errorf("%w: a durable subscription needs a client id", ErrClientID)
	case len(options.Subscription) > maxIdentifier || !isStorable(options.Subscription+conn.login.ClientID+options.Selector):
		return nil, fmt.Errorf("%w: a subscription's name, client id and selector must be UTF-8 without NUL, and its name at most %d bytes", ErrLimit, maxIdentifier)
	}
	s := c.durables[durableKey{conn.login.ClientID, options.Subscription}]
	if s == nil {
		return nil, c.checkDurableLimit()
	}
	if err := s.checkAvailable(conn.who); err != nil {
		return nil, err
	}
	b := s.backlog
	if change := s.changeBy(consumer); change != "" {
		c.totals.SubscriptionResets++
		c.log.Warn("a durable subscription has changed, so it starts afresh and its messages are deleted",
			"client", b.description.ClientID, "name", b.description.Name, "change", change, "messages", b.count+b.expected)
		s.remove()
		return nil, nil
	}
	return s, nil
}

// changeBy says how a consumer's subscription would differ from s in more than spelling, or "".
func (s *subscription) changeBy(consumer *Consumer) string {
	b, options := s.backlog, &consumer.options
	switch {
	case !slices.Equal(slices.SortedFunc(slices.Values(s.patterns), compareAddresses), slices.SortedFunc(slices.Values(consumer.parts), compareAddresses)):
		return fmt.Sprintf("topic %.200q is now %.200q", b.description.Destination, options.Destination)
	case !s.selector.Same(consumer.selector):
		return fmt.Sprintf("selector %.200q is now %.200q", b.description.Selector, options.Selector)
	case b.extra.NoLocal != options.NoLocal:
		return fmt.Sprintf("no-local is now %t", options.NoLocal)
	}
	return ""
}

// checkAvailable says why who cannot take or delete a durable subscription.
// Any user can claim any client id, so another user's takes admin permission.
func (s *subscription) checkAvailable(who Identity) error {
	b := s.backlog
	op := Read
	if owner := b.extra.Owner; owner != "" && owner != nameOf(who) {
		op = Admin
	}
	for _, pattern := range s.patterns {
		if err := cmp.Or(permit(who, Read, pattern), permit(who, op, pattern)); err != nil {
			return err
		}
	}
	if s.consumer != nil {
		return fmt.Errorf("%w: durable subscription %q of client %q has a consumer", ErrInUse, b.description.Name, b.description.ClientID)
	}
	return nil
}

// Unsubscribe deletes a durable subscription of the connection's client id, with its messages.
func (conn *Conn) Unsubscribe(name string) error {
	return conn.change(func() error { return conn.core.unsubscribe(conn, durableKey{conn.login.ClientID, name}) })
}

// unsubscribe is for a client, or for an operator if conn is nil.
func (c *Core) unsubscribe(conn *Conn, key durableKey) error {
	var who Identity
	if conn != nil {
		who = conn.who
	}
	s := c.durables[key]
	if s == nil {
		return fmt.Errorf("%w: %q of client %q", ErrNoSubscription, key.name, key.clientID)
	}
	if err := s.checkAvailable(who); err != nil {
		return err
	}
	if s.backlog.count > 0 {
		c.logRemoval(conn, "subscription removed", key.String(), s.backlog.count)
	}
	s.remove()
	return nil
}

// DurableSubscription describes one of the connection's client id, if it exists.
func (conn *Conn) DurableSubscription(name string) (SubscriptionStats, bool) {
	c := conn.core
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.durables[durableKey{conn.login.ClientID, name}]; s != nil {
		return s.stats(), true
	}
	return SubscriptionStats{}, false
}

// watchOffline deletes a durable subscription that stays offline for longer than the settings allow.
func (s *subscription) watchOffline() {
	b := s.backlog
	c := b.core
	if timeout := c.cfg.OfflineSubscriptionTimeout; timeout > 0 {
		c.setAlarm(&s.offline, c.now()+timeout.Milliseconds(), func() {
			c.log.Warn("deleting a durable subscription that has been offline too long", "client", b.description.ClientID, "name", b.description.Name, "messages", b.count)
			s.remove()
		})
	}
}
