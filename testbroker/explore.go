package testbroker

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/jms"
)

// Explore runs a test once, and notes each send, delivery, acknowledgement and commit
// that the code under test makes. It then runs the test again, on a new broker, for
// each fault that can fall at one of those steps: the connection is cut just before
// or just after it, or the broker restarts.
//
// Each run is a subtest that is named after its fault, and that go test -run can run
// alone. The factories use [Failover]. Make the test's state inside the function, and
// call neither t.Parallel there nor Explore inside testing/synctest.
func Explore(t *testing.T, test func(t *testing.T, b *Broker), options ...Option) {
	t.Helper()
	run := func(t *testing.T, x *exploration) {
		t.Helper()
		// A failover: client skips what it has handled, which a process that starts again cannot.
		own := []Option{Failover(), ClientOptions(jms.CheckForDuplicates(false)), func(s *settings) { s.exploration = x }}
		b := Start(t, append(own, options...)...)
		defer x.end()
		test(t, b)
	}
	first, started, skipped := new(exploration), false, false
	t.Run("no fault", func(t *testing.T) {
		started = true
		defer func() { skipped = t.Skipped() || t.Failed() }()
		run(t, first)
	})
	switch {
	case !started: // go test -run has chosen one fault, which only this run can name
		run(t, first)
	case !first.hasEnded() && !skipped:
		t.Fatal("testbroker: the function given to Explore must not call t.Parallel")
	}
	if t.Failed() {
		return
	}
	for _, step := range first.steps {
		for _, f := range step.faults() {
			t.Run(f.name(), func(t *testing.T) {
				x := &exploration{fault: &f}
				t.Cleanup(func() {
					if t.Failed() && x.hasFallen() {
						t.Errorf("testbroker: the fault in this run: %s", f)
					}
				})
				run(t, x)
				if !t.Failed() && !x.hasFallen() {
					t.Skipf("testbroker: this run took another course, in which the fault could not fall: %s", f)
				}
			})
		}
	}
}

// step is the nth of its kind at one destination, from 1.
type step struct {
	kind        broker.StepKind
	destination string
	n           int
}

func (s step) String() string {
	switch s.kind {
	case broker.StepSend:
		return fmt.Sprintf("send %d to %s", s.n, s.destination)
	case broker.StepDelivery:
		return fmt.Sprintf("delivery %d from %s", s.n, s.destination)
	case broker.StepAck:
		return fmt.Sprintf("ack %d from %s", s.n, s.destination)
	}
	return fmt.Sprintf("commit %d", s.n)
}

// exploredFault is one cut, which a restart may follow.
type exploredFault struct {
	at       step
	cut      broker.Cut
	restarts bool
}

// faults has the restart fall where most is in doubt: a send or commit is stored but not
// confirmed, or a message is handled but not acknowledged.
func (s step) faults() []exploredFault {
	faults := []exploredFault{{at: s, cut: broker.CutBefore}, {at: s, cut: broker.CutAfter}}
	switch s.kind {
	case broker.StepAck:
		return append(faults, exploredFault{s, broker.CutBefore, true})
	case broker.StepDelivery:
		return faults
	}
	return append(faults, exploredFault{s, broker.CutAfter, true})
}

func (f exploredFault) when() string {
	if f.cut == broker.CutBefore {
		return "before " + f.at.String()
	}
	return "after " + f.at.String()
}

func (f exploredFault) name() string {
	name := "cut " + f.when()
	if f.restarts {
		name = "restart " + f.when()
	}
	return strings.ReplaceAll(name, "/", "_") // a slash would part the subtest's name
}

func (f exploredFault) String() string {
	what := "the connection was cut just "
	if f.restarts {
		what = "the broker restarted just "
	}
	results := map[broker.StepKind][2]string{
		broker.StepSend:     {"the broker never got the message", "the message was stored, and its confirmation was lost"},
		broker.StepDelivery: {"the consumer got the message only after it reconnected", "the message was delivered again"},
		broker.StepAck:      {"the message had been handled, and was delivered again", "the messages behind it were delivered again"},
		broker.StepCommit:   {"the transaction was rolled back", "the transaction was committed, and its confirmation was lost"},
	}[f.at.kind]
	result := results[1]
	if f.cut == broker.CutBefore {
		result = results[0]
	}
	return what + f.when() + ", so " + result
}

// exploration follows the steps of one run.
type exploration struct {
	// fault is nil in the run that only lists the steps.
	fault *exploredFault
	// restartIsDue has the test's goroutine restart the broker at its next call, since only that may.
	restartIsDue atomic.Bool

	mu         sync.Mutex
	steps      []step
	counts     map[step]int
	cut, ended bool
}

// at runs under the broker's lock.
func (x *exploration) at(s broker.Step) broker.Cut {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ended || x.cut {
		return broker.NoCut
	}
	now := step{kind: s.Kind, destination: s.Destination.Name}
	switch {
	case s.Destination.IsTemporary(): // its name differs in each run
		now.destination = "a temporary destination"
	case s.Kind != broker.StepCommit && !s.Destination.IsQueue():
		now.destination = "topic " + now.destination
	}
	if x.counts == nil {
		x.counts = map[step]int{}
	}
	x.counts[now]++
	now.n = x.counts[now]
	x.steps = append(x.steps, now)
	if x.fault == nil || x.fault.at != now {
		return broker.NoCut
	}
	x.cut = true
	x.restartIsDue.Store(x.fault.restarts)
	return x.fault.cut
}

func (x *exploration) end() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.ended = true
}

func (x *exploration) hasEnded() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.ended
}

func (x *exploration) hasFallen() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.cut && !x.restartIsDue.Load()
}

// exploredStep is Faults.AtStep. The test broker's own client is not under test.
func (b *Broker) exploredStep(s broker.Step) broker.Cut {
	if strings.HasPrefix(s.From, strings.TrimPrefix(b.server.private, "vm://")) {
		return broker.NoCut
	}
	return b.exploration.at(s)
}

func (b *Broker) restartIsDue() bool {
	return b.exploration != nil && b.exploration.restartIsDue.Load()
}

func (b *Broker) restartIfDue() {
	b.t.Helper()
	if b.restartIsDue() {
		b.exploration.restartIsDue.Store(false)
		if b.server.running() != nil {
			b.Restart()
		}
	}
}
