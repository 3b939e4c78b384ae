package jms

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/petrel/petrel/internal/wellknown"
)

var schedulerManagement = Topic(wellknown.SchedulerTopic)

// Job is a scheduled message that the broker holds.
type Job struct {
	// ID is the job's, which is not the message's.
	ID          string
	Destination Destination
	// Delay, Period, Repeat and Cron are the schedule as it was sent.
	Delay   time.Duration
	Period  time.Duration
	Repeat  int
	Cron    string
	Message *Message
}

// ScheduledJobs yields the broker's jobs. An error is the last thing it yields.
func (c *Connection) ScheduledJobs(ctx context.Context) iter.Seq2[Job, error] {
	return admin{c}.jobs(ctx, schedulerAction("BROWSE"))
}

// ScheduledJobsBetween yields the jobs that are next due in a span of time.
func (c *Connection) ScheduledJobsBetween(ctx context.Context, from, to time.Time) iter.Seq2[Job, error] {
	return admin{c}.jobs(ctx, between(schedulerAction("BROWSE"), from, to))
}

// RemoveJob cancels one job. That it is already gone is not an error.
func (c *Connection) RemoveJob(ctx context.Context, id string) error {
	if id == "" {
		return fmt.Errorf("%w: RemoveJob needs a job's id", ErrInvalidOption)
	}
	request := schedulerAction("REMOVE")
	request.SetProperty(wellknown.JobID, id)
	return admin{c}.manageJobs(ctx, request)
}

// RemoveJobsBetween cancels the jobs that are next due in a span of time.
func (c *Connection) RemoveJobsBetween(ctx context.Context, from, to time.Time) error {
	return admin{c}.manageJobs(ctx, between(schedulerAction("REMOVEALL"), from, to))
}

// RemoveAllJobs cancels every job on the broker, whoever scheduled it.
func (c *Connection) RemoveAllJobs(ctx context.Context) error {
	return admin{c}.manageJobs(ctx, schedulerAction("REMOVEALL"))
}

func schedulerAction(action string) *Message {
	return &Message{Properties: Properties{wellknown.SchedulerAction: action}}
}

func between(request *Message, from, to time.Time) *Message {
	request.SetProperty(wellknown.ActionStartTime, strconv.FormatInt(from.UnixMilli(), 10))
	request.SetProperty(wellknown.ActionEndTime, strconv.FormatInt(to.UnixMilli(), 10))
	return request
}

func (a admin) manageJobs(ctx context.Context, request *Message) error {
	if err := a.conn.factory.require(JobManagement); err != nil {
		return err
	}
	session, err := a.conn.NewSession(AutoAcknowledge)
	if err != nil {
		return err
	}
	defer session.Close()
	return command(ctx, session, schedulerManagement, request)
}

func (a admin) jobs(ctx context.Context, request *Message) iter.Seq2[Job, error] {
	return func(yield func(Job, error) bool) {
		err := a.conn.factory.require(JobManagement)
		if err == nil {
			err = a.inquire(ctx, schedulerManagement, request.Clone(), func(m *Message) bool { return yield(jobFrom(m), nil) })
		}
		if err != nil {
			yield(Job{}, fmt.Errorf("list scheduled jobs: %w", err))
		}
	}
}

func jobFrom(m *Message) Job {
	job := Job{Destination: m.OriginalDestination, Message: m}
	job.ID, _ = m.Properties.String(wellknown.JobID)
	job.Cron, _ = m.Properties.String(wellknown.ScheduledCron)
	delay, _ := m.Properties.Int(wellknown.ScheduledDelay)
	period, _ := m.Properties.Int(wellknown.ScheduledPeriod)
	repeat, _ := m.Properties.Int(wellknown.ScheduledRepeat)
	job.Delay, job.Period, job.Repeat = time.Duration(delay)*time.Millisecond, time.Duration(period)*time.Millisecond, int(repeat)
	return job
}
