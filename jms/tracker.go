package jms

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/petrel/petrel/internal/ctxsync"
)

// pendingSend is a send that awaits the broker's answer. It is its own [driver.Receipt].
type pendingSend struct {
	tracker *sendTracker
	result  SendResult
	// order places it among all the connection's sends, and sequence among its producer's.
	order, sequence int64
	size            int
	// answered is closed for a synchronous send. Any other gets its callback,
	// or has a failure reported if that is nil.
	answered chan struct{}
	callback func(SendResult, error)

	resent, replayed, done bool
	// mayDefer lets it wait for a reconnect, and deferred says that it has yet to leave.
	mayDefer, deferred bool
	err                error
	// prev and next link the unconfirmed sends, and later those owed a callback.
	prev, next, later *pendingSend
}

func (s *pendingSend) Confirm(err error) {
	// A lost connection is no answer: the supervisor decides what follows.
	if !errors.Is(err, ErrConnectionLost) {
		s.tracker.complete(s, err)
	}
}

// sendTracker follows one producer's sends from the wire to their callbacks.
type sendTracker struct {
	conn                    *Connection
	maxInFlight, maxInBytes int
	life                    context.Context
	cancel                  context.CancelCauseFunc
	closed                  <-chan struct{}
	// wake is nil until the goroutine that runs callbacks has started.
	wake chan struct{}

	mu       sync.Mutex
	progress ctxsync.Cond
	// first and last are the ends of the unconfirmed sends.
	first, last *pendingSend
	// inFlight and inBytes measure the asynchronous ones.
	inFlight, inBytes int
	// due and lastDue are the ends of the sends owed a callback, in send order.
	due, lastDue *pendingSend
	// queued and called count callbacks since the start.
	queued, called int64
	// calling is the order of the first callback in the batch that is running, or 0.
	calling int64
	// abandoned counts the asynchronous sends that were unconfirmed when the program closed the producer.
	abandoned int
}

func (t *sendTracker) init(c *Connection, s *producerSettings) {
	t.conn, t.maxInFlight, t.maxInBytes = c, s.maxInFlight, s.maxInBytes
	t.life, t.cancel = context.WithCancelCause(context.Background())
	t.closed = t.life.Done()
}

func (t *sendTracker) closedErr() error {
	if t.life.Err() == nil {
		return nil
	}
	return context.Cause(t.life)
}

// reserve waits for room in the window. Callbacks that are a further window
// behind push back too, though not on one of themselves, which would wait for ever.
func (t *sendTracker) reserve(ctx context.Context, s *pendingSend) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.inFlight >= t.maxInFlight || t.inFlight > 0 && t.inBytes+s.size > t.maxInBytes ||
		(t.queued-t.called)/2 >= int64(t.maxInFlight) && !inCallback() {
		if err := t.closedErr(); err != nil {
			return err
		}
		if err := t.progress.Wait(ctx, &t.mu); err != nil {
			return err
		}
	}
	t.inFlight++
	t.inBytes += s.size
	return nil
}

// release gives back the room of a send that never left.
func (t *sendTracker) release(s *pendingSend) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.releaseLocked(s)
}

func (t *sendTracker) releaseLocked(s *pendingSend) {
	t.inFlight--
	t.inBytes -= s.size
	// Waking a sender for each free place would cost a switch per message.
	if t.inFlight <= t.maxInFlight-t.maxInFlight/8 {
		t.progress.Broadcast()
	}
}

// add records a send just before it leaves. The caller holds the producer's send lock.
func (t *sendTracker) add(s *pendingSend) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.closedErr(); err != nil {
		return err
	}
	s.tracker, s.order = t, t.conn.sendOrder.Add(1)
	s.prev, s.next = t.last, nil
	if t.last == nil {
		t.first = s
	} else {
		t.last.next = s
	}
	t.last = s
	if s.answered != nil {
		return nil
	}
	if t.due == nil {
		t.due = s
	} else {
		t.lastDue.later = s
	}
	t.lastDue = s
	t.queued++
	if t.wake == nil {
		t.wake = make(chan struct{}, 1)
		go t.runCallbacks()
	}
	return nil
}

