package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/internal/ctxsync"
	"github.com/petrel/petrel/jms/driver"
)

// longestPull bounds one request to the broker, so that a Receive which is
// cancelled does not leave a claim on the next message for long.
const longestPull = time.Second

// Consumer receives messages from one destination. Goroutines may share one,
// and each message goes to just one of them.
type Consumer struct {
	session  *Session
	conn     *Connection
	number   int64
	from     Destination
	settings consumerSettings
	batching batching
	// nonDurable marks a subscriber whose messages the broker never sends again,
	// so those in hand stay good after a reconnect.
	nonDurable bool
	// life ends, with the reason as its cause, when the consumer stops.
	life   context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	changed ctxsync.Cond
	// sub is nil while there is no subscription at the broker, and subErr says why.
	sub      *subscription
	subErr   error
	prefetch int
	bytes    byteWindow
	buffer   buffer
	// owner, if there is one, settles the messages and applies the redelivery policy.
	owner *owner
	// pauses counts the redelivery delays that hold up the whole consumer.
	pauses    int
	timers    map[*delay]struct{}
	flusher   *time.Timer
	flushDue  bool
	audit     audit
	delivered uint64
	// handling counts the calls of Listen that are in their handler.
	handling int
}

// ConsumerStats is a consumer's state at one instant.
type ConsumerStats struct {
	// Buffered is how many messages could be received without waiting.
	Buffered int
	// Delivered is how many have been handed out, redeliveries included.
	Delivered uint64
}

var errConsumerClosed = fmt.Errorf("the consumer is %w", ErrClosed)

// NewConsumer subscribes to d. The broker starts to fill the prefetch at once.
func (s *Session) NewConsumer(ctx context.Context, d Destination, opts ...ConsumerOption) (*Consumer, error) {
	settings, err := s.conn.factory.consumerSettings(s.conn.settings.consumer, d, opts)
	if err != nil {
		return nil, err
	}
	return s.subscribe(ctx, d, settings)
}

func (s *Session) subscribe(ctx context.Context, d Destination, settings consumerSettings) (*Consumer, error) {
	conn := s.conn
	if settings.durable != "" {
		if err := conn.requireClientID(); err != nil {
			return nil, err
		}
	}
	c := &Consumer{session: s, conn: conn, number: conn.serial.Add(1), from: d, settings: settings}
	c.nonDurable = settings.durable == "" && d.IsTopic() && !d.mixed()
	c.prefetch, _ = settings.prefetch(d)
	c.batching = c.chooseBatching()
	if settings.optimizeAcknowledge && c.batching == immediate {
		conn.factory.idleOptimization.Do(func() {
			conn.log.Info("OptimizeAcknowledge has no effect in a session that acknowledges or commits for all its messages", "mode", s.mode)
		})
	}
	c.buffer.init(settings.sortByPriority)
	if conn.settings.reconnect.enabled && conn.settings.checkForDuplicates && !c.nonDurable && !settings.browser {
		c.audit.depth = conn.settings.auditDepth
	}
	c.life, c.cancel = context.WithCancelCause(context.Background())
	err := conn.do(ctx, func(l *link) error {
		if err := c.attach(ctx, l); err != nil {
			return err
		}
		return conn.register(l, func() { conn.consumers[c] = struct{}{} })
	})
	if err != nil {
		c.stop(err)
		return nil, fmt.Errorf("subscribe to %s: %w", d, err)
	}
	if err := s.adopt(c); err != nil {
		return nil, err
	}
	return c, nil
}

// Receive waits for the next message, through any reconnect. If ctx ends first
// it returns ctx's error, and no message is lost.
func (c *Consumer) Receive(ctx context.Context) (*Message, error) { return c.receive(ctx, false) }

