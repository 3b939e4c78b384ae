package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/schedule"
	"github.com/petrel/petrel/broker/policy"
)

const (
	delayProperty  = schedule.DelayProperty
	periodProperty = schedule.PeriodProperty
	repeatProperty = schedule.RepeatProperty
	cronProperty   = schedule.CronProperty
	jobIDProperty  = schedule.IDProperty
)

func TestEachFiringHappensOnceAcrossRestarts(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.put(c.message(orders, "tick", delayProperty, int64(3000), periodProperty, "4000", repeatProperty, int32(7)))
		for second := 1; second <= 40; second++ {
			r.advance(time.Second)
			r.restart()
			require.Len(t, r.messages(orders), min((second+1)/4, 8), "after %d s", second)
		}
		ids := map[message.ID]bool{}
		for _, m := range r.messages(orders) {
			ids[m.ID] = true
			require.NotNil(t, m.Property(jobIDProperty))
			require.Nil(t, m.Property(delayProperty))
		}
		require.Len(t, ids, 8)
		require.Zero(t, r.Stats().Scheduled)
	})
}

func TestCronStartsASeriesAtEachTickUntilRemoved(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.put(c.message(orders, "tick", cronProperty, "* * * * *", periodProperty, int32(1000), repeatProperty, int32(2)))
		r.advance(2*time.Minute + time.Second)
		got := r.messages(orders)
		require.Len(t, got, 4)

		c.put(c.message(schedulerManagement, "", "AMQ_SCHEDULER_ACTION", "REMOVE", jobIDProperty, got[0].Property(jobIDProperty)))
		r.advance(time.Hour)
		require.Len(t, r.messages(orders), 4)
		require.Zero(t, r.Stats().Scheduled)
	})
}

func TestJobsAreListedAndRemoved(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c, replies := r.client(), address.Queue("replies")
		for _, label := range words("a b c") {
			m := c.message(orders, label, delayProperty, int64(60_000))
			m.Expiration = m.Timestamp + 10_000
			c.put(m)
		}
		c.consume(replies)
		browse := c.message(schedulerManagement, "", "AMQ_SCHEDULER_ACTION", "BROWSE")
		browse.ReplyTo = replies
		c.put(browse)
		jobs := c.pick(Delivery)
		require.Equal(t, words("a b c"), labels(jobs))

		removed, err := r.RemoveJobs(jobs[1].Message.Property(jobIDProperty).(string), nil)
		require.NoError(t, err)
		require.Equal(t, 1, removed)
		r.advance(69 * time.Second)
		require.Equal(t, words("a c"), r.contents(orders), "the time to live starts at the firing")
	})
}

func TestTransactedSendIsScheduledAtCommit(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		tx, err := c.Begin()
		require.NoError(t, err)
		c.Send(Send{Message: c.message(orders, "a", delayProperty, int64(1000)), Tx: tx})
		r.advance(time.Minute)
		c.Commit(tx, c.token())
		require.NoError(t, c.answer())
		require.Empty(t, r.contents(orders))
		r.advance(time.Second)
		require.Equal(t, words("a"), r.contents(orders))
	})
}

func TestBadSchedulesAreRefusedByName(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		for want, properties := range map[string][]any{
			"AMQ_SCHEDULED_DELAY must be a whole number": {delayProperty, "soon"},
			"must not be negative":                       {periodProperty, int32(-1)},
			"may be 1000 at most":                        {periodProperty, int32(1), repeatProperty, int32(1001)},
			"repeating for ever needs":                   {delayProperty, int32(1), repeatProperty, int32(-1)},
			"five fields":                                {cronProperty, "@every 1ns"},
			"never comes":                                {cronProperty, "0 0 31 2 *"},
		} {
			require.ErrorContains(t, c.try(c.message(orders, "", properties...)), want)
		}
	})
}
