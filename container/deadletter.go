package container

import (
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// deadLetterRetry is the wait after a dead letter could not be sent.
const deadLetterRetry = 5 * time.Second

// giveUp dead-letters a job. If that fails the job is kept, to try only that again.
func (r *runner) giveUp(j *job, o *outcome) {
	h := &j.Message
	m := h.message
	if !h.reported {
		h.reported = true
		what := "giving up on a message"
		if !m.Persistent && r.c.deadLetterTo.IsZero() {
			what += " that is not persistent, which brokers drop by default; DeadLetterTo would keep it"
		}
		r.c.report(what, Failure{Err: h.cause, Message: m, Attempt: max(1, j.Failures), Final: true})
		r.replyWithError(m, h.cause)
	}
	kept, err := r.deadLetter(m, h.cause)
	switch {
	case err == nil:
		o.gaveUp, o.dropped = true, !kept
	case !m.Stale():
		r.c.report("cannot dead-letter a message", Failure{Err: fmt.Errorf("dead-letter: %w", err), Message: m, Attempt: j.Failures, RetryIn: deadLetterRetry})
		j.Due, o.kept = r.c.clock.Now().Add(deadLetterRetry), true
	}
}

// deadLetter settles a message that has had its last try, and reports whether a
// broker with default settings keeps it.
func (r *runner) deadLetter(m *jms.Message, cause error) (kept bool, err error) {
	c, owner := r.c, r.feed.owner
	hasDeadLetters, hasQueues := c.factory.Capabilities().Has(jms.DeadLetters), c.factory.Capabilities().Has(jms.Queues)
	to := c.deadLetterTo
	if to.IsZero() && c.nonDurable() && m.Persistent && hasDeadLetters {
		to = jms.DeadLetterQueue // left to itself, a broker keeps nothing for such a subscriber
	}
	if to.IsZero() && !hasDeadLetters && hasQueues && c.from != jms.DeadLetterQueue {
		to = jms.DeadLetterQueue
	}
	if !to.IsZero() {
		if err := owner.DeadLetter(m, cause, to); !errors.Is(err, jms.ErrUnsupported) {
			return true, err
		}
	}
	// Only the broker has the whole of an unreadable message, so no copy would do.
	if !to.IsZero() && owner.Unreadable(m) == nil {
		err := r.sendDeadLetter(m, cause, to)
		if err == nil {
			defer owner.Flush() // a batched acknowledgement that a cut loses would double the copy
			return true, owner.Acknowledge(m)
		}
		if jms.Retryable(err) || !hasDeadLetters {
			return false, err
		}
		c.logger.Error("cannot send a dead letter, so the broker will take it", "id", m.ID, "to", to, "error", err)
	}
	if hasDeadLetters || hasQueues {
		return m.Persistent && !c.nonDurable(), owner.DeadLetter(m, cause, jms.Destination{})
	}
	return false, owner.Acknowledge(m) // it has been reported, and there is nowhere to keep it
}

// sendDeadLetter sends a lasting copy, for a broker that cannot move the message itself.
func (r *runner) sendDeadLetter(m *jms.Message, cause error, to jms.Destination) error {
	c, can := r.c, r.c.factory.Capabilities()
	opts := []template.SendOption{template.Persistent(true), template.TimeToLive(0), confirmed}
	if can.Has(jms.Priorities) {
		opts = append(opts, template.Priority(m.Priority))
	}
	if can.Has(jms.MessageProperties) {
		m = m.CloneWithID()
		m.SetProperty(wellknown.DeadLetterCause, wellknown.TrimCause(cause.Error()))
		m.SetProperty(wellknown.DeadLetterOrigin, m.Destination.String())
		if c.consumer.Durable != "" {
			m.SetProperty(wellknown.OriginalClientID, c.clientID)
			m.SetProperty(wellknown.OriginalSubscription, c.consumer.Durable)
		}
	}
	_, err := r.feed.sender.Send(r.handlers, to, m, opts...)
	return err
}
