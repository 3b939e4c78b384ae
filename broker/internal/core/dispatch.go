package core

import (
	"time"

	"github.com/petrel/petrel/broker/internal/groups"
)

const (
	// dispatchSteps is how many entries one hold of the lock may deal with, and
	// turnSteps how many of those one backlog may, before the next has its turn.
	dispatchSteps = 4096
	turnSteps     = 1024
	// passingSteps takes the place of dispatchSteps while a goroutine is at the rest.
	passingSteps = 128
	// A consumer's unacknowledged messages stay loaded up to this many bytes.
	loadedInFlight = 16 << 20
	// A consumer of many queues waits for the disk in so many at once.
	queuesAtDisk = 16
	// Each of them delivers a run of as many messages as others wait, up to longestRun.
	// With one each, the cache would drop a queue's page before its next turn.
	longestRun = 16
)

// dispatcher is the dispatching that is put off until the lock's holder is done, so that a run of changes costs one pass.
type dispatcher struct {
	dirty fifo[*backlog]
	// credited is the consumers that may have room again.
	credited fifo[*Consumer]
	draining []*Consumer
	// steps is what is left of this slice.
	steps int
	// continuing says that a goroutine is about to do the next slice.
	continuing bool
	// fresh says that this hold of the lock has neither touched nor dispatched a backlog yet.
	fresh bool
}

// touch has the backlog dispatched. The first of each hold of the lock goes ahead
// of what earlier holds have left, so that one send does not wait for a whole fan-out.
func (b *backlog) touch() {
	c := b.core
	switch {
	case b.dirty:
	case c.fresh && c.dirty.len() > 0:
		c.dirty.pushFront(b)
	default:
		c.dirty.push(b)
	}
	b.dirty, c.fresh = true, false
}

// touch has the consumer fed, since it may have credit again.
func (consumer *Consumer) touch() {
	if !consumer.credited && consumer.atCredit.len() > 0 {
		consumer.credited = true
		consumer.conn.core.credited.push(consumer)
	}
}

// dispatch does one slice of delivering, and leaves the rest to another goroutine. It does no I/O.
func (c *Core) dispatch() {
	c.catchUpIntake()
	c.catchUpRegistry()
	slice := dispatchSteps
	if c.continuing { // or else each who waits for the lock would add a whole slice to the next one's wait
		slice = passingSteps
	}
	c.steps, c.fresh = slice, false
	for c.steps > 0 && c.credited.len()+c.dirty.len() > 0 {
		if c.credited.len() > 0 {
			c.credited.pop().feed()
		}
		if c.dirty.len() > 0 {
			b := c.dirty.pop()
			b.dirty = false
			b.dispatch()
		}
	}
	if len(c.draining) > 0 {
		c.finishDrains()
	}
	c.steps = slice
	more := c.reclaimCache() || c.credited.len()+c.dirty.len() > 0
	if more && !c.continuing {
		c.continuing = true
		c.spawn(func() {
			c.continuing = false
			c.dispatch()
		})
	}
}

// feed lets the consumer's queues take turns at its credit.
func (consumer *Consumer) feed() {
	c := consumer.conn.core
	consumer.credited = false
	end := c.steps - turnSteps
	for untried := consumer.atCredit.len(); untried > 0 && consumer.atCredit.len() > 0; untried-- {
		if consumer.closed || consumer.atDisk >= queuesAtDisk || !consumer.hasCredit() {
			return
		}
		if c.steps <= end {
			consumer.touch()
			return
		}
		r, before := consumer.atCredit.pop(), consumer.delivered
		if r.state == awaitsCredit {
			r.takeTurns()
			r.backlog.dispatch()
		}
		if consumer.delivered != before {
			untried = consumer.atCredit.len() + 1
		}
	}
}

// dispatch hands ready messages to the consumers that have credit, and asks for a page if they need one.
func (b *backlog) dispatch() {
	c := b.core
	c.steps--
	if b.destroyed {
		return
	}
	end := c.steps - turnSteps
	if b.finishReturns(end) && !b.paused {
		b.filters.catchUp(b)
		b.serveReaders(end)
	}
	if c.steps <= end {
		b.touch()
	}
	if b.subscription != nil {
		b.dropExcess()
	}
	if b.policy.Advise.SlowConsumers {
		b.reportSlowConsumers()
	}
	if b.browsing {
		b.pager.browser.wakeIfEmpty()
	} else {
		b.askForPage()
	}
}

// serveReaders delivers until nobody can take more, or the Core's steps are down to end.
func (b *backlog) serveReaders(end int) {
	c := b.core
	if r := b.exclusive; r != nil {
		for delivered := true; delivered && r.state == hasTurn; {
			delivered = r.takeOne(end)
		}
		return
	}
	for r := b.first; r != nil && b.undelivered() > 0 && c.steps > end; {
		following := r.next
		delivered := r.takeOne(end)
		switch {
		case delivered && r.state == hasTurn && following != nil && following.priority() == r.priority():
			r.takeTurns()
		case delivered && r.state == hasTurn:
			following = r
		case !delivered && r.state != awaitsCredit && !r.consumer.filters && r.reserved == 0:
			following = nil // it would have taken anything, so there is nothing for the others
		}
		r = following
	}
	for b.owed.len() > 0 && c.steps > end {
		r := b.owed.pop()
		r.owed = false
		for delivered := true; delivered && r.state == hasTurn && r.reserved > 0; {
			delivered = r.takeOne(end)
		}
		if c.steps <= end {
			r.owe()
		}
	}
}

