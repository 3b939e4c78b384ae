package core

import (
	"slices"
	"time"

	"github.com/petrel/petrel/clock"
)

// credit is how much more a consumer may be given, and its readers that wait for more.
type credit struct {
	prefetch int
	// The deliveries that the client has in hand do not count against its prefetch.
	reported      int
	reportedBytes int64
	// Beyond its prefetch it gets messages until delivered reaches allowed.
	delivered, allowed uint64
	draining           bool
	// pulls says that allowed is from Pull, which the window in bytes does not hold back.
	pulls bool
	pull  alarm
	// starved says that it waits for room in its connection's outbox.
	starved bool

	// atCredit is the readers that wait for credit, in turn, and atDisk counts those that wait for the disk.
	atCredit fifo[*reader]
	atDisk   int
	// credited says that it is about to be fed.
	credited bool
}

// window is how many more messages the prefetch has room for.
func (consumer *Consumer) window() int {
	if consumer.holdsEnoughBytes() {
		return 0
	}
	return consumer.prefetch - (consumer.unacked.len - consumer.reported)
}

func (consumer *Consumer) holdsEnoughBytes() bool {
	limit := consumer.options.WindowBytes
	return limit > 0 && consumer.unacked.bytes-consumer.reportedBytes >= limit
}

func (consumer *Consumer) hasCredit() bool {
	if consumer.window() <= 0 && (consumer.delivered >= consumer.allowed || !consumer.pulls && consumer.holdsEnoughBytes()) {
		return false
	}
	if consumer.conn.outboxHasRoom() {
		return true
	}
	if conn := consumer.conn; !consumer.starved {
		consumer.starved = true
		conn.starved = append(conn.starved, consumer)
	}
	return false
}

// Prefetch returns the prefetch in force, which a policy may have chosen.
func (consumer *Consumer) Prefetch() int {
	consumer.conn.core.mu.Lock()
	defer consumer.conn.core.mu.Unlock()
	return consumer.prefetch
}

// adjust changes an open consumer's credit. It takes the lock.
func (consumer *Consumer) adjust(change func()) {
	c := consumer.conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	if !consumer.closed {
		change()
		consumer.touch()
	}
}

// SetDefaultPrefetch is SetPrefetch for a figure that the client did not choose, so that a policy may.
func (consumer *Consumer) SetDefaultPrefetch(n int) {
	consumer.adjust(func() {
		consumer.prefetch = max(n, 0)
		consumer.applyPrefetchPolicy()
	})
}

// SetPrefetch changes the prefetch.
func (consumer *Consumer) SetPrefetch(n int) {
	consumer.adjust(func() { consumer.prefetch = max(n, 0) })
}

// Allow lets a consumer without prefetch have messages until it has had total
// since it began. With drain, it gets what there is now and then a Drained
// event, unless it reaches the total first.
func (consumer *Consumer) Allow(total uint64, drain bool) {
	consumer.adjust(func() {
		consumer.allowed, consumer.pulls = total, false
		consumer.setDraining(drain)
	})
}

// Pull asks for one message for a consumer without prefetch, and for a Drained
// event if none comes in time. A timeout of 0 waits for ever, and a negative one
// not at all. Pulls do not add up.
func (consumer *Consumer) Pull(timeout time.Duration) {
	consumer.adjust(func() {
		if consumer.prefetch > 0 {
			return
		}
		consumer.allowed, consumer.pulls = consumer.delivered+1, true
		consumer.pull.cancel()
		consumer.setDraining(timeout < 0)
		if timeout > 0 {
			consumer.conn.core.setAlarmOn(clock.System{}, &consumer.pull, timeout, func() {
				consumer.setDraining(true)
				consumer.touch()
			})
		}
	})
}

// SetWindowBytes changes ConsumerOptions.WindowBytes.
func (consumer *Consumer) SetWindowBytes(n int64) {
	consumer.adjust(func() { consumer.options.WindowBytes = n })
}

func (consumer *Consumer) setDraining(on bool) {
	c := consumer.conn.core
	consumer.draining = on
	if on && !slices.Contains(c.draining, consumer) {
		c.draining = append(c.draining, consumer)
	}
}

// finishDrains tells each draining consumer that has had all there is.
func (c *Core) finishDrains() {
	c.draining = slices.DeleteFunc(c.draining, func(consumer *Consumer) bool {
		if consumer.draining && !consumer.closed && consumer.delivered < consumer.allowed {
			if consumer.starved || consumer.credited || slices.ContainsFunc(consumer.readers, (*reader).expectsMore) {
				return false
			}
			consumer.delivered = consumer.allowed
			consumer.conn.emit(Event{Kind: Drained, Consumer: consumer, Seq: consumer.allowed})
		}
		consumer.draining = false
		return true
	})
}

// expectsMore reports whether the reader's backlog may have a message for it that is not in memory yet.
func (r *reader) expectsMore() bool {
	b := r.backlog
	if b.browsing {
		return !b.pager.browser.done
	}
	return b.dirty || b.returns.areUnderWay() || !b.pager.failed && (r.state == awaitsDisk || r.state == hasTurn && !r.consumer.filters && len(b.atDisk) > 0)
}
