package jms

import (
	"fmt"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms/driver"
)

func (c *Consumer) deadLetterLocked(d *delivery, cause error, to Destination) error {
	if err := c.conn.factory.require(DeadLetters); err != nil {
		return err
	}
	c.giveUpLocked(d, cause, to)
	return nil
}

// giveUpLocked dead-letters a delivery, or reports it where that cannot be done.
// Only an extended subscription may name the queue.
func (c *Consumer) giveUpLocked(d *delivery, cause error, to Destination) {
	s := d.sub
	can := c.conn.factory.Capabilities()
	if !can.Has(DeadLetters) && can.Has(Queues) && !c.volatile && s.usable() {
		c.conn.report(fmt.Errorf("message %s stays in %s, because the broker cannot dead-letter it: %w", d.id, c.from, cause))
		s.hold(d)
		return
	}
	if !can.Has(DeadLetters) || !s.usable() {
		c.conn.discarded.Add(1)
		c.conn.report(&DiscardError{Message: d.message(false), Err: cause})
		s.settle(driver.Ack{Kind: driver.Consumed}, d)
		return
	}
	if to.IsZero() && d.isDeadLetter() {
		if d.history != nil {
			c.recordLocked(d, driver.Retry{}) // it stays, and whoever gets it next starts afresh
		}
		if !s.extended {
			s.hold(d) // ActiveMQ deletes a dead letter that is poisoned
			return
		}
	}
	if to.IsZero() && s.extended && c.volatile && d.persistent {
		to = DeadLetterQueue // unless it is named, a broker keeps nothing for such a subscriber
	}
	s.settle(driver.Ack{Kind: driver.Poison, Cause: wellknown.TrimCause(cause.Error()), DeadLetterQueue: to.Name()}, d)
}

// hold leaves a delivery unsettled, so that it goes back to its queue when the consumer ends.
func (s *subscription) hold(d *delivery) {
	d.state, d.body, d.properties = rejected, Body{}, nil
	s.park(d)
}

// isDeadLetter leaves out a dead letter that a program has sent back to its origin.
func (d *delivery) isDeadLetter() bool {
	m := d.message(true)
	return m.IsDeadLetter() && m.OriginalDestination != m.Destination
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
