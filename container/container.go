// Package container runs handlers for the messages of a queue or topic.
//
// Make a handler with [Handle], [Reply] or [HandleBatch], give it to [New], and
// call [Container.Run]:
//
//	listener, err := container.New(factory, jms.Queue("orders"),
//		container.Handle(func(ctx context.Context, o Order) error { return ship(ctx, o) }),
//		container.Concurrency("3-10"))
//	...
//	err = listener.Run(ctx) // until ctx ends and the handlers have finished
//
// A [Container] adds workers under load and retires them when idle. They share
// one subscription and one buffer, so a new worker has work at once. A message
// is acknowledged only after its handler succeeds; one that keeps failing is
// retried with back-off and then dead-lettered with the cause.
package container

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/container/internal/flow"
	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/jms"
)

// probeWidth is how many untried messages one round of probing may start. Each
// costs a message only its first try, and finds the healthy ones behind bad ones.
const probeWidth = 32

// Container listens to one destination. Goroutines may share it.
type Container struct {
	settings
	factory *jms.ConnectionFactory
	clock   clock.Clock
	from    jms.Destination
	handler Handler
	share   share
	startup chan struct{} // tells Run that Start was called

	declared       declaration
	droppedReplies atomic.Uint64

	mu          sync.Mutex // also guards every subscription
	least, most int        // workers
	state       State      // as far as Run knows; see stateLocked
	cause       error      // of the state Recovering
	started     bool
	paused      bool
	pace        pace
	span        *span
	current     *subscription
	outage      flow.Breaker
	totals      Stats // only its counters
}

// span is the time from a start to a stop, across any number of recoveries.
type span struct {
	stop context.CancelFunc
	done chan struct{}
	err  error // set before done closes
}

// New checks the options against each other and against what the factory's
// protocol can do, and reports all the mistakes together. It does not connect.
func New(factory *jms.ConnectionFactory, from jms.Destination, handler Handler, opts ...Option) (*Container, error) {
	if factory == nil {
		return nil, fmt.Errorf("listener %s: %w: the factory is nil", from, jms.ErrInvalidOption)
	}
	h := describe(handler)
	s, err := newSettings(factory, from, h, opts)
	if err != nil {
		return nil, fmt.Errorf("listener %s: %w", s.name, err)
	}
	c := &Container{
		settings: s,
		factory:  factory,
		clock:    factory.Clock(),
		from:     from,
		handler:  chain(h.HandlerFunc, s.middleware),
		startup:  make(chan struct{}, 1),
		started:  s.autoStart,
	}
	c.outage = flow.Breaker{Threshold: s.breaker.Failures, Probe: s.breaker.Probe, MaxProbe: s.breaker.MaxProbe, Width: probeWidth}
	if s.consumer.Redelivery.MaxRedeliveries == 0 {
		c.outage.Width = 1 // every probe that fails is a dead letter
	}
	c.least, c.most = s.workerLimits()
	return c, nil
}

func chain(inner HandlerFunc, middleware []Middleware) Handler {
	if len(middleware) == 0 {
		return inner
	}
	var h Handler = HandlerFunc(func(ctx context.Context, d *Delivery) (err error) {
		defer catchPanic(&err)
		return inner(ctx, d)
	})
	for _, wrap := range slices.Backward(middleware) {
		h = wrap(h)
	}
	return h
}

// noteIdleOptimization says so if OptimizeAcknowledge was asked for in vain. New
// does not, since package wiring calls that twice for each listener.
func (c *Container) noteIdleOptimization(most int) {
	switch {
	case !c.consumer.OptimizeAcknowledge:
	case c.transacted:
		c.logger.Info("OptimizeAcknowledge has no effect: a transaction acknowledges as it commits")
	case c.consumer.PrefetchSet && c.consumer.Prefetch <= most:
		c.logger.Info("OptimizeAcknowledge has no effect under load: the prefetch has no room for finished messages",
			"prefetch", c.consumer.Prefetch, "maxConcurrentConsumers", most)
	}
}

// Name returns the container's name.
func (c *Container) Name() string { return c.name }

// Run listens until ctx ends. It then takes no more messages, lets running
// handlers finish with live contexts, gives back what it had prefetched, and
// returns nil. Handlers' contexts carry ctx's values.
//
// It fails if the first attempt to subscribe does, so that a wrong address is
// noticed; a failover: URL waits instead. Later losses are repaired by the
// [RecoveryPolicy]. After it returns, Run may be called again.
func (c *Container) Run(ctx context.Context) error {
	c.mu.Lock()
	if c.state != NotRunning {
		c.mu.Unlock()
		return fmt.Errorf("listener %s is already running", c.name)
	}
	c.state = Stopped
	most := c.most
	c.mu.Unlock()
	c.noteIdleOptimization(most)
	defer c.setState(NotRunning, nil)
	if watcher, ok := c.clock.(clock.Watcher); ok {
		defer watcher.Watch(c.idle)()
	}

	reached := false
	for ctx.Err() == nil {
		spanCtx, sp := c.beginSpan(ctx)
		if sp == nil {
			select {
			case <-c.startup:
			case <-ctx.Done():
			}
			continue
		}
		if err := c.listen(spanCtx, &reached); err != nil {
			sp.err = fmt.Errorf("listener %s: %w", c.name, err)
		}
		byStop := spanCtx.Err() != nil && ctx.Err() == nil
		c.endSpan(sp)
		if sp.err != nil && !byStop {
			return sp.err
		}
	}
	return nil
}

