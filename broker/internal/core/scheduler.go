package core

import (
	"cmp"
	"errors"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/schedule"
	"github.com/petrel/petrel/broker/store"
)

const (
	// noRoomDelay puts off a job whose destination or disk is full, in ms.
	noRoomDelay = 1000
	// unreadableDelay puts off a job that the store could not read, in ms.
	unreadableDelay = 5000
)

// scheduler fires jobs. A firing removes the job, delivers the message and adds
// the job's next turn in one batch, so it happens exactly once.
type scheduler struct {
	*schedule.Schedule
	core  *Core
	alarm alarm
	// busy lets one goroutine at a time fire or remove jobs.
	busy bool
	// firing says that a goroutine is in unlockToFireDue, and will set the alarm when it is done.
	firing bool
	// full says that the log has been told of a lack of room.
	full bool
	// nextWarning keeps jobs that are put off again and again from flooding the log.
	nextWarning int64
}

func (c *Core) startScheduler() {
	c.scheduler = scheduler{core: c, Schedule: schedule.New(schedule.Config{
		Term: c.id, Ledger: c.ledger, Stage: c.disk.Stage, NextSeq: c.nextSeq, NextList: c.nextList,
	})}
}

func (s *scheduler) restore(list *store.ListSummary) error {
	if err := s.Restore(s.core.disk.Store(), list); err != nil {
		return err
	}
	s.arm()
	return nil
}

// add stages a message that has a job.
func (s *scheduler) add(m *message.Message, at int64) {
	s.Add(m, at)
	s.core.disk.NeedSync()
	s.core.changed = true
	s.arm()
}

func (s *scheduler) arm() {
	at, ok := s.Next()
	if ok && !s.firing && (!s.alarm.isSet() || s.alarm.at > at) {
		s.core.setAlarm(&s.alarm, at, s.unlockToFireDue)
	}
}

// unlockToRunAlone waits until no other goroutine fires or removes jobs, and then runs work.
func (s *scheduler) unlockToRunAlone(work func() error) error {
	c := s.core
	if err := c.unlockUntil(func() bool { return !s.busy }); err != nil {
		return err
	}
	s.busy = true
	defer func() {
		s.busy, c.changed = false, true
		c.spaceFreed()
		c.progress.Broadcast()
	}()
	return work()
}

func (s *scheduler) unlockToFireDue() {
	c := s.core
	s.firing = true
	var err error
	for at, ok := s.Next(); ok && at <= c.now() && err == nil; at, ok = s.Next() {
		err = s.unlockToRunAlone(s.unlockToFireRound)
		if err == nil {
			c.yieldLock() // so that a removal can come between two rounds
		}
	}
	s.firing = false
	if errors.Is(err, ErrNoSpace) {
		c.setAlarm(&s.alarm, c.now()+noRoomDelay, s.unlockToFireDue)
	} else {
		s.arm()
	}
}

// unlockToFireRound fires up to a page of jobs. It returns ErrNoSpace if the disk had room for none of them.
func (s *scheduler) unlockToFireRound() error {
	c := s.core
	round := s.TakeDue(c.now(), schedule.PageCount)
	if err := c.disk.unlockUntilApplied(); err != nil {
		return err
	}
	reader := s.Reader(c.disk.Store())
	c.disk.RefreshUsage()
	roomless := 0
	for left := round; len(left) > 0; {
		var jobs []schedule.Stored
		c.unlocked(func() { jobs = reader.Read(left) })
		left = left[len(jobs):]
		n, err := s.unlockToFirePage(jobs)
		if err != nil {
			return err
		}
		roomless += n
	}
	if roomless > 0 && roomless == len(round) {
		return ErrNoSpace
	}
	return c.err
}

// unlockToFirePage returns how many of the jobs it put off because the disk had no room.
func (s *scheduler) unlockToFirePage(jobs []schedule.Stored) (roomless int, err error) {
	c := s.core
	defer s.chargePage(jobs)()
	for _, job := range jobs {
		if err := c.unlockWhileStoresAreBusy(); err != nil {
			return roomless, err
		}
		switch {
		case errors.Is(job.Err, store.ErrUnreadable):
			s.putOff(job, unreadableDelay, job.Err)
		case job.Err != nil:
			c.log.Error("a scheduled message cannot be read, so it is not delivered", "message", job.Seq, "error", job.Err)
			s.SetAside(job)
		case !c.disk.Fits(job.Size):
			s.PutBack(schedule.Due{At: c.now() + noRoomDelay, Seq: job.Seq})
			roomless++
		default:
			c.unlockAfterSlice(s.fire(job))
		}
	}
	return roomless, nil
}

// chargePage charges for jobs that have been read, until release is called.
func (s *scheduler) chargePage(jobs []schedule.Stored) (release func()) {
	var bytes int64
	for _, job := range jobs {
		bytes += job.Size + message.Overhead
	}
	s.core.ledger.Charge(memory.Pages, bytes)
	return func() { s.core.ledger.Release(memory.Pages, bytes) }
}

// fire returns how many backlogs the job's message reached.
func (s *scheduler) fire(job schedule.Stored) int {
	c := s.core
	m, next := schedule.Fire(job.Message, c.now(), c.newMessageID)
	var copies []outgoing
	var err error
	switch {
	case m == nil:
	case job.Message.Job.Redelivery:
		copies = []outgoing{{msg: m}}
	default:
		copies, err = c.resolve(nil, m, nil)
	}
	if errors.Is(err, ErrLimit) { // the broker may have room for the destination later
		s.putOff(job, noRoomDelay, err)
		return 0
	}
	wanted := c.measure(copies)
	err = cmp.Or(err, c.checkStep(wanted))
	if err != nil {
		s.Finish(job)
		c.undeliverable(m, err)
		return wanted.copies
	}
	// A job that fires once takes no more room than it frees.
	if job.Message.Job.Recurs && c.checkRoom(copies, wanted, false) != nil {
		s.PutBack(schedule.Due{At: c.now() + noRoomDelay, Seq: job.Seq})
		return wanted.copies
	}
	s.Finish(job)
	c.disk.NeedSync()
	for _, out := range copies {
		c.place(out)
	}
	for _, turn := range next {
		s.add(turn.Message, turn.At)
	}
	return wanted.copies
}

func (s *scheduler) putOff(job schedule.Stored, delay int64, why error) {
	c := s.core
	s.PutBack(schedule.Due{At: c.now() + delay, Seq: job.Seq})
	if c.now() >= s.nextWarning {
		s.nextWarning = c.now() + fullWarningGap.Milliseconds()
		c.log.Warn("a scheduled message is put off, and will be tried again", "message", job.Seq, "why", why)
	}
}
