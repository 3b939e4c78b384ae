package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

// oldestAge is 0 if the destination is empty.
func (r *rig) oldestAge(t *testing.T, of address.Address) time.Duration {
	r.settle()
	r.ReadOldest(t.Context())
	stats, _ := r.Destination(of)
	if stats.Oldest.IsZero() {
		require.Zero(t, stats.Messages)
		return 0
	}
	return time.Since(stats.Oldest)
}

func TestTheOldestMessageIsTheFirstThatIsNotAcknowledged(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		for range 3 {
			c.send(orders, "x")
			r.advance(time.Minute)
		}
		c.consume(orders)
		held := c.pick(Delivery)
		require.Equal(t, 3*time.Minute, r.oldestAge(t, orders))
		for _, step := range []struct {
			ack int
			age time.Duration
		}{{1, 3 * time.Minute}, {0, time.Minute}, {2, 0}} {
			c.settle(held[step.ack], Consumed)
			require.Equal(t, step.age, r.oldestAge(t, orders))
		}
	})
}

func TestTheOldestMessageIsKnownWhileItIsOnDiskOnly(t *testing.T) {
	for name, persistent := range map[string]bool{"stored": true, "spilled": false} {
		t.Run(name, func(t *testing.T) {
			withReads(t, 1<<20, func(t *testing.T, r *rig, _ *reads) {
				const count = 40
				c := r.client()
				for range count {
					c.flood(orders, 1, func(_ int, m *message.Message) { m.Persistent, m.Body = persistent, make([]byte, 100<<10) })
					r.advance(time.Second)
				}
				for left := count; left > 0; left-- {
					require.Equal(t, time.Duration(left)*time.Second, r.oldestAge(t, orders))
					c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
					c.settle(c.pick(Delivery)[0], Consumed)
					c.Close(0)
					c = r.client()
				}
				require.Zero(t, r.oldestAge(t, orders))
			})
		})
	}
}

func TestAfterARestartTheOldestMessageIsReadOnce(t *testing.T) {
	withReads(t, 8<<20, func(t *testing.T, r *rig, counted *reads) {
		r.client().flood(orders, 100, nil)
		r.advance(time.Hour)
		r.restart()
		before := counted.records.Load()
		for range 3 {
			require.Equal(t, time.Hour, r.oldestAge(t, orders))
		}
		require.EqualValues(t, 1, counted.records.Load()-before)
	})
}

func TestAConsumerThatHoldsMessagesAndSettlesNoneIsStuck(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.consume(orders)
		stuckAfterWaiting := func(wait time.Duration) bool {
			r.advance(wait)
			stats := r.Connections()[0].Consumers[0]
			require.Equal(t, stats.Stuck, stats.Slow)
			return stats.Stuck
		}
		require.False(t, stuckAfterWaiting(time.Hour), "it holds nothing")
		c.send(orders, "a", "b")
		held := c.pick(Delivery)
		require.False(t, stuckAfterWaiting(stuckAfter-time.Second), "the idle hour does not count")
		c.send(orders, "c")
		c.settle(held[0], Reported)
		require.True(t, stuckAfterWaiting(time.Second), "neither a delivery nor a report of one is progress")
		c.settle(held[0], Consumed)
		require.False(t, stuckAfterWaiting(stuckAfter-time.Second))
		require.True(t, stuckAfterWaiting(time.Second))
	})
}
