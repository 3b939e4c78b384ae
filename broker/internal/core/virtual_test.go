package core

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
)

var billing = address.Queue("Consumer.billing.VirtualTopic.orders.>")

func TestFanOutToQueuesStoresOneBody(t *testing.T) {
	var queues []address.Address
	var names []string
	for i := range 20 {
		queues = append(queues, address.Queue(fmt.Sprintf("Consumer.app%d.VirtualTopic.T", i)))
		names = append(names, queues[i].Name)
	}
	composite := address.Queue(strings.Join(names, ","))
	settings := policy.Messaging{Destinations: queues, Forwards: []policy.Forward{{From: orders, To: []policy.Target{{Address: composite}}}}}
	for _, to := range []address.Address{address.Topic("VirtualTopic.T"), composite, orders} {
		for _, prepared := range []bool{false, true} {
			withRig(t, settings, func(t *testing.T, r *rig) {
				c := r.client()
				m := c.message(to, "big")
				m.Body = make([]byte, 100_000)
				if prepared {
					xid := XID{Global: "g"}
					tx, err := c.BeginXA(xid)
					require.NoError(t, err)
					c.Send(Send{Message: m, Tx: tx})
					_, err = c.Prepare(xid)
					require.NoError(t, err)
					r.restart()
					c = r.client()
					c.CommitXA(xid, false, c.token())
					require.NoError(t, c.answer())
				} else {
					c.put(m)
				}
				require.Less(t, r.Stats().Store.Used, int64(110_000), to)
				for range 2 {
					for _, queue := range queues {
						got := r.messages(queue)
						require.Len(t, got, 1)
						require.Equal(t, []address.Address{queue, to}, []address.Address{got[0].Destination, got[0].OriginalDestination})
					}
					r.restart()
				}
			})
		}
	}
}

func TestAConsumerOfTwoQueuesSettlesEachCopyByItself(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c, both := r.client(), address.Queue("a,b")
		consumer := c.consume(both)
		c.send(both, "x")
		got := c.pick(Delivery)
		require.Len(t, got, 2)
		c.settle(got[1], Consumed)
		consumer.Close(SeenAll)
		require.Equal(t, words("x"), r.contents(got[0].Message.Destination))
		require.Empty(t, r.contents(got[1].Message.Destination))
	})
}

func TestWildcardConsumerOfVirtualTopicsMissesNothingWhileAway(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.consume(billing).Close(SeenNone)
		c.send(address.Topic("VirtualTopic.orders.a"), "away")
		r.restart()
		c = r.client()
		c.send(address.Topic("VirtualTopic.orders.b"), "restarted")
		c.send(address.Topic("VirtualTopic.refunds"), "other")
		c.consume(billing)
		require.ElementsMatch(t, words("away restarted"), c.received())

		require.Contains(t, r.Destinations(), DestinationStats{Address: billing, Consumers: 1})
		require.NoError(t, r.RemoveDestination(billing))
		require.Len(t, c.pick(ConsumerClosed), 1)
		r.restart()
		r.client().send(address.Topic("VirtualTopic.orders.c"), "unwanted")
		require.Empty(t, r.contents(address.Queue("Consumer.billing.VirtualTopic.orders.c")))
		require.ErrorIs(t, r.RemoveDestination(billing), ErrNoDestination)
	})
}

func TestAClientEndsAVirtualSubscriptionByDeletingItsName(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{DurableSubscriptions: 1}}, func(t *testing.T, r *rig) {
		c, other := r.client(), ConsumerOptions{Destination: address.Queue("Consumer.other.VirtualTopic.>")}
		c.consume(billing).Close(SeenNone)
		_, err := c.Subscribe(other)
		require.ErrorIs(t, err, ErrLimit)
		c.send(address.Topic("VirtualTopic.orders.a"), "x")
		require.NoError(t, c.RemoveDestination(billing))
		c.send(address.Topic("VirtualTopic.orders.a"), "y")
		require.Len(t, r.Destinations(), 1, "only the topic is left")
		c.subscribe(other)
	})
}

