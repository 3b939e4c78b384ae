package container

import (
	"time"
)

// maxLateness is how far a rate limit catches up, so that late timers do not lower the rate.
const maxLateness = 10 * time.Millisecond

// pace is when the next handler may start, on the factory's clock. It outlasts
// a subscription, and the container's lock guards it.
type pace struct {
	nextTurn    time.Time // by the rate limit
	pausedUntil time.Time
}

// Pause gives workers no more messages until Resume. Unlike Stop it keeps the
// subscription and what was prefetched, and does not wait for busy workers.
func (c *Container) Pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = true
	c.paceChanged()
}

// PauseFor is a pause that ends by itself after d. It never shortens another.
// A handler can also return the error of [PauseFor].
func (c *Container) PauseFor(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if until := c.clock.Now().Add(d); until.After(c.pace.pausedUntil) {
		c.pace.pausedUntil = until
		c.paceChanged()
	}
}

// Resume undoes Pause and PauseFor.
func (c *Container) Resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused, c.pace.pausedUntil = false, time.Time{}
	c.paceChanged()
}

func (c *Container) isPaused() bool {
	return c.paused || !c.pace.pausedUntil.IsZero() && c.pace.pausedUntil.After(c.clock.Now())
}

func (c *Container) paceChanged() {
	if s := c.current; s != nil {
		s.keepPace()
		s.backlogChanged()
		s.dispatch()
	}
}

// keepPace runs a timer for as long as no handler may start.
func (s *subscription) keepPace() {
	now := s.c.clock.Now()
	if wait := max(s.c.pace.nextTurn.Sub(now), s.c.pace.pausedUntil.Sub(now)); wait > 0 {
		s.set(&s.timers.pace, wait, s.backlogChanged)
	} else {
		s.timers.pace.stop()
	}
}

// spendTurns charges the rate limit for messages that are starting.
func (s *subscription) spendTurns(messages int) {
	if s.c.rateInterval == 0 {
		return
	}
	next := &s.c.pace.nextTurn
	if now := s.c.clock.Now(); now.Sub(*next) > maxLateness {
		*next = now
	}
	*next = next.Add(time.Duration(messages) * s.c.rateInterval)
	s.keepPace()
}
