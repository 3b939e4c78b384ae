package flow

import "time"

// quietProbes is how many of the longest probe intervals may pass with nothing
// to probe with before the breaker closes by itself. Without that, a service
// that is given no traffic while it is unready would never be ready again.
const quietProbes = 6

// An outage looks just like a run of bad messages, which must end some time. So
// one message may be given up on after each spell of patience, and the spells double.
const (
	firstPatience   = time.Minute
	longestPatience = time.Hour
)

// Breaker slows intake to one message at a time while different messages keep
// failing. A method that returns a positive duration asks for a call to Tick
// after it, in place of any call asked for earlier.
type Breaker struct {
	// Threshold is how many different messages must fail in a row; 0 means never.
	Threshold int
	// Probe is the first pause between probes. It doubles up to MaxProbe.
	Probe, MaxProbe time.Duration

	streak   int
	open     bool
	permit   bool
	interval time.Duration
	// waited is how much of the patience the probes have used.
	waited, patience time.Duration
	stale            bool
}

// Open reports whether intake is slowed.
func (b *Breaker) Open() bool { return b.open }

// Allows reports whether a message may start now.
func (b *Breaker) Allows() bool { return !b.open || b.permit }

// Started records that a message has started.
func (b *Breaker) Started() time.Duration {
	if !b.open {
		return 0
	}
	b.permit = false
	b.waited += b.interval
	b.interval = min(2*b.interval, b.MaxProbe)
	return b.interval
}

// Succeeded records a success, which closes the breaker.
func (b *Breaker) Succeeded() { b.streak, b.open = 0, false }

// Failed records a message's first failure. Later ones are not passed in: a
// few bad messages whose retries coincide are not an outage.
func (b *Breaker) Failed() time.Duration {
	b.streak++
	b.stale = false
	if b.open || b.Threshold == 0 || b.streak < b.Threshold {
		return 0
	}
	b.open, b.permit, b.interval = true, false, b.Probe
	b.waited, b.patience = 0, firstPatience
	return b.interval
}

// Patient reports whether it is too soon to give up on a message that fails as a probe.
func (b *Breaker) Patient() bool { return b.waited < b.patience }

// GaveUp records that a probe's message was given up on.
func (b *Breaker) GaveUp() {
	b.waited, b.patience, b.stale = 0, min(2*b.patience, longestPatience), true
}

// Stale reports whether no new message has failed since the last was given up on.
func (b *Breaker) Stale() bool { return b.stale }

// Inconclusive records that a probe said nothing about the outage, as when its
// body did not decode, so that another may start at once.
func (b *Breaker) Inconclusive() { b.permit = true }

// Tick allows the next probe, or closes the breaker if the last one allowed
// found no message. Busy says whether a handler is running.
func (b *Breaker) Tick(busy bool) time.Duration {
	if !b.open {
		return 0
	}
	if b.permit && !busy {
		b.open = false
		return 0
	}
	b.permit = true
	return quietProbes * b.MaxProbe
}
