package protocol

import (
	"fmt"
	"time"
)

// Heartbeats is what a protocol has agreed with the client. The two directions
// are independent, and both run on real time.
type Heartbeats struct {
	// Silence is how long the client may send nothing, slack included; 0 is for
	// ever. Only time spent waiting in Read counts, so a client that the broker
	// is holding back is never silent.
	Silence time.Duration
	// Interval is how long the broker may send nothing before it sends Frame; 0
	// is for ever.
	Interval time.Duration
	Frame    []byte
}

// shortestBeat keeps a client from ordering a busy loop.
const shortestBeat = 10 * time.Millisecond

// Established ends the handshake timeout, and starts the heart-beats. Call it
// when the client has logged in. A later call replaces the heart-beats.
func (c *Conn) Established(h Heartbeats) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Load() {
		return
	}
	stopTimer(c.deadline)
	stopTimer(c.beats)
	c.deadline, c.beats = nil, nil
	if h.Silence > 0 && !c.port.KeepsSilentClients {
		c.repeatLocked(&c.deadline, h.Silence, func() time.Duration { return c.checkSilence(h.Silence) })
	}
	if h.Interval > 0 {
		interval := max(h.Interval, shortestBeat)
		c.repeatLocked(&c.beats, interval, func() time.Duration { return c.beat(interval, h.Frame) })
	}
}

// repeatLocked calls step after each wait that it returns, for as long as its
// timer stays in the slot.
func (c *Conn) repeatLocked(slot **time.Timer, first time.Duration, step func() time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(first, func() {
		next := step()
		c.mu.Lock()
		defer c.mu.Unlock()
		if *slot == timer && !c.closing.Load() {
			timer.Reset(next)
		}
	})
	*slot = timer
}

func (c *Conn) checkSilence(limit time.Duration) time.Duration {
	since := time.Duration(c.readingSince.Load())
	if since == 0 {
		return limit
	}
	left := limit - (c.age() - since)
	if left <= 0 {
		c.Abort(fmt.Errorf("the client sent nothing, not even a heart-beat, for %v", limit))
	}
	return left
}

func (c *Conn) beat(interval time.Duration, frame []byte) time.Duration {
	if left := interval - (c.age() - time.Duration(c.writer.lastWrite.Load())); left > 0 {
		return left
	}
	c.sendIfIdle(frame)
	return interval
}

func (c *Conn) setDeadlineLocked(after time.Duration, expire func()) {
	stopTimer(c.deadline)
	c.deadline = time.AfterFunc(after, expire)
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}
