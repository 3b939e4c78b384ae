package jms

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/internal/framework/hook"
	"github.com/petrel/petrel/jms/driver"
)

var (
	errNotReceived = fmt.Errorf("%w: it did not come from a consumer", ErrInvalidMessage)
	errStale       = fmt.Errorf("%w since the message arrived, so the broker has it back", ErrConnectionLost)
)

// Acknowledge consumes this message in an [IndividualAcknowledge] session, and
// all that the session has handed out in a [ClientAcknowledge] one. In the other
// modes, and in a container, it does nothing. It never waits. A message is settled
// once: in an individual session a second call returns [ErrSettled].
//
// For a message that is [Message.Stale] it returns [ErrConnectionLost] or
// [ErrClosed]. The broker then delivers it again, and if that is to the same
// consumer, [CheckForDuplicates] drops it.
func (m *Message) Acknowledge() error {
	d := m.delivery
	if d == nil {
		return errNotReceived
	}
	switch c := d.sub.consumer; c.session.mode {
	case IndividualAcknowledge:
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.owner != nil && d.state == handedOut {
			return nil
		}
		return c.acknowledgeLocked(d)
	case ClientAcknowledge:
		return c.session.acknowledgeReceived()
	}
	return nil
}

func (c *Consumer) acknowledgeLocked(d *delivery) error {
	if d.state != handedOut {
		return ErrSettled
	}
	err := c.staleErrLocked(d)
	c.consumeLocked(d)
	return err
}

// DeadLetter has the broker move this message to the dead-letter queue now,
// with the cause, outside any transaction. One that is a dead letter already
// stays where it is. In a container it takes effect when the handler returns.
func (m *Message) DeadLetter(cause error) error {
	if cause == nil {
		cause = errors.New("the consumer gave no cause")
	}
	return m.settle(&hook.Request{Cause: cause}, func(c *Consumer, d *delivery) error {
		return c.deadLetterLocked(d, cause, Destination{})
	})
}

// Retry has an [IndividualAcknowledge] consumer hand this message out again
// after a delay, with its delivery count raised. It holds up no other message,
// and applies no limit. In a container it fails the try when the handler
// returns, as container.RetryAfter does.
func (m *Message) Retry(delay time.Duration) error {
	return m.settle(&hook.Request{Delay: delay}, func(c *Consumer, d *delivery) error {
		if c.session.mode != IndividualAcknowledge {
			return fmt.Errorf("%w: Retry needs an individual-acknowledge session", ErrWrongMode)
		}
		d.count++
		c.recordLocked(d, driver.Retry{Failures: d.failures() + 1, Delay: max(delay, 0)})
		c.delayLocked(delay, d)
		return nil
	})
}

// release keeps the end of the consumer from raising the delivery count.
func (m *Message) release() {
	if d := m.delivery; d != nil {
		c := d.sub.consumer
		c.mu.Lock()
		defer c.mu.Unlock()
		d.seen = false
	}
}

// Stale reports whether the broker has taken the message back, because its
// connection or consumer is gone. It will be delivered again.
func (m *Message) Stale() bool {
	d := m.delivery
	if d == nil {
		return false
	}
	c := d.sub.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.takenBackLocked(d)
}

func (c *Consumer) takenBackLocked(d *delivery) bool {
	return d.state == withdrawn || d.state != settled && c.staleLocked(d)
}

// settle calls do if the program may settle the message now. If its consumer has
// an owner, it leaves the request for that instead.
func (m *Message) settle(request *hook.Request, do func(*Consumer, *delivery) error) error {
	d := m.delivery
	if d == nil {
		return errNotReceived
	}
	c := d.sub.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	switch err := c.checkHandedOutLocked(d); {
	case err != nil:
		return err
	case c.owner == nil:
		return do(c, d)
	case !d.request.CompareAndSwap(nil, request):
		return ErrSettled
	}
	return nil
}

func (c *Consumer) checkHandedOutLocked(d *delivery) error {
	switch {
	case d.automatic:
		return fmt.Errorf("%w: the message was consumed as it was received", ErrWrongMode)
	case d.state != handedOut:
		return ErrSettled
	}
	return c.staleErrLocked(d)
}

func (c *Consumer) staleLocked(d *delivery) bool { return !c.nonDurable && !d.sub.alive() }

func (c *Consumer) staleErrLocked(d *delivery) error {
	if !c.staleLocked(d) {
		return nil
	}
	return cmp.Or(c.stoppedErr(), errStale)
}

// acknowledge consumes what a ClientAcknowledge session received, in as few frames as it can.
func (c *Consumer) acknowledge(deliveries []*delivery) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range deliveries {
		switch {
		case d.state != handedOut:
		case d.sub.alive():
			c.audit.record(d)
			d.sub.finish(d)
		default:
			err = cmp.Or(err, c.staleErrLocked(d))
			c.consumeLocked(d)
		}
	}
	if c.sub != nil {
		c.sub.flush(1)
	}
	return err
}
