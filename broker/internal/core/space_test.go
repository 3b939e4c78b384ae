package core

import (
	"context"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	memstore "github.com/petrel/petrel/broker/store/memory"
)

func TestStatisticsShowWhatHoldsTheStore(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.connect(Login{ClientID: "c"})
		c.subscribe(ConsumerOptions{Destination: prices, Subscription: "idle"}).Close(SeenNone)
		old, kept, job := c.message(orders, ""), c.message(prices, ""), c.message(orders, "", "AMQ_SCHEDULED_DELAY", int64(1e9))
		old.Body, kept.Body, job.Body = make([]byte, 10_000), make([]byte, 20_000), make([]byte, 40_000)
		for _, m := range []*message.Message{old, kept, job} {
			c.put(m)
		}
		r.restart()

		queue, _ := r.Destination(orders)
		subscription, _ := r.connect(Login{ClientID: "c"}).DurableSubscription("idle")
		require.InDelta(t, 10_000, queue.Bytes, 500)
		require.InDelta(t, 20_000, subscription.Bytes, 500)
		require.InDelta(t, 40_000, r.Stats().Schedule.Used, 500)
		require.InDelta(t, 70_000, r.Stats().Store.Used, 2000)
	})
}

func TestDeadLettersMayExpire(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{DeadLetter: policy.DeadLetter{Expiration: time.Hour}}), func(t *testing.T, r *rig) {
		c := r.client()
		c.send(orders, "a")
		c.consume(orders)
		c.settle(c.pick(Delivery)[0], Poisoned)
		r.advance(59 * time.Minute)
		require.Equal(t, words("a"), r.contents(dlq))
		r.advance(2 * time.Minute)
		dead, _ := r.Destination(dlq)
		require.Zero(t, dead.Bytes)
		require.EqualValues(t, 1, r.totals.Expired)
	})
}

// onFullDisk is an engine that cannot be opened until it has room.
type onFullDisk struct {
	store.Engine
	room atomic.Bool
}

func (e *onFullDisk) Acquire(ctx context.Context) (store.Store, error) {
	if !e.room.Load() {
		return nil, syscall.ENOSPC
	}
	return e.Engine.Acquire(ctx)
}

func TestTemporaryStoreThatCannotOpenParksOnlyTheSendsThatNeedIt(t *testing.T) {
	withRig(t, paged, func(t *testing.T, r *rig) {
		spill := &onFullDisk{Engine: memstore.New()}
		r.Close()
		r.config.Spill = spill
		var err error
		r.Core, err = New(r.config)
		require.NoError(t, err)

		c := r.client()
		for _, label := range words("a b c d") {
			c.Send(Send{Message: c.bulky(orders, label, false), Token: c.token()})
			synctest.Wait()
		}
		parked := r.Stats().Parked
		require.Positive(t, parked)
		c.Send(Send{Message: c.message(dlq, "persistent"), Token: c.token()})
		synctest.Wait()
		require.Len(t, c.Take(nil), 5-parked)

		spill.room.Store(true)
		time.Sleep(2 * time.Second)
		require.Equal(t, words("a b c d"), r.contents(orders))
	})
}
