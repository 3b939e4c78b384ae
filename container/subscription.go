package container

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/container/internal/flow"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

const (
	// maxPrefetch is the largest window that ActiveMQ accepts.
	maxPrefetch = 32767
	// fixedHeadroom is added to a default prefetch that the protocol cannot
	// change later, as room for messages that wait for a retry.
	fixedHeadroom = 16
	// cancelGrace is how long handlers get to return once they are cancelled.
	cancelGrace = time.Second
	// closeTimeout bounds the wait for the broker to confirm the last sends and acknowledgements.
	closeTimeout = 15 * time.Second
)

// ErrShutdownTimeout means that handlers were still running at the
// [ShutdownTimeout] and were cancelled. Their messages will be delivered again.
var ErrShutdownTimeout = errors.New("handlers were cancelled at the shutdown timeout")

// subscription is a container's consumer on one connection, with all that is
// lost when that is. The container's lock guards what follows wake.
type subscription struct {
	*Container
	conn       *jms.Connection
	disconnect func(context.Context) error
	session    *jms.Session
	source     *jms.Consumer
	sender     *template.Template // for dead letters, and for replies unless there is a ReplyTemplate

	// intake ends when the container stops, or with the cause when the subscription is lost.
	intake         context.Context
	lose           context.CancelCauseFunc
	handlers       context.Context
	cancelHandlers context.CancelFunc
	drained        chan struct{}
	retiring       sync.WaitGroup
	polls          bool // whether a message can be taken with the lock held
	adapts         bool // whether the prefetch follows the window

	wake       sync.Cond
	draining   bool
	goroutines int
	sleepers   int
	waking     bool // a goroutine is on its way to look for work
	receiving  bool // a goroutine is waiting in Receive
	received   uint64

	backlog  flow.Backlog[held]
	delayed  map[*alarm]struct{} // one for each job that waits for its retry
	outage   flow.Breaker
	lastErr  error
	window   flow.Window
	prefetch int
	batchDue bool

	active    int
	free      []*worker // the most recently used last
	idleTicks int

	probeAlarm, batchAlarm, idleAlarm alarm
}

// held is a message that the container has taken from the consumer.
type held struct {
	message *jms.Message
	// verdict, once set, is why the message is to be dead-lettered with no further attempt.
	verdict error
	// reported is whether the error handler has been told of the verdict.
	reported bool
	// excused counts the failures that were put down to an outage.
	excused int
}

type job = flow.Job[held]

func (c *Container) subscribe(ctx context.Context) (_ *subscription, err error) {
	s := &subscription{
		Container: c,
		drained:   make(chan struct{}),
		delayed:   map[*alarm]struct{}{},
		outage:    flow.Breaker{Threshold: c.breaker.Failures, Probe: c.breaker.Probe, MaxProbe: c.breaker.MaxProbe},
		adapts:    c.sizesPrefetch() && c.factory.Capabilities().Has(jms.PrefetchChanges),
	}
	s.wake.L = &c.mu
	c.mu.Lock()
	s.prefetch = s.startingPrefetch()
	c.mu.Unlock()
	s.polls = s.prefetch > 0 && c.keyOf == nil

	if s.sender, err = template.New(c.factory); err != nil {
		return nil, err
	}
	if s.conn, s.disconnect, err = connect(ctx, c.factory, c.clientID); err != nil {
		return nil, err
	}
	if s.session, err = s.conn.NewSession(jms.IndividualAcknowledge); err == nil {
		opts := append(slices.Clone(c.consumerOpts), jms.Prefetch(s.prefetch), jms.StrictPrefetch(true))
		if s.source, err = s.session.NewConsumer(ctx, c.from, opts...); err == nil {
			return s, nil
		}
		_ = s.session.Close() // the refusal is the error to report
	}
	_ = s.disconnect(ctx)
	return nil, err
}

// volatile reports whether the subscription, and all that it holds, ends with its consumer.
func (c *Container) volatile() bool { return c.from.IsTopic() && c.consumer.Durable == "" }

// sizesPrefetch reports whether the container chooses the prefetch. A volatile
// subscription keeps the client's: no other process could take its backlog, and
// a broker may trim what waits beyond the prefetch, as ActiveMQ does as shipped.
func (c *Container) sizesPrefetch() bool { return !c.consumer.PrefetchSet && !c.volatile() }

