package jms

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/petrel/petrel/jms/driver"
)

// Owner is for a framework, such as package container, that settles a
// consumer's messages for the handlers that it calls. On those messages
// [Message.Acknowledge] does nothing, and [Message.DeadLetter] and
// [Message.Retry] only leave a [Request]. Calls about one message must not overlap.
type Owner struct {
	consumer *Consumer
	lost     func()
}

// Own takes over the settling of an [IndividualAcknowledge] consumer's messages.
// Call it before the first is received. Lost is called, on a goroutine of its
// own, whenever the messages in hand have become [Message.Stale].
func (c *Consumer) Own(lost func()) (*Owner, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session.mode != IndividualAcknowledge || c.owner != nil || c.delivered > 0 {
		return nil, fmt.Errorf("%w: Own needs an unused consumer of an individual-acknowledge session", ErrWrongMode)
	}
	c.owner = &Owner{consumer: c, lost: lost}
	return c.owner, nil
}

// Request is what a handler asked for by calling [Message.DeadLetter] or [Message.Retry].
type Request struct {
	// Cause is nil for a retry.
	Cause error
	Delay time.Duration
}

// TakeRequest returns and clears the latest request about m, or nil.
func (o *Owner) TakeRequest(m *Message) *Request {
	if m.delivery.request.Load() == nil {
		return nil
	}
	return m.delivery.request.Swap(nil)
}

// History returns what is known of m's failures, here or at the broker.
func (o *Owner) History(m *Message) History {
	d := m.delivery
	o.consumer.conn.settings.failures.recall(d)
	if d.history == nil {
		return History{}
	}
	return *d.history
}

// Unreadable says why m's body was lost on the way in, as when it is over the
// connection's frame limit. It returns nil if the body is whole.
func (o *Owner) Unreadable(m *Message) error { return m.Body.others().err }

// Acknowledge consumes m, as [Message.Acknowledge] does where there is no owner.
func (o *Owner) Acknowledge(m *Message) error {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.acknowledgeLocked(m.delivery)
}

// Flush sends the acknowledgements that wait for a batch.
func (o *Owner) Flush() { o.consumer.flush() }

// Wanted reports whether m should still be handled. It should not if it is
// [Message.Stale], or if a copy from before a reconnect has been acknowledged
// since m was received. In that case m is acknowledged too.
func (o *Owner) Wanted(m *Message) bool {
	c, d := o.consumer, m.delivery
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.takenBackLocked(d) {
		return false
	}
	if d.state == handed && c.audit.isRepeat(d) {
		c.conn.duplicates.Add(1)
		c.consumeLocked(d)
		return false
	}
	return true
}

// Snapshot returns a copy of a reply that shares no memory which the program
// could change, and the size of its body.
func (o *Owner) Snapshot(reply *Message) (*Message, int, error) {
	clone, err := reply.snapshot()
	return clone, len(clone.Body.data), err
}

// AcknowledgeIn adds m to a transaction, as [Session.Acknowledge] does where there is no owner.
func (o *Owner) AcknowledgeIn(s *Session, m *Message) error { return s.acknowledge(m, o) }

// RetryMode says where a message waits for its next try.
type RetryMode = driver.RetryMode

const (
	// RetryKeep leaves the message with its owner.
	RetryKeep = driver.RetryKeep
	// RetryWithGroup has it wait at the broker with its group behind it. The
	// later messages of the group that are in hand become [Message.Stale].
	RetryWithGroup = driver.RetryWithGroup
	// RetryAlone has it wait at the broker, where it holds up no other.
	RetryAlone = driver.RetryAlone
)

// Retry sets m's [History]: so many failures in all, and the next try after
// delay. It reports whether m is still the owner's to try again. That is so with
// RetryKeep, and in every mode unless the broker is Petrel's. RetryWithGroup waits
// for that broker to agree. RetryAlone does not: if it is refused, m is received again.
// The history of a message that is [Message.Stale] is kept for when it comes again.
func (o *Owner) Retry(ctx context.Context, m *Message, failures int, delay time.Duration, mode RetryMode) (kept bool) {
	c, d := o.consumer, m.delivery
	// A group belongs to one queue, and a consumer of several cannot tell which.
	oneQueue := c.from.IsQueue() && !strings.ContainsAny(c.from.Name(), "*>,")
	if delay <= 0 || mode == RetryWithGroup && !oneQueue {
		mode = RetryKeep
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.state != handed {
		return false
	}
	request := c.recordLocked(d, driver.Retry{Failures: failures, Delay: max(delay, 0), Mode: mode})
	for request != nil && mode == RetryWithGroup && !request.answered && !d.sub.dropped {
		if c.changed.Wait(ctx, &c.mu) != nil {
			break
		}
	}
	return d.state == handed && !c.staleLocked(d)
}

// Returning reports whether the broker has yet to answer a [Owner.Retry] that gives it a message.
func (o *Owner) Returning() bool {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sub != nil && c.sub.returns > 0
}

// DeadLetter has the broker move m to a queue of the owner's choice or, if that
// is zero, of the broker's. Only Petrel's broker takes a choice, and only of one
// queue: otherwise the error is [ErrUnsupported], and m is unsettled as before.
func (o *Owner) DeadLetter(m *Message, cause error, to Destination) error {
	c, d := o.consumer, m.delivery
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkHandedLocked(d); err != nil {
		return err
	}
	if !to.IsZero() && (!d.sub.extended || !d.sub.usable() || to.kind != driver.Queue || strings.Contains(to.Name(), ",")) {
		return fmt.Errorf("%w: the broker cannot be asked to move a message to %s", ErrUnsupported, to)
	}
	c.giveUpLocked(d, cause, to)
	return nil
}

// LimitBytes bounds the unsettled messages at about limit bytes, but lets in as
// many as floor whatever their size. Petrel's broker keeps to the limit itself.
// On others the prefetch shrinks as soon as large messages arrive.
func (o *Owner) LimitBytes(limit int64, floor int) {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes.limit, c.bytes.floor = limit, floor
	if c.sub != nil {
		c.sub.resize()
	}
}

// Fits is how many messages like the latest [Owner.LimitBytes] lets in.
func (o *Owner) Fits() int {
	c := o.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes.fits()
}
