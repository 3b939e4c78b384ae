package container

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/petrel/petrel/jms"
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

// PauseFor is for a failure that the next messages would meet too, such as an
// HTTP 429. The container starts no handler for d, and then goes on by itself.
// The failure counts as any other, and its retry waits at least as long. It
// returns nil for nil.
func PauseFor(d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return pausingError{err, d}
}

type pausingError struct {
	error
	pause time.Duration
}

func (e pausingError) Unwrap() error { return e.error }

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
	// Attempt counts the failed tries at the message or the connection, from 1.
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
