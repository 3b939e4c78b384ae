package jms

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/internal/framework/hook"
	"github.com/petrel/petrel/jms/driver"
)

// A broker's policy may raise a prefetch unannounced, so these only stop one
// that ignores the prefetch altogether from filling the memory.
const (
	maxExcessMessages = 1 << 16
	maxExcessBytes    = 256 << 20
)

// maxRedeliveries leaves a delivery's count room to rise.
const maxRedeliveries = 1 << 30

// subscription is a consumer's presence on one link, and its [driver.Sink]. The
// consumer's lock guards it.
type subscription struct {
	consumer *Consumer
	link     *link
	// handle is nil until the broker has accepted the subscription.
	handle  driver.Consumer
	dropped bool
	// extended is set if the broker is Petrel's, which stores retries.
	extended bool
	// lost is why the broker ended it before it had been accepted.
	lost error

	// first and last are the ends of the unsettled deliveries, in arrival order.
	first, last *delivery
	unsettled   int
	// finished and finishedBytes measure those that wait for a batched acknowledgement.
	finished, finishedBytes int
	// credited counts those for whose sake the window is one wider.
	credited int
	// window is the prefetch that the broker was last given, and widest the largest so far.
	window, widest int
	windowBytes    int64
	// extension mirrors how far Delivered acknowledgements have widened it.
	extension int
	// excessBytes measures the bodies that are buffered beyond the window.
	excessBytes      int
	pulling, browsed bool
	// drains counts the times that the broker has said it has no message.
	drains int

	// returns counts the retries that the broker has been asked to take, and has not answered.
	returns int
	// returningGroups are those that the broker has been asked to take back.
	returningGroups map[string]struct{}

	// headers are those of the latest delivery.
	headers *headers

	run  []*delivery
	tags []driver.Tag
}

func (s *subscription) alive() bool { return !s.dropped && s.handle != nil && !s.link.isLost() }

// usable is alive, except that a link which was given up by choice still
// carries acknowledgements until it is closed.
func (s *subscription) usable() bool { return !s.dropped && s.handle != nil }

