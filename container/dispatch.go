package container

import (
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/container/internal/flow"
	"github.com/petrel/petrel/jms"
)

// This file decides what runs when. All of it runs under the container's lock.
//
// No goroutine feeds the others. Whichever is free takes the next message from
// the consumer and runs its handler itself, after calling up another goroutine
// if there is room for more. So a message is never handed between goroutines,
// and leaves the consumer's buffer only when a worker is free for it.

// idleChecks is how many times in an IdleTimeout idle workers are looked for.
const idleChecks = 4

// work is the body of every goroutine.
func (s *subscription) work() {
	s.mu.Lock()
	defer s.exit()
	s.waking = false
	for !s.draining && !isDone(s.intake.Done()) {
		if s.polls && s.wantsMessage() {
			if m := s.source.Poll(); m != nil {
				s.admit(m, m.GroupID, nil)
				continue
			}
		}
		if w := s.claim(); w != nil {
			s.recruit()
			s.run(w)
			continue
		}
		if s.wantsMessage() {
			s.receive()
			continue
		}
		if s.sleepers >= s.workers() {
			return
		}
		s.sleepers++
		s.wake.Wait()
		s.sleepers--
		s.waking = false
	}
}

// exit is deferred, so that it also runs if a handler calls runtime.Goexit.
func (s *subscription) exit() {
	defer s.mu.Unlock()
	s.goroutines--
	if s.draining && s.goroutines == 0 {
		close(s.drained)
	}
	s.recruit()
}

