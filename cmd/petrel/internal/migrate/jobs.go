package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// Times are in Unix ms, by the source's clock.
const (
	// dueResolution is how much later than at the source a job may fire.
	dueResolution = 128
	// imminent is how soon a job must be due for the source to be left to fire it, so that the two brokers do not both.
	imminent = 2000
	// endOfTime is 8,000 years on.
	endOfTime = 1 << 48
	// maxPasses ends the wait for imminent jobs, which producers may keep adding.
	maxPasses      = 8
	scheduleMarker = "topic://" + wellknown.SchedulerTopic
)

const (
	reasonBegun   = "a series that may have begun, and the source does not tell how many repeats remain; let it finish, or use petrel import"
	reasonHidden  = "ActiveMQ does not show a job once its time to live has passed; use petrel import, or schedule it again"
	reasonShared  = "it has the id of another job, so it cannot be removed by itself; use petrel import"
	reasonPending = "due at once, or scheduled meanwhile; stop the producers, and migrate again"
)

// jobMover finds when each job is due by halving the span of time that it asks the source about.
type jobMover struct {
	*migration
	schedule *schedule
	arrived  map[string]bool
	// decided has, by id, why a job stays at the source. In a dry run, one that would not has "".
	decided map[string]string
	// series counts the jobs that show the same message with a cron entry and repeats: the entry, and each series that it has started.
	series map[string]int
}

// moveJobs reports whether the source had any.
func (m *migration) moveJobs() (had bool, err error) {
	s, err := openSchedule(m.source)
	if err != nil {
		return false, unlisted(err)
	}
	j := &jobMover{migration: m, schedule: s, arrived: m.target.has(scheduleMarker), decided: map[string]string{}}
	for pass := range maxPasses {
		count, err := j.census()
		if err != nil {
			return had, unlisted(err)
		}
		if count == 0 {
			break
		}
		had = true
		if err := j.movePass(count); err != nil {
			return had, err
		}
		if pass > 0 {
			time.Sleep(imminent / 4 * time.Millisecond)
		}
	}
	return had, j.listStaying()
}

func (j *jobMover) isDecided(one job) bool {
	_, decided := j.decided[one.id]
	return decided
}

func (j job) seriesKey() string {
	return fmt.Sprintf("%v %d %q %d %d %d", j.Destination, j.Timestamp, j.cron, j.delay, j.period, j.repeat)
}

// census returns how many jobs are still to be dealt with.
func (j *jobMover) census() (count int, err error) {
	j.series = map[string]int{}
	ids := map[string]bool{}
	err = j.schedule.browse(0, endOfTime, func(one job) error {
		if ids[one.id] { // ActiveMQ numbers jobs afresh after a restart
			j.decided[one.id] = reasonShared
		}
		ids[one.id] = true
		if one.cron != "" && one.repeat != 0 {
			j.series[one.seriesKey()]++
		}
		if !j.isDecided(one) {
			count++
		}
		return nil
	})
	return count, err
}

// movePass expects so many jobs. A later pass finds any that it misses.
func (j *jobMover) movePass(count int) error {
	// A job with a short period would slip away from a narrow span, so all that is imminent is one span.
	near := j.schedule.now() + imminent
	seen, err := j.moveDue(0, near)
	if err != nil {
		return err
	}
	return j.halve(near, endOfTime, count-seen)
}

// halve moves the jobs that are due from one time until before another.
func (j *jobMover) halve(from, until int64, count int) error {
	if count <= 0 {
		return nil
	}
	if until-from <= dueResolution {
		_, err := j.moveDue(from, until)
		return err
	}
	middle, early := from+(until-from)/2, 0
	err := j.schedule.browse(from, middle-1, func(one job) error {
		if !j.isDecided(one) {
			early++
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := j.halve(from, middle, early); err != nil {
		return err
	}
	return j.halve(middle, until, count-early)
}

// moveDue moves the jobs of a span, to fire at its end, and returns how many it saw.
func (j *jobMover) moveDue(from, until int64) (seen int, err error) {
	var batch []job
	var size int
	err = j.schedule.browse(from, until-1, func(one job) error {
		if j.isDecided(one) {
			return nil
		}
		seen++
		isImminent, isFrequent := from < j.schedule.now()+imminent/2, one.repeat < 0 && one.period <= 2*imminent
		switch {
		case !j.target.isPetrel:
			j.decided[one.id] = errNotPetrel.Error()
		case j.arrived[one.id]:
			batch = append(batch, one)
		case one.repeat > 0 && (j.series[one.seriesKey()] > 1 || one.cron == "" && (isImminent || !one.isFirstTurn(until))):
			j.decided[one.id] = reasonBegun
		case !isImminent || isFrequent || j.DryRun:
			batch, size = append(batch, one), size+len(one.Content)
		}
		if len(batch) < j.Batch && size < batchBytes {
			return nil
		}
		full := batch
		batch, size = nil, 0
		return j.moveBatch(full, until)
	})
	if err != nil {
		return seen, err
	}
	return seen, j.moveBatch(batch, until)
}

// moveBatch tries each job by itself if a broker refuses one.
func (j *jobMover) moveBatch(batch []job, due int64) error {
	if j.DryRun || len(batch) == 0 {
		for _, one := range batch {
			j.decided[one.id] = ""
			j.count(scheduledKind, one.Destination.String(), 1)
		}
		return nil
	}
	switch err := j.copyBatch(batch, due); {
	case isRefusal(err) && len(batch) == 1:
		j.decided[batch[0].id] = err.Error()
		return nil
	case isRefusal(err):
		for one := range slices.Chunk(batch, 1) {
			if err := j.moveBatch(one, due); err != nil {
				return err
			}
		}
		return nil
	case err != nil:
		return err
	}
	if err := j.schedule.remove(batch); err != nil {
		j.target.keepLast()
		return fmt.Errorf("at the source: %w", err)
	}
	return nil
}

func (j *jobMover) copyBatch(batch []job, due int64) error {
	if err := j.schedule.checkRemovable(batch); err != nil {
		return err
	}
	mark := marker{Source: j.sourceName(), Queue: scheduleMarker}
	var fresh []*wire.Message
	for _, one := range batch {
		if !j.arrived[one.id] {
			fresh, mark.Keys = append(fresh, one.Message), append(mark.Keys, one.id)
		}
	}
	if err := j.target.commit(mark, wire.Placement{Due: due}, fresh); err != nil {
		return fmt.Errorf("at the target: %w", err)
	}
	for i, m := range fresh {
		j.arrived[mark.Keys[i]] = true
		j.count(scheduledKind, m.Destination.String(), 1)
	}
	return nil
}

// listStaying reports the jobs that the source still has.
func (j *jobMover) listStaying() error {
	staying, copied := map[Left]int64{}, false
	err := j.schedule.browse(0, endOfTime, func(one job) error {
		copied = copied || j.arrived[one.id]
		if reason, decided := j.decided[one.id]; reason != "" || !decided {
			staying[Left{scheduledKind, one.Destination.String(), cmp.Or(reason, reasonPending)}]++
		}
		return nil
	})
	j.emptied[scheduleMarker] = err == nil && !copied
	if err == nil && !j.source.isPetrel {
		staying[Left{scheduledKind, "unknown", reasonHidden}], err = j.schedule.countHidden()
	}
	order := func(a, b Left) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Reason, b.Reason)) }
	for _, left := range slices.SortedFunc(maps.Keys(staying), order) {
		if staying[left] > 0 {
			j.leave(left.Kind, left.Name, fmt.Sprintf("%d job(s): %s", staying[left], left.Reason))
		}
	}
	return unlisted(err)
}
