package container

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// With one worker, a wait for each reply would cost a sync a message. So the
// worker leaves its reply in a queue and goes on, while another goroutine sends
// all that has gathered in one transaction and then acknowledges the requests.
// Separate sends would not keep order: the broker may refuse one and take the next.

const (
	// maxGroup and maxGroupBytes bound one transaction. The queue holds four times as much.
	maxGroup      = 256
	maxGroupBytes = 1 << 20
)

// errAbandoned ends a try that may not pass an earlier reply, which will now never be sent.
var errAbandoned = errors.New("the listener is stopping with earlier replies unsent")

// replyQueue holds the jobs that lack only their replies, in order. The container's lock guards it.
type replyQueue struct {
	jobs  []job
	bytes int
	// alone is how many at the front go one at a time, because a send has failed.
	alone              int
	sending, abandoned bool
	// emptied wakes the workers that wait to send or commit after the queue. Waiters counts them.
	emptied sync.Cond
	waiters int
	// worker belongs to the goroutine that is sending.
	worker worker
}

func (q *replyQueue) hasRoom() bool {
	return q.alone == 0 && len(q.jobs) < 4*maxGroup && q.bytes < 4*maxGroupBytes
}

func (q *replyQueue) push(j job) {
	if !q.abandoned {
		q.jobs = append(q.jobs, j)
		q.bytes += j.Message.reply.size
	}
}

// front returns the jobs to send next.
func (q *replyQueue) front() []job {
	n, bytes := 1, q.jobs[0].Message.reply.size
	for ; q.alone == 0 && n < min(len(q.jobs), maxGroup) && bytes < maxGroupBytes; n++ {
		bytes += q.jobs[n].Message.reply.size
	}
	return q.jobs[:n]
}

func (q *replyQueue) pop(n int) {
	for i := range n {
		q.bytes -= q.jobs[i].Message.reply.size
	}
	q.jobs, q.alone = slices.Delete(q.jobs, 0, n), max(q.alone-n, 0)
	if len(q.jobs) == 0 {
		q.emptied.Broadcast()
	}
}

// mayQueueReply reports whether a job that is starting may leave its reply in the queue.
func (s *subscription) mayQueueReply(j *job) bool {
	c := s.c
	return c.endsWithReply && s.inOrder() && j.Failures == 0 && !c.outage.Open() && !c.nonDurable() && !c.pulls() &&
		s.feed.replies.Factory().Capabilities().Has(jms.Transactions)
}

// awaitReplies returns once the replies of earlier messages have been dealt with. It takes the lock.
func (s *subscription) awaitReplies() error {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	q := &s.replies
	q.waiters++
	for len(q.jobs) > 0 {
		q.emptied.Wait()
	}
	q.waiters--
	if q.abandoned {
		return errAbandoned
	}
	return nil
}

// replyIsDue reports whether the first reply may be sent now. The breaker postpones one that follows a failure.
func (s *subscription) replyIsDue() bool {
	q, outage := &s.replies, &s.c.outage
	switch j := &q.jobs[0]; {
	case q.alone == 0 || j.Message.message.Stale():
		return true
	case j.Due.After(s.c.clock.Now()):
		return false
	case j.Failures > 0 && !j.SkipsHandler:
		return outage.AllowsRetry()
	}
	return outage.AllowsUntried()
}

// startReplies starts the goroutine that sends, if there is something for it to do.
func (s *subscription) startReplies() {
	if q := &s.replies; len(q.jobs) > 0 && !q.sending && (s.goroutines.draining || s.replyIsDue()) {
		q.sending = true
		s.goroutines.size++
		go s.sendReplies()
	}
}

func (s *subscription) sendReplies() {
	s.c.mu.Lock()
	defer s.exit()
	q := &s.replies
	defer func() { q.sending = false }()
	for len(q.jobs) > 0 && s.replyIsDue() {
		s.sendFrontUnlocked()
		s.dispatch()
	}
	if len(q.jobs) > 0 && s.goroutines.draining {
		q.abandoned = true // their requests stay on the broker
		q.pop(len(q.jobs))
	}
}