// startingPrefetch is just enough to keep every worker busy, if the container chooses it.
func (s *subscription) startingPrefetch() int {
	if !s.sizesPrefetch() {
		return s.consumer.Prefetch
	}
	n := 2 * min(s.most, maxPrefetch) * min(s.batchSize, maxPrefetch)
	if s.consumer.OptimizeAcknowledge && !s.transacted {
		n *= 2 // up to two thirds of the window are finished but not yet acknowledged
	}
	if !s.adapts {
		n += fixedHeadroom
	}
	return min(n, maxPrefetch)
}

// serve handles messages until ctx ends or the subscription is lost, and then
// cleans up. It returns why it ended, and what went wrong in ending.
func (s *subscription) serve(ctx context.Context) (reason, unclean error) {
	s.intake, s.lose = context.WithCancelCause(ctx)
	s.handlers, s.cancelHandlers = context.WithCancel(context.WithoutCancel(ctx))
	defer s.cancelHandlers()

	s.mu.Lock()
	s.current, s.state, s.cause = s, Running, nil
	if err := s.resize(); err != nil {
		s.logger.Warn("the concurrency changed while connecting", "error", err)
	}
	s.mu.Unlock()
	s.logger.Debug("subscribed", "destination", s.from)

	select {
	case <-s.intake.Done():
	case <-s.conn.Done():
		s.lose(s.conn.Err())
	}
	reason = context.Cause(s.intake)
	if ctx.Err() != nil {
		s.setState(Stopping, nil)
	} else {
		s.setState(Recovering, reason)
	}
	return reason, errors.Join(s.drain(), s.close())
}

// drain starts nothing more, and waits for what is running.
func (s *subscription) drain() error {
	s.mu.Lock()
	s.draining = true
	for a := range s.delayed {
		a.stop()
	}
	s.probeAlarm.stop()
	s.batchAlarm.stop()
	s.idleAlarm.stop()
	s.wake.Broadcast()
	if s.goroutines == 0 {
		close(s.drained)
	}
	s.mu.Unlock()

	if s.awaitDrained(s.shutdownTimeout) {
		return nil
	}
	s.mu.Lock()
	running := s.active
	s.mu.Unlock()
	s.cancelHandlers()
	if !s.awaitDrained(cancelGrace) {
		s.logger.Error("handlers ignore their context, and are left running")
	}
	if running == 0 {
		return nil
	}
	return fmt.Errorf("%w: %d still ran after %v", ErrShutdownTimeout, running, s.shutdownTimeout)
}

func (s *subscription) awaitDrained(limit time.Duration) bool {
	select {
	case <-s.drained:
		return true
	case <-time.After(limit):
		return false
	}
}

// close sends the last replies and acknowledgements, and gives back the rest.
func (s *subscription) close() error {
	s.mu.Lock()
	s.retireWhile(func(*worker) bool { return true })
	s.current = nil
	unstarted := s.backlog.Drain()
	var dropped int
	if s.volatile() {
		dropped = len(unstarted) + len(s.delayed) + s.source.Stats().Buffered
	}
	s.totals.Dropped += uint64(dropped)
	s.mu.Unlock()
	if dropped > 0 {
		s.logger.Warn("dropped the messages that a subscription which is not durable had waiting", "count", dropped)
	}

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	wasUp := s.conn.State() == jms.Connected
	giveBack(unstarted)
	s.retiring.Wait()
	if err := s.sender.Flush(ctx); err != nil {
		s.logger.Warn("replies that were sent without waiting may not have arrived", "error", err)
	}
	err := errors.Join(s.sender.Close(), s.source.Close(), s.session.Close(), s.disconnect(ctx))
	if !wasUp {
		return nil // the loss has been reported, and these are its echoes
	}
	return err
}

// giveBack keeps the broker from counting a delivery that no handler saw.
func giveBack(jobs []job) {
	for _, j := range jobs {
		if !j.Tried {
			j.Message.message.Release()
		}
	}
}

// alarm is a timer on the factory's clock whose function runs under the
// container's lock, and never after stop.
type alarm struct {
	timer clock.Timer
	round uint64
}

func (a *alarm) isSet() bool { return a.timer != nil }

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
		a.round++
	}
}

// set replaces whatever a was set to. After ring, any work that it made possible is started.
func (s *subscription) set(a *alarm, d time.Duration, ring func()) {
	a.stop()
	if s.draining {
		return
	}
	round := a.round
	a.timer = s.clock.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if a.round == round {
			a.timer = nil
			a.round++
			ring()
			s.recruit()
		}
	})
}
