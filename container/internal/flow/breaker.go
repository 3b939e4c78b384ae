package flow

import (
	"time"

	"github.com/petrel/petrel/internal/backoff"
)

const (
	// spentThreshold opens the breaker where messages fail one after another, as
	// at concurrency 1. There, each but the last of a streak is a dead letter.
	spentThreshold = 2
	// quietRounds is how many rounds may pass with nothing to try before the breaker closes.
	quietRounds = 6
)

// Breaker postpones tries while different messages keep failing. It never adds
// a try or excuses one. While it is open, time passes in rounds. A round starts
// up to Width untried messages or, if it finds none, one retry.
type Breaker struct {
	// Threshold is how many different messages must fail in a row; 0 means never.
	Threshold int
	// Probe is the length of the first round. It doubles up to MaxProbe.
	Probe, MaxProbe time.Duration
	Width           int

	// failed and spent count, since the last success, the messages that have
	// failed and those that have used up their retries.
	failed, spent int
	// succeeded is set once any handler has. Until then, counted names the failed.
	succeeded bool
	counted   map[string]bool

	open bool
	// ticks and age measure the time since it opened.
	ticks int
	age   time.Duration
	// untried and retry are what may still start in this round.
	untried int
	retry   bool
	quiet   int
}

// Open reports whether tries are being postponed.
func (b *Breaker) Open() bool { return b.open }

// Round is how long after the last call of Tick, or after opening, the next is due.
func (b *Breaker) Round() time.Duration {
	return backoff.Policy{First: b.Probe, Longest: b.MaxProbe}.Delay(b.ticks + 1)
}

// AllowsUntried reports whether a message that has never failed may start now.
func (b *Breaker) AllowsUntried() bool { return !b.open || b.untried > 0 }

// AllowsRetry reports whether one that has failed may.
func (b *Breaker) AllowsRetry() bool { return !b.open || b.retry }

// Started records that a message has started.
func (b *Breaker) Started(untried bool) {
	b.retry, b.quiet = false, 0
	if untried && b.open {
		b.untried--
	}
}

// Inconclusive records that a try said nothing about an outage, as when the body
// did not decode, so that another may take its place.
func (b *Breaker) Inconclusive(untried bool) {
	if untried {
		b.untried = min(b.untried+1, b.Width)
	} else {
		b.retry = true
	}
}

// Succeeded records a success, which closes the breaker.
func (b *Breaker) Succeeded() {
	b.succeeded = true
	b.close()
}

func (b *Breaker) close() { b.open, b.failed, b.spent, b.counted = false, 0, 0, nil }

// Failed records a message's nth failure, and reports whether that opened the
// breaker. Bad messages whose retries coincide are no outage, so only a first
// failure counts, except in a process that has yet to see a success.
func (b *Breaker) Failed(id string, n int) bool {
	if b.open || b.Threshold == 0 || n > 1 && (b.succeeded || b.counted[id]) {
		return false
	}
	if !b.succeeded {
		if b.counted == nil {
			b.counted = map[string]bool{}
		}
		b.counted[id] = true
	}
	b.failed++
	if b.failed < b.Threshold && b.spent < spentThreshold {
		return false
	}
	b.open, b.ticks, b.age = true, 0, 0
	b.untried, b.retry, b.quiet = b.Width-1, false, 0 // this message was the round's first
	return true
}

// Spent records that a message has used up its retries.
func (b *Breaker) Spent() { b.spent++ }

// Tick starts the next round. Busy says whether there is a message to try, or being tried.
func (b *Breaker) Tick(busy bool) {
	b.age += b.Round()
	b.ticks++
	b.untried, b.retry = b.Width, true
	b.quiet++
	if b.quiet > quietRounds && !busy {
		b.close()
	}
}

// Postponement is how long a retry that there is no room to hold should wait at
// the broker. It grows with the outage, as the number of such retries does.
func (b *Breaker) Postponement() time.Duration { return max(b.MaxProbe, b.age/10) }
