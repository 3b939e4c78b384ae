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
	// Seqs, if not empty, are the only seqs chosen, and UpTo, if not 0, is the highest.
	Seqs []uint64
	UpTo uint64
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
	Seq        uint64
}

// open returns a cursor over what a selection chooses now.
func (c *Core) open(s *Selection) (*cursor, error) {
	keep, err := s.compile()
	if err != nil {
		return nil, err
	}
	cur := &cursor{keep: keep}
	return cur, c.locked(func() error {
		b, err := c.backlogOf(s)
		if err == nil {
			cur.extent = b.extent()
			cur.narrowTo(s)
		}
		return err
	})
}

// Browse lists the selected messages in delivery order, those in flight included.
func (c *Core) Browse(s Selection) iter.Seq2[Browsed, error] {
	return func(yield func(Browsed, error) bool) {
		cur, err := c.open(&s)
		for count := 0; err == nil && !cur.isDone(); {
			var shown []Browsed
			err = c.locked(func() (err error) {
				shown, err = cur.unlockAndBrowse()
				return err
			})
			for _, seen := range shown {
				count++
				if !yield(seen, nil) || count == s.Limit {
					return
				}
			}
		}
		if err != nil {
			yield(Browsed{}, err)
		}
	}
}

// mover puts a message, which is about to leave a backlog, somewhere else.
type mover func(m *message.Message, from *backlog, seq uint64) error

// errLeave has remove pass over a message.
var errLeave = errors.New("it stays")

// remove takes the selected messages that are not in flight, a page at a time.
// Each goes to move, if that is set, in the batch that removes it.
func (c *Core) remove(s Selection, move mover) (count int, err error) {
	cur, err := c.open(&s)
	if err != nil {
		return 0, err
	}
	// Only a purge can tell that it wants a message that cannot be read.
	purge := move == nil && !s.readsMessages()
	enough := func() bool { return count > 0 && (count == s.Limit || count == len(s.IDs)) }
	visit := func(l *lane, p page) error {
		for _, item := range p.items {
			if !item.wanted || item.msg == nil && !purge || enough() {
				continue
			}
			if err := c.unlockWhileStoresAreBusy(); err != nil {
				return err
			}
			if err := l.take(item, move); err == nil {
				count++
			} else if !errors.Is(err, errLeave) {
				return err
			}
		}
		return nil
	}
	for err == nil && !cur.isDone() && !enough() {
		err = c.locked(func() error { return cur.unlockAndVisit(visit) })
	}
	return count, errors.Join(err, c.locked(c.disk.unlockUntilSynced))
}

// take removes a page's message for an operator.
func (l *lane) take(item pageItem, move mover) error {
	b, e := l.backlog, l.entries.find(item.seq)
	switch {
	case b.destroyed:
		return ErrNoDestination
	case !l.has(item.seq, false) || e != nil && !e.mayBeTaken():
		return errLeave
	case move == nil:
		b.counts.Dropped++
		b.core.totals.Dropped++
	default:
		b.core.disk.RefreshUsage()
		if err := move(b.addressed(item.msg), b, item.seq); err != nil {
			return err
		}
	}
	if e == nil {
		e = l.adopt(item)
	}
	e.withdraw()
	e.finish()
	b.touch()
	return nil
}

// Delete removes the selected messages that are not in flight. With nothing but a queue, it is a purge.
func (c *Core) Delete(s Selection) (int, error) {
	count, err := c.remove(s, nil)
	if count > 0 {
		c.logRemoval(nil, "messages deleted", s.subject(), int64(count))
	}
	return count, err
}

// Move sends the selected messages that are not in flight to another destination.
func (c *Core) Move(s Selection, to address.Address) (int, error) {
	if to == s.Queue {
		return 0, fmt.Errorf("%w: the messages are in %q already", ErrDestination, to)
	}
	return c.remove(s, func(m *message.Message, _ *backlog, _ uint64) error {
		if !c.disk.Fits(m.Size()) {
			return c.disk.noSpace("store", c.limits.Store)
		}
		moved := m.Clone()
		moved.Destination, moved.Redeliveries = to, 0
		if d := c.destinations[to]; m.Mentions(originProperty) && (d == nil || d.queue == nil || !d.queue.extra.DeadLetters) {
			moved.EditProperties(nil, originProperty) // or it would make a dead-letter queue of its new place
		}
		copies, err := c.resolve(nil, moved, nil)
		for _, out := range copies {
			c.place(out)
		}
		return err
	})
}

// Retry returns the selected dead letters to where they failed: their queue, or
// their durable subscription alone. Those that name neither, or a subscription that is gone, stay.
func (c *Core) Retry(s Selection) (int, error) {
	return c.remove(s, func(dead *message.Message, from *backlog, seq uint64) error {
		err := c.replay(nil, dead, from, seq)
		if errors.Is(err, errNoOrigin) || errors.Is(err, ErrNoSubscription) {
			return errLeave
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
				due--
				if e.Err != nil {
					return e.Err
				}
			}
		}
	}
	return nil
}

// administer makes a change under the lock, and waits for it to be durable.
func (c *Core) administer(change func() error) error {
	return c.locked(func() error {
		if c.err != nil {
			return c.err
		}
		if err := change(); err != nil {
			return err
		}
		return c.disk.unlockUntilSynced()
	})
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
