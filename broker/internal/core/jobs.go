package core

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/schedule"
	"github.com/petrel/petrel/internal/wellknown"
)

var schedulerManagement = address.Topic(schedule.Management)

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

func describeJob(stored schedule.Stored) Job {
	j := stored.Message.Job
	return Job{j.ID, time.UnixMilli(stored.At), j.Repeat, time.Duration(j.Period) * time.Millisecond, j.Cron, stored.Message}
}

// unlockToRead returns the first jobs with after < seq <= upTo, as of all that has been staged.
func (s *scheduler) unlockToRead(after, upTo uint64) (page []schedule.Stored, err error) {
	c := s.core
	if err := c.disk.unlockUntilApplied(); err != nil {
		return nil, err
	}
	reader := s.Reader(c.disk.Store())
	c.unlocked(func() { page, err = reader.Page(after, upTo) })
	return page, cmp.Or(c.err, err)
}

// unlockToVisit visits the readable jobs with after < seq <= upTo, in the order in which they were added.
func (s *scheduler) unlockToVisit(after, upTo uint64, visit func(schedule.Stored)) error {
	for after < upTo {
		page, err := s.unlockToRead(after, upTo)
		if err != nil || len(page) == 0 {
			return err
		}
		release := s.chargePage(page)
		for _, job := range page {
			if s.core.unlockWhileStoresAreBusy() == nil && job.Err == nil {
				visit(job)
			}
			after = job.Seq
		}
		release()
	}
	return s.core.err
}

// unlockToVisitID visits the jobs with an id.
func (s *scheduler) unlockToVisitID(id string, visit func(schedule.Stored)) error {
	for _, seq := range s.SeqsOf(id) {
		err := s.unlockToVisit(seq-1, seq, func(job schedule.Stored) {
			if job.Message.Job.ID == id {
				visit(job)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// unlockToRemove cancels the jobs that match. With an id, it reads no others.
func (s *scheduler) unlockToRemove(id string, match func(Job) bool) (removed int, err error) {
	cancel := func(job schedule.Stored) {
		if match(describeJob(job)) {
			s.Cancel(job)
			removed++
		}
	}
	err = s.unlockToRunAlone(func() error {
		if id == "" {
			return s.unlockToVisit(0, s.core.lastSeq, cancel)
		}
		return s.unlockToVisitID(id, cancel)
	})
	if err != nil {
		return removed, err
	}
	return removed, s.core.disk.unlockUntilSynced()
}

// unlockToManage carries out a message to ActiveMQ.Scheduler.Management, on the jobs
// whose destinations who may read, to browse them, or write, to remove them.
func (s *scheduler) unlockToManage(who Identity, m *message.Message) error {
	c := s.core
	from, errFrom := schedule.WholeNumber(m, wellknown.ActionStartTime)
	to, errTo := schedule.WholeNumber(m, wellknown.ActionEndTime)
	if err := cmp.Or(errFrom, errTo); err != nil {
		return fmt.Errorf("%w: %w", ErrMessage, err)
	}
	if m.Property(wellknown.ActionEndTime) == nil {
		to = math.MaxInt64
	}
	chosen := func(op Operation) func(Job) bool {
		return func(j Job) bool {
			forbidden := func(a address.Address) bool { return !may(who, op, a) }
			return from <= j.Next.UnixMilli() && j.Next.UnixMilli() <= to && !slices.ContainsFunc(j.Message.Destination.Parts(), forbidden)
		}
	}
	id, _ := m.Property(schedule.IDProperty).(string)
	switch action := m.Property(wellknown.SchedulerAction); {
	case action == "BROWSE" && !m.ReplyTo.IsZero():
		return s.unlockToVisit(0, c.lastSeq, func(job schedule.Stored) {
			if j := describeJob(job); chosen(Read)(j) {
				shown := j.Message.Redirected(m.ReplyTo)
				shown.ID, shown.Job, shown.Persistent, shown.Expiration, shown.Type = c.newMessageID(), nil, false, 0, advisoryType
				added := map[string]any{schedule.IDProperty: j.ID}
				if m.Property(wellknown.ActionUnchanged) != nil {
					shown.ID, shown.Persistent, shown.Type = j.Message.ID, j.Message.Persistent, j.Message.Type
					added[wellknown.ActionUnchanged] = j.Message.Expiration
				}
				shown.EditProperties(added)
				c.forward(shown)
			}
		})
	case action == "REMOVE" && id != "":
		_, err := s.unlockToRemove(id, chosen(Write))
		return err
	case action == "REMOVEALL":
		removed, err := s.unlockToRemove("", chosen(Write))
		c.log.Info("scheduled messages deleted", "messages", removed, "user", nameOf(who))
		return err
	}
	return fmt.Errorf("%w: AMQ_SCHEDULER_ACTION must be BROWSE with a reply-to, REMOVE with a %s, or REMOVEALL", ErrMessage, schedule.IDProperty)
}

// Jobs lists the scheduled messages, in the order in which they were added.
func (c *Core) Jobs() iter.Seq2[Job, error] {
	return func(yield func(Job, error) bool) {
		var after, upTo uint64
		for {
			var page []schedule.Stored
			var err error
			c.disk.Locked(func() {
				upTo = cmp.Or(upTo, c.lastSeq)
				page, err = c.scheduler.unlockToRead(after, upTo)
			})
			if err != nil {
				yield(Job{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, job := range page {
				if job.Err == nil && !yield(describeJob(job), nil) {
					return
				}
				after = job.Seq
			}
		}
	}
}

// Job finds the scheduled message with an id, and reads no other.
func (c *Core) Job(id string) (job Job, found bool, err error) {
	c.lock()
	defer c.dispatchAndUnlock()
	err = c.scheduler.unlockToRunAlone(func() error {
		return c.scheduler.unlockToVisitID(id, func(stored schedule.Stored) { job, found = describeJob(stored), true })
	})
	return job, found, err
}

// RemoveJobs cancels the job with an id, or all if it is empty, for which match
// is true. Match runs under the Core's lock, and may be nil.
func (c *Core) RemoveJobs(id string, match func(Job) bool) (removed int, err error) {
	if match == nil {
		match = func(Job) bool { return true }
	}
	c.lock()
	defer c.dispatchAndUnlock()
	removed, err = c.scheduler.unlockToRemove(id, match)
	if removed > 0 {
		c.log.Info("scheduled messages deleted", "messages", removed)
	}
	return removed, err
}
