package mqtt_test

import (
	"strconv"
	"testing"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

func TestADeliveryHasTheLowerQoS(t *testing.T) {
	b := start(t)
	sender := connect(t, b, "sender")
	for granted := range byte(3) {
		c := connect(t, b, "")
		require.Equal(t, granted, c.subscribe("t", granted))
		for published := range byte(3) {
			p := publishPacket("t", "x", published)
			p.Dup = published > 0
			sender.complete(p)
			got := c.receive("x")
			require.Equal(t, min(granted, published), got.Qos)
			require.False(t, got.Dup)
		}
	}
}

func TestFiltersMatchAsTheSpecificationSays(t *testing.T) {
	b := start(t)
	topics := []string{"a", "a/", "/a", "/", "a//b", "a/b", "a/b/c", "A", "a.b", "a,b", "a%2Cb", "*", ">", "a/*", " a ", "a?x=1", "$SYS/a", "\ufeffa", "queue://a"}
	subscribers := map[string]*client{}
	for _, filter := range append([]string{"#", "+", "+/+", "/+", "a/#", "a/+", "a/+/b", "+/a", "$SYS/#"}, topics...) {
		subscribers[filter] = connect(t, b, "")
		require.Zero(t, subscribers[filter].subscribe(filter, 0), filter)
	}
	sender := connect(t, b, "sender") // Its advisory must not reach "#".
	for _, topic := range topics {
		sender.publish(topic, topic, 0)
	}
	for filter, c := range subscribers {
		for _, topic := range topics {
			if wire.Matches(filter, topic) {
				require.Equal(t, topic, c.receive(topic).TopicName, filter)
			}
		}
		c.expectNothing()
	}
}

func TestRetainedMessages(t *testing.T) {
	b := start(t)
	live, sender := connect(t, b, "live"), connect(t, b, "sender")
	live.subscribe("r/a", 0)
	sender.retain("r/a", "old", 1)
	require.False(t, live.receive("old").Retain)
	sender.retain("r/a", "new", 2)
	sender.publish("r/a", "not retained", 1)
	sender.retain("r/b", "cleared", 0)
	sender.retain("r/b", "", 1)
	b.Restart()

	c := connect(t, b, "late")
	for qos := range byte(3) { // Subscribing again sends it again.
		c.send(&packets.SubscribePacket{FixedHeader: packets.FixedHeader{MessageType: packets.Subscribe, Qos: 1}, MessageID: 1, Topics: []string{"r/#"}, Qoss: []byte{qos}})
		first, second := c.next(), c.next()
		if _, ok := first.(*packets.SubackPacket); !ok {
			second = first
		}
		got := second.(*packets.PublishPacket)
		require.Equal(t, "r/a new", got.TopicName+" "+string(got.Payload))
		require.True(t, got.Retain)
		require.Equal(t, qos, got.Qos)
		c.expectNothing()
	}
}

func TestOtherProtocolsMessages(t *testing.T) {
	b := start(t)
	c := connect(t, b, "c")
	c.subscribe("in/#", 2)
	b.Send(jms.Topic("in.a"), "😀", template.With(jms.Compress(true)))
	got := c.receive("😀")
	require.Equal(t, "in/a", got.TopicName)
	require.EqualValues(t, 1, got.Qos, "a persistent message must not be sent at most once")
	b.Send(jms.Topic("in.a"), jms.NewMapMessage(map[string]any{"n": 1}), template.Persistent(false))
	require.Zero(t, c.receive(`{"n":1}`).Qos)

	b.Subscribe(jms.Topic("out.b"))
	c.publish("out/b", "x", 1)
	m := b.Receive(jms.Topic("out.b"))
	require.True(t, m.Persistent)
	require.Equal(t, jms.Properties{"ActiveMQ.MQTT.QoS": int32(1)}, m.Properties)
}

func TestMixedQoSKeepsItsOrderPastThePrefetch(t *testing.T) {
	b := start(t)
	c, sender := connect(t, b, "c", persistent), connect(t, b, "sender")
	c.subscribe("t", 2)
	const count = 3000
	for i := range count {
		p := publishPacket("t", strconv.Itoa(i), byte(i%3))
		p.MessageID = uint16(i + 1)
		sender.send(p)
	}
	for next, open := 0, 0; next < count || open > 0; {
		switch p := c.next().(type) {
		case *packets.PubrelPacket:
			c.ack(wire.Pubcomp, p.MessageID)
			open--
		case *packets.PublishPacket:
			require.Equal(t, strconv.Itoa(next), string(p.Payload))
			next++
			switch p.Qos {
			case 1:
				c.ack(wire.Puback, p.MessageID)
			case 2:
				c.ack(wire.Pubrec, p.MessageID)
				open++
			}
		default:
			t.Fatalf("unexpected %v", p)
		}
	}
	c.disconnect()
	connect(t, b, "c", persistent).expectNothing()
}

func TestDeliveriesWaitForAFreePacketIdentifier(t *testing.T) {
	b := start(t)
	c, sender := connect(t, b, "c"), connect(t, b, "sender")
	const filters, count, maxFlights = 33, 1000, 32767
	filter := "#"
	topic := "t"
	for range filters {
		c.subscribe(filter, 1)
		filter, topic = "t/"+filter, "t/"+topic
	}
	for range count {
		sender.send(publishPacket(topic, "", 1))
	}
	inUse := map[uint16]bool{}
	for range maxFlights {
		inUse[(<-c.packets).Details().MessageID] = true
	}
	require.Len(t, inUse, maxFlights)
	c.expectNothing()
	for id := range inUse {
		c.ack(wire.Puback, id)
	}
	for range filters*count - maxFlights {
		c.receive("")
	}
}
