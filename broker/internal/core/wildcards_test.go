package core

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

func TestWildcardMatchesAreBounded(t *testing.T) {
	const matches = 100
	for kind, weight := range map[address.Kind]int64{address.KindQueue: queueMatchWeight, address.KindTopic: topicMatchWeight} {
		withRig(t, policy.Messaging{Limits: policy.Limits{Memory: 4 * matches * weight}}, func(t *testing.T, r *rig) {
			create := func(from, to int) {
				for i := from; i < to; i++ {
					require.NoError(t, r.CreateDestination(address.Address{Kind: kind, Name: fmt.Sprint("a.", i)}))
				}
			}
			create(0, 10)
			all, greedy, modest := address.Address{Kind: kind, Name: "a.>"}, r.client(), r.client()
			for range 9 {
				greedy.consume(all)
			}
			modest.consume(all)
			_, err := greedy.Subscribe(ConsumerOptions{Destination: all})
			require.ErrorContains(t, err, "wildcards")

			create(10, 50)
			require.Len(t, greedy.pick(ConsumerClosed), 8)
			require.Empty(t, modest.pick(ConsumerClosed))
			require.NoError(t, r.RemoveDestination(address.Address{Kind: kind, Name: "a.0"}))
			greedy.Close(SeenNone)
			require.Equal(t, 49*weight, r.matched)
			modest.Close(SeenNone)
			require.Zero(t, r.matched)
		})
	}
}

func TestDurableWildcardsAreKeptAndBoundTheTopicsThatMatch(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Memory: 4 * 100 * topicMatchWeight}}, func(t *testing.T, r *rig) {
		c := r.connect(Login{ClientID: "c"})
		options := ConsumerOptions{Destination: address.Topic("a.>"), Subscription: "all"}
		c.subscribe(options).Close(SeenNone)
		var err error
		for i := int64(0); err == nil; i++ {
			require.Less(t, i, int64(200))
			err = c.AddProducer(message.ProducerID{Value: i}, address.Topic(fmt.Sprint("a.", i)))
		}
		require.ErrorContains(t, err, "wildcards")
		c.send(orders, "elsewhere")
		c.subscribe(options)
	})
}
