package testbroker

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/jms"
)

// DropConnections cuts the connections of all the code under test, as a failing
// network would. Unacknowledged messages are delivered again.
func (b *Broker) DropConnections() {
	b.t.Helper()
	b.needRunning("DropConnections").broker.DropConnections(privateConnector)
	b.noticeLoss()
}

// noticeLoss returns once the factories know which of their connections are dead.
func (b *Broker) noticeLoss() {
	ctx, cancel := b.deadline()
	defer cancel()
	_ = b.ping(ctx) // its failure is the notice
}

// Stop takes the broker down until [Broker.Restart].
func (b *Broker) Stop() {
	b.t.Helper()
	b.needRunning("Stop")
	ctx, cancel := b.deadline()
	defer cancel()
	b.must("Stop", errors.Join(b.topics.catchUp(ctx), b.server.stop()))
	b.topics.disconnect()
	b.noticeLoss()
}

// Restart stops the broker if it is running, and starts it again at the same
// addresses. As after a real restart, it has its persistent messages, schedules
// and durable subscriptions, and nothing else.
func (b *Broker) Restart() {
	b.t.Helper()
	b.control("Restart")
	if b.server.running() != nil {
		b.Stop()
	}
	b.makeOwnClient()
	b.must("Restart", b.server.start(b.subscribeAll))
}

func (b *Broker) needRunning(what string) *instance {
	b.t.Helper()
	b.control(what)
	running := b.server.running()
	if running == nil {
		b.must(what, errStopped)
	}
	return running
}

var errRefused = errors.New("the test broker was told to refuse this send")

// RefuseSends fails every send to d until lift is called. Here and in the other
// faults d may have wildcards, and [Broker.Send] is affected like any client.
func (b *Broker) RefuseSends(d jms.Destination) (lift func()) {
	b.t.Helper()
	return b.inject("RefuseSends", &fault{to: d, verdict: func(*broker.Message) error { return errRefused }})
}

// HoldSends keeps sends to d waiting, neither stored nor confirmed, until
// release is called. In a transaction it is the commit that waits.
func (b *Broker) HoldSends(d jms.Destination) (release func()) {
	b.t.Helper()
	return b.inject("HoldSends", &fault{to: d, verdict: func(*broker.Message) error { return broker.ErrHold }})
}

// DelaySends holds each send to d for a time on the broker's clock, until lift
// is called. One producer's sends wait in turn.
func (b *Broker) DelaySends(d jms.Destination, delay time.Duration) (lift func()) {
	b.t.Helper()
	due := map[string]time.Time{}
	return b.inject("DelaySends", &fault{to: d, verdict: func(m *broker.Message) error {
		id := m.ID.String()
		if _, seen := due[id]; !seen {
			due[id] = b.clock.Now().Add(delay)
			b.clock.AfterFunc(delay, b.applyFaults)
		}
		if b.clock.Now().Before(due[id]) {
			return broker.ErrHold
		}
		return nil
	}})
}

// LoseConfirmation makes the broker accept the next send to d, or commit its
// transaction, and then cut the connection instead of answering. The sender
// cannot know the outcome.
func (b *Broker) LoseConfirmation(d jms.Destination) {
	b.t.Helper()
	var spent atomic.Bool
	b.inject("LoseConfirmation", &fault{to: d, passing: true, verdict: func(*broker.Message) error {
		if spent.Swap(true) {
			return nil
		}
		return broker.ErrLoseConfirmation
	}})
}

// FillStore makes the broker act as if its disk were full until free is called:
// persistent sends wait, or fail if its limits say so, and consumers carry on.
func (b *Broker) FillStore() (free func()) {
	b.t.Helper()
	return b.inject("FillStore", &fault{fillsStore: true})
}

// fault is one injected fault. The broker calls verdict for one message at a time.
type fault struct {
	to         jms.Destination
	verdict    func(*broker.Message) error
	fillsStore bool
	// passing marks a fault that a send gets past by being tried again.
	passing bool
}

// faults outlive a restart.
type faults struct {
	mu     sync.Mutex
	active []*fault
}

func (f *faults) stopSends() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.active, func(f *fault) bool { return !f.passing })
}

func (b *Broker) inject(what string, f *fault) (lift func()) {
	b.t.Helper()
	b.control(what)
	b.changeFaults(func(active []*fault) []*fault { return append(active, f) })
	return func() {
		b.changeFaults(func(active []*fault) []*fault {
			return slices.DeleteFunc(active, func(other *fault) bool { return other == f })
		})
	}
}

func (b *Broker) liftFaults()  { b.changeFaults(func([]*fault) []*fault { return nil }) }
func (b *Broker) applyFaults() { b.changeFaults(func(active []*fault) []*fault { return active }) }

// changeFaults also has the broker try again the sends that it holds.
func (b *Broker) changeFaults(change func([]*fault) []*fault) {
	if b.server == nil {
		return
	}
	b.faults.mu.Lock()
	defer b.faults.mu.Unlock()
	active := change(slices.Clone(b.faults.active))
	b.faults.active = active
	running := b.server.running()
	if running == nil {
		return
	}
	var atStep func(broker.Step) broker.Cut
	if b.exploration != nil {
		atStep = b.exploredStep
	}
	running.SetFaults(broker.Faults{
		AtStep:    atStep,
		StoreFull: slices.ContainsFunc(active, func(f *fault) bool { return f.fillsStore }),
		BeforeSend: func(m *broker.Message) error {
			for _, f := range active {
				if f.verdict != nil && matches(f.to, m.Destination) {
					if err := f.verdict(m); err != nil {
						return err
					}
				}
			}
			return nil
		},
	})
}

func addressOf(d jms.Destination) address.Address {
	qualified, _, _ := strings.Cut(d.String(), "?")
	return address.Parse(qualified, address.KindQueue)
}

// matches reports whether pattern, which may be a wildcard or a composite, covers any part of a.
func matches(pattern jms.Destination, a address.Address) bool {
	return slices.ContainsFunc(addressOf(pattern).Parts(), func(part address.Address) bool {
		return slices.ContainsFunc(a.Parts(), part.Matches)
	})
}
