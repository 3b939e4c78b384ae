package jms

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/jms/driver"
)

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

// uncounted wraps a cause that is no fault of the messages, and uses up no retry.
type uncounted struct{ error }

func (b uncounted) Unwrap() error { return b.error }

// countsLocked reports whether cause, which may be nil, is a failure of d's own.
func (c *Consumer) countsLocked(d *delivery, cause error) bool {
	if _, exempt := errors.AsType[uncounted](cause); exempt {
		return false
	}
	return !c.staleLocked(d) || cause != nil && !Retryable(cause) && !errors.Is(cause, ErrClosed)
}

// redeliverLocked applies the redelivery policy to those of deliveries that the
// program holds. They wait together, so that they stay in order.
func (c *Consumer) redeliverLocked(deliveries []*delivery, cause error) {
	policy := &c.settings.redelivery
	most := 0
	for _, d := range deliveries {
		if d.state == handedOut && !policy.exhausted(d.failures()+1) {
			most = max(most, d.failures())
		}
	}
	wait := policy.delayAfter(most + 1)
	var again []*delivery
	for _, d := range deliveries {
		if d.state != handedOut {
			continue
		}
		counts, failures := c.countsLocked(d, cause), d.failures()+1
		spent := counts && policy.exhausted(failures)
		if spent {
			c.recordLocked(d, driver.Retry{Failures: failures})
		} else if counts {
			c.recordLocked(d, driver.Retry{Failures: failures, Delay: wait})
		}
		switch {
		case c.staleLocked(d):
		case spent:
			c.giveUpLocked(d, exhaustedError(failures, cause), Destination{})
		case c.life.Err() == nil:
			d.state = delayed
			d.count++
			again = append(again, d)
		}
	}
	if len(again) == 0 {
		return
	}
	if policy.NonBlocking {
		c.delayLocked(wait, again...)
	} else {
		c.pauseLocked(wait, again...)
	}
}

// resumeRetryLocked deals with a message that failed before it came to this
// consumer. It reports true if the message has no try left, or has yet to wait.
func (c *Consumer) resumeRetryLocked(d *delivery, listener bool) bool {
	if d.seen || c.owner != nil || c.settings.browser {
		return false
	}
	c.conn.settings.failures.recall(d)
	if d.history == nil {
		return false
	}
	mode, policy := c.session.mode, &c.settings.redelivery
	limited := mode == Transacted || mode == ClientAcknowledge || listener && mode != IndividualAcknowledge
	switch wait := d.history.Due.Sub(c.conn.settings.clock.Now()); {
	case limited && !policy.SkipPreDispatchCheck && policy.exhausted(d.failures()):
		c.giveUpLocked(d, fmt.Errorf("it arrived with %d failures, past the limit of %d redeliveries", d.failures(), policy.MaxRedeliveries), Destination{})
	case wait <= 0:
		return false
	case policy.NonBlocking || mode == IndividualAcknowledge && !listener:
		c.delayLocked(wait, d)
	default:
		c.pauseLocked(wait, d)
	}
	return true
}

// pauseLocked puts deliveries back in front, and hands out nothing for a while.
func (c *Consumer) pauseLocked(wait time.Duration, deliveries ...*delivery) {
	for _, d := range slices.Backward(deliveries) {
		c.buffer.pushFront(d)
	}
	if wait > 0 {
		c.pauses++
		c.afterLocked(wait, func() { c.pauses-- })
	}
	c.changed.Broadcast()
}

func exhaustedError(deliveries int, cause error) error {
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
		c.changed.Broadcast()
		return
	}
	for _, d := range deliveries {
		d.state = delayed
		d.sub.addCredit(d)
	}
	c.afterLocked(wait, requeue)
}
