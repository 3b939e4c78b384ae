package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/selector"
)

// The methods in this file are for operators and tests. They check no permission,
// and return once their change is durable.

// Selection chooses messages in a queue, or in a durable subscription.
type Selection struct {
	Queue address.Address
	// ClientID and Subscription name a durable subscription instead.
	ClientID, Subscription string
	Selector               string
	// IDs, if not empty, are the only JMSMessageIDs chosen.
	IDs []string
	// Match, if set, must agree too. It runs with and without the Core's lock, and must not call it.
	Match func(*message.Message) bool
	// Limit, if positive, is how many are chosen at most.
	Limit int
}

func (s *Selection) compile() (func(*message.Message) bool, error) {
	filter, err := selector.Compile(s.Selector)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSelector, err)
	}
	ids := map[string]bool{}
	for _, id := range s.IDs {
		ids[id] = true
	}
	return func(m *message.Message) bool {
		return (len(ids) == 0 || ids[m.ID.String()]) && filter.Matches(m) && (s.Match == nil || s.Match(m))
	}, nil
}

func (c *Core) backlogOf(s *Selection) (*backlog, error) {
	if s.Subscription != "" {
		if sub := c.durables[durableKey{s.ClientID, s.Subscription}]; sub != nil {
			return sub.backlog, c.err
		}
		return nil, fmt.Errorf("%w: %q of client %q", ErrNoSubscription, s.Subscription, s.ClientID)
	}
	if !s.Queue.IsQueue() {
		return nil, fmt.Errorf("%w: %q is not a queue", ErrDestination, s.Queue)
	}
	if d := c.destinations[s.Queue]; d != nil {
		return d.queue, c.err
	}
	return nil, fmt.Errorf("%w: %s", ErrNoDestination, s.Queue)
}

// Browsed is a message that waits, or is with a consumer.
type Browsed struct {
	*message.Message
	// Deliveries is how often it has been delivered and given back.
	Deliveries int32
}

// Browse lists the selected messages in delivery order, those in flight included.
func (c *Core) Browse(s Selection) iter.Seq2[Browsed, error] {
	return func(yield func(Browsed, error) bool) {
		want, err := s.compile()
		shown, more := 0, true
		if err == nil {
			err = c.browse(&s, want, func(page []sighting) bool {
				for _, seen := range page {
					shown++
					if more = yield(Browsed{seen.msg, seen.redeliveries}, nil) && shown != s.Limit; !more {
						break
					}
				}
				return more
			})
		}
		if err != nil && more {
			yield(Browsed{}, err)
		}
	}
}

// browse takes the lock, and calls show without it.
func (c *Core) browse(s *Selection, want func(*message.Message) bool, show func([]sighting) bool) error {
	c.lock()
	defer c.dispatchAndUnlock()
	b, err := c.backlogOf(s)
	if err != nil {
		return err
	}
	return b.snapshot().walk(want, func(_ uint8, page []sighting) (more bool) {
		c.unlocked(func() { more = show(page) })
		return more
	})
}

// remove takes the selected messages that are not in flight and that wanted, if
// set, agrees to. Each goes to then, if set, in the batch that removes it.
func (c *Core) remove(s Selection, wanted func(*message.Message) bool, then func(*message.Message) error) (count int, err error) {
	selected, err := s.compile()
	if err != nil {
		return 0, err
	}
	c.lock()
	defer c.dispatchAndUnlock()
	b, err := c.backlogOf(&s)
	if err != nil {
		return 0, err
	}
	var refused error
	err = b.sift(sieve{
		want:      func(m *message.Message) bool { return selected(m) && (wanted == nil || wanted(m)) },
		needsBody: then != nil,
		take: func(e *entry) bool {
			if then == nil {
				b.counts.Dropped++
				c.totals.Dropped++
			} else if refused = c.moveIfRoom(e, then); refused != nil {
				giveBack([]*entry{e})
				return false
			}
			e.finish()
			count++
			return count != s.Limit && count != len(s.IDs)
		},
	})
	b.unloadAhead()
	return count, errors.Join(err, refused, c.disk.flush())
}

func (c *Core) moveIfRoom(e *entry, move func(*message.Message) error) error {
	if c.disk.refreshUsage(); !c.disk.fits(e.size) {
		return c.disk.noSpace("store", c.limits.Store)
	}
	return move(e.msg)
}

// Delete removes the selected messages that are not in flight. With nothing but a queue, it is a purge.
func (c *Core) Delete(s Selection) (int, error) { return c.remove(s, nil, nil) }

