package commit

import (
	"slices"
	"sync"
	"time"
)

// LatencyBounds are the upper bounds of a Latency's buckets.
var LatencyBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

// Latency is a histogram of how long the store took over its synced batches.
type Latency struct {
	// Counts has one more bucket, for those above the last bound.
	Counts [len(LatencyBounds) + 1]uint64
	Sum    time.Duration
}

func (l *Latency) observe(took time.Duration) {
	bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
	l.Counts[bucket]++
	l.Sum += took
}

// Latency returns the times of the synced batches so far.
func (p *Pipeline[A, S]) Latency() Latency { return p.latency }

// Pending is a batch that the store is working on. Since is zero if there is none.
type Pending struct {
	Since time.Time
	Bytes int64
}

// pendingBatch has a lock of its own, so that a probe gets its answer whoever has the Owner's.
type pendingBatch struct {
	mu sync.Mutex
	Pending
}

// Pending returns the oldest batch under way, unless that waits for room on the disk. It needs no lock.
func (p *Pipeline[A, S]) Pending() Pending {
	p.pending.mu.Lock()
	defer p.pending.mu.Unlock()
	return p.pending.Pending
}

func (p *Pipeline[A, S]) notePending() {
	var oldest Pending
	if len(p.unfinished) > 0 && !p.stalled {
		oldest = Pending{p.unfinished[0].left, p.unfinished[0].payload}
	}
	p.pending.mu.Lock()
	defer p.pending.mu.Unlock()
	p.pending.Pending = oldest
}
