package core

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
)

func nonPersistent(size int) func(int, *message.Message) {
	return func(_ int, m *message.Message) { m.Persistent, m.Body = false, make([]byte, size) }
}

func TestSubscribersThatGiveWayTogetherShareTheSpilledBodies(t *testing.T) {
	withReads(t, 4<<20, func(t *testing.T, r *rig, _ *reads) {
		topic, stalled, busy := address.Topic("ticks"), r.client(), r.client()
		for range 20 {
			stalled.subscribe(ConsumerOptions{Destination: topic, Prefetch: 1})
		}
		busy.flood(topic, 50, nonPersistent(8<<10))
		require.Zero(t, r.Stats().Temp.Used)

		busy.consume(orders)
		for range 30 {
			busy.flood(orders, 1, func(_ int, m *message.Message) { m.Body = make([]byte, 64<<10) })
			require.Len(t, busy.received(), 1)
		}
		r.settle()
		copies := r.Stats().Temp.Used / (50 * 8 << 10)
		require.Positive(t, copies)
		require.Less(t, copies, int64(5), "one for each time that the cache was over its limit")
		require.Len(t, stalled.drain(), 20*50)
	})
}

func TestHeldDeliveriesDoNotPushTheirFewMessagesToDisk(t *testing.T) {
	withReads(t, 8<<20, func(t *testing.T, r *rig, _ *reads) {
		topic, c := address.Topic("ticks"), r.client()
		for range 200 {
			c.subscribe(ConsumerOptions{Destination: topic, Prefetch: 1000})
		}
		for range 200 {
			c.flood(topic, 1, nonPersistent(10))
			require.Len(t, c.received(), 200)
		}
		require.Zero(t, r.Stats().Temp.Used)
	})
}
