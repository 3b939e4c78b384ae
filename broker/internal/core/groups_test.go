package core

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

func inGroups(n int) func(int, *message.Message) {
	return func(i int, m *message.Message) { m.GroupID = strconv.Itoa(i % n) }
}

func TestAConsumerThatHasJustJoinedGetsTheNextNewGroup(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		old, joined := r.client(), r.client()
		old.consume(orders)
		old.flood(orders, 1, inGroups(1))
		joined.consume(orders)
		old.flood(orders, 2, inGroups(2))
		require.Equal(t, words("1"), joined.received())
	})
}

func TestIdleGroupsSpreadToAConsumerThatJoinsIfAskedTo(t *testing.T) {
	for share, rebalance := range map[int]bool{0: false, 149: true} {
		withRig(t, withPolicy(policy.Destination{RebalanceGroups: rebalance}), func(t *testing.T, r *rig) {
			old, joined := r.client(), r.client()
			old.consume(orders)
			old.flood(orders, 300, inGroups(300))
			for _, e := range old.pick(Delivery)[1:] {
				old.settle(e, Consumed)
			}
			joined.consume(orders)
			old.flood(orders, 300, inGroups(300))
			got := joined.received()
			require.InDelta(t, share, len(got), 1)
			require.NotContains(t, got, "0", "its first message is still in flight")
			r.checkInvariants()
		})
	}
}

func TestAStrictGroupWaitsBehindItsDeadLetter(t *testing.T) {
	for want, resolve := range map[string]func(*rig) (int, error){
		"0 2 4": func(r *rig) (int, error) { return r.Retry(Selection{Queue: dlq}) },
		"2 4":   func(r *rig) (int, error) { return r.Delete(Selection{Queue: dlq}) },
	} {
		withRig(t, withPolicy(policy.Destination{Match: orders, StrictGroups: true}), func(t *testing.T, r *rig) {
			c := r.client()
			c.consume(orders)
			c.flood(orders, 6, inGroups(2))
			got := c.pick(Delivery)
			require.Equal(t, words("0 1"), labels(got))
			c.settle(got[0], Poisoned)
			c.settle(got[1], Consumed)
			require.Equal(t, words("3 5"), labels(c.drain()))
			r.checkInvariants()

			r.restart()
			c = r.client()
			consumer := c.consume(orders)
			require.Empty(t, c.received())
			consumer.Close(SeenNone)
			count, err := resolve(r)
			require.NoError(t, err)
			require.Equal(t, 1, count)

			r.restart()
			c = r.client()
			c.consume(orders)
			require.Equal(t, words(want), labels(c.drain()))
			r.checkInvariants()
			require.Zero(t, r.charged(memory.Entries))
		})
	}
}
