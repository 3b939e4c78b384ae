package jms

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/petrel/petrel/clock"
)

// Listen calls handle for one message after another. It returns nil once ctx
// has ended and the call under way has returned, or else why the consumer
// stopped. For concurrency and scaling use package container.
//
// In the auto and dups-ok modes a message is acknowledged once handle returns
// nil; in the others, handle acknowledges or commits. An error or a panic leads
// to redelivery by the [RedeliveryPolicy], through Recover or Rollback where
// the mode has them, and in the end to the dead-letter queue with the cause.
func (c *Consumer) Listen(ctx context.Context, handle func(context.Context, *Message) error) error {
	if prefetch, _ := c.settings.prefetch(c.from); prefetch == 0 {
		return fmt.Errorf("%w: a listener needs a prefetch of 1 or more, since with 0 the broker sends only when Receive asks", ErrInvalidOption)
	}
	if watcher, ok := c.conn.settings.clock.(clock.Watcher); ok {
		defer watcher.Watch(c.idle)()
	}
	for {
		m, err := c.receive(ctx, true)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		d := m.delivery
		c.conclude(ctx, d, call(ctx, handle, m))
	}
}

func call(ctx context.Context, handle func(context.Context, *Message) error, m *Message) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = panicError(p)
		}
	}()
	return handle(ctx, m)
}

func panicError(p any) error { return fmt.Errorf("panic: %v\n%s", p, debug.Stack()) }

// conclude acts on what a listener's handler returned.
func (c *Consumer) conclude(ctx context.Context, d *delivery, failure error) {
	mode := c.session.mode
	if failure != nil {
		c.conn.log.Warn("a listener failed", "destination", c.from, "message", d.id, "error", failure)
		if ctx.Err() != nil && errors.Is(failure, ctx.Err()) {
			failure = uncounted{failure} // the program is stopping
		}
		var err error
		switch mode {
		case Transacted:
			err = c.session.RollbackCause(context.WithoutCancel(ctx), failure)
		case ClientAcknowledge:
			err = c.session.recoverCause(failure)
		}
		if err != nil {
			c.conn.log.Debug("the session closed under its listener", "error", err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handling--
	switch {
	case mode == Transacted || mode == ClientAcknowledge:
	case failure != nil:
		c.redeliverLocked([]*delivery{d}, failure)
	case mode != IndividualAcknowledge && d.state == handedOut:
		c.consumeLocked(d)
	}
}

// idle reports whether the listeners will do nothing more until a message or
// a timer arrives.
func (c *Consumer) idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.handling == 0 && (c.pauses > 0 || c.buffer.count == 0)
}
