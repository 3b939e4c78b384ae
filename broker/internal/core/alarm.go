package core

import (
	"time"

	"github.com/petrel/petrel/clock"
)

// longestWait keeps a Duration from overflowing, which it does at 292 years.
const longestWait = 100 * 365 * 24 * time.Hour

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
	c.setAlarmOn(c.cfg.Clock, a, time.Duration(min(at-c.now(), longestWait.Milliseconds()))*time.Millisecond, ring)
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
		defer c.dispatchAndUnlock()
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
