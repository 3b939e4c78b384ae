package jms

import (
	"context"
	"sync"
)

// turn is a lock that is held across waits, so taking it obeys a context.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

// take gives up with ErrClosed once closed is.
func (t turn) take(ctx context.Context, closed <-chan struct{}) error {
	select {
	case t <- struct{}{}:
		return nil
	default:
	}
	select {
	case t <- struct{}{}:
		return nil
	case <-closed:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }

// condition is a sync.Cond whose wait obeys a context. Its owner's mutex guards it.
type condition struct{ changed chan struct{} }

// wait releases mu until the next broadcast.
func (c *condition) wait(ctx context.Context, mu *sync.Mutex) error {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	changed := c.changed
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *condition) broadcast() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// notifier runs a program's handlers in order, away from the socket reader.
type notifier struct {
	mu      sync.Mutex
	calls   []func()
	running bool
}

// maxNotices bounds the calls that wait behind a handler that is stuck.
const maxNotices = 10_000

// post reports whether there was room for the call.
func (n *notifier) post(call func()) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.calls) >= maxNotices {
		return false
	}
	n.calls = append(n.calls, call)
	if !n.running {
		n.running = true
		go n.run()
	}
	return true
}

func (n *notifier) run() {
	for {
		n.mu.Lock()
		calls := n.calls
		n.calls, n.running = nil, len(calls) > 0
		n.mu.Unlock()
		if len(calls) == 0 {
			return
		}
		for _, call := range calls {
			call()
		}
	}
}
