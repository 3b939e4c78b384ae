package jms

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/framework/hook"
	"github.com/petrel/petrel/jms/driver"
)

// owner implements framework.Owner, which describes its methods.
type owner struct {
	consumer *Consumer
	lost     func()
}

func (c *Consumer) own(lost func()) (*owner, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session.mode != IndividualAcknowledge || c.owner != nil || c.delivered > 0 {
		return nil, fmt.Errorf("%w: an owner needs an unused consumer of an individual-acknowledge session", ErrWrongMode)
	}
	c.owner = &owner{consumer: c, lost: lost}
	return c.owner, nil
}

func (o *owner) TakeRequest(m *Message) *hook.Request {
	if m.delivery.request.Load() == nil {
		return nil
	}
	return m.delivery.request.Swap(nil)
}

func (o *owner) History(m *Message) hook.History {
	d := m.delivery
	o.consumer.conn.settings.failures.recall(d)
	if d.history == nil {
		return hook.History{}
	}
	return *d.history
}

func (o *owner) Unreadable(m *Message) error { return m.Body.others().err }

func (o *owner) Acknowledge(m *Message) error {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.acknowledgeLocked(m.delivery)
}

func (o *owner) Flush() { o.consumer.flush() }

func (o *owner) Wanted(m *Message) bool {
	c, d := o.consumer, m.delivery
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.takenBackLocked(d) || d.state == finished || d.state == settled {
		return false
	}
	if d.state == handedOut && c.audit.isRepeat(d) {
		c.conn.duplicates.Add(1)
		c.consumeLocked(d)
		return false
	}
	return true
}

func (o *owner) Snapshot(reply *Message) (*Message, int, error) {
	clone, err := reply.snapshot()
	return clone, len(clone.Body.data), err
}

func (o *owner) AcknowledgeIn(s *Session, m *Message) error { return s.acknowledge(m, o) }

func (o *owner) Retry(ctx context.Context, m *Message, failures int, delay time.Duration, mode driver.RetryMode) (kept bool) {
	c, d := o.consumer, m.delivery
	// A group belongs to one queue, and a consumer of several cannot tell which.
	oneQueue := c.from.IsQueue() && !strings.ContainsAny(c.from.Name(), "*>,")
	if delay <= 0 || mode == driver.RetryWithGroup && !oneQueue {
		mode = driver.RetryKeep
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.state != handedOut {
		return false
	}
	request := c.recordLocked(d, driver.Retry{Failures: failures, Delay: max(delay, 0), Mode: mode})
	for request != nil && mode == driver.RetryWithGroup && !request.answered && !d.sub.dropped {
		if c.changed.Wait(ctx, &c.mu) != nil {
			break
		}
	}
	return d.state == handedOut && !c.staleLocked(d)
}

func (o *owner) Returning() bool {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sub != nil && c.sub.returns > 0
}

func (o *owner) Extended() bool {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sub != nil && c.sub.extended
}

func (o *owner) DeadLetter(m *Message, cause error, to Destination) error {
	c, d := o.consumer, m.delivery
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkHandedOutLocked(d); err != nil {
		return err
	}
	if !to.IsZero() && (!d.sub.extended || !d.sub.usable() || to.kind != driver.Queue || strings.Contains(to.Name(), ",")) {
		return fmt.Errorf("%w: the broker cannot be asked to move a message to %s", ErrUnsupported, to)
	}
	c.giveUpLocked(d, cause, to)
	return nil
}

func (o *owner) LimitBytes(limit int64, floor int) {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes.limit, c.bytes.floor = limit, floor
	if c.sub != nil {
		c.sub.resize()
	}
}

func (o *owner) Fits() int {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes.fits()
}