// beginSpan returns no span while the container is stopped.
func (c *Container) beginSpan(ctx context.Context) (context.Context, *span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started {
		return ctx, nil
	}
	ctx, stop := context.WithCancel(ctx)
	c.span, c.state = &span{stop: stop, done: make(chan struct{})}, Connecting
	return ctx, c.span
}

func (c *Container) endSpan(sp *span) {
	c.mu.Lock()
	c.span, c.state = nil, Stopped
	c.mu.Unlock()
	sp.stop()
	close(sp.done)
}

// listen keeps a subscription up until ctx ends. Reached records whether this
// Run has ever reached the broker.
func (c *Container) listen(ctx context.Context, reached *bool) error {
	delays := backoff.Policy{First: c.recovery.InitialDelay, Longest: c.recovery.MaxDelay, Jitter: 0.25}
	var waits, failures int // since the last subscription
	for {
		var s *subscription
		err := c.declared.during(ctx, func() (err error) {
			s, err = c.subscribe(ctx)
			return err
		})
		switch {
		case err == nil:
			*reached, waits, failures = true, 0, 0
			var unclean error
			err, unclean = s.serve(ctx)
			if ctx.Err() != nil {
				return unclean
			}
			c.mu.Lock()
			c.totals.Recoveries++
			c.mu.Unlock()
		case ctx.Err() != nil:
			return nil
		case !errors.Is(err, jms.ErrClientIDInUse):
			failures++
			if !*reached || isHopeless(err) {
				return err
			}
			if failures == c.recovery.MaxAttempts {
				return fmt.Errorf("gave up after %d attempts to subscribe again: %w", failures, err)
			}
		}

		waits++
		wait := delays.Delay(waits)
		if errors.Is(err, jms.ErrClientIDInUse) {
			*reached, failures = true, 0
			if c.setState(Standby, nil) {
				c.logger.Info("waiting as a standby, because the client id is in use", "clientID", c.clientID)
			}
		} else {
			c.setState(Recovering, err)
			c.report("not subscribed", Failure{Err: err, Attempt: failures + 1, RetryIn: wait})
		}
		if !backoff.Sleep(ctx, wait) {
			return nil
		}
	}
}

// isHopeless reports whether subscribing will go on failing until someone steps in.
func isHopeless(err error) bool {
	return slices.ContainsFunc([]error{
		jms.ErrLoginRefused, jms.ErrForbidden, jms.ErrInvalidSelector, jms.ErrInvalidOption, jms.ErrUnsupported, jms.ErrClosed,
	}, func(kind error) bool { return errors.Is(err, kind) })
}

func (c *Container) setState(state State, cause error) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed = c.state != state
	c.state, c.cause = state, cause
	return changed
}

// Stop drains and unsubscribes as the end of Run does, but leaves Run waiting
// for [Container.Start]. If ctx ends first, the drain goes on without the
// caller. A handler must not wait for it; it can call Pause.
func (c *Container) Stop(ctx context.Context) error {
	c.mu.Lock()
	c.started = false
	sp := c.span
	c.mu.Unlock()
	if sp == nil {
		return nil
	}
	sp.stop()
	select {
	case <-sp.done:
		return sp.err
	case <-ctx.Done():
		return fmt.Errorf("listener %s is still draining: %w", c.name, ctx.Err())
	}
}

// ShutdownTimeout returns how long a drain waits for running handlers.
func (c *Container) ShutdownTimeout() time.Duration { return c.shutdownTimeout }

// CutDrainShort ends a drain that is under way as the [ShutdownTimeout] would.
// It is for a program that has one deadline for stopping everything.
func (c *Container) CutDrainShort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.current; s != nil && s.intake.Err() != nil {
		s.cutShort()
	}
}

// Start has Run subscribe again after Stop, or for the first time after AutoStart(false).
func (c *Container) Start() {
	c.mu.Lock()
	c.started = true
	c.mu.Unlock()
	select {
	case c.startup <- struct{}{}:
	default:
	}
}

// SetConcurrency changes the least and most workers. It interrupts no handler.
func (c *Container) SetConcurrency(least, most int) error {
	if least < 1 || most < least {
		return fmt.Errorf("listener %s: %w: concurrency %d-%d is not a range that starts at 1 or more", c.name, jms.ErrInvalidOption, least, most)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.least, c.most = least, most
	if c.current != nil {
		return c.current.resize()
	}
	return nil
}
