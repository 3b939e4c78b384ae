package jms

import (
	"fmt"
	"slices"
	"strings"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms/driver"
)

// deadLetterProperties are those that a message gains as it becomes a dead letter.
var deadLetterProperties = []string{
	wellknown.DeadLetterCause, wellknown.DeadLetterOrigin, wellknown.OriginalClientID, wellknown.OriginalSubscription,
	wellknown.OriginalExpiration, wellknown.OriginalDeliveryMode,
}

// IsDeadLetter reports whether the message was received from a dead-letter
// queue: [DeadLetterQueue], one beneath it, or any other that it was put in
// after it failed or expired.
func (m *Message) IsDeadLetter() bool {
	if name, shared := m.Destination.Name(), DeadLetterQueue.Name(); name == shared || strings.HasPrefix(name, shared+".") {
		return true
	}
	// A virtual topic's copy has an origin too, but none of the properties.
	return !m.OriginalDestination.IsZero() && slices.ContainsFunc(deadLetterProperties, func(name string) bool {
		_, present := m.Properties[name]
		return present
	})
}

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
	if !can.Has(DeadLetters) && can.Has(Queues) && !c.nonDurable && s.usable() {
		c.conn.report(fmt.Errorf("message %s stays in %s, because the broker cannot dead-letter it: %w", d.id, c.from, cause))
		s.leaveUnsettled(d)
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
			s.leaveUnsettled(d) // ActiveMQ deletes a dead letter that is poisoned
			return
		}
	}
	if to.IsZero() && s.extended && c.nonDurable && d.persistent {
		to = DeadLetterQueue // unless it is named, a broker keeps nothing for such a subscriber
	}
	s.settle(driver.Ack{Kind: driver.Poison, Cause: wellknown.TrimCause(cause.Error()), DeadLetterQueue: to.Name()}, d)
}

// leaveUnsettled sets a delivery aside, so that it goes back to its queue when the consumer ends.
func (s *subscription) leaveUnsettled(d *delivery) {
	d.state, d.body, d.properties = rejected, Body{}, nil
	s.addCredit(d)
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
