package container

import (
	"fmt"
	"runtime/pprof"
	"time"

	"github.com/petrel/petrel/container/internal/flow"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// This file decides what runs when. All of it runs under the container's lock.
//
// No goroutine feeds the others. Whichever is free takes the next message from
// the consumer and runs its handler itself, after waking another goroutine
// if there is room for more. So a message is never handed between goroutines,
// and leaves the consumer's buffer only when a worker is free for it.

// work is the body of every goroutine.
func (s *subscription) work() {
	pprof.SetGoroutineLabels(s.runner.handlers)
	s.c.mu.Lock()
	defer s.exit()
	s.goroutines.waking = false
	for !s.ending() {
		if s.polls && s.wantsMessage() {
			if m := s.feed.source.Poll(); m != nil {
				s.admit(m, m.GroupID, nil, nil)
				continue
			}
		}
		if w := s.claim(); w != nil {
			s.dispatch()
			s.runUnlocked(w)
			continue
		}
		if s.wantsMessage() {
			s.receiveUnlocked()
			continue
		}
		if s.goroutines.idle >= s.pool.size() {
			return
		}
		s.goroutines.idle++
		s.goroutines.wake.Wait()
		s.goroutines.idle--
		s.goroutines.waking = false
	}
}

// exit is deferred, so that it also runs if a handler calls runtime.Goexit.
func (s *subscription) exit() {
	defer s.c.mu.Unlock()
	s.goroutines.size--
	s.dispatch()
	if s.goroutines.draining && s.goroutines.size == 0 {
		close(s.goroutines.drained)
	}
}

func (s *subscription) ending() bool { return s.goroutines.draining || s.intake.Err() != nil }

// dispatch wakes or starts one more goroutine if there is something for it to do.
func (s *subscription) dispatch() {
	s.startReplies()
	if s.goroutines.waking || !s.wantsMessage() && !s.canStart() || s.ending() {
		return
	}
	s.goroutines.waking = true
	if s.goroutines.idle > 0 {
		s.goroutines.wake.Signal()
		return
	}
	s.goroutines.size++
	go s.work()
}

// inOrder reports whether every message waits for the one before it.
func (s *subscription) inOrder() bool { return s.c.most == 1 && !s.c.consumer.Redelivery.NonBlocking }

// behindRetry reports whether a message that has failed holds up all the others.
func (s *subscription) behindRetry() bool {
	return s.backlog.Waiting()+s.backlog.Retries() > 0 && s.inOrder()
}

func (s *subscription) suspended() bool { return s.c.paused || s.timers.pace.isSet() }

func (s *subscription) hasRoom() bool {
	return s.pool.active() < s.c.most && !s.suspended() && s.replies.hasRoom()
}

func (s *subscription) wantsMessage() bool {
	b, batch := &s.backlog, s.c.batchSize
	return !s.goroutines.receiving && s.hasRoom() && b.Fresh() < batch && b.SkippingHandler() == 0 && !s.behindRetry() &&
		b.Len() < max(s.prefetch.size, flow.MaxWindow+batch)
}

func (s *subscription) canStart() bool {
	return s.hasRoom() && (s.untriedLimit() > 0 || s.backlog.SkippingHandler() > 0 || s.backlog.Retries() > 0 && s.c.outage.AllowsRetry())
}

// untriedLimit is how many messages that have never failed may start together now.
func (s *subscription) untriedLimit() int {
	fresh, singles := s.backlog.Fresh(), s.backlog.Singles()
	switch {
	case fresh+singles == 0 || s.behindRetry() || !s.c.outage.AllowsUntried():
		return 0
	case singles > 0 || s.c.outage.Open():
		return 1
	case fresh >= s.c.batchSize || s.batchDue:
		return s.c.batchSize
	}
	return 0
}

// receiveUnlocked waits for a message, and releases the lock meanwhile.
func (s *subscription) receiveUnlocked() {
	s.goroutines.receiving = true
	s.c.mu.Unlock()
	m, err := s.feed.source.Receive(s.intake)
	var key string
	var value *decoded
	var noKey error
	switch {
	case err != nil:
		s.lose(err)
	case s.c.keyOf != nil:
		key, value, noKey = s.c.keyOf(s.c.codec, m)
	default:
		key = m.GroupID
	}
	s.c.mu.Lock()
	s.goroutines.receiving = false
	if err == nil {
		s.admit(m, key, value, noKey)
	}
}

// admit adds a message to the backlog. NoKey is why OrderBy failed, if it did.
func (s *subscription) admit(m *jms.Message, key string, value *decoded, noKey error) {
	s.received++
	if m.GroupID != "" {
		s.prefetch.meetGroup()
	}
	j := job{Message: task{message: m, id: m.ID, since: time.Since(epoch), decoded: value}, Key: key}
	s.runner.recall(&j)
	switch unreadable := s.feed.owner.Unreadable(m); {
	case unreadable != nil:
		markForDeadLetter(&j, fmt.Errorf("the message cannot be read: %w", unreadable))
	case noKey != nil:
		markForDeadLetter(&j, fmt.Errorf("OrderBy: %w", noKey))
	case j.Failures > 0 && !j.SkipsHandler && j.Due.IsZero() && s.crowded() && s.retryMode(key) != driver.RetryKeep:
		j.SkipsHandler, j.Message.postponement = true, s.c.outage.Postponement()
	}
	s.backlog.Add(j)
	s.backlogChanged()
}

// crowded reports whether more postponed retries would keep untried messages out.
func (s *subscription) crowded() bool {
	return s.c.outage.Open() && s.backlog.Retries() >= s.prefetch.retryRoom()
}

// retryMode says where a message with this key should wait for a retry. It stays
// here if it keeps an order that the broker knows nothing of.
func (s *subscription) retryMode(key string) driver.RetryMode {
	switch {
	case s.inOrder() || key != "" && s.c.keyOf != nil:
		return driver.RetryKeep
	case key != "":
		return driver.RetryWithGroup
	}
	return driver.RetryAlone
}

// backlogChanged keeps the timers and the prefetch in step with the backlog.
func (s *subscription) backlogChanged() {
	if fresh := s.backlog.Fresh(); fresh > 0 && fresh < s.c.batchSize && !s.batchDue && !s.timers.batch.isSet() {
		s.set(&s.timers.batch, s.c.batchWait, func() { s.batchDue = true })
	}
	if s.backlog.Waiting() > 0 && (!s.timers.retry.isSet() || s.backlog.NextDue().Before(s.timers.retryAt)) {
		s.timers.retryAt = s.backlog.NextDue()
		s.set(&s.timers.retry, s.timers.retryAt.Sub(s.c.clock.Now()), func() {
			s.backlog.Wake(s.c.clock.Now())
			s.backlogChanged()
		})
	}
	s.prefetch.follow(&s.backlog, s.inOrder(), s.c.outage.Open(), s.suspended())
}

// abandonStale stops waiting for the retries that a failover took back. They
// come again with their counts and due times.
func (s *subscription) abandonStale() {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if s.c.current == s {
		// Their copies must wait until it is known which of these replies were sent.
		s.replies.alone = len(s.replies.jobs)
		s.backlog.Abandon(func(h task) bool { return h.message.Stale() })
		s.backlogChanged()
		s.dispatch()
	}
}

// claim returns a worker with the next jobs, or nil if none can start.
func (s *subscription) claim() *worker {
	if !s.canStart() {
		return nil
	}
	w := s.pool.take()
	s.watchIdleWorkers()

	outage, limit := &s.c.outage, s.untriedLimit()
	w.jobs = s.backlog.Take(w.jobs[:0], limit, !outage.Open() || limit == 0)
	w.timed = s.prefetch.adapts && s.prefetch.window.Sample()
	first := &w.jobs[0]
	w.mayQueue, w.behindReplies = s.mayQueueReply(first), len(s.replies.jobs) > 0
	now := time.Since(epoch)
	for i := range w.jobs {
		w.jobs[i].Message.since = now
	}
	if !first.SkipsHandler {
		outage.Started(first.Failures == 0)
		s.spendTurns(len(w.jobs))
	}
	if s.c.batches && !first.SkipsHandler && !first.Alone && first.Failures == 0 {
		s.batchDue = false
		s.timers.batch.stop()
		s.backlogChanged()
	}
	return w
}

// runUnlocked does a worker's jobs without the lock, and holds it again however that ends.
func (s *subscription) runUnlocked(w *worker) {
	first := &w.jobs[0]
	tries, untried, mode := !first.SkipsHandler, first.Failures == 0, s.retryMode(first.Key)
	s.c.mu.Unlock()
	var o outcome
	defer func() {
		s.c.mu.Lock()
		if tries && !o.queued {
			s.informBreaker(first, untried, &o)
		}
		s.finish(w, &o)
	}()
	s.runner.run(w, mode, &o)
}

// informBreaker passes on what a try showed.
func (s *subscription) informBreaker(j *job, untried bool, o *outcome) {
	outage := &s.c.outage
	switch {
	case o.handled > 0:
		if outage.Open() {
			s.timers.probe.stop()
			s.c.logger.Info("a handler succeeded, so intake is back to full speed")
		}
		outage.Succeeded()
		s.runner.successes.Add(1)
	case !o.counted || IsPermanent(o.err):
		outage.Inconclusive(untried)
	case o.successes != s.runner.successes.Load():
		// Failures wait for the broker and so finish together, but a success has come since this one.
	default:
		if outage.Failed(j.Message.message.ID, j.Failures) {
			s.c.logger.Warn("different messages keep failing, so intake slows to a probe", "error", o.err)
			s.watchOutage()
		}
		if j.Failures > 1 && framework.Exhausted(s.c.consumer.Redelivery, j.Failures) {
			outage.Spent()
		}
	}
}

// watchOutage runs a timer for as long as the breaker is open.
func (s *subscription) watchOutage() {
	if outage := &s.c.outage; outage.Open() {
		s.set(&s.timers.probe, outage.Round(), func() {
			outage.Tick(s.pool.active() > 0 || s.backlog.Len()+len(s.replies.jobs) > 0)
			s.watchOutage()
		})
	}
}

func (s *subscription) count(o *outcome) {
	totals := &s.c.totals
	totals.Handled += uint64(o.handled)
	if o.err != nil {
		totals.Failed++
	}
	if o.gaveUp {
		totals.DeadLettered++
	}
	if o.dropped {
		totals.Dropped++
	}
}

// finish takes back a worker and acts on what became of its jobs.
func (s *subscription) finish(w *worker, o *outcome) {
	s.count(o)
	if w.timed && (o.handled > 0 || o.queued) {
		// Under a rate limit the workers clear a window no faster than it allows.
		s.prefetch.window.Observe(max(o.took/time.Duration(max(o.handled, 1)), s.c.rateInterval*time.Duration(s.c.most)))
	}
	if o.queued {
		s.replies.push(w.jobs[0])
		s.startReplies()
	}
	// A lone job that went stale meanwhile was missed by abandonStale.
	if o.kept && (len(w.jobs) > 1 || !w.jobs[0].Message.message.Stale()) {
		s.backlog.PutBack(w.jobs)
	} else {
		s.backlog.Done(w.jobs)
	}
	s.pool.put(w, s.c.most)
	s.backlogChanged()
}

// watchIdleWorkers runs a timer for as long as there are surplus workers.
func (s *subscription) watchIdleWorkers() {
	if s.pool.size() <= s.c.least || s.timers.idle.isSet() {
		return
	}
	s.set(&s.timers.idle, max(s.c.idleTimeout/idleChecks, time.Millisecond), func() {
		s.pool.tick(s.c.least)
		s.releaseIdleGoroutines()
		s.watchIdleWorkers()
	})
}

// releaseIdleGoroutines lets the goroutines of retired workers leave.
func (s *subscription) releaseIdleGoroutines() {
	if s.goroutines.idle > s.pool.size() {
		s.goroutines.wake.Broadcast()
	}
}

// resize brings the workers and the prefetch into line with the container's limits.
func (s *subscription) resize() error {
	c := s.c
	if s.goroutines.draining {
		return nil
	}
	s.pool.resize(c.least, c.most)
	s.releaseIdleGoroutines()
	s.watchIdleWorkers()
	s.prefetch.reset(c.most, c.startingPrefetch())
	s.backlogChanged()
	s.dispatch()
	if !s.prefetch.changes && s.prefetch.size > 0 && s.prefetch.size < c.most {
		return fmt.Errorf("listener %s runs at most %d handlers until it is stopped and started: %w", c.name, s.prefetch.size, framework.Require(c.factory, jms.PrefetchChanges))
	}
	return nil
}

// busy reports whether a handler runs or a reply is being sent.
func (s *subscription) busy() bool {
	q := &s.replies
	return q.sending || s.pool.active() > q.waiters || q.waiters > 0 && len(q.jobs) == 0
}

// idle reports whether nothing will happen until a message or a timer arrives.
func (s *subscription) idle() bool {
	if s.busy() || s.goroutines.waking || s.canStart() || s.wantsMessage() || s.feed.owner.Returning() {
		return false
	}
	if !s.goroutines.receiving {
		return true
	}
	buffer := s.feed.source.Stats()
	return buffer.Buffered == 0 && buffer.Delivered == s.received
}
