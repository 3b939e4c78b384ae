package mqtt_test

import (
	"testing"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

// acrossBreaks runs a test once with lost connections and once with restarts.
func acrossBreaks(t *testing.T, test func(t *testing.T, b *testbroker.Broker, interrupt func())) {
	t.Run("reconnect", func(t *testing.T) {
		b := start(t)
		test(t, b, b.DropConnections)
	})
	t.Run("restart", func(t *testing.T) {
		b := start(t)
		test(t, b, b.Restart)
	})
}

func TestASessionKeepsItsSubscriptionsUntilACleanStart(t *testing.T) {
	acrossBreaks(t, func(t *testing.T, b *testbroker.Broker, interrupt func()) {
		c := connect(t, b, "c", persistent)
		require.False(t, c.connack.SessionPresent)
		c.subscribe("kept", 2)
		c.subscribe("kept", 1)
		c.subscribe("left", 1)
		c.unsubscribe("left")
		c.unsubscribe("never joined")
		interrupt()
		sender := connect(t, b, "sender")
		b.Settle()
		sender.publish("left", "no", 1)
		sender.publish("kept", "QoS 0 is not kept for an absent client", 0)
		sender.publish("kept", "yes", 2)
		interrupt()

		c = connect(t, b, "c", persistent)
		require.True(t, c.connack.SessionPresent)
		require.EqualValues(t, 1, c.receive("yes").Qos)
		c.expectNothing()

		require.False(t, connect(t, b, "c").connack.SessionPresent)
		interrupt()
		c = connect(t, b, "c", persistent)
		require.False(t, c.connack.SessionPresent)
		c.subscribe("kept", 1)
		c.expectNothing()
	})
}

func TestUnacknowledgedMessagesComeAgainWithTheirIdentifiers(t *testing.T) {
	acrossBreaks(t, func(t *testing.T, b *testbroker.Broker, interrupt func()) {
		c, sender := connect(t, b, "c", persistent), connect(t, b, "sender")
		c.subscribe("t", 2)
		sender.publish("t", "done", 1)
		sender.publish("t", "released", 2)
		sender.publish("t", "one", 1)
		sender.publish("t", "two", 2)
		done, released, one, two := c.receive("done"), c.receive("released"), c.receive("one"), c.receive("two")
		c.ack(wire.Puback, done.MessageID)
		c.ack(wire.Pubrec, released.MessageID)
		expect[*packets.PubrelPacket](c)

		// However often a device drops out, its messages are not blamed for it.
		for range 12 {
			interrupt()
			c = connect(t, b, "c", persistent)
			require.Equal(t, released.MessageID, expect[*packets.PubrelPacket](c).MessageID)
			require.Equal(t, one.MessageID, c.receive("one").MessageID)
			again := c.receive("two")
			require.Equal(t, two.MessageID, again.MessageID)
			require.True(t, again.Dup)
		}

		c.ack(wire.Pubcomp, released.MessageID)
		c.ack(wire.Puback, one.MessageID)
		c.ack(wire.Pubrec, two.MessageID)
		expect[*packets.PubrelPacket](c)
		c.ack(wire.Pubcomp, two.MessageID)
		c.ping()
		interrupt()
		connect(t, b, "c", persistent).expectNothing()
	})
}

func TestOverlappingSubscriptionsKeepTheirOwnIdentifiers(t *testing.T) {
	acrossBreaks(t, func(t *testing.T, b *testbroker.Broker, interrupt func()) {
		c := connect(t, b, "c", persistent)
		c.subscribe("t/+", 1)
		c.subscribe("t/#", 1)
		connect(t, b, "sender").publish("t/a", "x", 1)
		ids := []uint16{c.receive("x").MessageID, c.receive("x").MessageID}
		require.NotEqual(t, ids[0], ids[1])
		interrupt()
		c = connect(t, b, "c", persistent)
		require.ElementsMatch(t, ids, []uint16{c.receive("x").MessageID, c.receive("x").MessageID})
	})
}

func TestARepeatedQoS2PublishIsDeliveredOnce(t *testing.T) {
	acrossBreaks(t, func(t *testing.T, b *testbroker.Broker, interrupt func()) {
		topic := jms.Topic("t")
		b.Subscribe(topic)
		p := publishPacket("t", "first", 2)
		for range 2 {
			c := connect(t, b, "c", persistent)
			for range 2 {
				c.send(p)
				expect[*packets.PubrecPacket](c)
				p.Dup = true
			}
			interrupt()
		}
		c := connect(t, b, "c", persistent)
		c.ack(wire.Pubrel, p.MessageID)
		expect[*packets.PubcompPacket](c)
		interrupt()
		connect(t, b, "c", persistent).publish("t", "second", 2) // with the same identifier
		require.Equal(t, []string{"first", "second"}, testbroker.Peek[string](b, topic))
	})
}

func TestAQoS2PublishWithNoAnswerIsDeliveredOnceWhenSentAgain(t *testing.T) {
	topic := jms.Topic("t")
	for name, fault := range map[string]func(*testbroker.Broker) (lift func()){
		"accepted": func(b *testbroker.Broker) func() { b.LoseConfirmation(topic); return func() {} },
		"refused":  func(b *testbroker.Broker) func() { return b.RefuseSends(topic) },
		"parked":   func(b *testbroker.Broker) func() { return b.HoldSends(topic) },
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			b.Subscribe(topic)
			lift := fault(b)
			connect(t, b, "c", persistent).send(publishPacket("t", "x", 2))
			b.Settle()
			c := connect(t, b, "c", persistent)
			lift()
			c.publish("t", "x", 2)
			require.Len(t, b.Peek(topic), 1)
		})
	}
}

func TestADeliveryInFlightIsCompletedAfterUnsubscribe(t *testing.T) {
	b := start(t)
	c := connect(t, b, "c", persistent)
	c.subscribe("t", 2)
	connect(t, b, "sender").publish("t", "x", 2)
	id := c.receive("x").MessageID
	c.unsubscribe("t")
	c.ack(wire.Pubrec, id)
	require.Equal(t, id, expect[*packets.PubrelPacket](c).MessageID)
}

func TestASessionOfANewerFormatIsRefusedUntouched(t *testing.T) {
	engine := memory.New()
	term, err := engine.Acquire(t.Context())
	require.NoError(t, err)
	stored := make(chan error, 1)
	newer := &store.Value{Space: "mqtt-session", Name: "c\x00", Data: []byte{2}}
	term.Submit(&store.Batch{Ops: []store.Op{{Kind: store.PutValue, Value: newer}}}, func(err error) { stored <- err })
	require.NoError(t, <-stored)
	require.NoError(t, term.Close())

	b := start(t, testbroker.Configure(func(config *broker.Config) { config.Store = engine }))
	require.EqualValues(t, packets.ErrRefusedServerUnavailable, refusal(t, b, "c"))
	b.Restart()
	require.EqualValues(t, packets.ErrRefusedServerUnavailable, refusal(t, b, "c"))
}
