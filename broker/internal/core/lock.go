package core

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
)

// fewWriters is how many connections one goroutine may write to itself. More are
// better served by their own goroutines, side by side.
const fewWriters = 2

// FewEvents is the most that a batch has in a conversation, as against a stream, and so
// the most that such a goroutine writes. Encoding more would hold up the receipts
// of others, or the next sync.
const FewEvents = 4

// guard is the Core's one lock, and those who wait for it or on it.
type guard struct {
	mu sync.Mutex
	// progress is broadcast whenever something ends that a goroutine may wait for.
	progress *sync.Cond
	// err says why the term has ended, and stopped is closed when it is set.
	err     error
	stopped chan struct{}
	// panicked says that what is staged may be half of a step, and must not reach a store.
	panicked bool
	workers  sync.WaitGroup
	// busy counts the goroutines at work that Settle waits for.
	busy int
	// nowMS is the time, which is read at most once in a hold of the lock.
	nowMS int64

	// toWake is the connections that have news, and changed says that watch must be closed.
	toWake  []*Conn
	changed bool
	watch   chan struct{}
}

func (c *Core) startGuard() {
	c.progress, c.stopped = sync.NewCond((*coreLock)(c)), make(chan struct{})
}

// coreLock lets a sync.Cond release the Core the way dispatchAndUnlock does.
type coreLock Core

func (l *coreLock) Lock()   { (*Core)(l).lock() }
func (l *coreLock) Unlock() { (*Core)(l).dispatchAndUnlock() }

func (c *Core) lock() {
	c.mu.Lock()
	c.nowMS, c.fresh = 0, true
}

// dispatchAndUnlock ends a hold of the lock. When it is deferred, it turns a
// panic under the lock into the end of the term.
func (c *Core) dispatchAndUnlock() {
	if cause := recover(); cause != nil {
		c.endOnPanic(cause)
	}
	c.dispatchGuarded()
	c.unlockAndWake()
}

func (c *Core) dispatchGuarded() {
	defer func() {
		if cause := recover(); cause != nil {
			c.endOnPanic(cause)
		}
	}()
	if c.err == nil {
		c.dispatch()
	}
}

// endOnPanic ends the term, since nothing in memory can be trusted any more.
func (c *Core) endOnPanic(cause any) {
	c.log.Error("the broker met a bug, so it stops serving", "panic", cause, "stack", string(debug.Stack()))
	defer func() {
		_ = recover() // the same bug may keep connections from ending in good order; Done tells their adapters
		c.progress.Broadcast()
	}()
	c.panicked = true
	c.stop(fmt.Errorf("%w: %w: %v", ErrClosed, ErrPanic, cause))
}

// unlockAndWake releases the lock, and then wakes the writers that have something new.
func (c *Core) unlockAndWake() {
	c.measured.msg = nil
	if c.changed {
		c.changed = false
		if c.watch != nil {
			close(c.watch)
			c.watch = nil
		}
	}
	if len(c.toWake) == 0 {
		c.mu.Unlock()
		return
	}
	var few [16]func()
	wake := few[:0]
	for _, conn := range c.toWake {
		switch {
		case conn.write != nil && len(c.toWake) <= fewWriters && len(conn.events) <= FewEvents && !conn.inCrowd.Load():
			wake = append(wake, conn.write)
		case c.wakeInTurn(conn):
		default:
			wake = append(wake, conn.wake)
		}
	}
	clear(c.toWake)
	c.toWake = c.toWake[:0]
	c.mu.Unlock()
	for _, call := range wake {
		call()
	}
}

// unlocked runs f, which may block, without the lock.
func (c *Core) unlocked(f func()) {
	c.dispatchAndUnlock()
	defer c.lock()
	f()
}

// yieldLock lets others have the lock between two slices of a long job.
func (c *Core) yieldLock() { c.unlocked(runtime.Gosched) }

func (c *Core) now() int64 {
	if c.nowMS == 0 {
		c.nowMS = c.cfg.Clock.Now().UnixMilli()
	}
	return c.nowMS
}

// unlockUntil releases the lock until ready holds or the Core stops.
func (c *Core) unlockUntil(ready func() bool) error {
	for c.err == nil && !ready() {
		c.progress.Wait()
	}
	return c.err
}

// spawn runs work, with the lock, on a goroutine that Close waits for.
func (c *Core) spawn(work func()) {
	if c.err != nil {
		return
	}
	c.busy++
	c.workers.Go(func() {
		c.lock()
		defer c.dispatchAndUnlock()
		work()
		c.busy--
		c.progress.Broadcast()
	})
}

// Changed returns a channel that is closed at the next change to a message, a
// consumer or a connection. Call it before looking at the state.
func (c *Core) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watch == nil {
		c.watch = make(chan struct{})
	}
	return c.watch
}

// Settle waits until the Core has no work under way: nothing gathered for a
// store, and no paging, expiry or schedule in progress.
func (c *Core) Settle(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.progress.Broadcast()
	})()
	c.lock()
	defer c.dispatchAndUnlock()
	err := c.unlockUntil(func() bool {
		return c.storesAreIdle() && c.busy == 0 || ctx.Err() != nil
	})
	if err != nil {
		return err
	}
	return ctx.Err()
}

// locked takes the lock for f, and returns its error, or that of a panic.
func (c *Core) locked(f func() error) (err error) {
	returned := false
	defer func() {
		if !returned {
			err = c.Err()
		}
	}()
	c.lock()
	defer c.dispatchAndUnlock()
	err = f()
	returned = true
	return err
}