// takeOne delivers the reader's next message. If there is none, the reader may be left waiting for something.
func (r *reader) takeOne(end int) (delivered bool) {
	consumer := r.consumer
	if r.backlog.returns.areUnderWay() {
		return false
	}
	if !consumer.hasCredit() {
		r.awaitCredit()
		return false
	}
	for _, l := range r.backlog.lanes {
		e := r.nextIn(l, end)
		if e != nil {
			r.deliver(e)
			r.run++
			if waiting := consumer.atCredit.len(); waiting > 0 && r.run >= min(waiting, longestRun) { // its other queues go next
				r.run = 0
				r.awaitCredit()
				consumer.touch()
			}
			return true
		}
		if r.state != hasTurn || r.backlog.core.steps <= end {
			return false
		}
	}
	if r.keys != nil && !r.backlog.hasTooManyEntries() {
		r.become(awaitsMatch)
	}
	return false
}

// nextIn returns the entry that the reader is to be given from a lane, and sets aside those before it that nobody can have now.
func (r *reader) nextIn(l *lane, end int) *entry {
	b, consumer := r.backlog, r.consumer
	c := b.core
	for c.steps > end {
		c.steps--
		e, onDisk := r.candidate(l, end)
		switch {
		case onDisk && b.hasTooManyEntries():
			b.pausePaging(entriesPause)
			return nil
		case onDisk:
			r.awaitDisk(l)
			return nil
		case e == nil:
			return nil
		case e.isExpired(c) && !b.browsing:
			l.skipExpired(e)
			r.pass(e)
		case e.group != groups.None && r.leaveToGroup(e):
		case e.msg == nil:
			r.awaitDisk(l)
			return nil
		case consumer.guarded && r.isForbidden(e):
			e.withdraw()
			b.discard(e, "its subscriber may not read it")
		case consumer.filters && (!consumer.selectsEntry(e) || !r.mayCross(e.msg)):
			r.pass(e)
		case consumer.mustWaitFor(e):
			r.run = 0
			r.awaitCredit()
			return nil
		case e.place == stored && !l.markAheadOfDelivery(e, consumer):
			r.awaitDisk(l)
			return nil
		default:
			return e
		}
	}
	return nil
}

// candidate returns the first entry that the reader has not refused, or says that the disk may have an earlier one.
func (r *reader) candidate(l *lane, end int) (e *entry, onDisk bool) {
	if !r.consumer.filters && r.reserved == 0 {
		e = l.ready.first()
		if e != nil && e.seq <= l.loadedTo {
			return e, false
		}
		return nil, l.onDisk > 0
	}
	p := r.position(l)
	if index := r.indexOf(l); index != nil {
		return r.lookUp(index, l, end)
	}
	e = l.ready.after(p.passed)
	if own := p.reserved.after(p.passed); own != nil && (e == nil || own.seq < e.seq) {
		e = own
	}
	horizon := p.horizon(l)
	if e != nil && e.seq <= horizon {
		return e, false
	}
	if r.consumer.filters {
		p.passed = horizon
	}
	return nil, horizon < l.lastSeq
}

func (r *reader) pass(e *entry) {
	if r.consumer.filters {
		r.position(e.lane).passed = e.seq
	}
}

// isForbidden reports whether a durable subscription took, while offline, a message that its owner may not read.
func (r *reader) isForbidden(e *entry) bool {
	b, who := r.backlog, r.consumer.who
	return b.subscription != nil && b.extra.Owner == who.Name() && !may(who, Read, e.msg.Destination)
}

func (r *reader) deliver(e *entry) {
	b, consumer := r.backlog, r.consumer
	c, m := b.core, e.msg
	e.withdraw()
	event := Event{Kind: Delivery, Consumer: consumer, Message: m, Seq: e.seq, Redeliveries: e.redeliveries}
	if b.redirects(m) {
		event.Queue, consumer.conn.redirected = &b.destination.address, true
	}
	if b.destination != nil && (len(consumer.parts) > 1 || consumer.parts[0] != b.destination.address) {
		event.Seq = c.nextSeq() // two of its queues may share a message, and so a seq
	}
	if t := e.trouble; t != nil {
		t.alone = b.isSuspect(e) && consumer.unacked.len == 0
		event.Failures, event.Wait = t.failures, time.Duration(max(t.due-c.now(), 0))*time.Millisecond
	}
	e.setConsumer(consumer)
	if consumer.unacked.len == 0 {
		consumer.progressAt = c.now()
	}
	consumer.unacked.add(e, event.Seq)
	consumer.delivered++
	b.inFlight++
	b.counts.Dispatched++
	b.noteDelivered(e.weight())
	c.changed = true
	event.FirstInGroup = e.group != groups.None && b.destination != nil && r.takeGroup(e)
	consumer.conn.emitDelivery(event)
	if r.replays.Load() {
		r.noteReturn(b.addressed(m))
	}

	consumer.pull.cancel()
	if consumer.unacked.bytes > loadedInFlight || b.browsing {
		e.unload()
	}
	if b.policy.AbortSilentAfter > 0 && !consumer.silence.isSet() && consumer.options.Remote == nil && (event.Queue != nil || !isAdvisory(m.Destination)) {
		consumer.watchSilence(b.policy)
	}
	if b.policy.Advise.Dispatched {
		consumer.adviseOfMessage("MessageDispatched", b.addressed(m), 0)
	}
}
