package mqtt_test

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/testbroker"
)

const patience = 30 * time.Second

func start(t *testing.T, options ...testbroker.Option) *testbroker.Broker {
	return testbroker.Start(t, append(options, testbroker.LogLevel(slog.LevelError))...)
}

// client speaks MQTT a packet at a time, through paho's codec.
type client struct {
	t       *testing.T
	b       *testbroker.Broker
	socket  net.Conn
	packets chan packets.ControlPacket
	connack *packets.ConnackPacket
}

func dial(t *testing.T, b *testbroker.Broker) *client {
	t.Helper()
	return dialURL(t, b, b.InProcessURL())
}

func dialURL(t *testing.T, b *testbroker.Broker, url string) *client {
	t.Helper()
	socket, err := transport.Dial(context.Background(), url)
	require.NoError(t, err)
	c := &client{t: t, b: b, socket: socket, packets: make(chan packets.ControlPacket, 1<<16)}
	t.Cleanup(func() { socket.Close() })
	go func() {
		defer close(c.packets)
		for {
			packet, err := packets.ReadPacket(socket)
			if err != nil {
				return
			}
			c.packets <- packet
		}
	}()
	return c
}

type change func(*packets.ConnectPacket)

func persistent(p *packets.ConnectPacket) { p.CleanSession = false }

func will(topic string, retain bool) change {
	return func(p *packets.ConnectPacket) {
		p.WillFlag, p.WillTopic, p.WillMessage, p.WillQos, p.WillRetain = true, topic, []byte("gone"), 1, retain
	}
}

func connectPacket(id string, changes ...change) *packets.ConnectPacket {
	p := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
	p.ProtocolName, p.ProtocolVersion, p.ClientIdentifier, p.CleanSession = "MQTT", 4, id, true
	for _, apply := range changes {
		apply(p)
	}
	return p
}

func connect(t *testing.T, b *testbroker.Broker, id string, changes ...change) *client {
	t.Helper()
	c := dial(t, b)
	c.send(connectPacket(id, changes...))
	c.connack = expect[*packets.ConnackPacket](c)
	require.Zero(t, c.connack.ReturnCode)
	return c
}

func (c *client) send(p packets.ControlPacket) {
	c.t.Helper()
	require.NoError(c.t, p.Write(c.socket))
}

func (c *client) write(data []byte) {
	c.t.Helper()
	_, err := c.socket.Write(data)
	require.NoError(c.t, err)
}

func (c *client) ack(t wire.Type, id uint16) { c.write(wire.AppendAck(nil, t, id)) }

// next returns nil once the broker has closed the connection.
func (c *client) next() packets.ControlPacket {
	c.t.Helper()
	select {
	case p := <-c.packets:
		return p
	case <-time.After(patience):
		c.t.Fatal("the broker sent nothing")
		return nil
	}
}

func expect[P packets.ControlPacket](c *client) P {
	c.t.Helper()
	got := c.next()
	p, ok := got.(P)
	require.True(c.t, ok, "wanted %T, got %v", p, got)
	return p
}

func (c *client) subscribe(filter string, qos byte) byte {
	c.t.Helper()
	p := packets.NewControlPacket(packets.Subscribe).(*packets.SubscribePacket)
	p.MessageID, p.Topics, p.Qoss = 7, []string{filter}, []byte{qos}
	c.send(p)
	answer := expect[*packets.SubackPacket](c)
	require.EqualValues(c.t, 7, answer.MessageID)
	return answer.ReturnCodes[0]
}

func (c *client) unsubscribe(filter string) {
	c.t.Helper()
	p := packets.NewControlPacket(packets.Unsubscribe).(*packets.UnsubscribePacket)
	p.MessageID, p.Topics = 8, []string{filter}
	c.send(p)
	require.EqualValues(c.t, 8, expect[*packets.UnsubackPacket](c).MessageID)
}

func publishPacket(topic, payload string, qos byte) *packets.PublishPacket {
	p := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
	p.TopicName, p.Payload, p.Qos, p.MessageID = topic, []byte(payload), qos, 9
	return p
}

func (c *client) publish(topic, payload string, qos byte) {
	c.t.Helper()
	c.complete(publishPacket(topic, payload, qos))
}

func (c *client) retain(topic, payload string, qos byte) {
	c.t.Helper()
	p := publishPacket(topic, payload, qos)
	p.Retain = true
	c.complete(p)
}

// complete sends a PUBLISH and goes through its handshake.
func (c *client) complete(p *packets.PublishPacket) {
	c.t.Helper()
	c.send(p)
	switch p.Qos {
	case 0:
		c.ping()
	case 1:
		require.Equal(c.t, p.MessageID, expect[*packets.PubackPacket](c).MessageID)
	case 2:
		require.Equal(c.t, p.MessageID, expect[*packets.PubrecPacket](c).MessageID)
		c.ack(wire.Pubrel, p.MessageID)
		require.Equal(c.t, p.MessageID, expect[*packets.PubcompPacket](c).MessageID)
	}
}

// receive expects a PUBLISH, and does not acknowledge it.
func (c *client) receive(payload string) *packets.PublishPacket {
	c.t.Helper()
	p := expect[*packets.PublishPacket](c)
	require.Equal(c.t, payload, string(p.Payload))
	return p
}

func (c *client) ping() {
	c.t.Helper()
	c.send(packets.NewControlPacket(packets.Pingreq))
	expect[*packets.PingrespPacket](c)
}

func (c *client) expectNothing() {
	c.t.Helper()
	c.b.Settle()
	c.ping()
}

func (c *client) disconnect() {
	c.t.Helper()
	c.send(packets.NewControlPacket(packets.Disconnect))
	require.Nil(c.t, c.next())
}