// sendFrontUnlocked makes one try at the front of the queue, and releases the lock meanwhile.
func (s *subscription) sendFrontUnlocked() {
	q, w := &s.replies, &s.replies.worker
	w.jobs = append(w.jobs[:0], q.front()...)
	first := &w.jobs[0]
	tries, untried := !first.SkipsHandler, first.Failures == 0
	if tries && q.alone > 0 {
		s.c.outage.Started(untried)
	}
	first.Due = time.Time{}
	s.c.mu.Unlock()
	var o outcome
	defer func() {
		s.c.mu.Lock()
		if tries {
			s.informBreaker(first, untried, &o)
		}
		s.count(&o)
		if o.kept {
			q.alone = max(q.alone, copy(q.jobs, w.jobs))
			if !first.Due.IsZero() {
				s.set(&s.timers.reply, first.Due.Sub(s.c.clock.Now()), func() {})
			}
		} else {
			q.pop(len(w.jobs))
		}
		clear(w.jobs)
	}()
	switch {
	case !tries:
		s.runner.settleWithoutHandler(first, driver.RetryKeep, &o)
	case len(w.jobs) == 1:
		s.runner.try(w, driver.RetryKeep, &o)
	default:
		s.runner.tryGroup(w, &o)
	}
}

// tryGroup sends several replies. A failure counts against none of them: each is then tried alone.
func (r *runner) tryGroup(w *worker, o *outcome) {
	o.kept = true
	if !r.gather(w) || len(w.messages) < len(w.jobs) {
		return
	}
	defer clear(w.messages)
	if err := r.sendQueued(w); err != nil {
		r.c.logger.Debug("replies failed together, so they will be sent one by one", "error", err)
		return
	}
	o.kept, o.handled = false, len(w.jobs)
}

// sendQueued sends the replies that a worker's jobs hold, and settles the requests.
func (r *runner) sendQueued(w *worker) (err error) {
	defer catchPanic(&err)
	ctx, cancel := r.limit(r.handlers)
	defer cancel()
	first := &w.jobs[0].Message
	send := func(ctx context.Context) error {
		if len(w.jobs) > 1 {
			return r.sendGroup(ctx, w.jobs)
		}
		return r.send(r.contextOf(ctx, first.message), first.reply)
	}
	switch {
	case r.c.transacted:
		return r.transact(ctx, w, func(ctx context.Context) error {
			if err := send(ctx); err != nil {
				return err
			}
			return r.acknowledgeIn(w)
		})
	case first.reply.inDoubt:
		_, err = r.feed.replies.Resend(ctx, first.reply.sent)
	case len(w.jobs) == 1:
		err = send(ctx)
	default:
		err = r.feed.replies.Transact(ctx, send)
	}
	if err == nil {
		r.acknowledge(w)
	} else if errors.Is(err, jms.ErrOutcomeUnknown) {
		for i := range w.jobs {
			reply := w.jobs[i].Message.reply
			reply.inDoubt = reply.sent.MessageID != ""
		}
	}
	return err
}

// sendGroup waits for the broker to take each reply into the transaction,
// because ActiveMQ commits one of which it has refused a part.
func (r *runner) sendGroup(ctx context.Context, jobs []job) error {
	type answer struct {
		sent jms.SendResult
		err  error
	}
	answers := make(chan answer, len(jobs))
	collect := func(sent jms.SendResult, err error) { answers <- answer{sent, err} }
	awaited := make([]*reply, 0, len(jobs))
	for i := range jobs {
		h := &jobs[i].Message
		if h.reply.value == nil {
			continue
		}
		if err := r.feed.replies.SendAsync(r.contextOf(ctx, h.message), h.reply.to, h.reply.value, collect, h.reply.options...); err != nil {
			return err
		}
		awaited = append(awaited, h.reply)
	}
	var refusal error
	for _, reply := range awaited {
		select {
		case a := <-answers:
			reply.sent, refusal = a.sent, cmp.Or(refusal, a.err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return refusal
}

// contextOf lets a template's interceptors find the request that a reply answers.
func (r *runner) contextOf(ctx context.Context, request *jms.Message) context.Context {
	return &deliveryContext{ctx, Delivery{Message: request, runner: r}}
}
