package simulation_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/jms"
)

// patience is how long a message may wait with no excuse. It covers a
// reconnect and the work on the others, and is shorter than the long retry delays.
const patience = 15 * time.Second

// snapshot is where the broker has each message, at an instant when nothing moves.
type snapshot struct {
	waiting, dead, receipts []place
}

func (m *model) breakLocked(rule int, e *entry, format string, args ...any) {
	if m.broken == nil {
		what := fmt.Sprintf(format, args...)
		m.broken = &violation{fmt.Sprintf("Rule %d is broken at %v: message %d of %s %s.", rule, time.Since(m.start), e.n, e.listener, what), e}
	}
}

// checkTryLocked judges the start of a try. Batch has those that precede e in the same call.
func (m *model) checkTryLocked(e *entry, message *jms.Message, batch []*entry) {
	m.checkIdentityLocked(e, message.OriginalID())
	switch {
	case !e.waiting && m.replayedElsewhereLocked(e):
		m.breakLocked(5, e, "came again through another subscription's replay")
	case !e.waiting || e.succeeded && m.uncutLocked(e.successCuts):
		m.breakLocked(6, e, "is handled again after it was settled")
	case e.givenUp:
		m.breakLocked(3, e, "is tried again, though try %d of %d %s", e.reported, e.at.tries(), e.lastFailure)
	case time.Now().Before(e.notBefore):
		m.breakLocked(3, e, "is tried %v before its retry is due", time.Until(e.notBefore))
	}
	if e.at.ordering != byGroup || e.at.policy.NonBlocking || e.succeeded {
		return
	}
	for _, other := range m.entries {
		ahead := other.at == e.at && other.customer == e.customer && other.arrival < e.arrival
		if ahead && !other.succeeded && !other.mayBeDead() && !slices.Contains(batch, other) {
			m.breakLocked(4, e, "overtakes message %d of its group", other.n)
		}
	}
}

func (m *model) checkIdentityLocked(e *entry, id string) {
	if first, known := m.ids[e.n]; !known {
		m.ids[e.n] = id
	} else if id != first {
		m.breakLocked(5, e, "has the original id %s, but was sent as %s", id, first)
	}
}

func (m *model) replayedElsewhereLocked(e *entry) bool {
	return slices.ContainsFunc(m.entries, func(other *entry) bool { return other != e && other.n == e.n && other.replays > 0 })
}

func (e *entry) mayBeDead() bool { return e.permanent || e.failures >= e.at.tries() }

// mayHoldUp reports whether the listener's settings could keep other behind e.
func (e *entry) mayHoldUp(other *entry) bool {
	l := e.at
	return l == other.at && (l.concurrency == 1 && !l.policy.NonBlocking || l.ordering != unordered && e.customer == other.customer)
}

// check reports whether all the rules have held so far.
func (m *model) check(seen snapshot) bool {
	defer m.lock()()
	waiting, dead, receipts := tally(seen.waiting), tally(seen.dead), tally(seen.receipts)
	for _, e := range m.entries {
		e.heard = e.reports
		m.checkPlaceLocked(e, waiting[e.place], dead[e.place])
		m.checkReceiptsLocked(e, receipts[e.place])
	}
	for _, e := range m.entries {
		m.checkWaitLocked(e)
	}
	return m.broken == nil
}

func tally(places []place) map[place]int {
	counts := map[place]int{}
	for _, p := range places {
		counts[p]++
	}
	return counts
}

func (m *model) checkPlaceLocked(e *entry, waiting, dead int) {
	gone := waiting+dead == 0
	switch {
	case e.dead && gone:
		m.breakLocked(1, e, "has vanished from its dead-letter queue")
	case gone && !e.succeeded && e.lastFailure == acksThenFails:
		m.breakLocked(6, e, "was settled by its handler, which then failed")
	case gone && !e.succeeded:
		m.breakLocked(1, e, "has vanished, though no try succeeded")
	case dead > 0 && !e.mayBeDead():
		m.breakLocked(2, e, "is a dead letter after %d failures of the %d allowed", e.failures, e.at.tries())
	case waiting+dead > 1 || waiting > 0 && !e.waiting:
		m.breakLocked(5, e, "is doubled: it waits %d times, and is a dead letter %d times", waiting, dead)
	}
	if dead > 0 && !e.dead {
		m.tellLocked(e, "message %d of %s is found to be a dead letter", e.n, e.listener)
	}
	e.waiting, e.dead = waiting > 0, dead > 0
}

// checkReceiptsLocked holds a transacted handler's sends to the settlement of its message.
func (m *model) checkReceiptsLocked(e *entry, receipts int) {
	want := 0
	if e.at.transacted && !e.waiting && !e.dead && !e.plainly {
		want = 1
	}
	if receipts != want {
		m.breakLocked(6, e, "has %d committed sends, where its settlement calls for %d", receipts, want)
	}
}

// checkWaitLocked finds a message that waits for no reason of its own.
func (m *model) checkWaitLocked(e *entry) {
	l, s := e.at, m.service[e.at]
	// A breaker may postpone retries. With one worker, or one try, it probes with one message at a time.
	postponed := l.breaker && (e.started > 0 || l.concurrency == 1 || l.tries() == 1)
	if !e.waiting || e.running > 0 || s.paused || s.rival || postponed {
		return
	}
	excuses := []time.Time{s.since, e.arrived, e.due, e.lastEnd}
	for _, other := range m.entries {
		if other == e || !other.mayHoldUp(e) {
			continue
		}
		if other.waiting && (other.arrival < e.arrival || other.started > 0) {
			return
		}
		excuses = append(excuses, other.lastEnd)
	}
	if waited := time.Since(slices.MaxFunc(excuses, time.Time.Compare)); waited > patience {
		m.breakLocked(4, e, "has waited %v, behind nothing that it must follow", waited)
	}
}

// timeToFinish is enough for one worker to wait out each message's longest back-off in turn.
func (m *model) timeToFinish() time.Duration {
	defer m.lock()()
	return time.Hour + time.Duration(len(m.entries))*5*time.Minute
}

func (m *model) checkAllEnded() {
	defer m.lock()()
	for _, e := range m.entries {
		if e.waiting {
			m.breakLocked(4, e, "still waits, though there has been time for every retry since the last fault")
		}
	}
}