// TryReceive returns a prefetched message, or [ErrNoMessage]. With prefetch 0
// it asks the broker once.
func (c *Consumer) TryReceive(ctx context.Context) (*Message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for asked := false; ; asked = true {
		if err := cmp.Or(ctx.Err(), c.stoppedErr()); err != nil {
			return nil, err
		}
		if m := c.takeLocked(false); m != nil {
			return m, nil
		}
		sub := c.sub
		if sub == nil || c.prefetch > 0 || c.pauses > 0 || asked && !sub.pulling {
			c.widenLocked()
			return nil, ErrNoMessage
		}
		sub.pull(0)
		if err := c.changed.Wait(ctx, &c.mu); err != nil {
			return nil, err
		}
	}
}

// Poll returns a prefetched message, or nil. It never waits or asks the broker.
func (c *Consumer) Poll() *Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil
	}
	m := c.takeLocked(false)
	if m == nil {
		c.widenLocked()
	}
	return m
}

// Messages yields what Receive returns, up to and including its first error.
func (c *Consumer) Messages(ctx context.Context) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for {
			m, err := c.Receive(ctx)
			if !yield(m, err) || err != nil {
				return
			}
		}
	}
}

var errBrowsed = errors.New("the browse is complete")

// receive leaves even an automatic acknowledgement to a listener.
func (c *Consumer) receive(ctx context.Context, listener bool) (*Message, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if err := c.stoppedErr(); err != nil {
			return nil, err
		}
		if m := c.takeLocked(listener); m != nil {
			return m, nil
		}
		if sub := c.sub; sub != nil && c.pauses == 0 {
			if sub.browsed && sub.handle != nil {
				return nil, errBrowsed
			}
			if c.prefetch == 0 {
				sub.pull(pullWait(ctx))
			}
			c.widenLocked()
		}
		if err := c.changed.Wait(ctx, &c.mu); err != nil {
			return nil, err
		}
	}
}

func pullWait(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(max(time.Until(deadline), time.Millisecond), longestPull)
	}
	return longestPull
}

func (c *Consumer) stoppedErr() error {
	if c.life.Err() == nil {
		return nil
	}
	return context.Cause(c.life)
}

// takeLocked hands out the next message that is still worth having.
func (c *Consumer) takeLocked(listener bool) *Message {
	if c.sub != nil && c.sub.handle == nil {
		return nil
	}
	for c.pauses == 0 {
		d := c.buffer.pop()
		if d == nil {
			return nil
		}
		if c.staleLocked(d) || c.skipLocked(d) || c.resumeRetryLocked(d, listener) {
			continue
		}
		c.delivered++
		if listener {
			c.handling++
		}
		return c.handOutLocked(d, listener)
	}
	return nil
}

// skipLocked settles a delivery that the program should not see.
func (c *Consumer) skipLocked(d *delivery) bool {
	expiration := d.expiration()
	_, returning := d.sub.returningGroups[d.group()]
	switch {
	case returning:
		return false // the broker may have taken it back, and then it must not be acknowledged
	case c.settings.checkExpiry && !expiration.IsZero() && c.conn.settings.clock.Now().After(expiration):
		c.conn.expired.Add(1)
		if c.settings.browser {
			c.consumeLocked(d)
		} else {
			d.sub.settle(driver.Ack{Kind: driver.Expired}, d)
		}
	case c.audit.isRepeat(d):
		c.conn.duplicates.Add(1)
		c.consumeLocked(d)
	case c.session.mode != IndividualAcknowledge && !c.settings.browser && d.tooLarge():
		// These modes would acknowledge it along with the rest, and its content would be lost.
		cause := d.body.others().err
		c.conn.log.Warn("giving up on a message", "destination", c.from, "message", d.id, "error", cause)
		c.giveUpLocked(d, cause, Destination{})
	default:
		return false
	}
	return true
}

func (c *Consumer) handOutLocked(d *delivery, listener bool) *Message {
	d.state, d.seen = handedOut, true
	d.expand()
	mode := c.session.mode
	d.automatic = !listener && (mode == AutoAcknowledge || mode == DupsOKAcknowledge)
	m := d.message(d.automatic)
	m.delivery = d
	if d.automatic {
		c.consumeLocked(d)
	} else if mode == ClientAcknowledge || mode == Transacted {
		c.session.addReceived(d)
	}
	return m
}

