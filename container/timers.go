package container

import (
	"time"

	"github.com/petrel/petrel/clock"
)

// timers are all that a subscription may be waiting for.
type timers struct {
	retry, probe, batch, idle, pace, reply timer
	// retryAt is when retry fires, if it is set.
	retryAt time.Time
}

func (t *timers) stop() {
	for _, each := range []*timer{&t.retry, &t.probe, &t.batch, &t.idle, &t.pace, &t.reply} {
		each.stop()
	}
}

// timer runs on the factory's clock. Its function is called under the container's
// lock, and never after stop.
type timer struct {
	running clock.Timer
	// generation tells a call that is already on its way that it has been replaced.
	generation uint64
}

func (t *timer) isSet() bool { return t.running != nil }

func (t *timer) stop() {
	if t.running != nil {
		t.running.Stop()
		t.running = nil
		t.generation++
	}
}

// set replaces whatever t was set to. After fire, any work that it made possible is started.
func (s *subscription) set(t *timer, d time.Duration, fire func()) {
	t.stop()
	if s.goroutines.draining {
		return
	}
	generation := t.generation
	t.running = s.c.clock.AfterFunc(d, func() {
		s.c.mu.Lock()
		defer s.c.mu.Unlock()
		if t.generation == generation {
			t.running = nil
			t.generation++
			fire()
			s.dispatch()
		}
	})
}
