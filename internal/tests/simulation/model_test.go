package simulation_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// model records what was sent and what the handlers did, and tells the story if a rule breaks.
type model struct {
	listeners []*listener
	start     time.Time

	mu      sync.Mutex
	entries []*entry
	byPlace map[place]*entry
	ids     map[int]string // by message number
	lastN   int
	// arrivals numbers the entries in the order in which they join their queues.
	arrivals int
	// cuts rises as a cut of the connections begins, and again as it ends.
	cuts    int
	service map[*listener]*service
	lines   []line
	broken  *violation
}

// place is one message in one listener's queue or subscription.
type place struct {
	listener string
	n        int
}

// script is what the handler does with a message.
type script struct {
	failures int // tries that fail before one succeeds
	failure  outcome
	work     time.Duration
}

// reports is what follows from the failures that were reported to the broker.
type reports struct {
	reported int
	// notBefore is the earliest time for the next try.
	notBefore time.Time
	// givenUp means that a reported failure was the last that the policy allows.
	givenUp bool
}

// entry is a message's history at one listener since it was sent or last replayed.
type entry struct {
	place
	at       *listener
	customer string
	script   script
	arrival  int
	arrived  time.Time
	replays  int

	started, running int
	lastEnd          time.Time
	// A try that fails while its connection is cut is among failures but not among
	// those reported, since the broker cannot hear of it. It may count or not.
	failures    int
	lastFailure outcome
	// due is the latest time for the next try that the policy explains.
	due       time.Time
	permanent bool
	reports
	// heard is the reports that have surely reached the broker. Later ones may be on their way.
	heard reports

	succeeded bool
	// successCuts is the model's cuts as the latest successful try began.
	successCuts int
	plainly     bool // a plain consumer took it

	// waiting and dead are where the last check found it.
	waiting, dead bool
}

// service is why a listener's messages may have to wait.
type service struct {
	paused, rival bool
	since         time.Time // the last time that it had an excuse
}

// try is one call of a handler.
type try struct {
	entries []*entry
	cuts    int
	outcome outcome
	work    time.Duration
}

type line struct {
	text  string
	about *entry // nil for a step
}

type violation struct {
	text  string
	about *entry
}

func newModel(listeners []*listener) *model {
	m := &model{listeners: listeners, start: time.Now(), byPlace: map[place]*entry{}, ids: map[int]string{}, service: map[*listener]*service{}}
	for _, l := range listeners {
		m.service[l] = &service{}
	}
	return m
}

func (m *model) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

func (m *model) tell(format string, args ...any) {
	defer m.lock()()
	m.tellLocked(nil, format, args...)
}

func (m *model) tellLocked(about *entry, format string, args ...any) {
	if m.broken == nil {
		m.lines = append(m.lines, line{fmt.Sprintf("%10v  ", time.Since(m.start)) + fmt.Sprintf(format, args...), about})
	}
}

// story is empty while the rules hold. It leaves out the messages that are in no order with the one at fault.
func (m *model) story() string {
	defer m.lock()()
	if m.broken == nil {
		return ""
	}
	culprit := m.broken.about
	var s strings.Builder
	fmt.Fprintf(&s, "%s\n%s\n", m.broken.text, culprit.at)
	for _, l := range m.lines {
		if l.about == nil || l.about.n == culprit.n || l.about.mayHoldUp(culprit) {
			fmt.Fprintln(&s, l.text)
		}
	}
	return s.String()
}

func (m *model) nextNumber() int {
	defer m.lock()()
	m.lastN++
	return m.lastN
}

// expect comes before the send, since a handler may have the message before its sender has the receipt.
func (m *model) expect(l *listener, o order, s script) {
	defer m.lock()()
	e := m.arriveLocked(&entry{place: place{l.name, o.N}, at: l, customer: o.Customer, script: s})
	m.entries = append(m.entries, e)
	m.tellLocked(e, "message %d, of customer %s, is sent for %s", o.N, o.Customer, l.name)
}

func (m *model) arriveLocked(e *entry) *entry {
	m.arrivals++
	e.arrival, e.arrived, e.waiting = m.arrivals, time.Now(), true
	m.byPlace[e.place] = e
	return e
}

func (m *model) identify(n int, id string) {
	defer m.lock()()
	for _, e := range m.entries {
		if e.n == n {
			m.checkIdentityLocked(e, id)
		}
	}
}