// Stats returns the consumer's counters.
func (c *Consumer) Stats() ConsumerStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := ConsumerStats{Delivered: c.delivered}
	if c.pauses == 0 {
		stats.Buffered = c.buffer.count
	}
	return stats
}

// Prefetch returns the figure in force, which a broker's policy may have changed.
func (c *Consumer) Prefetch() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.prefetch
}

// setPrefetch changes the prefetch without waiting for the broker. Messages
// that have already arrived stay.
func (c *Consumer) setPrefetch(n int) error {
	if err := cmp.Or(require(n >= 1, "Prefetch", n, "1 or more"), c.conn.factory.require(PrefetchChanges), c.stoppedErr()); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.prefetch == 0 {
		return fmt.Errorf("%w: a consumer with prefetch 0 cannot be given another", ErrInvalidOption)
	}
	c.prefetch = min(n, maxPrefetch)
	if c.sub != nil {
		c.sub.resize()
		c.sub.flushIfDue()
	}
	return nil
}

// Err is nil while the consumer is subscribed. Otherwise it says why not: the
// consumer is closed, or is waiting to be restored.
func (c *Consumer) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.stoppedErr(); err != nil || c.sub == nil {
		return cmp.Or(err, c.subErr)
	}
	if c.sub.link.isLost() {
		return c.sub.link.err
	}
	return c.subErr
}

// Close sends pending acknowledgements and gives the broker back the rest.
// Messages that were never handed out keep their delivery count. If the
// session's transaction holds messages, that waits for its outcome.
func (c *Consumer) Close() error {
	ctx, cancel := c.conn.closeContext()
	defer cancel()
	return c.close(ctx)
}

func (c *Consumer) close(ctx context.Context) error {
	c.stop(errConsumerClosed)
	c.session.disown(c)
	if c.session.postponeClose(c) {
		return nil
	}
	return c.leave(ctx)
}

// stop ends all handing out.
func (c *Consumer) stop(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopLocked(cause)
}

func (c *Consumer) stopLocked(cause error) {
	c.cancel(cause)
	c.cancelDelaysLocked()
	c.changed.Broadcast()
}

// leave ends the subscription of a consumer that has stopped.
func (c *Consumer) leave(ctx context.Context) error {
	c.mu.Lock()
	sub := c.sub
	var handle driver.Consumer
	var lastSeen driver.Tag
	if sub != nil {
		if sub.alive() {
			handle = sub.handle
		}
		lastSeen = c.dropLocked(sub, errConsumerClosed)
	}
	c.buffer.clear()
	c.mu.Unlock()

	c.conn.mu.Lock()
	delete(c.conn.consumers, c)
	c.conn.mu.Unlock()
	if handle == nil {
		return nil
	}
	if err := ignoreLost(handle.Close(ctx, lastSeen)); err != nil {
		return fmt.Errorf("close the consumer of %s: %w", c.from, err)
	}
	return nil
}

// delay is a redelivery that waits on the connection's clock.
type delay struct{ timer clock.Timer }

// afterLocked calls f with the lock held, unless the delay is cancelled first.
func (c *Consumer) afterLocked(d time.Duration, f func()) {
	if c.timers == nil {
		c.timers = map[*delay]struct{}{}
	}
	waiting := &delay{}
	c.timers[waiting] = struct{}{}
	waiting.timer = c.conn.settings.clock.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if _, wanted := c.timers[waiting]; wanted {
			delete(c.timers, waiting)
			f()
			c.changed.Broadcast()
		}
	})
}

func (c *Consumer) cancelDelaysLocked() {
	for waiting := range c.timers {
		waiting.timer.Stop()
	}
	c.timers, c.pauses = nil, 0
}
