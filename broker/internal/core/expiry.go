package core

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/message"
)

// expireAt sees to it that the backlog is searched once a message has expired.
func (b *backlog) expireAt(deadline int64) {
	if b.expiry.isSet() && b.expiry.at <= max(deadline, b.nextSweep) || b.policy.ExpiryPeriod < 0 || b.destroyed || b.browsing {
		return
	}
	b.core.setAlarm(&b.expiry, max(deadline, b.nextSweep), b.sweep)
}

// sweep removes the expired messages, with no consumer needed.
func (b *backlog) sweep() {
	if b.sweepAgain = b.sweeping; b.sweeping {
		return
	}
	b.sweeping = true
	defer func() { b.sweeping = false }()
	c := b.core
	began, now := time.Now(), c.now()
	period := b.policy.ExpiryPeriod
	if period == 0 {
		period = time.Second
	}
	if b.nextSweep = now + period.Milliseconds(); !b.postponed.isEmpty() {
		b.expireAt(now)
		return
	}
	earliest := int64(math.MaxInt64)
	note := func(deadline int64) {
		if deadline > now {
			earliest = min(earliest, deadline)
		}
	}
	stopped := false
	err := b.sift(sieve{
		want: func(m *message.Message) bool { return m.ExpiredAt(now) },
		take: func(e *entry) bool {
			b.expire(e)
			stopped = !b.postponed.isEmpty()
			return !stopped
		},
		worthReading: func(index []pageItem) bool {
			for _, item := range index {
				note(item.Deadline)
			}
			return slices.ContainsFunc(index, func(item pageItem) bool { return item.Deadline > 0 && item.Deadline <= now })
		},
	})
	if errors.Is(err, ErrNoDestination) || c.err != nil {
		return
	}
	if err != nil {
		c.log.Error("expired messages cannot be searched for", "destination", b.description.Destination, "error", err)
		earliest = now + readRetry.Milliseconds()
	}
	for _, l := range b.lanes {
		for _, e := range l.ready.all() {
			note(e.msg.Expiration)
		}
	}
	// A deep backlog is searched for no more than a twentieth of the time.
	b.nextSweep = max(b.nextSweep, now+20*time.Since(began).Milliseconds())
	if b.expiry.isSet() {
		earliest = min(earliest, b.expiry.at)
		b.expiry.cancel()
	}
	if b.sweepAgain || stopped {
		earliest = now
	}
	if earliest < math.MaxInt64 {
		b.expireAt(earliest)
	}
}

// expire disposes of an entry that is in no list.
func (b *backlog) expire(e *entry) {
	if b.browsing {
		e.finish()
		return
	}
	b.counts.Expired++
	b.core.totals.Expired++
	e.withBody(func() {
		b.core.adviseOfMessage("Expired", e.msg)
		b.deadLetter(e, expiredCause, true)
	})
}

// recentSeqs is a set that forgets its oldest members, once it has from 130,000
// scattered ones to 8 million in a row. Each half is a bitmap, by word.
type recentSeqs struct{ newer, older map[uint64]uint64 }

func (s *recentSeqs) has(seq uint64) bool {
	return (s.newer[seq/64]|s.older[seq/64])&(1<<(seq%64)) != 0
}

func (s *recentSeqs) add(seq uint64) {
	if s.newer == nil || len(s.newer) >= 1<<17 {
		s.newer, s.older = map[uint64]uint64{}, s.newer
	}
	s.newer[seq/64] |= 1 << (seq % 64)
}
