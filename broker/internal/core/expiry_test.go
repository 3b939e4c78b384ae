package core

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/message"
)

func expiringIn(d time.Duration) func(int, *message.Message) {
	at := time.Now().Add(d).UnixMilli()
	return func(_ int, m *message.Message) { m.Expiration = at }
}

func TestASweepReadsOnlyThePagesThatAreDue(t *testing.T) {
	withReads(t, 1<<20, func(t *testing.T, r *rig, counted *reads) {
		c := r.client()
		c.flood(orders, 10_000, expiringIn(time.Hour))
		c.flood(orders, 1, expiringIn(time.Minute))
		c.flood(orders, 10_000, expiringIn(time.Hour))
		r.advance(time.Minute)
		require.EqualValues(t, 1, r.Stats().Totals.Expired)
		require.EqualValues(t, 1, counted.records.Load())
		require.LessOrEqual(t, counted.indexed.Load(), int64(pageCount))
	})
}

func TestExpiryIsPromptAfterAMassExpiry(t *testing.T) {
	withReads(t, 1<<20, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.flood(orders, 5000, expiringIn(time.Minute))
		c.flood(orders, 1, expiringIn(61*time.Second))
		r.advance(time.Minute)
		r.advance(time.Second)
		require.Len(t, r.contents(dlq), 5001)
	})
}

func TestSubscriptionsAreSweptOneAtATime(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, counted *reads) {
		c := r.connect(Login{ClientID: "c"})
		for i := range 100 {
			c.subscribe(ConsumerOptions{Destination: prices, Subscription: strconv.Itoa(i)}).Close(SeenNone)
		}
		c.flood(prices, 20, expiringIn(time.Minute))
		r.stop()
		time.Sleep(time.Hour)
		r.start()
		r.advance(time.Second)
		require.EqualValues(t, 2000, r.Stats().Totals.Expired)
		require.EqualValues(t, 1, counted.mostAtOnce.Load())
		require.Len(t, r.contents(dlq), 20)
	})
}

func TestARestartBetweenTwoExpiriesMakesNoSecondDeadLetter(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.connect(Login{ClientID: "c"})
		c.subscribe(ConsumerOptions{Destination: prices, Subscription: "offline"}).Close(SeenNone)
		c.subscribe(ConsumerOptions{Destination: prices, Subscription: "holding", Prefetch: 100})
		c.flood(prices, 100, expiringIn(time.Second))
		r.advance(time.Minute)
		require.Len(t, r.contents(dlq), 100)
		r.crash()
		r.advance(time.Minute)
		require.EqualValues(t, 100, r.Stats().Totals.Expired)
		require.Len(t, r.contents(dlq), 100)
	})
}
