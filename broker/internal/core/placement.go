package core

import (
	"cmp"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/schedule"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/selector"
)

// Placement marks a message that is being moved from another broker. That broker's plugins and routes have
// had their effect, so here none applies: the message goes unchanged to its queue, unless a field says otherwise.
type Placement struct {
	// ClientID and Subscription name the durable subscription that gets it, and no other does.
	ClientID, Subscription string
	// Due, in Unix ms, is when the job in its properties fires next.
	Due int64
}

func (p *Placement) isForSubscription() bool { return p != nil && p.Subscription != "" }

func (p *Placement) subscription(c *Core) (*backlog, error) {
	return c.backlogOf(&Selection{ClientID: p.ClientID, Subscription: p.Subscription})
}

// admitPlaced is the end of admit for a message with a placement.
func (conn *Conn) admitPlaced(s *Send) (err error) {
	c, m := conn.core, s.Message
	if s.Tx == nil || s.Tx.branch != nil { // a prepared transaction would not store the placement
		return fmt.Errorf("%w: a message is moved in a local transaction", ErrTransactionState)
	}
	for _, part := range m.Destination.Parts() {
		if err := cmp.Or(permit(conn.who, Write, part), permit(conn.who, Admin, part)); err != nil {
			return err
		}
	}
	if c.cfg.StampUser && m.UserID != conn.stampedUser() || !conn.mayClaimOrigin(m) {
		if err := permit(conn.who, Admin, address.Queue(">")); err != nil {
			return fmt.Errorf("%w, which it takes to keep a message's JMSXUserID and original destination", err)
		}
	}
	if s.Placement.Due == 0 {
		return nil
	}
	m.Job, err = schedule.Parse(m, c.limits.ScheduleRepeats)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrMessage, err)
	case m.Job == nil || s.Placement.isForSubscription():
		return fmt.Errorf("%w: it has a due time, and is not a scheduled message", ErrMessage)
	case c.cfg.NoScheduler:
		return fmt.Errorf("%w: this broker has no scheduler", ErrDenied)
	}
	id, _ := m.Property(schedule.IDProperty).(string)
	if len(id) <= maxIdentifier && isStorable(id) {
		m.Job.ID = id
	}
	return nil
}

// prepareInTx is prepare for a message that may have a placement.
func (c *Core) prepareInTx(who Identity, m *message.Message, p *Placement) ([]outgoing, error) {
	if p == nil {
		return c.prepare(who, m)
	}
	out := outgoing{msg: m, placement: p}
	parts, err := concreteParts(m.Destination)
	switch {
	case m.Job != nil: // it is routed when it fires
		_, err = c.prepare(who, m)
	case err != nil:
	case parts[0] != m.Destination || m.Destination.IsQueue() == p.isForSubscription():
		err = fmt.Errorf("%w: a message is moved to one queue, or from one topic to a subscription, and not to %q", ErrDestination, m.Destination)
	case p.isForSubscription():
		var b *backlog
		b, err = p.subscription(c)
		if err == nil && !b.subscription.matches(m.Destination) {
			err = fmt.Errorf("%w: %q of client %q does not listen to %q", ErrNoSubscription, p.Subscription, p.ClientID, m.Destination)
		}
	default:
		out.destination, err = c.ensure(who, m.Destination)
	}
	return append(c.fewCopies[:0], out), err
}

func (c *Core) placeInSubscription(m *message.Message, p *Placement) {
	b, err := p.subscription(c)
	if err != nil { // it was deleted before the commit
		c.undeliverable(m, err)
		return
	}
	c.totals.Enqueued++
	b.accept(m, c.nextSeq(), bandOf(b.policy, m))
}

// Durable describes a durable subscription that another broker has had. It has
// no owner, so any user who may read its topics may resume it.
type Durable struct {
	Topics                   address.Address
	ClientID, Name, Selector string
	NoLocal                  bool
}

func (d Durable) compile() (patterns []address.Address, filter *selector.Selector, err error) {
	if d.ClientID == "" || d.Name == "" || max(len(d.ClientID), len(d.Name)) > maxIdentifier || !isStorable(d.ClientID+d.Name+d.Selector) {
		return nil, nil, fmt.Errorf("%w: a subscription's name and client id must be UTF-8 without NUL, of 1 to %d bytes", ErrLimit, maxIdentifier)
	}
	patterns, err = checkedParts(d.Topics)
	if err != nil {
		return nil, nil, err
	}
	for _, pattern := range patterns {
		if pattern.Kind != address.KindTopic {
			return nil, nil, fmt.Errorf("%w: %q is not a topic", ErrDestination, pattern)
		}
	}
	filter, err = selector.Compile(d.Selector)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrSelector, err)
	}
	return patterns, filter, nil
}

func (d Durable) list() store.List {
	return store.List{Kind: store.Subscription, Destination: d.Topics.String(), ClientID: d.ClientID, Name: d.Name, Selector: d.Selector}
}

// AddDurable creates a durable subscription with no consumer, unless it exists. One of that
// name that differs is an error, and keeps its messages. Confirm says when it is stored.
func (conn *Conn) AddDurable(d Durable) error {
	patterns, filter, err := d.compile()
	if err != nil {
		return err
	}
	return conn.change(func() error {
		c := conn.core
		for _, pattern := range patterns {
			if err := cmp.Or(permit(conn.who, Read, pattern), permit(conn.who, Admin, pattern)); err != nil {
				return err
			}
		}
		if s := c.durables[durableKey{d.ClientID, d.Name}]; s != nil {
			wanted := &Consumer{parts: patterns, selector: filter, options: ConsumerOptions{Destination: d.Topics, Selector: d.Selector, NoLocal: d.NoLocal}}
			if change := s.changeBy(wanted); change != "" {
				return fmt.Errorf("%w: a subscription of that name differs, and would lose its messages (%s)", ErrInUse, change)
			}
			return nil
		}
		if c.cfg.NoDurableSubscriptions {
			return errNoDurables
		}
		if err := cmp.Or(c.checkDurableLimit(), c.checkRoomForFilter(filterWeight(patterns, filter)), c.makeRoomInRegistry(false)); err != nil {
			return err
		}
		for _, pattern := range patterns {
			if pattern.IsWildcard() {
				continue
			}
			if _, err := c.ensure(conn.who, pattern); err != nil {
				return err
			}
		}
		s := c.newSubscription(patterns, filter)
		s.backlog.extra = listExtra{NoLocal: d.NoLocal}
		s.backlog.makeDurable(d.list())
		s.registerDurable()
		s.watchOffline()
		c.changed = true
		return nil
	})
}