// replayed starts each dead letter's history afresh.
func (m *model) replayed(what string, dead []place, fixed bool) {
	defer m.lock()()
	m.tellLocked(nil, "%s", what)
	for _, p := range dead {
		old := m.byPlace[p]
		e := m.arriveLocked(&entry{place: p, at: old.at, customer: old.customer, script: old.script, replays: old.replays + 1})
		if fixed {
			e.script.failures = 0
		}
		m.entries[slices.Index(m.entries, old)] = e
		m.tellLocked(e, "message %d of %s is replayed", p.n, p.listener)
	}
}

// duringCut marks the tries that overlap cut as ones whose end the broker may never hear of.
func (m *model) duringCut(what string, cut func()) {
	advance := func() {
		defer m.lock()()
		m.cuts++
		for _, e := range m.entries {
			if e.lastEnd.Equal(time.Now()) { // time moves only when nothing is on its way
				e.reports = e.heard
			}
		}
	}
	m.tell("%s", what)
	advance()
	cut()
	advance()
	for _, l := range m.listeners {
		m.excuseWaiting(l)
	}
}

// uncutLocked reports whether every connection has lasted since cuts had that value.
func (m *model) uncutLocked(cuts int) bool { return cuts == m.cuts && cuts%2 == 0 }

func (m *model) excuseWaiting(l *listener) {
	defer m.lock()()
	m.service[l].since = time.Now()
}

func (m *model) setPaused(l *listener, paused bool) (changed bool) {
	defer m.lock()()
	s := m.service[l]
	changed = s.paused != paused
	if changed {
		s.paused, s.since = paused, time.Now()
	}
	return changed
}

// setRival says whether a consumer that handles nothing may be holding l's messages.
func (m *model) setRival(l *listener, present bool) {
	defer m.lock()()
	m.service[l].rival, m.service[l].since = present, time.Now()
}

// begin decides a try by its messages' scripts.
func (m *model) begin(l *listener, messages []*jms.Message) *try {
	defer m.lock()()
	t := &try{cuts: m.cuts}
	for _, message := range messages {
		e := m.byPlace[place{l.name, numberOf(message)}]
		m.tellLocked(e, "%s begins message %d, in a batch of %d", l.name, e.n, len(messages))
		m.checkTryLocked(e, message, t.entries)
		e.started++
		e.running++
		t.entries, t.work = append(t.entries, e), max(t.work, e.script.work)
		if e.failures < e.script.failures {
			t.outcome = e.script.failure
		}
	}
	t.outcome = cmp.Or(t.outcome, success)
	return t
}

func (m *model) end(t *try, o outcome) {
	defer m.lock()()
	for _, e := range t.entries {
		e.running--
		if e.lastEnd.Before(time.Now()) {
			e.heard = e.reports
		}
		e.lastEnd = time.Now()
		m.tellLocked(e, "%s %s on message %d", e.listener, o, e.n)
		switch {
		case o == success:
			e.succeeded, e.successCuts = true, t.cuts
		case len(t.entries) == 1: // a batch's failure is no message's own
			e.fail(o, m.uncutLocked(t.cuts))
		}
	}
}

func (e *entry) fail(o outcome, reported bool) {
	delayAfter := func(failures int) time.Time {
		if o == postpones {
			return time.Now().Add(time.Minute)
		}
		return time.Now().Add(framework.DelayAfter(e.at.policy, failures))
	}
	e.failures++
	e.lastFailure, e.due = o, delayAfter(e.failures)
	e.permanent = e.permanent || o == permanent
	if reported {
		e.reported++
		e.notBefore = delayAfter(e.reported)
		e.givenUp = o == permanent || e.reported >= e.at.tries()
	}
}

func (m *model) takePlainly(l *listener, message *jms.Message) {
	defer m.lock()()
	e := m.byPlace[place{l.name, numberOf(message)}]
	m.tellLocked(e, "the plain consumer takes message %d", e.n)
	m.checkTryLocked(e, message, nil)
	e.succeeded, e.successCuts, e.plainly, e.lastEnd = true, m.cuts, true, time.Now()
}

// finished reports whether the last check found every queue and subscription empty.
func (m *model) finished() bool {
	defer m.lock()()
	return !slices.ContainsFunc(m.entries, func(e *entry) bool { return e.waiting })
}
