package jms

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// adminBatch is how many messages a purge or a replay settles in one step.
	adminBatch = 500
	// emptyAfter is how long a queue must be silent to count as empty, on a broker that cannot say.
	emptyAfter = time.Second
)

// Purge deletes a queue's messages by consuming them, and returns how many it
// deleted, also with an error. A [Selector] picks some of them. Messages that
// are with another consumer, or wait for a retry, stay.
func (c *Connection) Purge(ctx context.Context, queue Destination, opts ...ConsumerOption) (deleted int, err error) {
	if !queue.IsQueue() {
		return 0, fmt.Errorf("%w: only a queue can be purged, not %s", ErrInvalidDestination, queue)
	}
	session, err := c.NewSession(Transacted)
	if err != nil {
		return 0, err
	}
	defer session.Close()
	consumer, err := session.NewConsumer(ctx, queue, opts...)
	if err != nil {
		return 0, err
	}
	for {
		_, err := consumer.receiveUnlessEmpty(ctx)
		if errors.Is(err, ErrNoMessage) {
			return deleted, nil
		} else if err != nil {
			return deleted, fmt.Errorf("purge %s: %w", queue, err)
		}
		taken := 1
		for taken < adminBatch && consumer.Poll() != nil {
			taken++
		}
		if err := session.Commit(ctx); err != nil {
			return deleted, fmt.Errorf("purge %s: %w", queue, err)
		}
		deleted += taken
	}
}

// receiveUnlessEmpty returns ErrNoMessage once the broker has no more for the consumer.
func (c *Consumer) receiveUnlessEmpty(ctx context.Context) (*Message, error) {
	m, err := c.receiveUnlessDrained(ctx)
	if m != nil || err != nil {
		return m, err
	}
	// Silence counts only from a broker that answers before and after it.
	if err := c.conn.Ping(ctx); err != nil {
		return nil, err
	}
	quiet, cancel := context.WithTimeout(ctx, emptyAfter)
	defer cancel()
	m, err = c.Receive(quiet)
	if !errors.Is(err, context.DeadlineExceeded) {
		return m, err
	}
	if err := c.conn.Ping(ctx); err != nil {
		return nil, err
	}
	return c.TryReceive(ctx)
}

// receiveUnlessDrained asks Petrel's broker, which answers a pull only when it has searched
// the whole backlog, however long that takes. It returns neither a message nor an error
// if the broker cannot be asked.
func (c *Consumer) receiveUnlessDrained(ctx context.Context) (*Message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sub := c.sub
	if sub == nil {
		return nil, nil
	}
	for drains := sub.drains; ; {
		if err := c.stoppedErr(); err != nil {
			return nil, err
		}
		if m := c.takeLocked(false); m != nil {
			return m, nil
		}
		if sub.drains != drains {
			return nil, ErrNoMessage
		}
		c.widenLocked()
		if !sub.pullPastPrefetch() {
			return nil, nil
		}
		if err := c.changed.Wait(ctx, &c.mu); err != nil {
			return nil, err
		}
	}
}

// pullPastPrefetch reports whether a pull is under way. The broker takes one only
// while the prefetch is 0, but still answers it after the prefetch is back.
func (s *subscription) pullPastPrefetch() bool {
	switch {
	case !s.extended || !s.alive():
		return false
	case s.pulling:
		return true
	case s.handle.SetPrefetch(0) != nil: // the protocol cannot
		return false
	}
	s.pull(0)
	s.check(s.handle.SetPrefetch(s.window))
	return true
}
