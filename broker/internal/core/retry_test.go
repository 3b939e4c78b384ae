package core

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
)

func (c *client) retry(e Event, retry Retry) []uint64 {
	takenBack := e.Consumer.Retry(Ref{Seq: e.Seq}, retry, c.token())
	require.NoError(c.rig.t, c.answer())
	return takenBack
}

func TestARetryWaitsThroughRestartsWithItsGroupBehindIt(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.consume(orders)
		c.flood(orders, 4, func(i int, m *message.Message) { m.GroupID = strconv.Itoa(i % 2) })
		got := c.pick(Delivery)
		require.Equal(t, []uint64{got[2].Seq}, c.retry(got[0], Retry{Failures: 1, Delay: time.Hour, Mode: RetryWithGroup}))

		for _, restart := range []func(){r.crash, r.restart} {
			restart()
			c = r.client()
			c.consume(orders)
			r.advance(29 * time.Minute)
			require.Equal(t, words("1 3"), c.received())
			queue, _ := r.Destination(orders)
			require.EqualValues(t, 1, queue.Retrying)
		}
		r.advance(2 * time.Minute)
		got = c.drain()
		require.Equal(t, words("0 2"), labels(got))
		require.Equal(t, []int32{1, 0}, []int32{got[0].Failures, got[1].Failures})
		r.settle()
		values, err := r.readValues(retrySpace)
		require.NoError(t, err)
		require.Empty(t, values)
	})
}

func TestAKeptRetryComesBackInItsPlaceWithWhatIsLeftOfItsDelay(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.consume(orders)
		c.send(orders, "a", "b")
		c.retry(c.pick(Delivery)[0], Retry{Failures: 2, Delay: time.Hour})
		r.advance(time.Minute)
		r.crash()
		c = r.client()
		c.consume(orders)
		got := c.pick(Delivery)
		require.Equal(t, words("a b"), labels(got))
		require.Equal(t, []any{int32(2), 59 * time.Minute}, []any{got[0].Failures, got[0].Wait})
	})
}

func TestARetryWithNoDelayComesAgainOnlyAfterItsReceipt(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		consumer := c.consume(orders)
		c.send(orders, "a")
		consumer.Retry(Ref{Seq: c.pick(Delivery)[0].Seq}, Retry{Failures: 1, Mode: RetryAlone}, c.token())
		c.read()
		require.Equal(t, []EventKind{Receipt, Delivery}, []EventKind{c.events[0].Kind, c.events[1].Kind})
	})
}

func TestAWaitingRetryKeepsNoBodyInMemory(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.consume(orders)
		c.flood(orders, 500, func(_ int, m *message.Message) { m.Body = make([]byte, 4096) })
		for _, e := range c.pick(Delivery) {
			c.retry(e, Retry{Failures: 1, Delay: time.Hour, Mode: RetryAlone})
		}
		require.Less(t, r.charged(memory.Cache, memory.Entries), int64(500*300))
		count, err := r.Delete(Selection{Queue: orders, Selector: "JMSCorrelationID = '7'"})
		require.NoError(t, err)
		require.Equal(t, 1, count)
		r.advance(time.Hour)
		require.Len(t, c.drain(), 499)
	})
}

func TestWhatMayHaveBeenDeliveredIsMarkedAfterACrashAndLittleElse(t *testing.T) {
	for name, sendFirst := range map[string]bool{"a backlog": true, "live traffic": false} {
		withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
			c := r.client()
			if sendFirst {
				c.send(orders, words(strings.Repeat("m ", 1000))...)
			}
			c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 10})
			if !sendFirst {
				c.send(orders, words(strings.Repeat("m ", 1000))...)
			}
			require.Len(t, c.received(), 10)
			r.crash()
			c = r.client()
			c.consume(orders)
			marked := slices.IndexFunc(c.drain(), func(e Event) bool { return e.Redeliveries == 0 })
			require.True(t, 10 <= marked && marked <= 3*leastStride, "%s: %d are marked", name, marked)
		})
	}
}

