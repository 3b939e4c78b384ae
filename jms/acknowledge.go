package jms

import (
	"slices"
	"time"

	"github.com/petrel/petrel/jms/driver"
)

// batching is when a consumer tells the broker what it has consumed.
type batching uint8

const (
	// immediate sends each acknowledgement as it is made.
	immediate batching = iota
	// lazy waits while more messages are ready, so a burst costs one frame.
	lazy
	// optimized waits for most of the prefetch, or for the timer.
	optimized
)

// A batch stays small because the broker holds its messages in memory. Whatever
// the prefetch, ActiveMQ pages in no more of a backlog while a page of 200 is
// unacknowledged, so a larger optimized batch would fill only by its timer.
const (
	maxLazyMessages      = 512
	maxOptimizedMessages = 128
	maxBatchBytes        = 1 << 20
)

func (c *Consumer) chooseBatching() batching {
	mode := c.session.mode
	switch {
	case mode == ClientAcknowledge || mode == Transacted:
		return immediate
	case c.settings.optimizeAcknowledge && !c.settings.browser:
		return optimized
	case mode == DupsOKAcknowledge || c.settings.browser:
		return lazy
	case c.nonDurable:
		// Nothing is ever redelivered here, so an acknowledgement only frees the window.
		return lazy
	}
	return immediate
}

// consumeLocked settles a delivery as handled, now or with a later batch.
func (c *Consumer) consumeLocked(d *delivery) {
	c.audit.record(d)
	sub := d.sub
	if c.batching == immediate || !sub.usable() {
		sub.settle(driver.Ack{Kind: driver.Consumed}, d)
		return
	}
	sub.finish(d)
	sub.flushIfDue()
}

func (s *subscription) finish(d *delivery) {
	d.state = finished
	s.finished++
	s.finishedBytes += d.size()
}

func (s *subscription) flushIfDue() {
	c := s.consumer
	batch := min(max((c.prefetch*65+99)/100, 1), maxLazyMessages)
	if c.batching == optimized {
		batch = min(batch, maxOptimizedMessages)
	}
	idle := c.buffer.count == 0
	switch {
	case s.finished == 0:
	case s.finishedBytes >= maxBatchBytes || c.batching == lazy && (idle || s.finished >= batch):
		s.flush(1)
	case s.finished >= batch:
		// Short runs lie between messages that are still being handled, and will
		// soon join up. They wait, unless they are most of the batch.
		s.flush(batch / 4)
		if s.finished > batch/2 {
			s.flush(1)
		}
	case idle && s.unsettled >= s.window+s.extension:
		// The broker can send nothing more until it hears.
		s.flush(1)
	}
	if s.finished > 0 && !c.flushDue {
		c.flushDue = true
		if c.flusher == nil {
			c.flusher = time.AfterFunc(c.settings.acknowledgeInterval, c.flush)
		} else {
			c.flusher.Reset(c.settings.acknowledgeInterval)
		}
	}
}

// flush sends every batched acknowledgement.
func (c *Consumer) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushDue = false
	if c.sub != nil {
		c.sub.flush(1)
	}
}

// flush acknowledges the runs of finished deliveries that are long enough.
func (s *subscription) flush(shortest int) {
	c := s.consumer
	s.eachRun(finished, s.finished, func(run []*delivery) {
		if len(run) < shortest {
			return
		}
		for _, d := range run {
			s.finished, s.finishedBytes = s.finished-1, s.finishedBytes-d.size()
		}
		s.settle(driver.Ack{Kind: driver.Consumed}, run...)
	})
	if s.finished == 0 && c.flushDue {
		c.flusher.Stop()
		c.flushDue = false
	}
}

// eachRun finds the count deliveries that are in a state, as runs with no other
// delivery between them. That is what keeps a range from passing unfinished work.
func (s *subscription) eachRun(state deliveryState, count int, do func(run []*delivery)) {
	for d := s.first; d != nil && count > 0; {
		if d.state != state {
			d = d.next
			continue
		}
		run := s.run[:0]
		for ; d != nil && d.state == state && len(run) < count; d = d.next {
			run = append(run, d)
		}
		count -= len(run)
		do(run)
		clear(run)
		s.run = run
	}
}

// settle tells the broker about a run, and forgets it.
func (s *subscription) settle(ack driver.Ack, run ...*delivery) {
	// The window narrows first, or the broker would refill the place.
	for _, d := range run {
		s.removeCredit(d)
	}
	if s.usable() {
		s.check(s.send(ack, run))
	}
	for _, d := range run {
		s.remove(d)
	}
}

func (s *subscription) send(ack driver.Ack, run []*delivery) error {
	ack.Tags = s.tags[:0]
	for _, d := range run {
		ack.Tags = append(ack.Tags, d.tag)
	}
	err := s.handle.Ack(ack)
	clear(ack.Tags)
	s.tags = ack.Tags
	s.consumer.conn.ackFrames.Add(1)
	return err
}

func (s *subscription) remove(d *delivery) {
	if d.history != nil {
		s.consumer.conn.settings.failures.noteSettled(d)
	}
	d.state, d.tag = settled, nil
	s.unlink(d)
}

func (s *subscription) unlink(d *delivery) {
	if s.dropped {
		return
	}
	if d.prev == nil {
		s.first = d.next
	} else {
		d.prev.next = d.next
	}
	if d.next == nil {
		s.last = d.prev
	} else {
		d.next.prev = d.prev
	}
	d.prev, d.next = nil, nil
	s.unsettled--
	s.extension = max(s.extension-1, 0)
}

func (s *subscription) addCredit(d *delivery) {
	c := s.consumer
	if !d.credited && c.prefetch > 0 && c.conn.factory.capabilities.Has(PrefetchChanges) {
		d.credited = true
		s.credited++
		s.resize()
	}
}

func (s *subscription) removeCredit(d *delivery) {
	if d.credited {
		d.credited = false
		s.credited--
		s.resize()
	}
}

// widenLocked is called when there is nothing to hand out. It tells the broker
// of the messages that the program holds, so that it can send others.
func (c *Consumer) widenLocked() {
	s, mode := c.sub, c.session.mode
	if s != nil && s.finished > 0 && c.owner != nil {
		s.flushIfDue() // finished messages must not keep a worker idle
	}
	if s == nil || !s.alive() || c.settings.strictPrefetch || c.prefetch == 0 || c.pauses > 0 ||
		mode == AutoAcknowledge || mode == DupsOKAcknowledge {
		return
	}
	wanted := s.unsettled - s.finished - s.credited - s.extension
	run := s.run[:0]
	for d := s.last; d != nil && len(run) < wanted; d = d.prev {
		if d.state == handedOut {
			run = append(run, d)
		} else if len(run) > 0 {
			break
		}
	}
	if len(run) > 0 {
		slices.Reverse(run)
		s.extension += len(run)
		s.check(s.send(driver.Ack{Kind: driver.Delivered}, run))
		clear(run)
	}
	s.run = run
}
