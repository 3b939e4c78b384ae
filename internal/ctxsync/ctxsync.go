// Package ctxsync has a lock and a condition variable whose waits end with a context.
package ctxsync

import (
	"context"
	"errors"
	"sync"
)

// ErrQuit is how [Mutex.LockOrQuit] reports that its channel closed.
var ErrQuit = errors.New("stopped waiting for a lock")

// Mutex is a lock for work that waits on the network. The zero value is unlocked.
type Mutex struct {
	setUp  sync.Once
	locked chan struct{}
}

// Lock returns ctx's error if that ends first. It takes a free lock even if ctx
// has already ended, so that cleaning up after a cancellation works.
func (m *Mutex) Lock(ctx context.Context) error { return m.LockOrQuit(ctx, nil) }

// LockOrQuit is [Mutex.Lock], except that it also gives up when quit is closed.
func (m *Mutex) LockOrQuit(ctx context.Context, quit <-chan struct{}) error {
	m.setUp.Do(func() { m.locked = make(chan struct{}, 1) })
	select {
	case m.locked <- struct{}{}:
		return nil
	default:
	}
	select {
	case m.locked <- struct{}{}:
		return nil
	case <-quit:
		return ErrQuit
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Unlock frees the lock for the caller that has waited longest.
func (m *Mutex) Unlock() { <-m.locked }

// Cond is a condition variable. Call its methods with one and the same mutex
// locked. The zero value is ready for use.
type Cond struct{ changed chan struct{} }

// Wait releases mu until the next Broadcast or the end of ctx, and then locks it again.
func (c *Cond) Wait(ctx context.Context, mu *sync.Mutex) error {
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

// Broadcast wakes all who wait.
func (c *Cond) Broadcast() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}
