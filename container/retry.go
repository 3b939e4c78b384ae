package container

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// decide says how long a message waits after its nth failure, or that it has
// had its last try. Nothing else does: the breaker can only make the wait longer.
func decide(policy jms.RedeliveryPolicy, n int, err error, expiration, now time.Time) (delay time.Duration, retry bool) {
	if IsPermanent(err) || framework.Exhausted(policy, n) {
		return 0, false
	}
	delay = framework.DelayAfter(policy, n)
	if delayed, ok := errors.AsType[delayedError](err); ok {
		delay = delayed.delay
	}
	if pausing, ok := errors.AsType[pausingError](err); ok {
		delay = max(delay, pausing.pause)
	}
	if expiration.After(now) && !expiration.After(now.Add(delay)) {
		return 0, false // as a dead letter it has its cause, which an expired message lacks
	}
	return delay, true
}

// recall gives a job the failures that it does not know of, and reports whether there were any.
func (r *runner) recall(j *job) bool {
	history := r.feed.owner.History(j.Message.message)
	if history.Failures <= j.Failures {
		return false
	}
	j.Failures = history.Failures
	if framework.Exhausted(r.c.consumer.Redelivery, j.Failures) {
		markForDeadLetter(j, fmt.Errorf("it arrived with %d failures, and no redelivery is left", j.Failures))
	} else if history.Due.After(r.c.clock.Now()) {
		j.Due = history.Due
	}
	return true
}

// markForDeadLetter has a job dead-letter its message, in place of calling the handler.
func markForDeadLetter(j *job, cause error) {
	j.SkipsHandler, j.Due, j.Message.cause = true, time.Time{}, cause
}

// failed settles or keeps jobs whose attempt ended in err.
func (r *runner) failed(jobs []job, err error, mode driver.RetryMode, o *outcome) {
	for i := range jobs {
		// What the handler changed must not reach the next attempt or the dead letter.
		h := &jobs[i].Message
		h.message = framework.Original(h.message)
		r.feed.owner.TakeRequest(h.message) // one made before a panic
	}
	if pausing, ok := errors.AsType[pausingError](err); ok {
		r.c.PauseFor(pausing.pause)
	}
	j := &jobs[0]
	m := j.Message.message
	switch {
	case r.handlers.Err() != nil || errors.Is(err, errAbandoned):
		return // cancelled at shutdown, through no fault of the message
	case len(jobs) == 1 && r.lostWith(m, err):
		r.c.report("a handler failed because its connection did", Failure{Err: err, Message: m, Attempt: j.Failures + 1})
		return
	case len(jobs) > 1:
		r.c.report("a batch failed, so its messages will be tried one by one", Failure{Err: err, Attempt: 1})
		o.err, o.kept = err, true
		return
	}
	o.err, o.counted, o.successes = err, true, r.successes.Load()
	j.Failures = r.feed.owner.History(m).Failures + 1
	delay, retry := decide(r.c.consumer.Redelivery, j.Failures, err, m.Expiration, r.c.clock.Now())
	if retry {
		r.wait(j, delay, mode, o)
		r.c.report("a handler failed", Failure{Err: err, Message: m, Attempt: j.Failures, RetryIn: delay})
		return
	}
	// With the count stored, a connection that is lost now buys no further try.
	r.feed.owner.Retry(r.handlers, m, j.Failures, 0, driver.RetryKeep)
	markForDeadLetter(j, err)
	r.settleWithoutHandler(j, mode, o)
}

// lostWith reports whether err is only the loss of the connection that brought m.
func (r *runner) lostWith(m *jms.Message, err error) bool {
	if errors.Is(err, jms.ErrConnectionLost) && !m.Stale() {
		// Sends have a connection of their own, which may be the first to notice.
		ctx, cancel := context.WithTimeout(r.intake, closeTimeout)
		defer cancel()
		_ = r.feed.conn.Ping(ctx) // its effect on m is the answer
	}
	return m.Stale() && (jms.Retryable(err) || errors.Is(err, jms.ErrClosed))
}

// wait puts off a job's next try, at the broker if it can.
func (r *runner) wait(j *job, delay time.Duration, mode driver.RetryMode, o *outcome) {
	if delay > 0 {
		j.Due = r.c.clock.Now().Add(delay)
	}
	o.kept = r.feed.owner.Retry(r.handlers, j.Message.message, j.Failures, delay, mode)
}

// settleWithoutHandler dead-letters or postpones a job, unless the broker has it back.
func (r *runner) settleWithoutHandler(j *job, mode driver.RetryMode, o *outcome) {
	switch h := &j.Message; {
	case h.message.Stale():
	case h.cause != nil:
		r.giveUp(j, o)
	default:
		j.SkipsHandler = false
		r.wait(j, h.postponement, mode, o)
	}
}
