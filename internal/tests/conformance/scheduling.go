package conformance

import (
	"iter"
	"time"

	"github.com/petrel/petrel/jms"
)

// tolerance allows for brokers that count whole milliseconds.
const tolerance = 5 * time.Millisecond

var schedulingCases = []testCase{
	{"ADelayedMessageWaitsAndIsDelayedAgainWhenForwarded", jms.Delays, func(f *fixture) {
		const delay = 200 * time.Millisecond
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		m := jms.NewTextMessage("x")
		for _, later := range []func() jms.SendOption{
			func() jms.SendOption { return jms.Delay(delay) },
			func() jms.SendOption { return jms.DeliverAt(time.Now().Add(delay)) },
		} {
			start := time.Now()
			f.sendMessage(f.destination(), m, later())
			m = f.expect(consumer, "x")[0]
			f.Greater(time.Since(start), delay-tolerance)
		}
	}},
	{"RepeatNGivesNPlusOneDeliveries", jms.Schedules, func(f *fixture) {
		const delay, period = 30 * time.Millisecond, 40 * time.Millisecond
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		start := time.Now()
		f.sendMessage(f.destination(), jms.NewTextMessage("tick"), jms.Delay(delay), jms.Repeat(period, 2))
		f.expect(consumer, "tick", "tick", "tick")
		f.Greater(time.Since(start), delay+2*period-tolerance)
		f.sendMessage(f.destination(), jms.NewTextMessage("end"), jms.Delay(3*period))
		f.expect(consumer, "end")
	}},
	{"JobsCanBeListedAndRemoved", jms.JobManagement | jms.Schedules | jms.Delays, func(f *fixture) {
		mine := func(all iter.Seq2[jms.Job, error]) map[string]jms.Job {
			jobs := map[string]jms.Job{}
			for job, err := range all {
				f.NoError(err)
				if job.Destination == f.queue() {
					jobs[f.text(job.Message)] = job
				}
			}
			return jobs
		}
		const far = 20_000 * time.Hour
		f.sendMessage(f.queue(), jms.NewTextMessage("repeating"), jms.Delay(time.Hour), jms.Repeat(time.Minute, 7))
		f.sendMessage(f.queue(), jms.NewTextMessage("yearly"), jms.Cron("30 3 1 6 *"))
		sent := f.sendMessage(f.queue(), jms.NewTextMessage("far"), jms.Delay(far))

		jobs := mine(f.conn().ScheduledJobs(f.ctx))
		f.Len(jobs, 3)
		repeating := jobs["repeating"]
		f.Equal([]any{time.Hour, time.Minute, 7}, []any{repeating.Delay, repeating.Period, repeating.Repeat})
		f.Equal("30 3 1 6 *", jobs["yearly"].Cron)

		from, to := sent.Timestamp.Add(far-time.Minute), sent.Timestamp.Add(far+time.Minute)
		f.Len(mine(f.conn().ScheduledJobsBetween(f.ctx, from, to)), 1)
		f.NoError(f.conn().RemoveJobsBetween(f.ctx, from, to))
		f.NoError(f.conn().RemoveJob(f.ctx, repeating.ID))
		jobs = mine(f.conn().ScheduledJobs(f.ctx))
		f.Len(jobs, 1)
		f.NoError(f.conn().RemoveJob(f.ctx, jobs["yearly"].ID))
		f.Empty(mine(f.conn().ScheduledJobs(f.ctx)))
	}},
}
