package jms

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/internal/framework/hook"
	"github.com/petrel/petrel/jms/driver"
)

func (d *delivery) failures() int {
	if d.history == nil {
		return 0
	}
	return d.history.Failures
}

// failureGeneration is how many messages a failureLog remembers at least. It
// remembers twice as many at most.
const failureGeneration = 1 << 15

// failureLog keeps the histories that no broker has stored, for all of a
// factory's consumers, so that they outlast a connection.
type failureLog struct {
	size atomic.Int64 // lets consumers skip the lock while nothing has failed

	mu            sync.Mutex
	recent, older map[failureKey]loggedFailure
}

// failureKey names a message in one queue or durable subscription.
type failureKey struct {
	copyID
	clientID, durable string
}

type loggedFailure struct {
	hook.History
	// settled is set once an acknowledgement has left, which may yet be lost.
	settled bool
}

// failureKey reports false for a message that will not come again, or cannot be recognized if it does.
func (d *delivery) failureKey() (failureKey, bool) {
	c := d.sub.consumer
	key := failureKey{copyID: d.copyID(), durable: c.settings.durable}
	if key.durable != "" {
		key.clientID = c.conn.settings.clientID
	}
	return key, d.id != "" && !c.nonDurable
}

// update calls change with d's entry, or the zero one. An entry with no failures is removed.
func (l *failureLog) update(d *delivery, change func(*loggedFailure)) {
	key, ok := d.failureKey()
	if !ok {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	entry, ok := l.recent[key]
	if !ok {
		entry = l.older[key]
	}
	change(&entry)
	delete(l.recent, key)
	delete(l.older, key)
	if entry.Failures > 0 {
		if l.recent == nil || len(l.recent) == failureGeneration {
			l.recent, l.older = map[failureKey]loggedFailure{}, l.recent
		}
		l.recent[key] = entry
	}
	l.size.Store(int64(len(l.recent) + len(l.older)))
}

// recall gives d the failures that the broker does not know of.
func (l *failureLog) recall(d *delivery) {
	if l.size.Load() == 0 {
		return
	}
	l.update(d, func(entry *loggedFailure) {
		if entry.settled && d.count == 1 {
			*entry = loggedFailure{} // the broker had the acknowledgement, so this is a replay
		} else if entry.Failures > d.failures() {
			d.history = new(entry.History)
		}
	})
}

// noteSettled notes that d is being acknowledged or dead-lettered.
func (l *failureLog) noteSettled(d *delivery) {
	l.update(d, func(entry *loggedFailure) { entry.settled = true })
}

// recordLocked gives d a new history, and has the broker store it if it can. It
// returns the request to the broker, or nil if there is none.
func (c *Consumer) recordLocked(d *delivery, retry driver.Retry) *retryRequest {
	history := hook.History{Failures: retry.Failures, Due: c.conn.settings.clock.Now().Add(retry.Delay)}
	d.history = &history
	c.conn.settings.failures.update(d, func(entry *loggedFailure) { *entry = loggedFailure{History: history} })
	s := d.sub
	if !s.extended || !s.alive() || c.nonDurable {
		return nil
	}
	// The broker must hear of finished messages before it takes their group back.
	s.flush(1)
	request := &retryRequest{delivery: d, Retry: retry}
	if err := s.handle.(driver.ExtendedConsumer).Retry(d.tag, retry, request); err != nil {
		s.check(err)
		return nil
	}
	if retry.Mode != driver.RetryKeep {
		d.state = returning
		s.returns++
	}
	if retry.Mode == driver.RetryWithGroup {
		if s.returningGroups == nil {
			s.returningGroups = map[string]struct{}{}
		}
		s.returningGroups[d.group()] = struct{}{}
	}
	return request
}

// retryRequest awaits the broker's answer to a [driver.Retry].
type retryRequest struct {
	driver.Retry
	delivery *delivery
	answered bool
}

// Confirm comes in order with the deliveries, so all of the group that is here
// by now is what the broker took back.
func (r *retryRequest) Confirm(err error) {
	d := r.delivery
	s := d.sub
	c := s.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	r.answered = true
	if r.Mode != driver.RetryKeep {
		s.returns--
	}
	if r.Mode == driver.RetryWithGroup {
		delete(s.returningGroups, d.group())
	}
	if err != nil {
		s.check(fmt.Errorf("the retry of %s is kept only in memory: %w", d.id, err))
		switch {
		case d.state != returning:
		case r.Mode == driver.RetryAlone && !s.dropped:
			c.buffer.pushAgain(d) // its owner has let go of it
		default:
			d.state = handedOut
		}
		return
	}
	c.conn.settings.failures.update(d, func(entry *loggedFailure) {
		if entry.Failures == r.Failures {
			*entry = loggedFailure{}
		}
	})
	if r.Mode == driver.RetryWithGroup && !s.dropped {
		s.withdrawGroupAfter(d)
	}
	if d.state == returning {
		s.remove(d)
	}
}

// withdrawGroupAfter forgets the later deliveries of head's group.
func (s *subscription) withdrawGroupAfter(head *delivery) {
	for d := head.next; d != nil; {
		next := d.next
		if d.group() == head.group() {
			s.check(s.handle.Ack(driver.Ack{Kind: driver.Withdrawn, Tags: []driver.Tag{d.tag}}))
			s.unlink(d)
			d.state, d.tag = withdrawn, nil
		}
		d = next
	}
	s.consumer.buffer.dropWithdrawn()
}
