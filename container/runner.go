package container

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// runner calls the handler and settles the messages. It changes only the worker
// that it is given, so it needs no lock.
type runner struct {
	c    *Container
	feed *feed
	// intake ends when nothing more may start, and handlers when what runs must stop.
	intake, handlers context.Context
	awaitReplies     func() error
	// successes counts the tries that the breaker has been told succeeded.
	successes atomic.Uint64
}

// outcome is what became of a worker's jobs. The zero value means that they are
// the broker's again.
type outcome struct {
	handled int
	// queued means that the handler succeeded, and left its reply for the reply queue.
	queued bool
	took   time.Duration
	// err is the handler's, and counted says whether it counted against a message.
	err     error
	counted bool
	// successes is the runner's count when the handler failed.
	successes uint64
	// kept jobs go back in the backlog, as they now are.
	kept            bool
	gaveUp, dropped bool
}

var (
	// errGoexit is a handler that neither returned nor panicked, as after t.FailNow.
	errGoexit         = errors.New("the handler called runtime.Goexit")
	errRetryRequested = errors.New("the handler called Message.Retry")
)

// epoch lets a handler be timed with the monotonic clock alone, which is cheaper than time.Now.
var epoch = time.Now()

// run does a worker's jobs. It fills in o even if the handler ends the goroutine.
func (r *runner) run(w *worker, mode driver.RetryMode, o *outcome) {
	if w.jobs[0].SkipsHandler {
		r.settleWithoutHandler(&w.jobs[0], mode, o)
		return
	}
	if executor := r.c.executor; executor != nil {
		if !executor.acquire(r.intake, &r.c.share) {
			giveBack(w.jobs)
			return
		}
		defer executor.release()
	}
	for i := range w.jobs {
		// After a failover, a try at the same message may have failed since this copy came.
		o.kept = r.recall(&w.jobs[i]) || o.kept
	}
	if !o.kept {
		r.try(w, mode, o)
	}
}

// try makes one attempt at a worker's jobs, and deals with its failure.
func (r *runner) try(w *worker, mode driver.RetryMode, o *outcome) {
	if !r.gather(w) {
		return
	}
	err := errGoexit
	defer func() {
		switch {
		case err != nil:
			r.failed(w.tried(), err, mode, o)
		case w.reply != nil:
			w.jobs[0].Message.reply, o.queued = w.reply, true
		default:
			o.handled = len(w.messages)
		}
		w.reply = nil
		clear(w.messages)
	}()
	defer catchPanic(&err)
	if w.timed {
		o.took = -time.Since(epoch)
	}
	err = r.attempt(w)
	if w.timed {
		o.took += time.Since(epoch)
	}
}

// gather picks out the messages that are still the container's, and reports whether there are any.
func (r *runner) gather(w *worker) bool {
	w.messages = w.messages[:0]
	for i := range w.jobs {
		j := &w.jobs[i]
		m := j.Message.message
		// A reply in doubt is seen through, so that the request's next copy is known for a duplicate.
		inDoubt := j.Message.reply != nil && j.Message.reply.inDoubt && r.intake.Err() == nil
		if !inDoubt && !r.feed.owner.Wanted(m) {
			continue
		}
		if j.Message.started && j.Message.reply == nil {
			m.DeliveryCount++
		}
		m.DeliveryCount = max(m.DeliveryCount, j.Failures+1)
		j.Message.started = true
		w.messages = append(w.messages, m)
	}
	return len(w.messages) > 0
}

// tried returns the jobs that a failure is about. If all but one of a batch were
// stale, that one was tried alone, and the failure is its own.
func (w *worker) tried() []job {
	if len(w.messages) > 1 {
		return w.jobs
	}
	i := slices.IndexFunc(w.jobs, func(j job) bool { return j.Message.message == w.messages[0] })
	return w.jobs[i : i+1]
}

// attempt calls the handler and, if it succeeds and leaves no reply to send, acknowledges.
func (r *runner) attempt(w *worker) error {
	switch {
	case w.jobs[0].Message.reply != nil:
		return r.sendQueued(w)
	case !r.c.transacted:
		err := r.call(r.handlers, w, nil)
		if err == nil && w.reply == nil {
			r.acknowledge(w)
		}
		return err
	}
	return r.transact(r.handlers, w, func(ctx context.Context) error {
		if err := r.call(ctx, w, w.transactor.Session()); err != nil || w.reply != nil {
			return err
		}
		if w.behindReplies {
			if err := r.awaitReplies(); err != nil {
				return err
			}
		}
		return r.acknowledgeIn(w)
	})
}

func (r *runner) acknowledge(w *worker) {
	for _, m := range w.messages {
		if err := r.feed.owner.Acknowledge(m); err != nil {
			r.c.logger.Warn("a message was handled but not acknowledged, so it will come again", "id", m.ID, "error", err)
		}
	}
}

func (r *runner) acknowledgeIn(w *worker) error {
	for _, m := range w.messages {
		if err := r.feed.owner.AcknowledgeIn(w.transactor.Session(), m); err != nil {
			return err
		}
	}
	return nil
}

// transact runs work in a transaction of the worker's session.
func (r *runner) transact(ctx context.Context, w *worker, work func(context.Context) error) (err error) {
	if w.transactor == nil {
		w.transactor, err = framework.NewTransactor(r.c.factory, r.feed.conn)
		if err != nil {
			return err
		}
	}
	return w.transactor.Run(ctx, work)
}

// limit applies the handler timeout.
func (r *runner) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.c.handlerTimeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, r.c.handlerTimeout)
}

// watchOverrun logs a handler that is still running a little after its timeout.
func (r *runner) watchOverrun(id string) *time.Timer {
	timeout := r.c.handlerTimeout
	return time.AfterFunc(max(timeout, timeout+min(timeout, cancelGrace)), func() {
		r.c.logger.Error("a handler ignores its timeout, and still holds its worker", "id", id, "timeout", timeout)
	})
}

func (r *runner) call(ctx context.Context, w *worker, session *jms.Session) error {
	ctx, cancel := r.limit(ctx)
	defer cancel()
	if r.c.handlerTimeout > 0 {
		defer r.watchOverrun(w.messages[0].ID).Stop()
	}
	dc := &deliveryContext{ctx, Delivery{Message: w.messages[0], Session: session, runner: r, behindReplies: w.behindReplies}}
	if w.mayQueue {
		dc.delivery.worker = w
	}
	if r.c.batches {
		dc.delivery.Batch = append(dc.delivery.Batch, w.messages...)
	}
	// A codec of the program's may read more than the body, and middleware may change that.
	if r.c.keyOf != nil && (r.c.ownsBody || !r.c.codecSet) {
		for i := range w.jobs {
			h := &w.jobs[i].Message
			dc.delivery.decoded, h.decoded = append(dc.delivery.decoded, h.decoded), nil
		}
	}
	err := r.c.handler.Handle(dc, &dc.delivery)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the handler timed out after %v: %w", r.c.handlerTimeout, err)
	}
	return r.withRequests(w.messages, err)
}

// withRequests turns a handler's call of a message's DeadLetter or Retry into
// the error that means the same. With no such call it returns err.
func (r *runner) withRequests(messages []*jms.Message, err error) error {
	for _, m := range messages {
		switch request := r.feed.owner.TakeRequest(m); {
		case request == nil:
		case request.Cause != nil:
			err = Permanent(request.Cause)
		case err == nil:
			err = RetryAfter(request.Delay, errRetryRequested)
		default:
			err = RetryAfter(request.Delay, err)
		}
	}
	return err
}
