package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
)

const (
	// fullDiskPause is how often a dead letter that waits for room looks for it.
	fullDiskPause = 100 * time.Millisecond
	// maxMoves is how many dead letters of one backlog may wait before its producers do too.
	maxMoves = 1 << 16
)

// fate is the final outcome of a delivery.
type fate struct {
	outcome Outcome
	// cause and to are as in a Settlement.
	cause string
	to    address.Address
}

// conclude carries out the fate of an entry that is in no state.
func (e *entry) conclude(f fate) {
	b := e.lane.backlog
	switch {
	case b.browsing || b.destroyed:
		e.finish()
	case f.outcome == Consumed:
		b.noteConsumed(e)
		e.finish()
	case e.msg == nil:
		e.putOff(f)
	default:
		b.reject(e, f)
	}
}

func (b *backlog) noteConsumed(e *entry) {
	c := b.core
	b.counts.Dequeued++
	c.totals.Dequeued++
	b.counts.noteWait(max(c.now()-cmp.Or(e.arrival, c.now()), 0))
	if b.policy.Advise.Consumed {
		c.adviseOfMessage("MessageConsumed", b.addressed(e.header()))
	}
}

// putOff has an entry's fate wait for its message to be read, or for room on disk.
// The messages behind it go on to their consumers.
func (e *entry) putOff(f fate) {
	e.troubled().fate = &f
	e.lane.moving.add(e)
	if e.place != nowhere {
		e.unload()
	}
	e.lane.backlog.askForWork()
}

// holdsTooManyMoves reports whether so many dead letters wait for room on disk that sends must wait too.
func (b *backlog) holdsTooManyMoves() bool {
	return slices.ContainsFunc(b.lanes, func(l *lane) bool { return l.moving.len >= maxMoves })
}

func (b *backlog) laneWithMoves() *lane {
	for _, l := range b.lanes {
		if l.moving.len > 0 {
			return l
		}
	}
	return nil
}

// askForWork gives a backlog that has moves or a sweep to do a turn. One goroutine
// does that work for all, a page at a time, when the stores are not busy with clients'.
func (b *backlog) askForWork() {
	p := &b.pager
	if !p.working && !p.failed && !b.destroyed && (b.expiry.sweepTo != 0 || b.laneWithMoves() != nil) {
		p.working = true
		b.core.housekeeping.enter(b, 1, (*backlog).unlockAndWork)
	}
}

func (b *backlog) unlockAndWork() {
	c := b.core
	hasRoom := true
	err := c.unlockWhileStoresAreBusy()
	if err == nil {
		err = b.unlockForPages(func() error {
			l := b.laneWithMoves()
			if l == nil {
				return b.unlockAndSweep()
			}
			c.disk.RefreshUsage()
			hasRoom = l.moving.first().moveFits()
			if !hasRoom {
				return nil
			}
			return l.unlockAndMove()
		})
	}
	b.pager.working = false
	b.noteReadError(err)
	b.touch()
	if hasRoom {
		b.askForWork()
	} else {
		b.pausePaging(fullDiskPause)
	}
}

func (e *entry) moveFits() bool { return e.lane.backlog.core.disk.Fits(e.size) }

// unlockAndMove carries out the fates of a page of the entries that were put off.
func (l *lane) unlockAndMove() error {
	if first := l.moving.first(); first.msg == nil {
		p, err := l.unlockAndRead(l.moving.unloadedFrom(first, pageBytes))
		if err != nil {
			return err
		}
		l.makeAllReady(p)
	}
	for range pageCount {
		e := l.moving.first()
		if e == nil || e.msg == nil || !e.moveFits() {
			break
		}
		e.leaveLine()
		f := *e.trouble.fate
		e.trouble.fate = nil
		e.conclude(f)
	}
	return nil
}
