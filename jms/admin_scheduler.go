package jms

import (
	"context"
	"fmt"
	"time"

	"github.com/petrel/petrel/internal/ctxsync"
	"github.com/petrel/petrel/internal/wellknown"
)

const (
	// activeMQ is what every driver calls ActiveMQ Classic.
	activeMQ = "ActiveMQ"
	// schedulerPatience is how long the trial message is waited for.
	schedulerPatience = 5 * time.Second
)

var errNoScheduler = fmt.Errorf(`%w: this ActiveMQ would deliver a scheduled message at once; set schedulerSupport="true" on its <broker>`, ErrUnsupported)

// schedulerCheck is what one link has learned of ActiveMQ's scheduler. That is off
// by default, and neither the handshake nor the answer to a send says so.
type schedulerCheck struct {
	mu      ctxsync.Mutex
	checked bool
	err     error
}

// checkScheduler refuses a schedule that the present broker would ignore.
func (c *Connection) checkScheduler(ctx context.Context) error {
	l := c.link.Load()
	if l == nil || l.scheduler == nil || l.isLost() {
		return nil
	}
	s := l.scheduler
	if err := s.mu.Lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if s.checked {
		return s.err
	}
	on, err := admin{c}.schedules(ctx)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		c.log.Warn("cannot tell whether ActiveMQ's scheduler is on; if it is off, scheduled messages are delivered at once", "error", err)
	case !on:
		s.err = errNoScheduler
	}
	s.checked = true
	return s.err
}

// schedules sends the connection a message with the shortest delay. A scheduler marks what it has held with the job's id.
func (a admin) schedules(ctx context.Context) (on bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, schedulerPatience)
	defer cancel()
	ask := func(ctx context.Context, s *Session, own Destination) error {
		return command(ctx, s, own, &Message{Properties: Properties{wellknown.ScheduledDelay: int64(1)}})
	}
	err = a.exchange(ctx, ask, func(m *Message) bool {
		_, on = m.Properties[wellknown.JobID]
		return false
	})
	return on, err
}
