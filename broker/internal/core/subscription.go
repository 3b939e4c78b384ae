package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/selector"
)

// subscription collects what is published to some topics in a backlog of its own.
type subscription struct {
	backlog  *backlog
	patterns []address.Address
	selector *selector.Selector
	// wildcard says that a pattern is one, and matchWeight is then its share of the Core's matched.
	wildcard    bool
	matchWeight int64
	// consumer is nil while a durable subscription is offline.
	consumer *Consumer
	// When it began to hold publishers back, and how many it had consumed then.
	stalledSince int64
	stalledAt    uint64
	offline      alarm
}

type durableKey struct{ clientID, name string }

func (c *Core) policyFor(a address.Address) *policy.Destination {
	if d := c.destinations[a]; d != nil {
		return d.policy
	}
	rules := policy.For(c.cfg.Policies, a)
	return &rules
}

// filterWeight is about the memory that a consumer or a subscription takes beyond a plain one's.
func filterWeight(parts []address.Address, filter *selector.Selector) int64 {
	const perPart = 256
	return int64(filter.Weight() + perPart*(len(parts)-1))
}

// newSubscription joins the topics. Those that it names exist.
func (c *Core) newSubscription(patterns []address.Address, filter *selector.Selector) *subscription {
	s := &subscription{backlog: c.newBacklog(c.policyFor(patterns[0])), patterns: patterns, selector: filter}
	s.backlog.subscription = s
	c.ledger.Charge(memory.Filters, filterWeight(patterns, filter))
	if s.wildcard = slices.ContainsFunc(patterns, address.Address.IsWildcard); s.wildcard {
		c.wildcardSubs = append(c.wildcardSubs, s)
	}
	for _, d := range s.topics() {
		d.subs = append(d.subs, s)
		s.countTopics(1)
	}
	return s
}

func (s *subscription) topics() []*destination {
	var topics []*destination
	for i, pattern := range s.patterns {
		for _, d := range s.backlog.core.matching(pattern) {
			if !slices.ContainsFunc(s.patterns[:i], func(earlier address.Address) bool { return earlier.Matches(d.address) }) {
				topics = append(topics, d)
			}
		}
	}
	return topics
}

func (s *subscription) matches(topic address.Address) bool {
	return slices.ContainsFunc(s.patterns, func(pattern address.Address) bool { return pattern.Matches(topic) })
}

// admits reports whether the subscription takes a message from the client with that id.
func (s *subscription) admits(m *message.Message, clientID string) bool {
	b := s.backlog
	if b.extra.NoLocal && clientID == b.description.ClientID || s.consumer != nil && !s.consumer.mayHave(m) {
		return false
	}
	return (m.Persistent || s.consumer != nil || !b.extra.PersistentOnlyOffline) && s.selector.Matches(m)
}

func (consumer *Consumer) subscribe(topics []address.Address) error {
	c := consumer.conn.core
	s, err := consumer.resume()
	if err != nil {
		return err
	}
	fresh := s == nil
	if fresh {
		s = c.newSubscription(topics, consumer.selector)
	}
	if options := &consumer.options; fresh && options.Subscription != "" {
		key := durableKey{consumer.conn.login.ClientID, options.Subscription}
		s.backlog.extra = listExtra{NoLocal: options.NoLocal, PersistentOnlyOffline: options.PersistentOnlyOffline, Owner: consumer.conn.User()}
		s.backlog.makeDurable(store.List{
			Kind: store.Subscription, Destination: options.Destination.String(),
			ClientID: key.clientID, Name: key.name, Selector: options.Selector,
		})
		c.durables[key] = s
	}
	s.consumer, consumer.subscription = consumer, s
	s.offline.cancel()
	consumer.attach(s.backlog)
	if fresh && (consumer.options.Retroactive || s.backlog.policy.AlwaysRetroactive) {
		s.replayHistory()
	}
	s.replayAdvisories()
	return nil
}

// resume returns the durable subscription that the consumer goes on with, if
// there is one. One with another topic or selector is deleted.
func (consumer *Consumer) resume() (*subscription, error) {
	conn, options := consumer.conn, &consumer.options
	c := conn.core
	switch {
	case options.Subscription == "":
		return nil, nil
	case c.cfg.NoDurableSubscriptions:
		return nil, fmt.Errorf("%w: this broker allows no durable subscriptions", ErrDenied)
	case conn.login.ClientID == "":
		return nil, fmt.Errorf("%w: a durable subscription needs a client id", ErrClientID)
	case len(options.Subscription) > maxIdentifier || !isStorable(options.Subscription+conn.login.ClientID+options.Selector):
		return nil, fmt.Errorf("%w: a subscription's name, client id and selector must be UTF-8 without NUL, and its name at most %d bytes", ErrLimit, maxIdentifier)
	}
	s := c.durables[durableKey{conn.login.ClientID, options.Subscription}]
	if s == nil {
		if len(c.durables) >= c.limits.DurableSubscriptions {
			return nil, fmt.Errorf("%w: a broker may have %d durable subscriptions", ErrLimit, c.limits.DurableSubscriptions)
		}
		return nil, nil
	}
	if err := s.checkAvailable(conn.who); err != nil {
		return nil, err
	}
	b := s.backlog
	if slices.Equal(s.patterns, consumer.parts) && b.description.Selector == options.Selector && b.extra.NoLocal == options.NoLocal {
		return s, nil
	}
	s.remove()
	return nil, nil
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
	return conn.change(func() error { return conn.core.unsubscribe(conn.who, durableKey{conn.login.ClientID, name}) })
}

func (c *Core) unsubscribe(who Identity, key durableKey) error {
	s := c.durables[key]
	if s == nil {
		return fmt.Errorf("%w: %q of client %q", ErrNoSubscription, key.name, key.clientID)
	}
	if err := s.checkAvailable(who); err != nil {
		return err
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

func (s *subscription) deactivate() {
	s.consumer = nil
	c := s.backlog.core
	if !s.backlog.durable {
		s.remove()
	} else if timeout := c.cfg.OfflineSubscriptionTimeout; timeout > 0 {
		c.setAlarm(&s.offline, c.now()+timeout.Milliseconds(), func() {
			list := &s.backlog.description
			c.log.Warn("deleting a durable subscription that has been offline too long", "client", list.ClientID, "name", list.Name, "messages", s.backlog.count)
			s.remove()
		})
	}
}

func (s *subscription) remove() {
	b := s.backlog
	if b.destroyed {
		return
	}
	c := b.core
	c.ledger.Release(memory.Filters, filterWeight(s.patterns, s.selector))
	c.matched -= s.matchWeight
	isThis := func(other *subscription) bool { return other == s }
	for _, d := range s.topics() {
		d.subs = slices.DeleteFunc(d.subs, isThis)
		d.noteUse()
		if s.isOnly(d) {
			d.counts.addDelivery(b.counts)
		}
	}
	c.wildcardSubs = slices.DeleteFunc(c.wildcardSubs, isThis)
	if b.durable {
		delete(c.durables, durableKey{b.description.ClientID, b.description.Name})
	}
	s.offline.cancel()
	b.destroy()
	c.changed = true
}

// isOnly reports whether d is all that the subscription listens to.
func (s *subscription) isOnly(d *destination) bool {
	return len(s.patterns) == 1 && s.patterns[0] == d.address
}
