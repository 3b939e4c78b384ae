package jms

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"sync"

	"github.com/petrel/petrel/internal/ctxsync"
)

// pendingSend is a send that awaits the broker's answer. It is its own [driver.Receipt].
type pendingSend struct {
	outbox *outbox
	result SendResult
	// order places it among all the connection's sends, and sequence among its producer's.
	order, sequence int64
	size            int
	// answered is closed for a synchronous send. Any other gets its callback,
	// or has a failure reported if that is nil.
	answered chan struct{}
	callback func(SendResult, error)

	resent, replayed, done bool
	// mayHold lets it wait in the outbox for a reconnect, and held says that it has yet to leave.
	mayHold, held bool
	err           error
	// prev and next link the unconfirmed sends, and later those owed a callback.
	prev, next, later *pendingSend
}

func (s *pendingSend) Confirm(err error) {
	// A lost connection is no answer: the supervisor decides what follows.
	if !errors.Is(err, ErrConnectionLost) {
		s.outbox.complete(s, err)
	}
}

// outbox holds one producer's sends from the wire to their callbacks.
type outbox struct {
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

func (o *outbox) init(c *Connection, s *producerSettings) {
	o.conn, o.maxInFlight, o.maxInBytes = c, s.maxInFlight, s.maxInBytes
	o.life, o.cancel = context.WithCancelCause(context.Background())
	o.closed = o.life.Done()
}

func (o *outbox) closedErr() error {
	if o.life.Err() == nil {
		return nil
	}
	return context.Cause(o.life)
}

// reserve waits for room in the window. Callbacks that are a further window
// behind push back too, though not on one of themselves, which would wait for ever.
func (o *outbox) reserve(ctx context.Context, s *pendingSend) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.inFlight >= o.maxInFlight || o.inFlight > 0 && o.inBytes+s.size > o.maxInBytes ||
		(o.queued-o.called)/2 >= int64(o.maxInFlight) && !inCallback() {
		if err := o.closedErr(); err != nil {
			return err
		}
		if err := o.progress.Wait(ctx, &o.mu); err != nil {
			return err
		}
	}
	o.inFlight++
	o.inBytes += s.size
	return nil
}

// inCallback reports whether the caller is a send's callback. Only its stack can
// tell, so this is for a caller that is about to wait anyway.
func inCallback() bool {
	runner := reflect.ValueOf((*outbox).runCallbacks).Pointer()
	var callers [64]uintptr
	for skip := 0; ; skip += len(callers) {
		n := runtime.Callers(skip, callers[:])
		for _, pc := range callers[:n] {
			if runtime.FuncForPC(pc).Entry() == runner {
				return true
			}
		}
		if n < len(callers) {
			return false
		}
	}
}

// release gives back the room of a send that never left.
func (o *outbox) release(s *pendingSend) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.releaseLocked(s)
}

func (o *outbox) releaseLocked(s *pendingSend) {
	o.inFlight--
	o.inBytes -= s.size
	// Waking a sender for each free place would cost a switch per message.
	if o.inFlight <= o.maxInFlight-o.maxInFlight/8 {
		o.progress.Broadcast()
	}
}

// add records a send just before it leaves. The caller holds the producer's send lock.
func (o *outbox) add(s *pendingSend) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.closedErr(); err != nil {
		return err
	}
	s.outbox, s.order = o, o.conn.sendOrder.Add(1)
	s.prev, s.next = o.last, nil
	if o.last == nil {
		o.first = s
	} else {
		o.last.next = s
	}
	o.last = s
	if s.answered != nil {
		return nil
	}
	if o.due == nil {
		o.due = s
	} else {
		o.lastDue.later = s
	}
	o.lastDue = s
	o.queued++
	if o.wake == nil {
		o.wake = make(chan struct{}, 1)
		go o.runCallbacks()
	}
	return nil
}

// withdraw undoes the latest add, unless that send has been answered meanwhile.
func (o *outbox) withdraw(s *pendingSend) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if s.done {
		return false
	}
	o.unlinkLocked(s)
	if s.answered == nil {
		o.lastDue = nil
		place := &o.due
		for ; *place != s; place = &(*place).later {
			o.lastDue = *place
		}
		*place = nil
		o.called++
		o.progress.Broadcast()
	}
	return true
}

func (o *outbox) unlinkLocked(s *pendingSend) {
	if s.prev == nil {
		o.first = s.next
	} else {
		s.prev.next = s.next
	}
	if s.next == nil {
		o.last = s.prev
	} else {
		s.next.prev = s.prev
	}
	s.prev, s.next = nil, nil
}

