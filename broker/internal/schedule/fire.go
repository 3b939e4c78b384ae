package schedule

import "github.com/petrel/petrel/broker/internal/message"

// Turn is a job and when it fires.
type Turn struct {
	Message *message.Message
	At      int64
}

// Fire returns what a job does when it is due: the message to deliver, if any, and
// the turns that take the job's place. newID names each delivery of a job that recurs.
func Fire(stored *message.Message, now int64, newID func() message.ID) (delivery *message.Message, next []Turn) {
	job := *stored.Job
	turn := func(j message.Job, at int64) Turn {
		m := stored.Clone()
		m.Job = &j
		return Turn{m, at}
	}
	switch {
	case job.Cron != "" && job.Repeat != 0: // the tick starts a series, which does the delivering
		series := job
		series.Cron = ""
		return nil, []Turn{turn(series, FirstDue(&series, now)), turn(job, FirstDue(&job, now))}
	case job.Cron != "":
		next = []Turn{turn(job, FirstDue(&job, now))}
	case job.Repeat > 0:
		job.Repeat--
		next = []Turn{turn(job, now+job.Period)}
	case job.Repeat < 0:
		next = []Turn{turn(job, now+job.Period)}
	}

	m := stored.Clone()
	m.Job, m.Arrival = nil, now
	if job.Redelivery {
		return m, next
	}
	if job.Recurs {
		m.ID = newID()
	}
	if m.Expiration > 0 { // the time to live starts now
		sent := stored.Timestamp
		if sent <= 0 {
			sent = stored.Arrival
		}
		m.Timestamp, m.Expiration = now, now+min(m.Expiration-sent, maxDelay)
	}
	m.EditProperties(map[string]any{IDProperty: job.ID}, DelayProperty, PeriodProperty, RepeatProperty, CronProperty)
	return m, next
}
