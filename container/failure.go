package container

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

const (
	// causeProperty is where ActiveMQ puts a dead letter's cause.
	causeProperty = "dlqDeliveryFailureCause"
	// originProperty is what jms reads a dead letter's OriginalDestination from, if the broker did not set it.
	originProperty = "dlqOriginalDestination"
	// maxCause is how much of an error's text, in bytes, travels with a dead letter.
	maxCause = 4096
	// deadLetterRetry is the wait after a dead letter could not be sent.
	deadLetterRetry = 5 * time.Second
)

// Permanent marks an error that a retry cannot cure, so that the message is
// dead-lettered at once. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether err, or an error that it wraps, came from [Permanent].
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// RetryAfter replaces the redelivery policy's delay for this one failure, which
// still counts toward the policy's limit. It returns nil for nil.
func RetryAfter(delay time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return delayedError{err, delay}
}

type delayedError struct {
	error
	delay time.Duration
}

func (e delayedError) Unwrap() error { return e.error }

// PanicError is a panic in a handler.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// catchPanic, when deferred, turns a panic into *err.
func catchPanic(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: value, Stack: debug.Stack()}
	}
}

// Failure is what an [ErrorHandler] is told.
type Failure struct {
	Err error
	// Message is nil when the failure is the connection's, or a whole batch's.
	Message *jms.Message
	// Attempt counts this container's tries at the message or the connection, from 1.
	Attempt int
	// Final means that the message is about to be dead-lettered.
	Final bool
	// RetryIn is the wait before the next attempt.
	RetryIn time.Duration
}

// report gives a failure to the error handler or, with none, to the log. One
// that is final is always logged.
func (c *Container) report(what string, f Failure) {
	if c.onError != nil {
		if err := c.callErrorHandler(f); err != nil {
			c.logger.Error("the error handler failed", "error", err)
		} else if !f.Final {
			return
		}
	}
	attrs := []any{"error", f.Err, "attempt", f.Attempt}
	if f.Message != nil {
		attrs = append(attrs, "id", f.Message.ID)
	}
	if panicked, ok := errors.AsType[*PanicError](f.Err); ok {
		attrs = append(attrs, "stack", string(panicked.Stack))
	}
	if f.Final {
		c.logger.Error(what, attrs...)
	} else {
		c.logger.Warn(what, append(attrs, "retryIn", f.RetryIn)...)
	}
}

func (c *Container) callErrorHandler(f Failure) (err error) {
	defer catchPanic(&err)
	c.onError(f)
	return nil
}

// retryDelay says how long to wait after a message's nth failure, or that it
// has had its last try. It goes by the failures seen here, not by the broker's
// delivery count, which a crash raises for every message that was prefetched.
func (c *Container) retryDelay(m *jms.Message, err error, n int) (delay time.Duration, retry bool) {
	if IsPermanent(err) || c.redelivery.Exhausted(n) {
		return 0, false
	}
	delay = c.redelivery.DelayAfter(n)
	if delayed, ok := errors.AsType[delayedError](err); ok {
		delay = delayed.delay
	}
	// The broker cannot expire a message that waits here.
	now := c.clock.Now()
	expiresFirst := m.Expiration.After(now) && !m.Expiration.After(now.Add(delay))
	return delay, !expiresFirst
}

// atRisk reports whether giving up on m leaves it to a broker that, by default, drops it.
func (c *Container) atRisk(m *jms.Message) bool {
	return c.deadLetterTo.IsZero() && (!m.Persistent || c.volatile())
}

// deadLetter settles a message that has had its last try.
func (s *subscription) deadLetter(ctx context.Context, m *jms.Message, cause error) error {
	can := s.factory.Capabilities()
	if !s.deadLetterTo.IsZero() {
		opts := []template.SendOption{template.Persistent(true), template.TimeToLive(0), confirmed}
		if can.Has(jms.Priorities) {
			opts = append(opts, template.Priority(m.Priority))
		}
		if can.Has(jms.MessageProperties) {
			text := cause.Error()
			text = strings.ToValidUTF8(text[:min(len(text), maxCause)], "")
			opts = append(opts, template.Property(causeProperty, text), template.Property(originProperty, m.Destination.String()))
		}
		_, err := s.sender.Send(ctx, s.deadLetterTo, m, opts...)
		if err == nil {
			return m.Acknowledge()
		}
		if jms.Retryable(err) || !can.Has(jms.DeadLetters) {
			return err
		}
		s.logger.Error("cannot send a dead letter, so the broker will take it", "id", m.ID, "to", s.deadLetterTo, "error", err)
	}
	if can.Has(jms.DeadLetters) {
		return m.DeadLetter(cause)
	}
	return m.Acknowledge() // New made sure of an error handler, which has had it
}