func TestACleanStopMarksOnlyWhatWasDelivered(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
		c.send(orders, "in hand", "waiting")
		r.restart()
		r.restart()
		c = r.client()
		c.consume(orders)
		got := c.pick(Delivery)
		require.Equal(t, []int32{1, 0}, []int32{got[0].Redeliveries, got[1].Redeliveries})
	})
}

func TestMarksTakeFewSyncs(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.flood(orders, 10_000, nil)
		before := r.disk.Synced()
		c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 10_000})
		require.Len(t, c.received(), 10_000)
		require.Less(t, r.disk.Synced()-before, uint64(30))
	})
}

func TestLostConnectionsMakeNoDeadLetter(t *testing.T) {
	for count, login := range map[int32]Login{20: {}, 1: {RetriesByCount: true}} {
		withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
			r.client().send(orders, "a")
			for range 20 {
				c := r.connect(login)
				c.consume(orders)
				require.Equal(t, words("a"), c.received())
				c.Lost()
			}
			c := r.client()
			c.consume(orders)
			require.Equal(t, count, c.pick(Delivery)[0].Redeliveries)
		})
	}
}

// Spring's container with a transaction manager makes a consumer for each poll.
func TestClosingAfterALaterMessageDoesNotBlameEarlierOnesThatCameBack(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.send(orders, "a", "b")
		first := c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
		c.read()
		second := c.consume(orders)
		b := c.pick(Delivery)[1]
		first.Close(SeenNone)
		require.Equal(t, words("a"), c.received())
		c.settle(b, Consumed)
		second.Close(b.Seq)
		c.consume(orders)
		require.Zero(t, c.pick(Delivery)[0].Redeliveries)
	})
}

func TestARejectedDeadLetterStaysAndHoldsUpNoOther(t *testing.T) {
	billing := address.Queue("DLQ.billing")
	for queue, to := range map[address.Address]address.Address{dlq: {}, billing: billing} {
		withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
			c := r.client()
			consumer := c.consume(orders)
			c.send(orders, "a", "b")
			require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: c.pick(Delivery)[1].Seq}, Outcome: Poisoned, DeadLetterTo: to}))
			stats, _ := r.Destination(queue)
			require.True(t, stats.DeadLetters)

			c.subscribe(ConsumerOptions{Destination: queue, Prefetch: 1})
			c.settle(c.pick(Delivery)[0], Poisoned)
			c.settle(c.pick(Delivery)[0], Expired)
			require.Empty(t, c.received())
			require.Equal(t, words("a b"), r.contents(queue))
			r.advance(rejectionPause)
			require.Equal(t, words("a"), c.received())
		})
	}
}

func TestAReplayKeepsTheIDAndReachesOnlyWhereItFailed(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		durable, passing, operator := r.connect(Login{ClientID: "c"}), r.client(), r.client()
		durable.subscribe(ConsumerOptions{Destination: prices, Subscription: "s", Prefetch: 9})
		passing.consume(prices)
		passing.send(prices, "a")
		sent := durable.pick(Delivery)[0]
		durable.retry(sent, Retry{Failures: 3})
		durable.settle(sent, Poisoned)
		passing.settle(passing.pick(Delivery)[0], Poisoned)

		consumer := operator.consume(dlq)
		dead := operator.pick(Delivery)
		require.NoError(t, consumer.Replay(Ref{Seq: dead[0].Seq}))
		require.ErrorIs(t, consumer.Replay(Ref{Seq: dead[1].Seq}), errNoOrigin)
		again := durable.pick(Delivery)[0]
		require.Equal(t, []any{sent.Message.ID, int32(0)}, []any{again.Message.ID, again.Failures})

		consumer.Close(SeenNone)
		count, err := r.Retry(Selection{Queue: dlq})
		require.NoError(t, err)
		require.Zero(t, count)
		require.Empty(t, passing.received())
		require.Equal(t, words("a"), r.contents(dlq))
	})
}