func TestASendIsRefusedIfAWantedQueueHasNoRoom(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Destinations: 1}}, func(t *testing.T, r *rig) {
		c, topic := r.client(), address.Topic("VirtualTopic.orders.a")
		c.consume(billing).Close(SeenNone)
		require.NoError(t, c.AddProducer(message.ProducerID{}, topic))
		require.ErrorIs(t, c.try(c.message(topic, "x")), ErrLimit)
	})
}

// These bytes are version 1 of the record, and are never rewritten.
func TestStoredVirtualSubscriptionOpens(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.client().SetValues(store.Value{
			Space: "core-virtual", Name: "72a30d9cd0e63cb6039bcc9a97f1bd106050ed88beebc9faa810237773f9f6ac",
			Data: []byte(`{"version":1,"queues":"queue://Consumer.billing.VirtualTopic.orders.\u003e","user":"YW5u"}`),
		}))
		r.restart()
		r.client().send(address.Topic("VirtualTopic.orders.a"), "x")
		require.Equal(t, words("x"), r.contents(address.Queue("Consumer.billing.VirtualTopic.orders.a")))
		require.NoError(t, r.RemoveDestination(billing))
		r.restart()
		_, exists := r.Destination(billing)
		require.False(t, exists)
		require.ErrorContains(t, r.restoreVirtualSubscription("", []byte(`{"version":2}`)), "format version 2")
	})
}

// allButSecrets may do anything but read a topic whose name ends in "secret".
type allButSecrets struct{}

func (allButSecrets) Name() string { return "ann" }

func (allButSecrets) May(op Operation, a address.Address) bool {
	return op != Read || a.IsQueue() || !strings.HasSuffix(a.Name, "secret")
}

func TestAnAbsentWildcardConsumerGainsNoForbiddenTopic(t *testing.T) {
	withConfig(t, Config{Authenticate: func(Credentials) (Identity, error) { return allButSecrets{}, nil }}, func(t *testing.T, r *rig) {
		r.client().consume(billing).Close(SeenNone)
		for _, name := range words("before after") {
			c := r.client()
			c.send(address.Topic("VirtualTopic.orders."+name+".secret"), "secret")
			c.send(address.Topic("VirtualTopic.orders."+name), name)
			r.restart()
		}
		c := r.client()
		c.consume(billing)
		require.ElementsMatch(t, words("before after"), c.received())
		_, err := c.Subscribe(ConsumerOptions{Destination: address.Queue("Consumer.billing.VirtualTopic.orders.after.secret"), Browse: true})
		require.ErrorIs(t, err, ErrDenied)
		stats, _ := r.Destination(address.Queue("Consumer.billing.VirtualTopic.orders.after.secret"))
		require.Equal(t, address.Topic("VirtualTopic.orders.after.secret"), stats.AlsoRead)
	})
}

func TestSelectorAwareQueueKeepsEverythingWhileItHasNoConsumer(t *testing.T) {
	withRig(t, policy.Messaging{VirtualTopics: []policy.VirtualTopic{{Name: "T", SelectorAware: true}}}, func(t *testing.T, r *rig) {
		c, queue, topic := r.client(), address.Queue("Consumer.a.T"), address.Topic("T")
		consumer := c.subscribe(ConsumerOptions{Destination: queue, Selector: "JMSCorrelationID LIKE 'yes%'"})
		c.send(topic, "no", "yes")
		consumer.Close(SeenNone)
		c.send(topic, "yes-away")
		require.Equal(t, words("yes yes-away"), r.contents(queue))
		require.EqualValues(t, 1, r.Stats().Totals.Dropped)
	})
}

func TestAForwardCountsADropWhenTheSendTakesEffect(t *testing.T) {
	only := []policy.Target{{Address: dlq, Selector: "FALSE"}}
	withRig(t, policy.Messaging{Forwards: []policy.Forward{{From: orders, To: only}}}, func(t *testing.T, r *rig) {
		c := r.client()
		tx, err := c.Begin()
		require.NoError(t, err)
		c.Send(Send{Message: c.message(orders, "never committed"), Tx: tx})
		c.send(orders, "dropped")
		require.EqualValues(t, 1, r.Stats().Totals.Dropped)
	})
}
