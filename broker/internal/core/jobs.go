package core

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

var schedulerManagement = address.Topic("ActiveMQ.Scheduler.Management")

// Job is a scheduled message.
type Job struct {
	ID   string
	Next time.Time
	// Repeat is how many deliveries follow the next; negative is for ever.
	Repeat  int64
	Period  time.Duration
	Cron    string
	Message *message.Message
}

func (c *Core) isSchedulerManagement(a address.Address) bool {
	return a.Name == schedulerManagement.Name && !c.cfg.NoScheduler
}

// walk visits the jobs above a seq in the order in which they were added, until
// visit returns false. It releases the lock to read.
func (s *scheduler) walk(after, upTo uint64, visit func(seq uint64, j Job) bool) error {
	c := s.core
	for s.list != 0 && after < upTo {
		if err := c.disk.unlockUntilApplied(); err != nil {
			return err
		}
		var p page
		var err error
		query := store.Query{List: s.list, After: after, UpTo: upTo, MaxCount: pageCount, MaxBytes: pageBytes, PastDamage: true}
		c.unlocked(func() { p, err = scanMerged([...]store.Store{stored: c.disk.Store(), spilled: nil}, query, nil) })
		if err = cmp.Or(c.err, err); err != nil {
			return err
		}
		for _, item := range p.items {
			j := item.msg.Job
			if !visit(item.Seq, Job{j.ID, time.UnixMilli(item.Deadline), j.Repeat, time.Duration(j.Period) * time.Millisecond, j.Cron, item.msg}) {
				return nil
			}
		}
		after = p.through
	}
	return nil
}

// removeJobs cancels the jobs that match. With an id, it needs no search in the usual case.
func (s *scheduler) removeJobs(id string, match func(Job) bool) (removed int, err error) {
	done := false
	cancel := func(seq uint64, j Job) bool {
		if (id == "" || j.ID == id) && match(j) {
			s.cancel(seq, j.Message)
			removed++
			done = id != "" && j.Cron == ""
		}
		return true
	}
	err = s.exclusively(func() error {
		// An id ends with the seq that the job has until it first fires.
		if seq, err := strconv.ParseUint(id[strings.LastIndexByte(id, ':')+1:], 10, 63); err == nil && seq > 0 {
			if err := s.walk(seq-1, seq, cancel); err != nil || done {
				return err
			}
		}
		return s.walk(0, s.core.lastSeq, cancel)
	})
	if err != nil {
		return removed, err
	}
	return removed, s.core.disk.unlockUntilSynced()
}

// manage carries out a message to ActiveMQ.Scheduler.Management, on the jobs
// whose destinations who may read, to browse them, or write, to remove them.
func (s *scheduler) manage(who Identity, m *message.Message) error {
	c := s.core
	from, errFrom := wholeNumber(m, "ACTION_START_TIME")
	to, errTo := wholeNumber(m, "ACTION_END_TIME")
	if err := cmp.Or(errFrom, errTo); err != nil {
		return err
	}
	if m.Property("ACTION_END_TIME") == nil {
		to = math.MaxInt64
	}
	chosen := func(op Operation) func(Job) bool {
		return func(j Job) bool {
			forbidden := func(a address.Address) bool { return !may(who, op, a) }
			return from <= j.Next.UnixMilli() && j.Next.UnixMilli() <= to && !slices.ContainsFunc(j.Message.Destination.Parts(), forbidden)
		}
	}
	id, _ := m.Property(jobIDProperty).(string)
	switch action := m.Property("AMQ_SCHEDULER_ACTION"); {
	case action == "BROWSE" && !m.ReplyTo.IsZero():
		return s.walk(0, c.lastSeq, func(_ uint64, j Job) bool {
			if chosen(Read)(j) {
				shown := j.Message.Redirected(m.ReplyTo)
				shown.ID, shown.Job, shown.Persistent, shown.Expiration, shown.Type = c.newMessageID(), nil, false, 0, advisoryType
				shown.EditProperties(map[string]any{jobIDProperty: j.ID})
				c.forward(shown)
			}
			return true
		})
	case action == "REMOVE" && id != "":
		_, err := s.removeJobs(id, chosen(Write))
		return err
	case action == "REMOVEALL":
		_, err := s.removeJobs("", chosen(Write))
		return err
	}
	return fmt.Errorf("%w: AMQ_SCHEDULER_ACTION must be BROWSE with a reply-to, REMOVE with a %s, or REMOVEALL", ErrMessage, jobIDProperty)
}

// Jobs lists the scheduled messages, in the order in which they were added.
func (c *Core) Jobs() iter.Seq2[Job, error] {
	return func(yield func(Job, error) bool) {
		c.lock()
		defer c.dispatchAndUnlock()
		more := true
		err := c.scheduler.walk(0, c.lastSeq, func(_ uint64, j Job) bool {
			c.unlocked(func() { more = yield(j, nil) })
			return more
		})
		if err != nil && more {
			c.unlocked(func() { yield(Job{}, err) })
		}
	}
}

// RemoveJobs cancels the job with an id, or all if it is empty, for which match
// is true. Match runs under the Core's lock, and may be nil.
func (c *Core) RemoveJobs(id string, match func(Job) bool) (removed int, err error) {
	if match == nil {
		match = func(Job) bool { return true }
	}
	c.lock()
	defer c.dispatchAndUnlock()
	return c.scheduler.removeJobs(id, match)
}
