package core

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

// paged keeps next to nothing in memory.
var paged = withPolicy(policy.Destination{MemoryLimit: 2000})

func TestSelectorFindsAMatchDeepInABacklog(t *testing.T) {
	withRig(t, paged, func(t *testing.T, r *rig) {
		c := r.client()
		for i := range 3000 {
			m := c.message(orders, strconv.Itoa(i), "n", int32(i))
			m.Persistent = i%2 == 0
			c.Send(Send{Message: m})
		}
		c.subscribe(ConsumerOptions{Destination: orders, Selector: "n >= 2998", Prefetch: 10})
		require.Equal(t, words("2998 2999"), c.received())
		require.Less(t, r.chargedInAll(), int64(20_000))

		c.put(c.message(orders, "late", "n", int32(5000)))
		require.Equal(t, words("late"), c.received())
		c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 3})
		require.Equal(t, words("0 1 2"), c.received())
	})
}

func TestBrowserSeesTheWholeQueueAndTakesNothing(t *testing.T) {
	withRig(t, paged, func(t *testing.T, r *rig) {
		c, browser := r.client(), r.client()
		c.send(orders, words("a b c d e f g h")...)
		c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 2})
		c.settle(c.pick(Delivery)[0], Consumed)

		b := browser.subscribe(ConsumerOptions{Destination: orders, Browse: true, Selector: "JMSCorrelationID <> 'g'", Prefetch: 4})
		first := browser.pick(Delivery)
		require.Equal(t, words("b c d e"), labels(first))
		require.Empty(t, browser.pick(BrowseEnd))
		require.NoError(t, b.Settle(Settlement{Last: Ref{Seq: first[3].Seq}}))
		require.Equal(t, words("f h"), browser.received())
		require.Len(t, browser.pick(BrowseEnd), 1)
		require.Equal(t, words("b c d e f g h"), r.contents(orders))
	})
}

func TestPullWaitsForAPageAndTimesOut(t *testing.T) {
	withRig(t, paged, func(t *testing.T, r *rig) {
		r.client().send(orders, "a")
		r.restart()
		c := r.client()
		consumer := c.subscribe(ConsumerOptions{Destination: orders})
		consumer.Pull(-1)
		require.Equal(t, words("a"), c.received())
		require.Empty(t, c.pick(Drained))

		consumer.Pull(time.Minute)
		require.Empty(t, c.pick(Drained))
		r.advance(time.Minute)
		require.Len(t, c.pick(Drained), 1)
		c.send(orders, "b")
		require.Empty(t, c.received())
	})
}

func TestExclusiveConsumerHandsOverInOrderOfArrival(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		plain, first, second, third := r.client(), r.client(), r.client(), r.client()
		plain.consume(orders)
		for _, c := range []*client{first, second, third} {
			c.subscribe(ConsumerOptions{Destination: orders, Exclusive: true, Prefetch: 2})
		}
		plain.send(orders, "a", "b", "c")
		require.Equal(t, words("a b"), first.received())
		first.Lost()
		require.Equal(t, words("a b"), second.received())
		require.Empty(t, append(plain.received(), third.received()...))
	})
}

func TestLowerPriorityConsumerGetsOnlyTheOverflow(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		low, high := r.client(), r.client()
		low.consume(orders)
		high.subscribe(ConsumerOptions{Destination: orders, Priority: 5, Prefetch: 2})
		low.send(orders, "a", "b", "c")
		require.Equal(t, words("a b"), high.received())
		require.Equal(t, words("c"), low.received())
	})
}

func TestGroupStaysWithItsConsumerUntilItCloses(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		a, b := r.client(), r.client()
		a.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
		b.consume(orders)
		for _, step := range []struct {
			label, group string
			sequence     int32
		}{{"x1", "x", 0}, {"x2", "x", -1}, {"y1", "y", 0}, {"x3", "x", 0}} {
			m := a.message(orders, step.label)
			m.GroupID, m.GroupSequence = step.group, step.sequence
			a.put(m)
		}
		first := a.pick(Delivery)
		require.Equal(t, words("x1"), labels(first))
		require.True(t, first[0].FirstInGroup)
		require.Equal(t, words("y1"), b.received())

		a.settle(first[0], Consumed)
		require.Equal(t, words("x2"), a.received())
		reassigned := b.pick(Delivery)
		require.Equal(t, words("x3"), labels(reassigned))
		require.True(t, reassigned[0].FirstInGroup)
	})
}

func TestPolicyReplacesOnlyADefaultPrefetch(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{Prefetch: new(1)}), func(t *testing.T, r *rig) {
		c := r.client()
		require.Equal(t, 1, c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1000, DefaultPrefetch: true}).Prefetch())
		require.Equal(t, 7, c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 7}).Prefetch())
	})
}

func TestUnmatchedAcknowledgeChangesNothing(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		consumer := c.consume(orders)
		c.send(orders, "a", "b")
		last := c.pick(Delivery)[1]
		require.ErrorIs(t, consumer.Settle(Settlement{Last: Ref{Seq: 999}}), ErrUnmatched)
		require.ErrorIs(t, consumer.Settle(Settlement{First: Ref{Seq: 999}, Last: Ref{Seq: last.Seq}}), ErrUnmatched)
		require.Equal(t, words("a b"), r.contents(orders))
	})
}

func TestUnusedDestinationIsRemoved(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{RemoveAfterIdle: time.Minute}), func(t *testing.T, r *rig) {
		c, empty := r.client(), address.Queue("empty")
		c.send(orders, "a")
		consumer := c.consume(empty)
		r.advance(90 * time.Second)
		consumer.Close(SeenNone)
		r.advance(59 * time.Second)
		require.Len(t, r.Destinations(), 2)
		r.advance(time.Second)
		r.restart()
		require.Len(t, r.Destinations(), 1)
		require.Equal(t, words("a"), r.contents(orders))
	})
}

func TestTemporaryDestinationBelongsToItsConnection(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		owner, other := r.client(), r.client()
		temp := address.Address{Kind: address.KindTempQueue, Name: "t:1"}
		require.NoError(t, owner.CreateDestination(temp))
		_, err := other.Subscribe(ConsumerOptions{Destination: temp})
		require.ErrorIs(t, err, ErrDestination)
		require.ErrorIs(t, other.RemoveDestination(temp), ErrDestination)
		other.send(temp, "a")
		owner.Lost()
		require.ErrorIs(t, other.try(other.message(temp, "b")), ErrNoDestination)
	})
}

func TestPauseLastsOverARestart(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		r.client().send(orders, "a")
		require.NoError(t, r.SetPaused(orders, true))
		r.restart()
		c := r.client()
		c.consume(orders)
		require.Empty(t, c.received())
		require.NoError(t, r.SetPaused(orders, false))
		require.Equal(t, words("a"), c.received())
	})
}

func TestSendsOfOneCallAreAnsweredEachInOrder(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		var sends []Send
		var want []string
		for i := range 2*SendsPerLock + 1 {
			m := c.message(orders, strconv.Itoa(i))
			m.Persistent = i%2 == 0
			if i%7 == 0 {
				m.Properties = []byte("no map")
			} else {
				want = append(want, m.CorrelationID)
			}
			sends = append(sends, Send{Message: m, Token: c.token()})
		}
		c.Send(sends...)
		receipts := c.pick(Receipt)
		require.Len(t, receipts, len(sends))
		for i, receipt := range receipts {
			require.Equal(t, sends[i].Token, receipt.Token)
			require.Equal(t, i%7 == 0, receipt.Err != nil)
		}
		require.Equal(t, want, r.contents(orders))
	})
}
