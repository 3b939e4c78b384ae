package mqtt_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

// connectWith starts a broker with a connector that has the options, and connects to that.
func connectWith(t *testing.T, options string, setUp func(*testbroker.Broker)) *client {
	url := "mqtt+vm://" + t.Name()
	b := start(t, testbroker.Configure(func(config *broker.Config) {
		config.Connectors = append(config.Connectors, broker.Connector{URI: url + "?" + options})
	}))
	setUp(b)
	c := dialURL(t, b, url)
	c.send(connectPacket("c"))
	expect[*packets.ConnackPacket](c)
	return c
}

func TestTheVirtualTopicStrategyFeedsQueues(t *testing.T) {
	queue := jms.VirtualTopicQueue("audit", "a.b")
	c := connectWith(t, "transport.subscriptionStrategy=mqtt-virtual-topic-subscriptions", func(b *testbroker.Broker) {
		b.Send(queue, "makes the queue")
		b.Receive(queue)
	})
	c.subscribe("a/+", 0)
	c.send(publishPacket("a/b", "x", 0))
	require.Equal(t, "a/b", c.receive("x").TopicName)
	require.Equal(t, "x", testbroker.Receive[string](c.b, queue))
}

func TestDollarTopicsPrefetchAndDefaultKeepAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const options = "transport.publishDollarTopics=true&transport.activeMQSubscriptionPrefetch=1&transport.defaultKeepAlive=10000"
		c := connectWith(t, options, func(*testbroker.Broker) {})
		c.subscribe("#", 1)
		c.b.Send(jms.Topic("$SYS.a"), "first")
		c.b.Send(jms.Topic("$SYS.a"), "second")
		c.receive("first")
		c.expectNothing()
		quiet := time.Now()
		require.Nil(t, c.next())
		require.InDelta(t, 15, time.Since(quiet).Seconds(), 0.1)
	})
}

func TestLinkStealingAndTheInactivityMonitorCanBeTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const options = "allowLinkStealing=false&transport.useInactivityMonitor=false&transport.defaultKeepAlive=1000"
		first := connectWith(t, options, func(*testbroker.Broker) {})
		<-time.After(time.Minute)
		second := dialURL(t, first.b, "mqtt+vm://"+t.Name())
		second.send(connectPacket("c"))
		require.EqualValues(t, packets.ErrRefusedIDRejected, expect[*packets.ConnackPacket](second).ReturnCode)
		first.expectNothing()
	})
}
