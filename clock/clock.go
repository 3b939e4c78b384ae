// Package clock is the time source of Petrel's client and broker. Schedules,
// expiry and redelivery delays read it, so a test can move time instead of
// sleeping. Heart-beats and network timeouts stay on real time.
package clock

import "time"

// Clock tells the time and runs functions later. Goroutines may share one.
type Clock interface {
	Now() time.Time
	// AfterFunc calls f once d has passed, never from within AfterFunc itself.
	AfterFunc(d time.Duration, f func()) Timer
}

// Timer is a call that AfterFunc has arranged.
type Timer interface {
	// Stop cancels the call, and reports whether that was in time.
	Stop() bool
}

// System is the machine's own clock.
type System struct{}

// Now returns time.Now().
func (System) Now() time.Time { return time.Now() }

// AfterFunc calls time.AfterFunc.
func (System) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }
