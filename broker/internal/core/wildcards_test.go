package core

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/policy"
)

func TestWildcardMatchesAreBounded(t *testing.T) {
	const matches = 100
	withRig(t, policy.Messaging{Limits: policy.Limits{Memory: 4 * matches * readerWeight}}, func(t *testing.T, r *rig) {
		create := func(from, to int) {
			for i := from; i < to; i++ {
				require.NoError(t, r.CreateDestination(address.Queue(fmt.Sprint("a.", i))))
			}
		}
		create(0, 10)
		all, greedy, modest := address.Queue("a.>"), r.client(), r.client()
		for range 9 {
			greedy.consume(all)
		}
		modest.consume(all)
		_, err := greedy.Subscribe(ConsumerOptions{Destination: all})
		require.ErrorContains(t, err, "wildcards")

		create(10, 50)
		require.Len(t, greedy.pick(ConsumerClosed), 8)
		require.Empty(t, modest.pick(ConsumerClosed))
		require.NoError(t, r.RemoveDestination(address.Queue("a.0")))
		greedy.Close(SeenNone)
		require.EqualValues(t, 49*readerWeight, r.wildcardQueues.matched)
		modest.Close(SeenNone)
		require.Zero(t, r.wildcardQueues.matched)
	})
}

func TestTopicWildcardsCostNothingForEachTopic(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		cost := func() int64 {
			before := r.ledger.Of(memory.Names)
			c.consume(address.Topic("a.>"))
			return r.ledger.Of(memory.Names) - before
		}
		cost()
		alone := cost()
		for i := range 1000 {
			require.NoError(t, r.CreateDestination(address.Topic(fmt.Sprint("a.", i))))
		}
		require.Equal(t, alone, cost())
		c.send(address.Topic("a.7"), "x")
		require.Equal(t, words("x x x"), c.received())
	})
}

func TestOverlappingWildcardsGetOneCopy(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.send(address.Queue("a.old"), "old")
		c.consume(address.Queue("a.*,a.>,a.old,a.named"))
		c.consume(address.Topic("a.*,a.>,a.b"))
		c.send(address.Queue("a.new"), "new")
		c.send(address.Queue("a.named"), "named")
		c.send(address.Topic("a.b"), "topic")
		require.ElementsMatch(t, words("old new named topic"), c.received())
		checkRegistry(t, r.Core)
	})
}

func TestAPublishReachesOnlyTheSubscribersOfItsKeyAndName(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c, topic := r.client(), address.Topic("dev.7.cmd")
		for i := range 1000 {
			c.subscribe(ConsumerOptions{Destination: topic, Selector: fmt.Sprint("tenant = ", i), Prefetch: 1})
			c.subscribe(ConsumerOptions{Destination: address.Topic("dev.>"), Selector: fmt.Sprintf("user IN ('u%d')", i), Prefetch: 1})
			c.consume(address.Topic(fmt.Sprintf("dev.%d.cmd.>", i)))
		}
		m := c.message(topic, "x", "tenant", int64(5), "user", "u9")
		r.lock()
		reached := len(r.reach(r.destinations[topic].outgoing(m)))
		r.dispatchAndUnlock()
		require.Equal(t, 3, reached)
		c.put(m)
		require.Len(t, c.received(), 3)
	})
}

func TestTheLongestUnusedTopicMakesRoom(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Destinations: 4}}, func(t *testing.T, r *rig) {
		c := r.client()
		c.consume(address.Topic("heard"))
		c.put(c.message(address.Topic("retained"), "x", retainProperty, true))
		for _, name := range words("a b c") {
			c.send(address.Topic(name), "x")
		}
		var names []string
		for _, d := range r.Destinations() {
			names = append(names, d.Address.Name)
		}
		require.Equal(t, words("b c heard retained"), names)
		c.send(address.Queue("q1"), "x")
		c.send(address.Queue("q2"), "x")
		require.ErrorIs(t, c.try(c.message(address.Queue("q3"), "x")), ErrLimit)
		checkRegistry(t, r.Core)
	})
}

func TestRoutingASendAllocatesNothing(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		for _, from := range []address.Address{orders, prices, address.Topic(">")} {
			c.subscribe(ConsumerOptions{Destination: from, Selector: "FALSE"})
		}
		toQueue, toTopic := c.message(orders, "x"), c.message(prices, "x")
		r.lock()
		defer r.dispatchAndUnlock()
		var few [2]outgoing
		require.Zero(t, testing.AllocsPerRun(100, func() {
			copies, _ := r.resolve(nil, toQueue, few[:0])
			copies, _ = r.resolve(nil, toTopic, copies)
			r.reach(copies[0])
			r.reach(copies[1])
			r.publish(copies[1])
		}))
	})
}
