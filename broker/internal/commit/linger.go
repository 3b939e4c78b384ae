package commit

import "time"

const (
	// A store is slow if batches that cost under smallCommit take it slowCommit or more.
	slowCommit  = 500 * time.Microsecond
	smallCommit = 256 << 10
	// lingerRest is how many batches leave at once after senders failed to come back.
	lingerRest = 16
	// A wait that gathers everyone earns one credit, and one that does not costs
	// missCost. So one late sender does not end the waiting, and senders that keep their own time do.
	missCost, maxCredit = 4, 16
)

// lingerer holds a batch back, on a slow store, for the senders that the last
// one has just released. Senders that each wait for their receipt otherwise
// settle into two groups that take turns, and pay for twice the commits.
type lingerer struct {
	// company is how many steps the next batch has once the senders are all back,
	// and waiting says that Run waits for that. Both are under the lock.
	company int
	waiting bool

	lastTook time.Duration
	resting  int
	credit   int
}

// waitForSenders runs without the lock, after a small synced batch. It reports whether it waited.
func (p *Pipeline[A, S]) waitForSenders(took time.Duration) bool {
	l := &p.linger
	usual := min(took, l.lastTook)
	l.lastTook, l.resting = took, max(l.resting-1, 0)
	if usual < slowCommit || l.resting > 0 {
		return false
	}
	allBack := func() (back bool) {
		p.owner.Locked(func() {
			back = len(p.next.steps) >= l.company || p.turns.anyoneWaits()
			l.waiting = !back
		})
		return back
	}
	patience := time.NewTimer(min(2*usual, lazyDelay))
	defer patience.Stop()
	for !allBack() {
		select {
		case <-p.wake:
		case <-patience.C:
			l.credit -= missCost
			if l.credit < 0 {
				l.credit, l.resting = 0, lingerRest
			}
			return true
		}
	}
	l.credit = min(l.credit+1, maxCredit)
	return true
}