// complete gives a send its one answer, and ignores any that follow.
func (o *outbox) complete(s *pendingSend, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.completeLocked(s, err)
}

func (o *outbox) completeLocked(s *pendingSend, err error) {
	if s.done {
		return
	}
	if err != nil && s.replayed && !errors.Is(err, ErrOutcomeUnknown) {
		err = fmt.Errorf("%w: it may have arrived before a reconnect, after which: %w", ErrOutcomeUnknown, err)
	}
	s.done, s.err = true, sendError(s.result.Destination, err)
	o.unlinkLocked(s)
	if s.answered != nil {
		close(s.answered)
		return
	}
	o.releaseLocked(s)
	if s == o.due {
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
}

func (o *outbox) failAll(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failAllLocked(err)
}

func (o *outbox) failAllLocked(err error) {
	for o.first != nil {
		o.completeLocked(o.first, err)
	}
}

// unconfirmedSends lists what a new link has to send again.
func (o *outbox) unconfirmedSends() []*pendingSend {
	o.mu.Lock()
	defer o.mu.Unlock()
	var sends []*pendingSend
	for s := o.first; s != nil; s = s.next {
		if !s.held {
			s.replayed = true
			sends = append(sends, s)
		}
	}
	return sends
}

// heldSends lists the sends that have yet to leave.
func (o *outbox) heldSends() []*pendingSend {
	o.mu.Lock()
	defer o.mu.Unlock()
	var sends []*pendingSend
	for s := o.first; s != nil; s = s.next {
		if s.held {
			sends = append(sends, s)
		}
	}
	return sends
}

// unhold is called as a held send leaves, after which a reconnect replays it.
func (o *outbox) unhold(s *pendingSend) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s.held = false
}

// borrow returns a send with its own copy of the message, since the program
// gets the original back the moment the send is answered. If that has happened
// already, there is no message.
func (o *outbox) borrow(s *pendingSend) (sent SendResult, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !s.done {
		sent = s.result
		sent.Message, err = sent.Message.snapshot()
	}
	return sent, err
}

// drain waits for the callbacks of all the sends so far.
func (o *outbox) drain(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for last := o.conn.sendOrder.Load(); o.owesLocked(last); {
		if err := o.progress.Wait(ctx, &o.mu); err != nil {
			return fmt.Errorf("%d sends are still unanswered: %w", o.queued-o.called, err)
		}
	}
	return nil
}

// owesLocked reports whether a send up to this order has yet to have its callback.
func (o *outbox) owesLocked(order int64) bool {
	return o.calling != 0 && o.calling <= order || o.due != nil && o.due.order <= order
}

// close fails what is unconfirmed, and reports whether it was the first to do so.
func (o *outbox) close(cause error) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.life.Err() != nil {
		return false
	}
	o.cancel(cause)
	for s := o.first; s != nil && errors.Is(cause, ErrClosed); s = s.next {
		if s.answered == nil {
			o.abandoned++
		}
	}
	o.failAllLocked(fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause))
	o.progress.Broadcast()
	return true
}

func (o *outbox) abandonedErr() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.abandoned == 0 {
		return nil
	}
	return fmt.Errorf("%w for %d sends: %w", ErrOutcomeUnknown, o.abandoned, o.closedErr())
}

func (o *outbox) runCallbacks() {
	var ran int64
	for {
		o.mu.Lock()
		o.called += ran
		if ran > 0 {
			o.progress.Broadcast()
		}
		batch := o.due
		o.calling, ran = 0, 0
		for ; o.due != nil && o.due.done; o.due = o.due.later {
			ran++
		}
		if ran > 0 {
			o.calling = batch.order
		}
		if o.due == nil {
			o.lastDue = nil
		}
		finished := ran == 0 && o.life.Err() != nil
		o.mu.Unlock()

		if finished {
			return
		}
		if ran == 0 {
			select {
			case <-o.wake:
			case <-o.closed:
			}
		}
		for range ran {
			s := batch
			batch, s.later = s.later, nil
			o.call(s)
		}
	}
}

func (o *outbox) call(s *pendingSend) {
	defer func() {
		if p := recover(); p != nil {
			o.conn.report(fmt.Errorf("the callback for message %s: %w", s.result.MessageID, panicError(p)))
		}
	}()
	for _, observe := range s.result.settings.observers {
		observe(s.result, s.err)
	}
	switch {
	case s.callback != nil:
		s.callback(s.result, s.err)
	case s.err != nil:
		o.conn.report(&SendError{SendResult: s.result, Err: s.err})
	}
}