func isDone(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// recruit calls up one more goroutine if there is something for it to do.
func (s *subscription) recruit() {
	if s.waking || !s.wantsMessage() && !s.canStart() || s.draining || isDone(s.intake.Done()) {
		return
	}
	s.waking = true
	if s.sleepers > 0 {
		s.wake.Signal()
		return
	}
	s.goroutines++
	go s.work()
}

// inOrder reports whether every message waits for the one before it.
func (s *subscription) inOrder() bool { return s.most == 1 && !s.redelivery.NonBlocking }

func (s *subscription) hasRoom() bool {
	return s.active < s.most && !s.paused && (len(s.delayed) == 0 || !s.inOrder())
}

func (s *subscription) wantsMessage() bool {
	return !s.receiving && s.hasRoom() && s.backlog.Fresh() < s.batchSize &&
		s.backlog.Len()+len(s.delayed) < max(s.prefetch, flow.MaxWindow+s.batchSize)
}

func (s *subscription) canStart() bool {
	return s.hasRoom() && s.outage.Allows() && (s.backlog.Retries() > 0 || s.freshLimit() > 0)
}

// freshLimit is how many untried messages may start together now.
func (s *subscription) freshLimit() int {
	fresh := s.backlog.Fresh()
	switch {
	case fresh == 0 || s.backlog.Retries() > 0 && s.inOrder():
		return 0
	case s.outage.Open():
		return 1
	case fresh >= s.batchSize || s.batchDue:
		return s.batchSize
	}
	return 0
}

// receive waits for a message, without the lock.
func (s *subscription) receive() {
	s.receiving = true
	s.mu.Unlock()
	m, err := s.source.Receive(s.intake)
	var key string
	var verdict error
	if err != nil {
		s.lose(err)
	} else if key = m.GroupID; s.keyOf != nil {
		key, verdict = s.keyOf(s.codec, m)
	}
	s.mu.Lock()
	s.receiving = false
	if err == nil {
		s.admit(m, key, verdict)
	}
}

func (s *subscription) admit(m *jms.Message, key string, verdict error) {
	s.received++
	if verdict != nil {
		s.backlog.Retry(job{Message: held{message: m, verdict: fmt.Errorf("OrderBy: %w", verdict)}}, false)
		return
	}
	s.backlog.Add(job{Message: held{message: m}, Key: key})
	s.backlogChanged()
}

// backlogChanged keeps the batch timer and the prefetch in step with the backlog.
func (s *subscription) backlogChanged() {
	if fresh := s.backlog.Fresh(); fresh > 0 && fresh < s.batchSize && !s.batchDue && !s.batchAlarm.isSet() {
		s.set(&s.batchAlarm, s.batchWait, func() { s.batchDue = true })
	}
	if !s.adapts {
		return
	}
	if !s.inOrder() {
		s.window.Hold(len(s.delayed) + s.backlog.Retries() + s.backlog.Followers())
	}
	if size := min(s.window.Size(), maxPrefetch); size != s.prefetch && s.source.SetPrefetch(size) == nil {
		s.prefetch = size
	}
}

// claim returns a worker with the next jobs, or nil if none can start.
func (s *subscription) claim() *worker {
	if !s.canStart() {
		return nil
	}
	var w *worker
	if last := len(s.free) - 1; last >= 0 {
		w, s.free = s.free[last], s.free[:last]
	} else {
		w = &worker{}
	}
	s.active++
	s.watchIdleWorkers()

	w.jobs = s.backlog.Take(w.jobs[:0], s.freshLimit())
	w.timed = s.adapts && s.window.Sample()
	w.probing = s.outage.Open()
	// While there are other messages to probe with, none need be given up on.
	w.patient = w.probing && (s.outage.Patient() || s.backlog.Fresh() > 0 && !s.inOrder())
	s.scheduleProbe(s.outage.Started())
	if s.batches && !w.jobs[0].Tried {
		s.batchDue = false
		s.batchAlarm.stop()
		s.backlogChanged()
	}
	return w
}

// finish takes back a worker and acts on what became of its jobs.
func (s *subscription) finish(w *worker, o outcome) {
	first := w.jobs[0]
	switch o.result {
	case succeeded:
		s.totals.Handled += uint64(o.handled)
		if s.outage.Open() {
			s.probeAlarm.stop()
			s.logger.Info("a handler succeeded, so intake is back to full speed")
		}
		s.outage.Succeeded()
		if w.timed {
			s.window.Observe(o.took / time.Duration(o.handled))
		}
		s.backlog.Done(w.jobs)
	case deadLettered:
		s.totals.DeadLettered++
		if s.atRisk(first.Message.message) {
			s.totals.Dropped++
		}
		if w.probing && o.err != nil && !IsPermanent(o.err) {
			s.outage.GaveUp()
		}
		s.backlog.Done(w.jobs)
	case abandoned:
		s.backlog.Done(w.jobs)
	case split:
		s.backlog.Split(w.jobs)
	case retried:
		s.delay(first, o.retryIn)
	}

	if o.err != nil {
		s.totals.Failed++
	}
	if o.err != nil && o.result != split && !IsPermanent(o.err) {
		s.lastErr = o.err
		if first.Failures == 1 {
			s.noteFirstFailure(o.err)
		}
	} else if w.probing {
		s.outage.Inconclusive()
	}

	clear(w.jobs)
	s.active--
	if w.lastUsed = s.idleTicks; s.workers() < s.most && s.current == s {
		s.free = append(s.free, w)
	} else {
		s.retire(w)
	}
	s.backlogChanged()
}

// delay holds a job back, and with it the others with its key.
func (s *subscription) delay(j job, d time.Duration) {
	a := new(alarm)
	s.delayed[a] = struct{}{}
	s.set(a, d, func() {
		delete(s.delayed, a)
		s.backlog.Retry(j, s.inOrder())
	})
}

func (s *subscription) noteFirstFailure(err error) {
	if wait := s.outage.Failed(); wait > 0 {
		s.logger.Warn("different messages keep failing, so intake slows to a probe", "error", err)
		s.scheduleProbe(wait)
	}
}

func (s *subscription) scheduleProbe(wait time.Duration) {
	if wait > 0 {
		s.set(&s.probeAlarm, wait, func() {
			s.scheduleProbe(s.outage.Tick(s.active > 0))
		})
	}
}

func (s *subscription) workers() int { return s.active + len(s.free) }

// watchIdleWorkers runs a timer for as long as there are surplus workers.
func (s *subscription) watchIdleWorkers() {
	if s.workers() <= s.least || s.idleAlarm.isSet() {
		return
	}
	s.set(&s.idleAlarm, max(s.idleTimeout/idleChecks, time.Millisecond), func() {
		s.idleTicks++
		s.retireWhile(func(w *worker) bool { return s.workers() > s.least && s.idleTicks-w.lastUsed >= idleChecks })
		s.watchIdleWorkers()
	})
}

// retireWhile retires free workers, the longest unused first.
func (s *subscription) retireWhile(surplus func(*worker) bool) {
	for len(s.free) > 0 && surplus(s.free[0]) {
		s.retire(s.free[0])
		s.free = slices.Delete(s.free, 0, 1)
		s.wake.Broadcast() // so that a goroutine leaves too
	}
}

// resize brings the workers and the prefetch into line with the container's limits.
func (s *subscription) resize() error {
	if s.draining {
		return nil
	}
	for s.workers() < s.least {
		s.free = append(s.free, &worker{lastUsed: s.idleTicks})
	}
	s.retireWhile(func(*worker) bool { return s.workers() > s.most })
	s.watchIdleWorkers()
	s.window.Reset(s.most, s.startingPrefetch())
	s.backlogChanged()
	s.recruit()
	if !s.adapts && !s.consumer.PrefetchSet && s.prefetch < s.most {
		return fmt.Errorf("listener %s runs at most %d handlers until it is stopped and started: %w", s.name, s.prefetch, s.factory.Require(jms.PrefetchChanges))
	}
	return nil
}

// settled reports whether nothing will happen until a message or a timer arrives.
func (s *subscription) settled() bool {
	if s.active > 0 || s.waking || s.canStart() || s.wantsMessage() {
		return false
	}
	if !s.receiving {
		return true
	}
	buffer := s.source.Stats()
	return buffer.Buffered == 0 && buffer.Delivered == s.received
}
