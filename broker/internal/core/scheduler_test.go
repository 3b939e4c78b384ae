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

func TestCancellingAJobReadsNoOtherWhetherOrNotItHasFired(t *testing.T) {
	withWatchedStore(t, 0, func(t *testing.T, r *rig, engine *watchedEngine) {
		c := r.client()
		for range 100 {
			c.Send(Send{Message: c.message(dlq, "other", delayProperty, int64(1e9))})
		}
		c.put(c.message(orders, "once", delayProperty, int64(1000)))
		c.put(c.message(orders, "again", periodProperty, int64(1000), repeatProperty, int64(-1)))
		r.advance(time.Second)
		fired := r.messages(orders)
		require.Len(t, fired, 2)
		r.restart()
		for want, m := range fired {
			engine.recordsRead.Store(0)
			removed, err := r.RemoveJobs(m.Property(jobIDProperty).(string), nil)
			require.NoError(t, err)
			require.Equal(t, want, removed)
			require.EqualValues(t, want, engine.recordsRead.Load())
		}
		r.requireIntakeAddsUp()
	})
}

func TestAJobThatCannotBeReadHoldsUpNoOtherAndFiresOnceItCan(t *testing.T) {
	withWatchedStore(t, 0, func(t *testing.T, r *rig, engine *watchedEngine) {
		c := r.client()
		for _, label := range words("a b c") {
			c.put(c.message(orders, label, delayProperty, int64(1000)))
		}
		engine.unreadable.Store(r.lastSeq - 1)
		r.advance(time.Second)
		engine.unreadable.Store(0)
		require.Equal(t, words("a c"), r.contents(orders))
		r.advance(unreadableDelay * time.Millisecond)
		require.Equal(t, words("a c b"), r.contents(orders))
	})
}

func TestAJobWaitsWhileItsDestinationCannotBeMade(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Destinations: 1}}, func(t *testing.T, r *rig) {
		c, other := r.client(), address.Queue("other")
		c.put(c.message(orders, "a", delayProperty, int64(1000)))
		require.NoError(t, r.RemoveDestination(orders))
		require.NoError(t, r.CreateDestination(other))
		r.advance(time.Minute)
		require.Equal(t, 1, r.Stats().Scheduled)
		require.NoError(t, r.RemoveDestination(other))
		r.advance(time.Second)
		require.Equal(t, words("a"), r.contents(orders))
	})
}

func TestAJobOrACommittedSendForATemporaryQueueThatIsGoneIsADeadLetter(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		owner, c, replies := r.client(), r.client(), address.Address{Kind: address.KindTempQueue, Name: "replies"}
		require.NoError(t, owner.CreateDestination(replies))
		c.put(c.message(replies, "job", delayProperty, int64(1000)))
		tx, err := c.Begin()
		require.NoError(t, err)
		c.Send(Send{Message: c.message(replies, "committed"), Tx: tx})
		owner.Close(SeenNone)
		c.Commit(tx, c.token())
		require.NoError(t, c.answer())
		r.advance(time.Second)
		r.restart()
		require.Equal(t, words("committed job"), r.contents(dlq))
		require.Contains(t, r.messages(dlq)[0].Property(CauseProperty), "does not exist")
	})
}

func TestAnOldJobIDCancelsANewDelayOnlyOnOpenWire(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		for _, protocol := range words("stomp openwire") {
			c := r.connect(Login{Protocol: protocol})
			c.put(c.message(orders, protocol, delayProperty, int64(1000), jobIDProperty, "old"))
		}
		require.Equal(t, words("openwire"), r.contents(orders))
		r.advance(time.Second)
		require.NotEqual(t, "old", r.messages(orders)[1].Property(jobIDProperty))
	})
}
