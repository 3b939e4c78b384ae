package container

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/petrel/petrel/container/internal/flow"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

const (
	// cancelGrace is how long handlers get to return once they are cancelled.
	cancelGrace = time.Second
	// closeTimeout bounds the wait for the broker to confirm the last sends and acknowledgements.
	closeTimeout = 15 * time.Second
)

// ErrShutdownTimeout means that handlers were still running at the
// [ShutdownTimeout] and were cancelled. Their messages will be delivered again.
var ErrShutdownTimeout = errors.New("handlers were cancelled at the shutdown timeout")

// subscription is a container's consumer on one connection, with all that is
// lost when that is. It decides what runs when, and its runner does the work.
type subscription struct {
	c      *Container
	feed   *feed
	runner runner
	// intake ends when the container stops, or with the cause when the subscription is lost.
	intake context.Context
	lose   context.CancelCauseFunc
	// drainLimit ends when a drain is to wait no longer.
	drainLimit context.Context
	cutShort   context.CancelFunc
	polls      bool // whether a message can be taken with the lock held

	// The container's lock guards the rest.
	goroutines goroutines
	pool       pool
	prefetch   prefetcher
	backlog    flow.Backlog[task]
	replies    replyQueue
	received   uint64
	batchDue   bool
	timers     timers
}

// goroutines counts a subscription's goroutines.
type goroutines struct {
	wake       sync.Cond
	size, idle int
	waking     bool // a goroutine is on its way to look for work
	receiving  bool // a goroutine is waiting in Receive
	draining   bool
	drained    chan struct{} // closed when the last has left during a drain
}

// task is a message that the container has taken from the consumer.
type task struct {
	message *jms.Message
	id      string        // the message's, where no handler can change it
	since   time.Duration // when it was taken or last started, from the epoch
	decoded *decoded      // by OrderBy, for the first try
	reply   *reply        // if not nil, the handler has succeeded and only this is left to do
	// cause, on a job that skips the handler, is why the message is to be dead-lettered.
	cause error
	// postponement, on such a job with no cause, is how long it is to wait at the broker.
	postponement time.Duration
	// started is whether a handler has had it, and reported whether the error handler has had the cause.
	started, reported bool
}

type job = flow.Job[task]

func (c *Container) subscribe(ctx context.Context) (_ *subscription, err error) {
	s := &subscription{c: c}
	s.goroutines.wake.L, s.goroutines.drained, s.replies.emptied.L = &c.mu, make(chan struct{}), &c.mu
	p := &s.prefetch
	s.feed, err = c.openFeed(ctx, func() int {
		c.mu.Lock()
		defer c.mu.Unlock()
		p.onDemand = c.pullsByWindow()
		if p.onDemand || !c.pulls() {
			p.size = c.startingPrefetch()
		}
		return p.size
	}, s.abandonStale)
	if err != nil {
		return nil, err
	}
	p.feed, p.changes = s.feed, p.size > 0 && c.factory.Capabilities().Has(jms.PrefetchChanges)
	p.adapts, s.polls = p.changes && c.sizesPrefetch(), p.size > 0 && c.keyOf == nil
	return s, nil
}

// serve handles messages until ctx ends or the subscription is lost, and then
// cleans up. It returns why it ended, and what went wrong in ending.
func (s *subscription) serve(ctx context.Context) (reason, unclean error) {
	c := s.c
	s.intake, s.lose = context.WithCancelCause(ctx)
	s.drainLimit, s.cutShort = context.WithCancel(context.Background())
	defer s.cutShort()
	handlers, cancelHandlers := context.WithCancel(pprof.WithLabels(context.WithoutCancel(ctx),
		pprof.Labels("petrel.listener", c.name, "petrel.destination", c.from.String())))
	defer cancelHandlers()
	s.runner = runner{c: c, feed: s.feed, intake: s.intake, handlers: handlers, awaitReplies: s.awaitReplies}

	c.mu.Lock()
	c.current, c.state, c.cause = s, Running, nil
	s.keepPace()
	if err := s.resize(); err != nil {
		c.logger.Warn("the concurrency changed while connecting", "error", err)
	}
	s.watchOutage()
	c.mu.Unlock()
	c.logger.Debug("subscribed", "destination", c.from)

	select {
	case <-s.intake.Done():
	case <-s.feed.conn.Done():
		s.lose(s.feed.conn.Err())
	}
	reason = context.Cause(s.intake)
	if ctx.Err() != nil {
		c.setState(Stopping, nil)
	} else {
		c.setState(Recovering, reason)
	}
	return reason, errors.Join(s.drain(cancelHandlers), s.close())
}

// drain starts nothing more, and waits for what is running.
func (s *subscription) drain(cancelHandlers func()) error {
	c := s.c
	c.mu.Lock()
	s.goroutines.draining = true
	s.timers.stop()
	s.startReplies()
	s.goroutines.wake.Broadcast()
	if s.goroutines.size == 0 {
		close(s.goroutines.drained)
	}
	c.mu.Unlock()

	began := time.Now()
	if s.awaitDrained(s.drainLimit, c.shutdownTimeout) {
		return nil
	}
	waited := min(time.Since(began).Round(time.Millisecond), c.shutdownTimeout)
	c.mu.Lock()
	running := s.pool.active() + len(s.replies.jobs)
	c.mu.Unlock()
	cancelHandlers()
	if !s.awaitDrained(context.Background(), cancelGrace) {
		c.logger.Error("handlers ignore their context, and are left running")
	}
	if running == 0 {
		return nil
	}
	return fmt.Errorf("%w: %d still ran after %v", ErrShutdownTimeout, running, waited)
}

func (s *subscription) awaitDrained(ctx context.Context, limit time.Duration) bool {
	select {
	case <-s.goroutines.drained:
		return true
	case <-ctx.Done():
		return false
	case <-time.After(limit):
		return false
	}
}

// close gives up what has not been handled, and unsubscribes.
func (s *subscription) close() error {
	c := s.c
	c.mu.Lock()
	if !s.replies.sending {
		s.pool.retire(&s.replies.worker)
	}
	s.pool.close()
	c.current = nil
	left := s.backlog.Drain()
	var dropped int
	if c.nonDurable() {
		dropped = len(left) + s.feed.source.Stats().Buffered
	}
	c.totals.Dropped += uint64(dropped)
	c.mu.Unlock()
	if dropped > 0 {
		c.logger.Warn("dropped the messages that a subscription which is not durable had waiting", "count", dropped)
	}
	giveBack(left)
	s.pool.retiring.Wait()
	return s.feed.close(c.logger)
}

// giveBack keeps the broker from counting a delivery that no handler saw.
func giveBack(jobs []job) {
	for _, j := range jobs {
		if !j.Message.started {
			framework.Release(j.Message.message)
		}
	}
}
