package core

import "time"

const (
	// A store is slow if small batches take it slowCommit or more.
	slowCommit  = 500 * time.Microsecond
	smallCommit = 256 << 10
	// lingerRest is how many batches go unheld after senders failed to come back.
	lingerRest = 16
	// A wait that gathers everyone earns one credit, and one that does not costs
	// missCost. So a straggler brings no rest, and senders that keep their own time do.
	missCost, maxCredit = 4, 16
)

// lingerer holds a batch back, on a slow store, for the senders that the last
// one has just released. Senders that each wait for their receipt otherwise
// settle into two groups that take turns, and pay for twice the commits.
type lingerer struct {
	// company is how many receipts the next batch has once they are all back,
	// and waiting says that run waits for that. Both are under the Core's lock.
	company int
	waiting bool

	lastTook time.Duration
	resting  int
	credit   int
}

// linger runs without the lock, after a small synced batch. It reports whether it waited.
func (p *pipeline) linger(took time.Duration) bool {
	l := &p.lingerer
	usual := min(took, l.lastTook)
	l.lastTook, l.resting = took, max(l.resting-1, 0)
	if usual < slowCommit || l.resting > 0 {
		return false
	}
	gathered := func() bool {
		p.core.mu.Lock()
		defer p.core.mu.Unlock()
		l.waiting = len(p.next.steps) < l.company
		return !l.waiting
	}
	patience := time.NewTimer(min(2*usual, lazyDelay))
	defer patience.Stop()
	for !gathered() {
		select {
		case <-p.wake:
		case <-patience.C:
			if l.credit -= missCost; l.credit < 0 {
				l.credit, l.resting = 0, lingerRest
			}
			return true
		}
	}
	l.credit = min(l.credit+1, maxCredit)
	return true
}