// Move sends the selected messages that are not in flight to another destination.
func (c *Core) Move(s Selection, to address.Address) (int, error) {
	if to == s.Queue {
		return 0, fmt.Errorf("%w: the messages are in %q already", ErrDestination, to)
	}
	return c.remove(s, nil, func(m *message.Message) error {
		moved := m.Clone()
		moved.Destination, moved.Redeliveries = to, 0
		copies, err := c.resolve(nil, moved, nil)
		for _, out := range copies {
			c.place(out, "")
		}
		return err
	})
}

// Retry returns the selected dead letters to where they came from: their queue,
// their durable subscription alone, or else their topic. Those from a temporary
// destination, and messages with no origin, stay.
func (c *Core) Retry(s Selection) (int, error) {
	hasOrigin := func(m *message.Message) bool {
		origin := m.OriginalDestination
		return !origin.IsZero() && !origin.IsTemporary() && origin != m.Destination && len(origin.Parts()) == 1
	}
	return c.remove(s, hasOrigin, func(dead *message.Message) error {
		m := dead.Clone()
		m.Destination, m.OriginalDestination = dead.OriginalDestination, address.Address{}
		m.Redeliveries, m.Expiration, m.Arrival = 0, 0, c.now()
		m.EditProperties(nil, CauseProperty, originalExpiration, originalDeliveryMode, originalClientID, originalSubscription, redeliveryDelayProperty)
		if name, ok := dead.Property(originalSubscription).(string); ok && !m.Destination.IsQueue() {
			clientID, _ := dead.Property(originalClientID).(string)
			b, err := c.backlogOf(&Selection{ClientID: clientID, Subscription: name})
			if err == nil && !b.subscription.matches(m.Destination) {
				err = fmt.Errorf("%w: %q of client %q does not listen to %q", ErrNoSubscription, name, clientID, m.Destination)
			}
			if err == nil {
				b.accept(m, c.nextSeq(), bandOf(b.policy, m))
			}
			return err
		}
		d, err := c.ensure(nil, m.Destination)
		if err == nil {
			d.publish(m, "")
		}
		return err
	})
}

// Publish sends messages as who, or as the broker if that is nil, and waits for
// their receipts. A message with no id or timestamp is given one.
func (c *Core) Publish(ctx context.Context, who Identity, messages ...*message.Message) error {
	woken := make(chan struct{}, 1)
	conn := c.Open(func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	conn.who, conn.open, conn.login.ID = who, true, c.id
	for batch := range slices.Chunk(messages, pageCount) {
		for _, m := range batch {
			if m.ID == (message.ID{}) {
				c.mu.Lock()
				m.ID = c.newMessageID()
				c.mu.Unlock()
			}
			m.Timestamp = cmp.Or(m.Timestamp, c.Now().UnixMilli())
			conn.Send(Send{Message: m, Token: Token{N: 1}})
		}
		for due := len(batch); due > 0; {
			select {
			case <-woken:
			case <-ctx.Done():
				return ctx.Err()
			case <-c.stopped:
				return c.Err()
			}
			for _, e := range conn.Take(nil) {
				if due--; e.Err != nil {
					return e.Err
				}
			}
		}
	}
	return nil
}

// administer makes a change under the lock, and waits for it to be durable.
func (c *Core) administer(change func() error) error {
	c.lock()
	defer c.dispatchAndUnlock()
	if c.err != nil {
		return c.err
	}
	if err := change(); err != nil {
		return err
	}
	return c.disk.flush()
}

// CreateDestination makes a queue or a topic if it is missing.
func (c *Core) CreateDestination(a address.Address) error {
	return c.administer(func() error {
		parts, err := concreteParts(a)
		for i := 0; i < len(parts) && err == nil; i++ {
			_, err = c.ensure(nil, parts[i])
		}
		return err
	})
}

// RemoveDestination deletes a destination with its messages, and closes its consumers.
func (c *Core) RemoveDestination(a address.Address) error {
	return c.administer(func() error { return c.removeByName(a) })
}

// Unsubscribe deletes a durable subscription that has no consumer.
func (c *Core) Unsubscribe(clientID, name string) error {
	return c.administer(func() error { return c.unsubscribe(nil, durableKey{clientID, name}) })
}

// SetPaused stops or resumes deliveries from a queue. It lasts over a restart.
func (c *Core) SetPaused(queue address.Address, paused bool) error {
	return c.administer(func() error {
		b, err := c.backlogOf(&Selection{Queue: queue})
		if err != nil {
			return err
		}
		b.paused, b.extra.Paused, c.changed = paused, paused, true
		b.saveDescription()
		b.touch()
		return nil
	})
}

// Disconnect ends the connection with an id, or all if it is empty, and returns how many.
func (c *Core) Disconnect(id string) int {
	c.lock()
	defer c.dispatchAndUnlock()
	count := 0
	for _, conn := range c.conns {
		if id == "" || conn.login.ID == id {
			conn.evict(fmt.Errorf("%w by the broker's operator", ErrClosed))
			count++
		}
	}
	return count
}
