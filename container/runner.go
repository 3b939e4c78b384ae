package container

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// runner calls the handler and settles the messages. It changes only the worker
// that it is given, so it needs no lock.
type runner struct {
	c    *Container
	feed *feed
	// intake ends when nothing more may start, and handlers when what runs must stop.
	intake, handlers context.Context
}

// outcome is what became of a worker's jobs. The zero value means that they are
// the broker's again.
type outcome struct {
	handled int
	took    time.Duration
	// err is the handler's, and blamed whether it counted against a message.
	err    error
	blamed bool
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
func (r *runner) run(w *worker, mode jms.RetryMode, o *outcome) {
	if w.jobs[0].Chore {
		r.doChore(&w.jobs[0], mode, o)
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
	if o.kept || !w.gather() {
		return
	}

	err := errGoexit
	defer func() {
		if err == nil {
			o.handled = len(w.messages)
		} else {
			r.failed(w.tried(), err, mode, o)
		}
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
func (w *worker) gather() bool {
	w.messages = w.messages[:0]
	for i := range w.jobs {
		j := &w.jobs[i]
		m := j.Message.message
		if m.Stale() {
			continue
		}
		if j.Message.started {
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

// attempt calls the handler and, if it succeeds, acknowledges.
func (r *runner) attempt(w *worker) (err error) {
	if !r.c.transacted {
		if err := r.call(r.handlers, w, nil); err != nil {
			return err
		}
		for _, m := range w.messages {
			if err := r.feed.owner.Acknowledge(m); err != nil {
				r.c.logger.Warn("a message was handled but not acknowledged, so it will come again", "id", m.ID, "error", err)
			}
		}
		return nil
	}

	if w.transactor == nil {
		if w.transactor, err = template.NewTransactor(r.c.factory, r.feed.conn); err != nil {
			return err
		}
	}
	session := w.transactor.Session()
	return w.transactor.Run(r.handlers, func(ctx context.Context) error {
		if err := r.call(ctx, w, session); err != nil {
			return err
		}
		for _, m := range w.messages {
			if err := r.feed.owner.AcknowledgeIn(session, m); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *runner) call(ctx context.Context, w *worker, session *jms.Session) error {
	if r.c.handlerTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.c.handlerTimeout)
		defer cancel()
	}
	dc := &deliveryContext{ctx, Delivery{Message: w.messages[0], Session: session, runner: r}}
	if r.c.batches {
		dc.delivery.Batch = append(dc.delivery.Batch, w.messages...)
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
