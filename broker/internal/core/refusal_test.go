package core

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

func TestARefusedMoveLeavesNoCopy(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Destinations: 2}}, func(t *testing.T, r *rig) {
		c, topic := r.client(), address.Topic("VirtualTopic.orders.a")
		c.send(orders, "a")
		c.consume(billing).Close(SeenNone)
		c.consume(topic)
		_, err := r.Move(Selection{Queue: orders}, topic)
		require.ErrorIs(t, err, ErrLimit)
		require.Equal(t, words("a"), r.contents(orders))
		require.Empty(t, c.received())
	})
}

func TestAReplayMakesNoQueueThatASendCouldNot(t *testing.T) {
	for _, name := range []string{"a\x00b", "\xff", strings.Repeat("n", maxNameLength+1), "a,", "a.>"} {
		withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
			c := r.client()
			m := c.message(dlq, "a")
			m.OriginalDestination = address.Queue(name)
			c.put(m)
			count, err := r.Retry(Selection{Queue: dlq})
			require.NoError(t, err)
			require.Zero(t, count, "%.20q", name)
			require.Len(t, r.Destinations(), 1)
		})
	}
}

func TestADeadLetterGoesToTheQueueThatAConsumerOfTheSameNameReads(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c, to := r.client(), address.Queue("failed, ")
		consumer := c.consume(orders)
		c.send(orders, "a")
		require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: c.pick(Delivery)[0].Seq}, Outcome: Poisoned, DeadLetterTo: to}))
		c.consume(to)
		require.Equal(t, words("a"), c.received())
	})
}

func TestAPrepareCountsEachCopyThatItsRecordHolds(t *testing.T) {
	withWatchedStore(t, 4<<20, func(t *testing.T, r *rig, _ *watchedEngine) {
		c, xid := r.client(), XID{Global: "g"}
		var topics []string
		for i := range 8 {
			topics = append(topics, "t"+strconv.Itoa(i))
		}
		tx, err := c.BeginXA(xid)
		require.NoError(t, err)
		m := c.message(address.Topic(strings.Join(topics, ",")), "a")
		m.Body = make([]byte, 1<<20)
		c.Send(Send{Message: m, Tx: tx})
		_, err = c.Prepare(xid)
		require.ErrorIs(t, err, ErrLimit)
	})
}

func TestBrowsersThatDoNotReadLetTheBrokerRest(t *testing.T) {
	const limit = 1 << 20
	withRig(t, policy.Messaging{Limits: policy.Limits{Memory: limit}}, func(t *testing.T, r *rig) {
		c := r.client()
		c.flood(orders, 300, func(_ int, m *message.Message) { m.Body = make([]byte, 1000) })
		var last *Consumer
		for range 40 {
			last = c.subscribe(ConsumerOptions{Destination: orders, Browse: true})
			r.settle()
		}
		require.Less(t, r.Stats().Memory.Used, int64(2*limit))
		last.SetPrefetch(1000)
		require.Len(t, c.received(), 300)
	})
}
