package core

import (
	"context"
	"time"

	"github.com/petrel/petrel/clock"
)

// fewWriters is how many connections one goroutine may write to itself. More are
// better served by their own goroutines, side by side.
const fewWriters = 2

// FewEvents is the most that a batch has in a conversation, as against a stream, and so
// the most that such a goroutine writes. Encoding more would hold up the receipts
// of others, or the next sync.
const FewEvents = 4

// coreLock lets a sync.Cond release the Core the way unlock does.
type coreLock Core

func (l *coreLock) Lock()   { (*Core)(l).lock() }
func (l *coreLock) Unlock() { (*Core)(l).unlock() }

func (c *Core) lock() {
	c.mu.Lock()
	c.nowMS = 0
}

// unlock does the work that was put off, releases the lock, and then wakes the
// writers that have something new.
func (c *Core) unlock() {
	c.catchUp()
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
		if conn.write != nil && len(c.toWake) <= fewWriters && len(conn.events) <= FewEvents {
			wake = append(wake, conn.write)
		} else {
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
	c.unlock()
	defer c.lock()
	f()
}

// catchUp dispatches from every backlog that has changed.
func (c *Core) catchUp() {
	if c.parked.retry {
		c.retryParked(map[need]bool{})
	}
	if c.outgrown {
		c.shedWildcards()
	}
	for i := 0; i < len(c.dirty); i++ { // dispatch may append
		b := c.dirty[i]
		c.dirty[i], b.dirty = nil, false
		b.dispatch()
	}
	c.dirty = c.dirty[:0]
	if len(c.draining) > 0 {
		c.finishDrains()
	}
}

func (c *Core) now() int64 {
	if c.nowMS == 0 {
		c.nowMS = c.cfg.Clock.Now().UnixMilli()
	}
	return c.nowMS
}

// waitUntil releases the lock until ready holds or the Core stops.
func (c *Core) waitUntil(ready func() bool) error {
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
		defer c.unlock()
		work()
		c.busy--
		c.progress.Broadcast()
	})
}

// alarm is a timer whose function runs with the lock, and never after a cancel.
type alarm struct {
	timer clock.Timer
	at    int64
	round uint64
}

func (a *alarm) isSet() bool { return a.timer != nil }

func (a *alarm) cancel() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
		a.round++
	}
}

// setAlarm arranges for ring to run at a time on the broker's clock, in Unix ms.
func (c *Core) setAlarm(a *alarm, at int64, ring func()) {
	const longest = int64(100 * 365 * 24 * time.Hour / time.Millisecond) // a Duration overflows at 292 years
	c.setAlarmOn(c.cfg.Clock, a, time.Duration(min(at-c.now(), longest))*time.Millisecond, ring)
	a.at = at
}

func (c *Core) setAlarmOn(on clock.Clock, a *alarm, wait time.Duration, ring func()) {
	a.cancel()
	if c.err != nil {
		return
	}
	round := a.round
	a.timer = on.AfterFunc(wait, func() {
		c.lock()
		defer c.unlock()
		if a.round != round || c.err != nil {
			return
		}
		a.timer = nil
		a.round++
		c.workers.Add(1)
		defer c.workers.Done()
		c.busy++
		ring()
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
	defer c.unlock()
	err := c.waitUntil(func() bool {
		c.disk.hurry()
		c.spill.hurry()
		return ctx.Err() != nil || c.busy == 0 && c.disk.idle() && c.spill.idle()
	})
	if err != nil {
		return err
	}
	return ctx.Err()
}
