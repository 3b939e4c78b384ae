package core

import (
	"cmp"
	"context"
	"time"
)

// head remembers a lane's first message, so that its age is known while it is on disk only.
type head struct {
	// seq is 0 once that message has left. Its arrival then stands in until the next one's is read.
	seq     uint64
	arrival int64
}

func (l *lane) isEmpty() bool { return l.entries.len == 0 && l.onDisk == 0 }

// knowsHead brings the lane's head up to date from memory, and reports false if that takes a read.
func (l *lane) knowsHead() bool {
	if e := l.entries.first(); e != nil && e.seq <= l.loadedTo && e.arrival != 0 {
		l.head = head{e.seq, e.arrival}
	}
	return l.head.seq != 0 || l.isEmpty()
}

// oldest returns when the message that has waited longest at the front of a lane arrived.
// It is zero if there is none, or if none has been read in this term.
func (b *backlog) oldest() (at time.Time) {
	for _, l := range b.lanes {
		l.knowsHead()
		if !l.isEmpty() && l.head.arrival != 0 {
			at = earlier(at, time.UnixMilli(l.head.arrival))
		}
	}
	return at
}

// earlier takes a zero time to mean none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// ReadOldest reads each backlog's first message where that is on disk only and has not been read
// before, so that the Oldest of its statistics is exact. If ctx ends first, the reading goes on.
func (c *Core) ReadOldest(ctx context.Context) {
	c.lock()
	done := c.readingOldest
	if done == nil {
		done = make(chan struct{})
		c.readingOldest = done
		c.spawn(func() {
			c.unlockAndReadHeads()
			c.readingOldest = nil
			close(done)
		})
	}
	c.dispatchAndUnlock()
	select {
	case <-done:
	case <-c.stopped:
	case <-ctx.Done():
	}
}

func (c *Core) unlockAndReadHeads() {
	work := slicedWork{core: c}
	visit := func(b *backlog) {
		for _, l := range b.lanes {
			if !l.knowsHead() {
				// A failed read leaves the age unknown. The log hears of it when a consumer needs the message.
				_ = b.unlockForPages(l.unlockAndReadHead)
			}
		}
		work.unlockIfDue(1)
	}
	for _, s := range c.durables {
		visit(s.backlog)
	}
	for _, d := range c.destinations {
		if d.queue != nil {
			visit(d.queue)
			continue
		}
		for s := range d.topic.audience.subscriptions() {
			visit(s.backlog)
		}
		work.unlockIfDue(1)
	}
}

// unlockAndReadHead passes over the records that the store still shows of messages that have left.
func (l *lane) unlockAndReadHead() error {
	for after := uint64(0); after < l.lastSeq && !l.knowsHead(); {
		p, err := l.unlockAndRead(pageRequest{after: after, upTo: l.lastSeq, bytes: 1})
		if err != nil {
			return err
		}
		if len(p.items) > 0 && p.items[0].msg != nil {
			m := p.items[0].msg
			l.head = head{p.items[0].seq, cmp.Or(m.Arrival, m.Timestamp, l.backlog.core.started.UnixMilli())}
		}
		after = p.through
	}
	return nil
}