// withdraw undoes the latest add, unless that send has been answered meanwhile.
func (t *sendTracker) withdraw(s *pendingSend) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.done {
		return false
	}
	t.unlinkLocked(s)
	if s.answered == nil {
		t.lastDue = nil
		place := &t.due
		for ; *place != s; place = &(*place).later {
			t.lastDue = *place
		}
		*place = nil
		t.called++
		t.progress.Broadcast()
	}
	return true
}

func (t *sendTracker) unlinkLocked(s *pendingSend) {
	if s.prev == nil {
		t.first = s.next
	} else {
		s.prev.next = s.next
	}
	if s.next == nil {
		t.last = s.prev
	} else {
		s.next.prev = s.prev
	}
	s.prev, s.next = nil, nil
}

// complete gives a send its one answer, and ignores any that follow.
func (t *sendTracker) complete(s *pendingSend, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.completeLocked(s, err)
}

func (t *sendTracker) completeLocked(s *pendingSend, err error) {
	if s.done {
		return
	}
	if err != nil && s.replayed && !errors.Is(err, ErrOutcomeUnknown) {
		err = fmt.Errorf("%w: it may have arrived before a reconnect, after which: %w", ErrOutcomeUnknown, err)
	}
	s.done, s.err = true, sendError(s.result.Destination, err)
	t.unlinkLocked(s)
	if s.answered != nil {
		close(s.answered)
		return
	}
	t.releaseLocked(s)
	if s == t.due {
		select {
		case t.wake <- struct{}{}:
		default:
		}
	}
}

func (t *sendTracker) failAll(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failAllLocked(err)
}

func (t *sendTracker) failAllLocked(err error) {
	for t.first != nil {
		t.completeLocked(t.first, err)
	}
}

// unconfirmedSends lists what a new link has to send again.
func (t *sendTracker) unconfirmedSends() []*pendingSend {
	t.mu.Lock()
	defer t.mu.Unlock()
	var sends []*pendingSend
	for s := t.first; s != nil; s = s.next {
		if !s.deferred {
			s.replayed = true
			sends = append(sends, s)
		}
	}
	return sends
}

// deferredSends lists the sends that have yet to leave.
func (t *sendTracker) deferredSends() []*pendingSend {
	t.mu.Lock()
	defer t.mu.Unlock()
	var sends []*pendingSend
	for s := t.first; s != nil; s = s.next {
		if s.deferred {
			sends = append(sends, s)
		}
	}
	return sends
}

// markSent is called as a deferred send leaves, after which a reconnect replays it.
func (t *sendTracker) markSent(s *pendingSend) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.deferred = false
}

// borrow returns a send with its own copy of the message, since the program
// gets the original back the moment the send is answered. If that has happened
// already, there is no message.
func (t *sendTracker) borrow(s *pendingSend) (sent SendResult, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !s.done {
		sent = s.result
		sent.Message, err = sent.Message.snapshot()
	}
	return sent, err
}

// drain waits for the callbacks of all the sends so far.
func (t *sendTracker) drain(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for last := t.conn.sendOrder.Load(); t.owesLocked(last); {
		if err := t.progress.Wait(ctx, &t.mu); err != nil {
			return fmt.Errorf("%d sends are still unanswered: %w", t.queued-t.called, err)
		}
	}
	return nil
}

// owesLocked reports whether a send up to this order has yet to have its callback.
func (t *sendTracker) owesLocked(order int64) bool {
	return t.calling != 0 && t.calling <= order || t.due != nil && t.due.order <= order
}

// close fails what is unconfirmed, and reports whether it was the first to do so.
func (t *sendTracker) close(cause error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return false
	}
	t.cancel(cause)
	for s := t.first; s != nil && errors.Is(cause, ErrClosed); s = s.next {
		if s.answered == nil {
			t.abandoned++
		}
	}
	t.failAllLocked(fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause))
	t.progress.Broadcast()
	return true
}

func (t *sendTracker) abandonedErr() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.abandoned == 0 {
		return nil
	}
	return fmt.Errorf("%w for %d sends: %w", ErrOutcomeUnknown, t.abandoned, t.closedErr())
}
