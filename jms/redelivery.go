package jms

import (
	"cmp"
	"errors"
	"time"

	"github.com/petrel/petrel/internal/backoff"
)

// RedeliveryPolicy says how often and how soon a failed message comes again.
// Only a message's own failures count, not its delivery count. Petrel's broker
// stores them, and for other brokers the factory remembers them.
type RedeliveryPolicy struct {
	// MaxRedeliveries is how many deliveries may follow the first before the
	// message is dead-lettered. -1 is no limit. With 0, leave the delays unset:
	// [Redelivery] refuses a back-off that would never be used.
	MaxRedeliveries int
	// InitialDelay comes before the first redelivery.
	InitialDelay time.Duration
	// Delay comes before each later one, unless Multiplier is above 1. Zero repeats InitialDelay.
	Delay time.Duration
	// Multiplier, if above 1, makes each delay that many times the one before.
	Multiplier float64
	// MaxDelay caps a multiplied delay; 0 is no cap.
	MaxDelay time.Duration
	// Jitter, from 0 to 1, spreads each delay by up to that share either way.
	Jitter float64
	// NonBlocking lets later messages pass one that waits. Otherwise the
	// consumer pauses, which keeps order.
	NonBlocking bool
	// SkipPreDispatchCheck gives one more try to a message that arrives at a
	// plain consumer with its retries already spent.
	SkipPreDispatchCheck bool
}

// DefaultRedeliveryPolicy is ActiveMQ's: six redeliveries, a second apart.
func DefaultRedeliveryPolicy() RedeliveryPolicy {
	return RedeliveryPolicy{MaxRedeliveries: 6, InitialDelay: time.Second, Delay: time.Second}
}

// exhausted reports whether a message that has failed this often should be dead-lettered.
func (p RedeliveryPolicy) exhausted(failures int) bool {
	return p.MaxRedeliveries >= 0 && failures > p.MaxRedeliveries
}

// delayAfter returns the wait after a message has failed this often.
func (p RedeliveryPolicy) delayAfter(failures int) time.Duration {
	delays := backoff.Policy{First: p.InitialDelay, Factor: 1, Jitter: p.Jitter}
	if p.Multiplier > 1 {
		delays.Factor, delays.Longest = p.Multiplier, p.MaxDelay
	}
	if failures > 1 && (p.Multiplier <= 1 || p.InitialDelay == 0) {
		// The later delays do not grow from InitialDelay, so they start from Delay.
		delays.First, failures = cmp.Or(p.Delay, p.InitialDelay), failures-1
	}
	return delays.Delay(failures)
}

// forgetsLimit reports whether p has delays of its own but no redelivery to use them.
func (p RedeliveryPolicy) forgetsLimit() bool {
	standard := DefaultRedeliveryPolicy()
	return p.MaxRedeliveries == 0 && (p.Multiplier > 1 || p.MaxDelay > 0 ||
		p.InitialDelay+p.Delay > 0 && (p.InitialDelay != standard.InitialDelay || p.Delay != standard.Delay))
}

func (p RedeliveryPolicy) check() error {
	switch {
	case p.MaxRedeliveries < -1:
		return errors.New("MaxRedeliveries must be -1 or more")
	case p.InitialDelay < 0 || p.Delay < 0 || p.MaxDelay < 0:
		return errors.New("a delay is negative")
	case p.Multiplier != 0 && !(p.Multiplier >= 1):
		return errors.New("the multiplier must be 1 or more, or 0 for none")
	case !(p.Jitter >= 0 && p.Jitter <= 1):
		return errors.New("the jitter must be from 0 to 1")
	}
	return nil
}
