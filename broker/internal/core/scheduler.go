package core

import (
	"container/heap"
	"errors"
	"math"
	"slices"
	"strconv"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	// firingRound is how many jobs fire in one batch.
	firingRound = 1024
	// noRoomDelay puts off a job whose destination or disk is full, in ms.
	noRoomDelay = 1000
)

// scheduler keeps scheduled messages in the store, and only their times in memory.
// A firing removes the job, delivers the message and adds the job's next turn
// in one batch, so it happens exactly once.
type scheduler struct {
	core *Core
	list store.ListID
	due  dueHeap
	// removed is the jobs that are still in the heap but no longer in the store.
	removed map[uint64]struct{}
	bytes   int64
	alarm   alarm
	// busy lets one goroutine at a time fire or remove jobs.
	busy bool
	// firing says that a goroutine is in fireDue, and will set the alarm when it is done.
	firing bool
	// full says that the log has been told of a lack of room.
	full bool
}

type dueJob struct {
	at  int64
	seq uint64
}

type dueHeap []dueJob

func (h dueHeap) Len() int      { return len(h) }
func (h dueHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h dueHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].seq < h[j].seq
}
func (h *dueHeap) Push(x any) { *h = append(*h, x.(dueJob)) }
func (h *dueHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (s *scheduler) count() int { return len(s.due) - len(s.removed) }

func (s *scheduler) key(seq uint64) store.Key { return store.Key{List: s.list, Seq: seq} }

func (s *scheduler) restore(list *store.ListSummary) error {
	s.list, s.bytes = list.ID, list.Bytes
	query := store.Query{List: s.list, UpTo: math.MaxInt64, MaxCount: 16 * pageCount, MaxBytes: pageBytes, IndexOnly: true}
	for {
		found, err := s.core.disk.Store().Scan(query)
		if err != nil {
			return err
		}
		if len(found) == 0 {
			heap.Init(&s.due)
			s.arm()
			return nil
		}
		for _, e := range found {
			s.due, query.After = append(s.due, dueJob{e.Deadline, e.Seq}), e.Seq
		}
	}
}

// add stages a message that has a job.
func (s *scheduler) add(m *message.Message, at int64) {
	c := s.core
	if s.list == 0 {
		s.list = c.nextList()
		c.disk.Stage(store.Op{Kind: store.PutList, List: &store.List{ID: s.list, Kind: store.Schedule, Destination: schedulerManagement.String()}})
	}
	seq := c.nextSeq()
	if m.Job.ID == "" {
		m.Job.ID = c.id + ":job:" + strconv.FormatUint(seq, 10)
	}
	at = max(at, 1)
	c.disk.StageAdd(s.key(seq), m, at)
	c.disk.NeedSync()
	s.bytes += m.Size()
	heap.Push(&s.due, dueJob{at, seq})
	c.changed = true
	s.arm()
}

func (s *scheduler) arm() {
	if len(s.due) > 0 && !s.firing && (!s.alarm.isSet() || s.alarm.at > s.due[0].at) {
		s.core.setAlarm(&s.alarm, s.due[0].at, s.fireDue)
	}
}

// exclusively runs work while no other goroutine changes any.
func (s *scheduler) exclusively(work func() error) error {
	c := s.core
	if err := c.unlockUntil(func() bool { return !s.busy }); err != nil {
		return err
	}
	s.busy = true
	defer func() {
		s.busy = false
		c.progress.Broadcast()
	}()
	return work()
}

func (s *scheduler) fireDue() {
	c := s.core
	var err error
	s.firing = true
	for err == nil && len(s.due) > 0 && s.due[0].at <= c.now() {
		err = s.exclusively(s.fireRound)
	}
	s.firing = false
	if err == nil {
		s.arm()
	} else if errors.Is(err, ErrNoSpace) {
		c.setAlarm(&s.alarm, c.now()+noRoomDelay, s.fireDue)
	} else if c.err == nil {
		c.log.Error("scheduled messages cannot be read", "error", err)
		c.setAlarm(&s.alarm, c.now()+readRetry.Milliseconds(), s.fireDue)
	}
}

func (s *scheduler) fireRound() error {
	c := s.core
	var round []dueJob
	for len(s.due) > 0 && s.due[0].at <= c.now() && len(round) < firingRound {
		next := heap.Pop(&s.due).(dueJob)
		if _, gone := s.removed[next.seq]; gone {
			delete(s.removed, next.seq)
		} else {
			round = append(round, next)
		}
	}
	var messages []*message.Message
	damaged := map[uint64]int64{}
	err := c.disk.unlockUntilApplied()
	if err == nil {
		c.unlocked(func() { messages, err = s.read(round, damaged) })
	}
	if err != nil || c.err != nil {
		messages = nil
	}
	c.disk.RefreshUsage()
	for i, m := range messages {
		if m == nil {
			s.subtract(damaged[round[i].seq])
			continue
		}
		if !c.disk.Fits(m.Size()) {
			messages, err = messages[:i], ErrNoSpace
			break
		}
		s.fire(round[i].seq, m)
	}
	for _, unread := range round[len(messages):] {
		heap.Push(&s.due, unread)
	}
	if err != nil {
		return err
	}
	return c.disk.unlockUntilApplied()
}

// read returns the messages of the first jobs, up to a bound in bytes: nil for one
// that is gone, or is damaged and has its size noted. It runs without the lock.
func (s *scheduler) read(jobs []dueJob, damaged map[uint64]int64) ([]*message.Message, error) {
	var messages []*message.Message
	for bytes := 0; len(messages) < len(jobs) && bytes < 8<<20; {
		// Jobs that were added together mostly fire together, and are then read in one scan.
		run := jobs[len(messages):]
		n := 1
		for n < len(run) && run[n].seq == run[n-1].seq+1 {
			n++
		}
		found, err := s.core.disk.Store().Scan(store.Query{List: s.list, After: run[0].seq - 1, UpTo: run[n-1].seq, MaxCount: n, MaxBytes: pageBytes, PastDamage: true})
		if err != nil {
			return nil, err
		}
		if len(found) == 0 || found[0].Seq != run[0].seq {
			messages = append(messages, nil)
			continue
		}
		for i, e := range found {
			if e.Seq != run[i].seq {
				break
			}
			m, err := decodeEntry(&e, nil)
			if err != nil {
				damaged[e.Seq] = damagedSize(&e)
				s.core.log.Error("a scheduled message cannot be read, so it is not delivered", "message", e.Seq, "error", err)
			}
			messages, bytes = append(messages, m), bytes+len(e.Payload)
		}
	}
	return messages, nil
}

func (s *scheduler) fire(seq uint64, stored *message.Message) {
	c, j := s.core, *stored.Job
	again := func(next message.Job, at int64) {
		m := stored.Clone()
		m.Job = &next
		s.add(m, at)
	}
	if j.Cron != "" && j.Repeat != 0 {
		series := j
		series.Cron = ""
		s.remove(seq, stored)
		again(series, firstDue(&series, c.now()))
		again(j, firstDue(&j, c.now()))
		return
	}

	m := s.delivery(stored)
	copies := []outgoing{{msg: m}}
	if !j.Redelivery {
		var err error
		if copies, err = c.resolve(nil, m, nil); err != nil {
			s.remove(seq, stored)
			c.drop(m, err.Error())
			return
		}
	}
	// A job that fires once takes no more room than it frees.
	if j.Recurs && c.checkRoom(copies, false) != nil {
		heap.Push(&s.due, dueJob{c.now() + noRoomDelay, seq})
		return
	}
	s.remove(seq, stored)
	c.disk.NeedSync()
	for _, out := range copies {
		c.place(out, "")
	}
	switch {
	case j.Cron != "":
		again(j, firstDue(&j, c.now()))
	case j.Repeat != 0:
		if j.Repeat > 0 {
			j.Repeat--
		}
		again(j, c.now()+j.Period)
	}
}

// delivery returns the message that a job's firing sends.
func (s *scheduler) delivery(stored *message.Message) *message.Message {
	c, m := s.core, stored.Clone()
	m.Job, m.Arrival = nil, c.now()
	if stored.Job.Redelivery {
		return m
	}
	if stored.Job.Recurs {
		m.ID = c.newMessageID()
	}
	if m.Expiration > 0 { // the time to live starts now
		sent := stored.Timestamp
		if sent <= 0 {
			sent = stored.Arrival
		}
		m.Timestamp, m.Expiration = c.now(), c.now()+min(m.Expiration-sent, maxDelay)
	}
	m.EditProperties(map[string]any{jobIDProperty: stored.Job.ID}, delayProperty, periodProperty, repeatProperty, cronProperty)
	return m
}

func (s *scheduler) remove(seq uint64, m *message.Message) {
	s.core.disk.Stage(store.Op{Kind: store.RemoveEntry, Key: s.key(seq)})
	s.subtract(m.Size())
}

func (s *scheduler) subtract(bytes int64) {
	if s.bytes = max(s.bytes-bytes, 0); s.count() == 0 {
		s.bytes = 0
	}
	s.core.changed = true
	s.core.spaceFreed()
}

// cancel removes a job that is still in the heap.
func (s *scheduler) cancel(seq uint64, m *message.Message) {
	addTo(&s.removed, seq)
	s.remove(seq, m)
	if len(s.removed) > len(s.due)/2 {
		s.due = slices.DeleteFunc(s.due, func(j dueJob) bool {
			_, gone := s.removed[j.seq]
			return gone
		})
		s.removed = nil
		heap.Init(&s.due)
	}
}
