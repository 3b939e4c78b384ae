package jms

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/jms/driver"
)

// maxCauseLength keeps a dead-letter cause within what every protocol can carry.
const maxCauseLength = 4096

var (
	errNotReceived = fmt.Errorf("%w: it did not come from a consumer", ErrInvalidMessage)
	errStale       = fmt.Errorf("%w since the message arrived, so the broker has it back", ErrConnectionLost)
)

// Acknowledge consumes this message in an [IndividualAcknowledge] session, and
// all that the session has handed out in a [ClientAcknowledge] one. In the other
// modes it does nothing. It never waits, and a second call is harmless.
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
		if d.state != handed {
			return nil
		}
		err := c.staleErrLocked(d)
		c.consumeLocked(d)
		return err
	case ClientAcknowledge:
		return c.session.acknowledgeHeld()
	}
	return nil
}

// DeadLetter has the broker move this message to the dead-letter queue now,
// with the cause, outside any transaction.
func (m *Message) DeadLetter(cause error) error {
	return m.whileHanded(func(c *Consumer, d *delivery) error {
		if err := c.conn.factory.Require(DeadLetters); err != nil {
			return err
		}
		c.giveUpLocked(d, cause)
		return nil
	})
}

// Retry has an [IndividualAcknowledge] consumer hand this message out again
// after a delay, with its delivery count raised. It holds up no other message,
// and applies no limit.
func (m *Message) Retry(delay time.Duration) error {
	return m.whileHanded(func(c *Consumer, d *delivery) error {
		if c.session.mode != IndividualAcknowledge {
			return fmt.Errorf("%w: Retry needs an individual-acknowledge session", ErrWrongMode)
		}
		d.count++
		c.delayLocked(delay, d)
		return nil
	})
}

// Release is for a framework that takes messages ahead of its handlers. It says
// that none started on this one, so closing the consumer should not raise its
// delivery count. A broker still raises that of any message which arrived
// before one that was started and left unsettled.
func (m *Message) Release() {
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
	return d.state != settled && c.staleLocked(d)
}

func (m *Message) whileHanded(do func(*Consumer, *delivery) error) error {
	d := m.delivery
	if d == nil {
		return errNotReceived
	}
	c := d.sub.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.automatic {
		return fmt.Errorf("%w: the message was consumed as it was received", ErrWrongMode)
	}
	if d.state != handed {
		return nil
	}
	if err := c.staleErrLocked(d); err != nil {
		return err
	}
	return do(c, d)
}

func (c *Consumer) staleLocked(d *delivery) bool { return !c.volatile && !d.sub.alive() }

func (c *Consumer) staleErrLocked(d *delivery) error {
	if !c.staleLocked(d) {
		return nil
	}
	return cmp.Or(c.stoppedErr(), errStale)
}

// acknowledge consumes what a ClientAcknowledge session held, in as few frames as it can.
func (c *Consumer) acknowledge(deliveries []*delivery) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range deliveries {
		switch {
		case d.state != handed:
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

// recover redelivers all that the program holds.
func (c *Consumer) recover(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sub == nil {
		return
	}
	var deliveries []*delivery
	for d := c.sub.first; d != nil; d = d.next {
		deliveries = append(deliveries, d)
	}
	c.redeliverLocked(deliveries, cause)
}

// redeliverLocked applies the redelivery policy to those of deliveries that the
// program holds.
func (c *Consumer) redeliverLocked(deliveries []*delivery, cause error) {
	policy := &c.settings.redelivery
	var again []*delivery
	for _, d := range deliveries {
		count := int(d.count)
		switch {
		case d.state != handed || c.staleLocked(d) || c.life.Err() != nil:
		case policy.Exhausted(count):
			c.giveUpLocked(d, exhausted(count, cause))
		default:
			d.state = delayed
			again = append(again, d)
		}
	}
	if len(again) == 0 {
		return
	}
	wait := policy.DelayAfter(int(again[0].count))
	for _, d := range again {
		d.count++
	}
	if policy.NonBlocking {
		c.delayLocked(wait, again...)
		return
	}
	for _, d := range slices.Backward(again) {
		c.buffer.pushFront(d)
	}
	if wait > 0 {
		c.pauses++
		c.afterLocked(wait, func() { c.pauses-- })
	}
	c.changed.broadcast()
}

func exhausted(deliveries int, cause error) error {
	if cause == nil {
		return fmt.Errorf("delivery %d was rolled back, and no redelivery is left", deliveries)
	}
	return fmt.Errorf("delivery %d failed, and no redelivery is left: %w", deliveries, cause)
}

// delayLocked buffers deliveries again after a wait, while others pass them.
func (c *Consumer) delayLocked(wait time.Duration, deliveries ...*delivery) {
	requeue := func() {
		for _, d := range deliveries {
			c.buffer.pushAgain(d)
		}
	}
	if wait <= 0 {
		requeue()
		c.changed.broadcast()
		return
	}
	for _, d := range deliveries {
		d.state = delayed
		d.sub.park(d)
	}
	c.afterLocked(wait, requeue)
}

// giveUpLocked dead-letters a delivery, or reports it where that cannot be done.
func (c *Consumer) giveUpLocked(d *delivery, cause error) {
	if cause == nil {
		cause = errors.New("the consumer gave no cause")
	}
	if c.conn.factory.capabilities.Has(DeadLetters) && d.sub.usable() {
		text := cause.Error()
		text = strings.ToValidUTF8(text[:min(len(text), maxCauseLength)], "")
		d.sub.settle(driver.Ack{Kind: driver.Poison, Cause: text}, d)
		return
	}
	c.conn.discarded.Add(1)
	c.conn.report(&DiscardError{Message: d.message(false), Err: cause})
	d.sub.settle(driver.Ack{Kind: driver.Consumed}, d)
}

// DiscardError is how [OnError] gets a message that was given up on where there
// is no dead-letter queue to put it in.
type DiscardError struct {
	Message *Message
	Err     error
}

func (e *DiscardError) Error() string {
	return fmt.Sprintf("discarded a message from %s: %v", e.Message.Destination, e.Err)
}

func (e *DiscardError) Unwrap() error { return e.Err }
