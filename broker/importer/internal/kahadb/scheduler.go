package kahadb

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/importer/internal/source"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	schedulerIndex = "scheduleDB"
	// schedulerToken is the UUID that starts the index, since ActiveMQ 5.11.
	schedulerToken = "\x57\xed\x64\x2b\x1e\xe3\x47\xb3\xbe\x6d\xb7\x29\x7d\x50\x04\x09"
	// messageScheduler is the scheduler of the broker's messages. A program that embeds ActiveMQ may have others.
	messageScheduler = "JMS"
	anyTime          = -1
)

type job struct {
	id, cron string
	next     int64
	repeat   int32
	// added is the record with its message, and changed the last record that has been applied to it.
	added, changed location
}

// Schedule is the jobs of a scheduler store, without their messages.
type Schedule struct {
	// Notes are for the operator.
	Notes []string

	journal *journal
	// byID may have several jobs under one id: a message that is redelivered from two queues has.
	byID map[string][]*job
}

// ReadSchedule recovers a scheduler store.
func ReadSchedule(ctx context.Context, folder Folder) (*Schedule, error) {
	j, err := openJournal(folder)
	if err != nil {
		return nil, err
	}
	defer j.close()
	s := &Schedule{journal: j, byID: map[string][]*job{}}
	from, err := s.readIndex()
	if err != nil {
		return nil, err
	}
	result, err := j.replay(ctx, from, func(c *command, at location, _ int32) error {
		if at != from && string(c.bytes[jobScheduler]) == messageScheduler {
			s.apply(c, at)
		}
		return nil
	})
	s.Notes = append(s.Notes, result.notes...)
	return s, err
}

func (s *Schedule) readIndex() (lastUpdate location, err error) {
	pages, err := openPages(s.journal.Folder, schedulerIndex)
	if pages == nil {
		s.Notes = append(s.Notes, missingIndex(s.journal.pathOf(schedulerIndex+".data")))
		return lastUpdate, err
	}
	defer pages.close()
	in := pages.value(0)
	if token := in.take(len(schedulerToken)); in.err == nil && string(token) != schedulerToken {
		return lastUpdate, fmt.Errorf("%s is damaged at offset %d, or is from before ActiveMQ 5.11, which converts it when it starts", pages.path, in.offset)
	}
	in.int32() // its version
	lastUpdate = in.optionalLocation()
	schedulers := in.int64()
	if in.err != nil {
		return lastUpdate, in.err
	}
	return lastUpdate, walkTree(pages, schedulers, (*input).text, func(name string, in *input) error {
		in.text()
		times := in.int64()
		if name != messageScheduler {
			s.Notes = append(s.Notes, fmt.Sprintf("the scheduler %q in %s is a program's own, and is left out", name, pages.path))
			return nil
		}
		return walkTree(pages, times, (*input).int64, s.readJobs)
	})
}

func (s *Schedule) readJobs(next int64, in *input) error {
	sizedLocation := func() location {
		at := in.location()
		in.take(5) // its size and type
		return at
	}
	for n := in.int32(); n > 0 && in.err == nil; n-- {
		j := &job{id: in.text(), repeat: in.int32(), next: next}
		in.take(32) // its start, delay, next time and period
		j.cron, j.added = in.text(), sizedLocation()
		j.changed = j.added
		if in.bool() {
			j.changed = sizedLocation()
		}
		s.byID[j.id] = append(s.byID[j.id], j)
	}
	return nil
}

// apply passes over a job that has had the command already: the index may be ahead of its checkpoint.
func (s *Schedule) apply(c *command, at location) {
	id := string(c.bytes[jobID])
	dueAt := func(time int64) func(*job) bool {
		return func(j *job) bool { return j.changed.compare(at) < 0 && (time == anyTime || j.next == time) }
	}
	switch jobs := s.byID[id]; c.kind {
	case addJob:
		if !slices.ContainsFunc(jobs, func(j *job) bool { return j.added == at }) {
			s.byID[id] = append(jobs, &job{id, string(c.bytes[addCron]), c.numbers[addNext], int32(c.numbers[addRepeat]), at, at})
		}
	case rescheduleJob:
		if i := slices.IndexFunc(jobs, dueAt(c.numbers[rescheduleFrom])); i >= 0 {
			j := jobs[i]
			j.next, j.changed = c.numbers[rescheduleTo], at
			if j.cron == "" && j.repeat > 0 {
				j.repeat--
			}
		}
	case removeJob:
		if i := slices.IndexFunc(jobs, dueAt(c.numbers[removeJobAt])); i >= 0 {
			s.keep(id, slices.Delete(jobs, i, i+1))
		}
	case removeJobs, destroyScheduler:
		for id, jobs := range s.byID {
			s.keep(id, slices.DeleteFunc(jobs, func(j *job) bool {
				return dueAt(anyTime)(j) && (c.kind == destroyScheduler || c.numbers[removeFrom] <= j.next && j.next <= c.numbers[removeUpTo])
			}))
		}
	}
}

func (s *Schedule) keep(id string, jobs []*job) {
	if len(jobs) == 0 {
		delete(s.byID, id)
	} else {
		s.byID[id] = jobs
	}
}

// Count is the number of jobs.
func (s *Schedule) Count() (n int64) {
	for _, jobs := range s.byID {
		n += int64(len(jobs))
	}
	return n
}

// Jobs visits the jobs in the order in which they were added.
func (s *Schedule) Jobs(visit func(*source.Job) error) error {
	defer s.journal.close()
	jobs := slices.Concat(slices.Collect(maps.Values(s.byID))...)
	slices.SortFunc(jobs, func(a, b *job) int { return a.added.compare(b.added) })
	var decoder source.Decoder
	for _, j := range jobs {
		c, err := s.journal.read(j.added)
		if err != nil {
			return err
		}
		if c.kind != addJob || string(c.bytes[jobID]) != j.id {
			return s.journal.damage(j.added, "the index has job %q here, and the journal has another record", j.id)
		}
		m, err := source.Decode[*wire.Message](&decoder, c.bytes[addPayload])
		if err != nil {
			return s.journal.damage(j.added, "job %q: %v", j.id, err)
		}
		if err := visit(&source.Job{Message: m, ID: j.id, Cron: j.cron, Next: j.next, Repeat: int64(j.repeat)}); err != nil {
			return err
		}
	}
	return nil
}
