package jms

import (
	"fmt"
	"reflect"
	"runtime"
)

// runCallbacks is the goroutine that calls back, in send order.
func (t *sendTracker) runCallbacks() {
	var ran int64
	for {
		t.mu.Lock()
		t.called += ran
		if ran > 0 {
			t.progress.Broadcast()
		}
		batch := t.due
		t.calling, ran = 0, 0
		for ; t.due != nil && t.due.done; t.due = t.due.later {
			ran++
		}
		if ran > 0 {
			t.calling = batch.order
		}
		if t.due == nil {
			t.lastDue = nil
		}
		finished := ran == 0 && t.life.Err() != nil
		t.mu.Unlock()

		if finished {
			return
		}
		if ran == 0 {
			select {
			case <-t.wake:
			case <-t.closed:
			}
		}
		for range ran {
			s := batch
			batch, s.later = s.later, nil
			t.call(s)
		}
	}
}

func (t *sendTracker) call(s *pendingSend) {
	defer func() {
		if p := recover(); p != nil {
			t.conn.report(fmt.Errorf("the callback for message %s: %w", s.result.MessageID, panicError(p)))
		}
	}()
	for _, observe := range s.result.settings.observers {
		observe(s.result, s.err)
	}
	switch {
	case s.callback != nil:
		s.callback(s.result, s.err)
	case s.err != nil:
		t.conn.report(&SendError{SendResult: s.result, Err: s.err})
	}
}

// inCallback reports whether the caller is a send's callback. Senders must wait
// for slow callbacks, or answered sends would fill the memory; but a callback that
// sends must not wait for itself. Both make the same call, and a callback is given
// no context, so only the stack tells them apart. Ask only when about to wait anyway.
func inCallback() bool {
	runner := reflect.ValueOf((*sendTracker).runCallbacks).Pointer()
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