func (s *subscription) Deliver(from *driver.Delivery) error {
	c := s.consumer
	d := &delivery{sub: s, tag: from.Tag, brokerSequence: from.BrokerSequence, count: int32(min(max(from.Redeliveries, 0), maxRedeliveries)) + 1}
	if from.Failures > 0 || from.Wait > 0 {
		d.history = &hook.History{Failures: min(from.Failures, maxRedeliveries), Due: c.conn.settings.clock.Now().Add(from.Wait)}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if s.dropped {
		return nil
	}
	d.fromDriver(from, s.headers)
	s.headers = d.headers
	if s.overflows(d) {
		return fmt.Errorf("%s: %w", c.from, driver.ErrOverflow)
	}
	d.prev = s.last
	if s.last == nil {
		s.first = d
	} else {
		s.last.next = d
	}
	s.last = d
	s.unsettled++
	s.pulling = false
	c.buffer.push(d)
	if c.bytes.observe(max(from.Size, d.size())) {
		s.resize()
	}
	c.conn.received.Add(1)
	c.changed.Broadcast()
	return nil
}

// overflows counts d toward what is buffered beyond the window, and reports whether that is too much.
func (s *subscription) overflows(d *delivery) bool {
	buffer := &s.consumer.buffer
	excess := buffer.count - s.widest
	if excess <= 0 {
		s.excessBytes = 0
		return false
	}
	s.excessBytes += d.size()
	return excess > maxExcessMessages || min(s.excessBytes, buffer.bytes) > maxExcessBytes
}

func (s *subscription) Drained() {
	c := s.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	s.pulling, s.browsed = false, c.settings.browser
	s.drains++
	c.changed.Broadcast()
}

func (s *subscription) PrefetchChanged(prefetch int) {
	c := s.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.dropped || prefetch < 0 || prefetch == s.window {
		return
	}
	c.prefetch = min(prefetch, maxPrefetch)
	s.window, s.widest = c.prefetch, max(s.widest, c.prefetch)
	c.changed.Broadcast()
}

func (s *subscription) Lost(err error) {
	c := s.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	err = fmt.Errorf("the broker ended the consumer of %s: %w", c.from, err)
	switch {
	case s.dropped:
	case s.handle == nil:
		s.lost = err
	case c.conn.settings.reconnect.enabled && !c.settings.browser:
		c.conn.report(err)
		c.renewLocked(s, err)
	default:
		c.stopLocked(err)
		c.renewLocked(s, err)
	}
}

func (s *subscription) pull(wait time.Duration) {
	if !s.pulling && s.alive() {
		s.pulling = true
		s.check(s.handle.Pull(wait))
	}
}

// check reports a failure of a call that nobody waits for.
func (s *subscription) check(err error) {
	if err := ignoreLost(err); err != nil {
		s.consumer.conn.report(fmt.Errorf("consumer of %s: %w", s.consumer.from, err))
	}
}

// attach subscribes on l.
func (c *Consumer) attach(ctx context.Context, l *link) error {
	c.mu.Lock()
	if l.isLost() {
		c.mu.Unlock()
		return l.err
	}
	if c.sub != nil {
		c.dropLocked(c.sub, ErrConnectionLost)
	}
	sub := &subscription{consumer: c, link: l, extended: driver.Extended(l.conn)}
	sub.window, sub.windowBytes = sub.wanted()
	sub.widest = sub.window
	c.sub = sub
	s := &c.settings
	spec := driver.ConsumerSpec{
		Destination: c.from.toDriver(), Prefetch: sub.window, WindowBytes: sub.windowBytes, Selector: s.selector, Durable: s.durable,
		Browser: s.browser, NoLocal: s.noLocal, Exclusive: s.exclusive, Retroactive: s.retroactive,
		Priority: int8(s.priority), PendingLimit: s.pendingLimit,
		DispatchAsync: s.dispatchAsync, OptimizeAcknowledge: c.batching == optimized,
	}
	c.mu.Unlock()

	handle, err := l.conn.Subscribe(ctx, spec, sub)

	c.mu.Lock()
	if err == nil && !sub.dropped && sub.lost == nil && c.life.Err() == nil {
		sub.handle, c.subErr = handle, nil
		sub.resize()
		c.changed.Broadcast()
		c.mu.Unlock()
		return nil
	}
	accepted := err == nil
	if accepted {
		err = errors.Join(sub.lost, c.stoppedErr())
		if err == nil {
			err = ErrConnectionLost
		}
	}
	c.dropLocked(sub, err)
	c.mu.Unlock()
	if accepted {
		closing, cancel := c.conn.closeContext()
		defer cancel()
		sub.check(handle.Close(closing, nil))
	}
	return err
}

// dropLocked lets go of a subscription, and returns the last of its unsettled
// deliveries that the program saw.
func (c *Consumer) dropLocked(sub *subscription, cause error) (lastSeen driver.Tag) {
	if sub.dropped {
		return nil
	}
	sub.flush(1)
	sub.dropped = true
	for d := sub.first; d != nil; {
		if d.seen {
			lastSeen = d.tag
		}
		next := d.next
		d.prev, d.next = nil, nil
		d = next
	}
	sub.first, sub.last = nil, nil
	c.sub, c.subErr = nil, cause
	if c.flusher != nil {
		c.flusher.Stop()
		c.flushDue = false
	}
	if !c.nonDurable {
		c.buffer.clear()
		c.cancelDelaysLocked()
	}
	if c.life.Err() == nil {
		c.audit.expectRepeats()
		if c.owner != nil {
			go c.owner.lost()
		}
	}
	c.changed.Broadcast()
	return lastSeen
}

// detach lets go of a link that was lost.
func (c *Consumer) detach(l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sub != nil && c.sub.link == l {
		c.dropLocked(c.sub, l.err)
	}
	if c.settings.browser {
		c.stopLocked(l.err)
	}
}

// restore subscribes on a new link. It fails only if the link does: a refusal
// holds up nobody else, and is tried again in the background.
func (c *Consumer) restore(ctx context.Context, l *link) error {
	if c.life.Err() != nil {
		return nil
	}
	err := c.attach(ctx, l)
	switch {
	case err == nil || c.life.Err() != nil:
		return nil
	case errors.Is(err, ErrConnectionLost) || ctx.Err() != nil:
		return err
	}
	c.conn.report(fmt.Errorf("restore the consumer of %s: %w", c.from, err))
	go c.resubscribe(l)
	return nil
}

// renewLocked replaces a subscription whose link is still good.
func (c *Consumer) renewLocked(sub *subscription, cause error) {
	lastSeen := c.dropLocked(sub, cause)
	go func() {
		ctx, cancel := c.conn.closeContext()
		defer cancel()
		if err := sub.handle.Close(ctx, lastSeen); err != nil {
			c.conn.log.Debug("the broker did not confirm the end of a consumer", "error", err)
		}
		c.resubscribe(sub.link)
	}()
}

// resubscribe keeps trying for as long as the consumer and l last.
func (c *Consumer) resubscribe(l *link) {
	pause := backOff{policy: c.conn.settings.reconnect.delays}
	for attempts := 1; pause.wait(c.life, l.done); attempts++ {
		err := c.attach(c.life, l)
		if err == nil {
			return
		}
		c.conn.logAttempt(attempts, err)
	}
}
