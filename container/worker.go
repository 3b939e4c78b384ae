package container

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// worker is a place for one running handler, and its session if it is transacted.
// Between claim and finish it belongs to one goroutine.
type worker struct {
	jobs       []job
	messages   []*jms.Message // those of the jobs that are not stale
	transactor *template.Transactor
	timed      bool
	probing    bool
	patient    bool // whether the probe's message is kept even if its retries are spent
	lastUsed   int  // in idle ticks
}

// retire closes a worker's session in the background, because that waits for
// the broker and the caller holds the lock.
func (s *subscription) retire(w *worker) {
	if w.transactor == nil {
		return
	}
	end := func() { _ = w.transactor.Close() } // between transactions it holds nothing to lose
	if s.current == s {
		s.retiring.Go(end)
	} else {
		go end() // its handler outlived the subscription
	}
}

type result uint8

const (
	// abandoned jobs are left for the broker to deliver again.
	abandoned result = iota
	succeeded
	retried
	deadLettered
	// split is a batch whose jobs are to be tried one by one.
	split
)

type outcome struct {
	result  result
	err     error // the handler's
	retryIn time.Duration
	handled int
	took    time.Duration
}

// errGoexit is a handler that neither returned nor panicked, as after t.FailNow.
var errGoexit = errors.New("the handler called runtime.Goexit")

// epoch lets a handler be timed with the monotonic clock alone, which is cheaper than time.Now.
var epoch = time.Now()

// run does a worker's jobs without the lock, and holds it again however it ends.
func (s *subscription) run(w *worker) {
	s.mu.Unlock()
	var o outcome
	defer func() {
		clear(w.messages)
		s.mu.Lock()
		s.finish(w, o)
	}()

	if first := &w.jobs[0]; first.Message.verdict != nil {
		if !first.Message.message.Stale() {
			o = s.giveUp(first)
		}
		return
	}
	if s.executor != nil {
		if !s.executor.acquire(s.intake, &s.share) {
			giveBack(w.jobs)
			return
		}
		defer s.executor.release()
	}
	w.messages = w.messages[:0]
	for i := range w.jobs {
		if m := w.jobs[i].Message.message; !m.Stale() {
			if w.jobs[i].Tried {
				m.DeliveryCount++
			}
			w.messages = append(w.messages, m)
		}
	}
	if len(w.messages) == 0 {
		return
	}

	var took time.Duration
	err := errGoexit
	defer func() {
		if err == nil {
			o = outcome{result: succeeded, handled: len(w.messages), took: took}
		} else {
			o = s.failed(w, err)
		}
	}()
	defer catchPanic(&err)
	if w.timed {
		took = -time.Since(epoch)
	}
	err = s.attempt(w)
	if w.timed {
		took += time.Since(epoch)
	}
}

// attempt calls the handler and, if it succeeds, acknowledges.
func (s *subscription) attempt(w *worker) (err error) {
	if !s.transacted {
		if err := s.call(s.handlers, w, nil); err != nil {
			return err
		}
		for _, m := range w.messages {
			if err := m.Acknowledge(); err != nil {
				s.logger.Warn("a message was handled but not acknowledged, so it will come again", "id", m.ID, "error", err)
			}
		}
		return nil
	}

	if w.transactor == nil {
		if w.transactor, err = template.NewTransactor(s.factory, s.conn); err != nil {
			return err
		}
	}
	session := w.transactor.Session()
	return w.transactor.Run(s.handlers, func(ctx context.Context) error {
		if err := s.call(ctx, w, session); err != nil {
			return err
		}
		for _, m := range w.messages {
			if err := session.Acknowledge(m); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *subscription) call(ctx context.Context, w *worker, session *jms.Session) error {
	if s.handlerTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.handlerTimeout)
		defer cancel()
	}
	dc := &deliveryContext{ctx, Delivery{Message: w.messages[0], Session: session, subscription: s}}
	if s.batches {
		dc.delivery.Batch = append(dc.delivery.Batch, w.messages...)
	}
	err := s.handler.Handle(dc, &dc.delivery)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the handler timed out after %v: %w", s.handlerTimeout, err)
	}
	return err
}

// failed decides what becomes of jobs whose attempt ended in err.
func (s *subscription) failed(w *worker, err error) outcome {
	// What the handler changed must not reach the next attempt or the dead letter.
	for i := range w.jobs {
		w.jobs[i].Message.message = w.jobs[i].Message.message.Original()
	}
	j := &w.jobs[0]
	switch {
	case s.handlers.Err() != nil:
		return outcome{result: abandoned} // cancelled at shutdown, through no fault of the message
	case len(w.jobs) > 1:
		s.report("a batch failed, so its messages will be tried one by one", Failure{Err: err, Attempt: 1})
		return outcome{result: split, err: err}
	case j.Message.message.Stale():
		s.report("a handler failed after its connection did", Failure{Err: err, Message: j.Message.message, Attempt: j.Failures + 1})
		return outcome{result: abandoned}
	}
	j.Failures++
	if delay, retry := s.retryDelay(j.Message.message, err, s.blame(w, j)); retry {
		s.report("a handler failed", Failure{Err: err, Message: j.Message.message, Attempt: j.Failures, RetryIn: delay})
		return outcome{result: retried, err: err, retryIn: delay}
	}
	j.Message.verdict = err
	o := s.giveUp(j)
	o.err = err
	return o
}

// blame returns how many of a job's failures count toward its limit, the latest
// included. A probe's does not, since the outage is the likelier cause.
func (s *subscription) blame(w *worker, j *job) int {
	switch {
	case !w.probing || s.redelivery.MaxRedeliveries == 0:
	case !w.patient && s.redelivery.Exhausted(j.Failures):
		return j.Failures
	default:
		j.Message.excused++
	}
	return max(1, j.Failures-j.Message.excused)
}

// giveUp dead-letters a job. If that fails the job is kept, to try only that again.
func (s *subscription) giveUp(j *job) outcome {
	m := j.Message.message
	if !j.Message.reported {
		j.Message.reported = true
		what := "giving up on a message"
		if s.atRisk(m) {
			what += ", which brokers drop by default; DeadLetterTo would keep it"
		}
		s.report(what, Failure{Err: j.Message.verdict, Message: m, Attempt: max(1, j.Failures), Final: true})
	}
	err := s.deadLetter(s.handlers, m, j.Message.verdict)
	switch {
	case err == nil:
		return outcome{result: deadLettered}
	case m.Stale():
		return outcome{result: abandoned}
	}
	s.report("cannot dead-letter a message", Failure{Err: fmt.Errorf("dead-letter: %w", err), Message: m, Attempt: j.Failures, RetryIn: deadLetterRetry})
	return outcome{result: retried, retryIn: deadLetterRetry}
}
