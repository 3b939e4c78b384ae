// Package backoff computes the waits between the tries of something that keeps failing.
package backoff

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"time"
)

// ceiling leaves room to add jitter to a wait, and the wait to a time.
const ceiling = math.MaxInt64 / 4

// Policy is an exponential back-off.
type Policy struct {
	First time.Duration
	// Longest caps a wait before its jitter. Zero is no cap.
	Longest time.Duration
	// Factor makes each wait that many times the one before. Zero means 2.
	Factor float64
	// Jitter, from 0 to 1, spreads each wait by up to that share either way.
	Jitter float64
}

// Delay returns the wait after so many failures in a row, counted from 1.
func (p Policy) Delay(failures int) time.Duration {
	if p.First <= 0 {
		return 0
	}
	delay := float64(p.First) * math.Pow(cmp.Or(p.Factor, 2), float64(max(failures-1, 0)))
	delay = min(delay, float64(cmp.Or(p.Longest, ceiling)), ceiling)
	return time.Duration(delay * (1 + p.Jitter*(2*rand.Float64()-1)))
}

// Wait sleeps for [Policy.Delay], and reports false if ctx ended first.
func (p Policy) Wait(ctx context.Context, failures int) bool { return Sleep(ctx, p.Delay(failures)) }

// Sleep waits for d of real time, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
