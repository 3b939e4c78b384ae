package core

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/petrel/petrel/broker/internal/memory"
)

const (
	never = math.MaxInt64
	// spanWeight is the memory of a span.
	spanWeight = 32
)

// expiry is a backlog's search for expired messages, which needs no consumer.
type expiry struct {
	alarm alarm
	// sweepTo is the time up to which the sweep that is under way looks, or 0.
	sweepTo int64
	// notBefore is the earliest time for the next sweep.
	notBefore int64
}

// deadlines says where in a lane a sweep must look, so that it reads nothing else.
type deadlines struct {
	// Each span starts where the one before ends.
	spans []span
	// left counts the expired messages below loadedTo that have no entry, of which
	// leftTo is the last. A consumer has passed them, and the sweep finds them on disk.
	left   int64
	leftTo uint64
	// skips rises whenever a consumer passes one.
	skips uint64
}

// span is about a page of messages, of which none expires before earliest.
type span struct {
	upTo     uint64
	earliest int64
	count    int
}

func (l *lane) setSpans(spans []span) {
	l.backlog.core.ledger.Charge(memory.Entries, int64(len(spans)-len(l.deadlines.spans))*spanWeight)
	l.deadlines.spans = spans
}

func (l *lane) spanOf(seq uint64) int {
	spans := l.deadlines.spans
	if n := len(spans); n == 0 || spans[n-1].upTo < seq {
		return n
	}
	return sort.Search(len(spans), func(i int) bool { return spans[i].upTo >= seq })
}

// noteDeadline sees to it that a message is found once it has expired.
func (l *lane) noteDeadline(seq uint64, deadline int64) {
	if deadline <= 0 || l.backlog.browsing {
		return
	}
	spans, i := l.deadlines.spans, l.spanOf(seq)
	switch {
	case i < len(spans):
		spans[i].earliest = min(spans[i].earliest, deadline)
	case i > 0 && spans[i-1].count < pageCount:
		spans[i-1] = span{seq, min(spans[i-1].earliest, deadline), spans[i-1].count + 1}
	default:
		oldest := l.loadedTo + 1
		if e := l.entries.first(); e != nil {
			oldest = min(oldest, e.seq)
		}
		if l.deadlines.left == 0 {
			spans = spans[l.spanOf(oldest):]
		}
		l.setSpans(append(spans, span{seq, deadline, 1}))
	}
	l.backlog.sweepAt(deadline)
}

func (b *backlog) sweepAt(deadline int64) {
	x := &b.expiry
	at := max(deadline, x.notBefore)
	if x.sweepTo == 0 && b.policy.ExpiryPeriod >= 0 && (!x.alarm.isSet() || at < x.alarm.at) {
		b.core.setAlarm(&x.alarm, at, b.startSweep)
	}
}

func (b *backlog) startSweep() {
	x, now := &b.expiry, b.core.now()
	x.alarm.cancel()
	x.sweepTo, x.notBefore = now, now+cmp.Or(max(b.policy.ExpiryPeriod, 0), time.Second).Milliseconds()
	b.askForWork()
}

// skipExpired takes an expired entry out of a consumer's way. A stored one is left on
// disk for the sweep, so that any number can be passed however slow or full the disk is.
func (l *lane) skipExpired(e *entry) {
	b, d := l.backlog, &l.deadlines
	e.withdraw()
	switch {
	case e.place != stored:
		e.conclude(fate{outcome: Expired})
		return
	case e.seq > l.loadedTo:
		e.free()
		l.onDisk++
	default:
		e.free()
		d.left, d.leftTo = d.left+1, max(d.leftTo, e.seq)
	}
	d.skips++
	b.startSweep()
	l.noteDeadline(e.seq, e.expiration)
}

// dueSpan returns the first part of a lane that the sweep must look at. If there is none, the sweep is over.
func (b *backlog) dueSpan() (l *lane, after, upTo uint64) {
	x, earliest := &b.expiry, int64(never)
	for _, l := range b.lanes {
		after := uint64(0)
		for _, s := range l.deadlines.spans {
			if s.earliest <= x.sweepTo {
				return l, after, s.upTo
			}
			after, earliest = s.upTo, min(earliest, s.earliest)
		}
	}
	x.sweepTo = 0
	if earliest != never {
		b.sweepAt(earliest)
	}
	return nil, 0, 0
}

// unlockAndSweep deals with the expired messages of one page.
func (b *backlog) unlockAndSweep() error {
	c := b.core
	l, after, upTo := b.dueSpan()
	if l == nil {
		return nil
	}
	skips := l.deadlines.skips
	index, err := l.unlockAndRead(pageRequest{after: after, upTo: upTo, indexOnly: true, expired: true})
	if err != nil {
		return err
	}
	isDue := func(item pageItem) bool { return item.deadline > 0 && item.deadline <= b.expiry.sweepTo }
	var missing []uint64
	for _, item := range index.items {
		if e := l.entries.find(item.seq); isDue(item) && (e == nil || e.msg == nil && e.mayBeTaken()) {
			missing = append(missing, item.seq)
		}
	}
	if len(missing) > 0 {
		request := onlyThese(missing, pageBytes)
		request.expired = true
		p, err := l.unlockAndRead(request)
		if err != nil {
			return err
		}
		if p.through < request.upTo {
			index.through = p.through
		}
		for _, item := range p.items {
			if e := l.entries.find(item.seq); e != nil && e.isWaitingForRetry() {
				e.withdraw()
				l.ready.add(e)
			}
			l.makeReady(item)
		}
		l.noteLoadedTo(0)
	}

	// From here on the lock is held, so whatever is noted later finds the span up to date.
	earliest := int64(never)
	if l.deadlines.skips != skips { // a consumer has left more, which these reads may have missed
		earliest = b.expiry.sweepTo
	}
	for _, item := range index.items {
		e := l.entries.find(item.seq)
		switch {
		case item.seq > index.through || item.deadline <= 0 || e != nil && !e.mayBeTaken():
		case !isDue(item):
			earliest = min(earliest, item.deadline)
		case e == nil:
		case e.msg != nil:
			e.withdraw()
			e.conclude(fate{outcome: Expired})
		default: // it cannot be read, or was unloaded meanwhile
			earliest = min(earliest, c.now()+1)
		}
	}
	l.noteSwept(after, index.through, earliest)
	return nil
}

// mayBeTaken reports whether a sweep or an operator may remove the entry.
func (e *entry) mayBeTaken() bool { return !e.isInFlight() && e.line != &e.lane.moving }

// noteSwept records when the messages of a part of one span next need a look.
func (l *lane) noteSwept(after, through uint64, earliest int64) {
	i := l.spanOf(through)
	spans := l.deadlines.spans
	if through <= after || i == len(spans) {
		return
	}
	swept := span{through, earliest, pageCount}
	if spans[i].upTo == through {
		spans[i].earliest = earliest
	} else {
		spans = slices.Insert(spans, i, swept)
	}
	if i > 0 && earliest == never && spans[i-1].earliest == never {
		spans = slices.Delete(spans, i-1, i)
	}
	if len(spans) == 1 && spans[0].earliest == never {
		spans = nil
	}
	l.setSpans(spans)
}
