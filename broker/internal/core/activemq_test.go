package core

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
)

var (
	paint   = address.Topic("VirtualTopic.paint")
	painter = address.Queue("Consumer.a.VirtualTopic.paint")
)

func withSelectorCache(cache policy.SelectorCache) policy.Messaging {
	return policy.Messaging{
		NoStandardVirtualTopic: true, SelectorCache: &cache,
		VirtualTopics: []policy.VirtualTopic{{Name: "VirtualTopic.>", SelectorAware: true}},
	}
}

// takenColours sends three colours to the virtual topic, and empties the queue of those that it took.
func (r *rig) takenColours() []string {
	c := r.client()
	for _, colour := range words("red green blue") {
		c.put(c.message(paint, colour, "colour", colour))
	}
	taken := r.contents(painter)
	_, err := r.Delete(Selection{Queue: painter})
	require.NoError(r.t, err)
	return taken
}

func (r *rig) visit(from address.Address, selector string) {
	r.client().subscribe(ConsumerOptions{Destination: from, Selector: selector}).Close(SeenNone)
	r.settle()
}

func TestAVirtualTopicRemembersTheSelectorsOfAbsentConsumers(t *testing.T) {
	withRig(t, withSelectorCache(policy.SelectorCache{}), func(t *testing.T, r *rig) {
		r.visit(painter, "colour = 'red'")
		r.visit(address.Queue("Consumer.a.VirtualTopic.>"), "colour = 'blue'")
		require.Equal(t, words("red blue"), r.takenColours())
		r.crash()
		r.client().subscribe(ConsumerOptions{Destination: painter, Selector: "colour = 'red'"}).Close(SeenNone)
		require.Equal(t, words("red blue"), r.takenColours())

		require.NoError(t, r.client().RemoveDestination(painter))
		r.restart()
		r.visit(painter, "colour = 'green'")
		require.Equal(t, words("green"), r.takenColours())
		for i := range maxCachedSelectors {
			r.visit(painter, fmt.Sprint("size = ", i))
		}
		require.Equal(t, words("red green blue"), r.takenColours())
	})
}

func TestAVirtualTopicMayRememberOnlyTheLatestSelector(t *testing.T) {
	withRig(t, withSelectorCache(policy.SelectorCache{LatestOnly: true}), func(t *testing.T, r *rig) {
		for _, selector := range []string{"colour = 'red'", "colour = 'blue'", ""} {
			r.visit(painter, selector)
		}
		require.Equal(t, words("blue"), r.takenColours())
	})
}

func TestStoredSelectorsOpen(t *testing.T) {
	withRig(t, withSelectorCache(policy.SelectorCache{}), func(t *testing.T, r *rig) {
		c := r.client()
		require.NoError(t, c.CreateDestination(painter))
		require.NoError(t, c.SetValues(store.Value{Space: "core-selectors", Name: painter.Name, Data: []byte(`{"version":1,"selectors":["colour = 'green'"]}`)}))
		r.restart()
		require.Equal(t, words("green"), r.takenColours())
	})
}

func TestMirrorsCopyEverySendToAQueueOnce(t *testing.T) {
	withRig(t, policy.Messaging{Mirrors: []policy.Mirror{{Prefix: "VirtualTopic.Mirror."}}}, func(t *testing.T, r *rig) {
		c, watcher, audit := r.client(), r.client(), address.Queue("Consumer.audit.VirtualTopic.Mirror.orders")
		require.NoError(t, c.CreateDestination(audit))
		watcher.consume(address.Topic("VirtualTopic.Mirror.>"))
		c.send(orders, "plain")
		c.send(address.Queue("orders,other"), "composite")
		c.send(prices, "topic")
		require.Equal(t, words("plain composite composite"), watcher.received())
		r.restart()
		require.Equal(t, words("plain composite"), r.contents(orders))
		require.Equal(t, words("plain composite"), r.contents(audit))
	})
}

func TestARetroactiveConsumerOfAVirtualTopicsQueueGetsTheRetainedMessage(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.put(c.message(paint, "kept", retainProperty, true))
		r.visit(painter, "")
		require.Empty(t, r.contents(painter))
		for range 2 { // the second finds it there already
			consumer := c.subscribe(ConsumerOptions{Destination: painter, Retroactive: true, Prefetch: 10})
			require.Equal(t, words("kept"), c.received())
			consumer.Close(SeenNone)
		}
	})
}

func TestANoLocalDurableSubscriptionRefusesOnlyItsOwnConnection(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		options := ConsumerOptions{Destination: prices, Subscription: "s", NoLocal: true, Prefetch: 10}
		first := r.connect(Login{ClientID: "me"})
		first.subscribe(options).Close(SeenNone)
		first.send(prices, "own")
		first.Close(SeenNone)
		second := r.connect(Login{ClientID: "me"})
		second.send(prices, "later")
		second.subscribe(options)
		second.send(prices, "own")
		require.Equal(t, words("later"), second.received())
	})
}

func TestTheUserIsStampedOnABrokerWithoutLogins(t *testing.T) {
	withRig(t, policy.Messaging{StampUser: true}, func(t *testing.T, r *rig) {
		c := r.connect(Login{Credentials: Credentials{User: "till"}})
		m := c.message(orders, "a")
		m.UserID = "forged"
		c.put(m)
		require.Equal(t, "till", r.messages(orders)[0].UserID)
	})
}

func TestADeliveredAdvisoryReportsAnArrivalWithItsDestinationAndBody(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{Advise: policy.Advisories{Delivered: true, IncludeBody: true}}), func(t *testing.T, r *rig) {
		c, replies := r.client(), address.Address{Kind: address.KindTempQueue, Name: "r"}
		require.NoError(t, c.CreateDestination(replies))
		c.consume(address.Topic("ActiveMQ.Advisory.MessageDelivered.TempQueue.r"))
		c.send(replies, "body")
		advisory := c.pick(Delivery)[0].Message
		require.Equal(t, "temp-queue://r", advisory.Property("orignalDestination"))
		require.Equal(t, "body", string(AdvisoryOf(advisory).Message.Body))
	})
}

func TestASubscriberIsSlowOnEachOfItsTopicsAtTwiceItsPrefetch(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{Advise: policy.Advisories{SlowConsumers: true}}), func(t *testing.T, r *rig) {
		c, watcher := r.client(), r.client()
		watcher.consume(address.Topic("ActiveMQ.Advisory.SlowConsumer.Topic.a.*"))
		c.subscribe(ConsumerOptions{Destination: address.Topic("a.*"), Prefetch: 2})
		c.send(address.Topic("a.x"), "1", "2", "3", "4")
		c.read()
		require.Empty(t, watcher.received())
		c.send(address.Topic("a.y"), "5")
		require.Len(t, watcher.received(), 2)
	})
}
