package testbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/jms"
)

// Clock returns the clock of the broker and its factories, for code under test
// that keeps time of its own. It is real time plus all that was advanced.
func (b *Broker) Clock() clock.Clock { return b.clock }

// Now returns the time on [Broker.Clock].
func (b *Broker) Now() time.Time { return b.clock.Now() }

// Advance moves the clock forward. It stops at every schedule, expiry and retry
// on the way, and calls [Broker.Settle] before and after each, so one call plays
// a whole chain of retries.
func (b *Broker) Advance(d time.Duration) {
	b.t.Helper()
	b.control("Advance")
	if d < 0 {
		b.t.Fatalf("testbroker: Advance(%v): time cannot move back", d)
	}
	var rounding time.Duration
	settle := func() {
		b.t.Helper()
		b.Settle()
		rounding = min(rounding+roundingPerStop, maxRounding)
	}
	b.clock.Advance(d, settle)
	// A clock that keeps to whole milliseconds, as in synctest, has had nothing rounded.
	if now := b.Now(); !now.Equal(now.Truncate(time.Millisecond)) {
		b.clock.Advance(rounding, settle)
	}
}

// The broker rounds a retry's due time up to a whole millisecond, and then its
// timer. Advance makes up for that, or it would stop just short of a retry.
const (
	roundingPerStop = 2 * time.Millisecond
	maxRounding     = 200 * time.Millisecond
)

// Settle waits until nothing more will happen unless time passes: every message
// that can be delivered has been, every handler has returned, and the broker has
// all the acknowledgements and replies. Afterwards a test may assert that
// something did not happen.
//
// It also waits for an outbox to empty, if [Broker.Run] runs it or its application,
// except while the broker is stopped or a fault holds, delays or refuses sends.
func (b *Broker) Settle() {
	b.t.Helper()
	b.control("Settle")
	b.wait("everything to settle", b.unsettled)
}

var errMoving = errors.New("messages are still moving")

// unsettled says what is still under way. The first round trip brings every
// delivery to its client and the second brings every answer back, so if the
// broker made no progress meanwhile, nothing was in flight.
func (b *Broker) unsettled(ctx context.Context) error {
	running := b.server.running()
	if running == nil {
		return b.busy()
	}
	before := running.progress()
	if err := errors.Join(running.broker.Settle(ctx), b.ping(ctx), b.busy(), b.ping(ctx), running.broker.Settle(ctx)); err != nil {
		return err
	}
	for _, listener := range b.allListeners() {
		if listener.Stats().State == container.Recovering {
			return listener.Ready()
		}
	}
	if err := b.unsent(ctx); err != nil {
		return err
	}
	if running.progress() != before {
		return errMoving
	}
	return b.busy()
}

// progress differs between two moments if a message moved between them. Admin's
// Changed is too fine for that: on some protocols the round trip itself is a change.
type progress struct {
	totals                       broker.Totals
	scheduled, parked, consumers int
	dispatched                   uint64
}

func (i *instance) progress() progress {
	stats := i.Stats()
	p := progress{totals: stats.Totals, scheduled: stats.Scheduled, parked: stats.Parked}
	for _, d := range i.Destinations() {
		p.consumers += d.Consumers
		p.dispatched += d.Dispatched
	}
	return p
}

func (b *Broker) busy() error {
	if b.clock.Settled() {
		return nil
	}
	for _, listener := range b.allListeners() {
		if stats := listener.Stats(); stats.Active > 0 {
			return fmt.Errorf("listener %s has %d handlers that have not returned", listener.Name(), stats.Active)
		}
	}
	return errors.New("a listener is still at work")
}

func (b *Broker) ping(ctx context.Context) error {
	var errs []error
	for _, factory := range b.allFactories() {
		if err := factory.Ping(ctx); !errors.Is(err, jms.ErrClosed) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// WaitUntilHandled waits until every message in the destinations has been
// acknowledged or dead-lettered, and all has settled. With none given, it waits
// for each destination that has a consumer. It does not move the clock.
func (b *Broker) WaitUntilHandled(destinations ...jms.Destination) {
	b.t.Helper()
	unhandled := b.unhandled
	if b.server == nil {
		if len(destinations) == 0 || slices.ContainsFunc(destinations, jms.Destination.IsTopic) {
			b.control("WaitUntilHandled for anything but named queues")
		}
		unhandled = b.unhandledExternally
	}
	b.wait("all messages to be handled", func(ctx context.Context) error { return unhandled(ctx, destinations) })
}

func (b *Broker) unhandled(ctx context.Context, destinations []jms.Destination) error {
	running := b.server.running()
	if running == nil {
		return errStopped
	}
	before := running.progress()
	b.topics.collect()
	if err := b.unsettled(ctx); err != nil {
		return err
	}
	for _, d := range running.Destinations() {
		wanted := len(destinations) == 0 && d.Consumers > 0 ||
			slices.ContainsFunc(destinations, func(pattern jms.Destination) bool { return matches(pattern, d.Address) })
		if wanted && d.Messages > 0 {
			return fmt.Errorf("%s still holds %d, and has %d consumers; a long retry delay needs Advance", d.Address, d.Messages, d.Consumers)
		}
	}
	if running.progress() != before {
		return errMoving
	}
	return nil
}

func (b *Broker) unhandledExternally(ctx context.Context, queues []jms.Destination) error {
	if err := errors.Join(b.unsent(ctx), b.ping(ctx)); err != nil {
		return err
	}
	for _, queue := range queues {
		if left, err := b.browse(ctx, queue, 1); err != nil {
			return err
		} else if len(left) > 0 {
			return fmt.Errorf("%s is not empty", queue)
		}
	}
	return errors.Join(b.busy(), b.unsent(ctx), b.ping(ctx))
}

// WaitFor waits until condition is true. The description goes into the failure.
func (b *Broker) WaitFor(description string, condition func() bool) {
	b.t.Helper()
	b.wait(description, func(context.Context) error {
		if !condition() {
			return errors.New("it did not happen")
		}
		return nil
	})
}

// wait calls obstacle until it returns nil. Handlers and external brokers give
// no signal, so it asks again and again, less often as time goes by.
func (b *Broker) wait(what string, obstacle func(context.Context) error) {
	b.t.Helper()
	ctx, cancel := b.deadline()
	defer cancel()
	var reason error
	pauses := backoff.Policy{First: 10 * time.Microsecond, Longest: 20 * time.Millisecond}
	for asked := 1; ; asked++ {
		b.restartIfDue()
		err := obstacle(ctx)
		if err == nil && !b.restartIsDue() {
			return
		}
		if ctx.Err() != nil {
			b.t.Fatalf("testbroker: waited %v for %s: %v", b.timeout, what, cmp.Or(reason, err))
		}
		reason = err
		time.Sleep(pauses.Delay(asked))
	}
}
