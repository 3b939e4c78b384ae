package peer

import (
	"bufio"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/wire/openwire"
)

// Dial opens a socket to the connector with this scheme, for a test that speaks
// the protocol itself. It times out after three minutes.
func (b *Broker) Dial(t testing.TB, scheme string) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", strings.TrimPrefix(b.URL(scheme), scheme+"://"))
	require.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	require.NoError(t, socket.SetDeadline(time.Now().Add(3*time.Minute)))
	return socket
}

// OpenWire is a client that speaks frame by frame, in one session.
type OpenWire struct {
	net.Conn
	t       testing.TB
	id      openwire.ConnectionID
	frames  *openwire.Reader
	encoder *openwire.Encoder
}

// OpenWire logs in on the tcp connector.
func (b *Broker) OpenWire(t testing.TB, login openwire.ConnectionInfo) *OpenWire {
	t.Helper()
	c := &OpenWire{Conn: b.Dial(t, "tcp"), t: t, id: login.ConnectionID}
	format := openwire.DefaultFormat()
	format.MaxInactivity = 0
	_, err := c.Write(format.AppendOffer(nil))
	require.NoError(t, err)
	c.frames = openwire.NewReader(c.Conn)
	format, err = c.frames.Negotiate(format)
	require.NoError(t, err)
	c.encoder = openwire.NewEncoder(format)
	c.Do(&login)
	c.Do(&openwire.SessionInfo{SessionID: openwire.SessionID{ConnectionID: c.id, Value: 1}})
	return c
}

// Message makes the persistent bytes message with this number from the client's one producer.
func (c *OpenWire) Message(number int64, to openwire.Destination, body []byte) *openwire.Message {
	producer := openwire.ProducerID{ConnectionID: c.id, SessionID: 1, Value: 1}
	return &openwire.Message{
		Kind: openwire.CodeBytesMessage, ProducerID: producer, Destination: to, Persistent: true, Priority: 4, Content: body,
		MessageID: openwire.MessageID{ProducerID: producer, ProducerSequenceID: number},
	}
}

// Send writes a command.
func (c *OpenWire) Send(cmd openwire.Command) {
	c.t.Helper()
	frame, err := c.encoder.Append(nil, cmd)
	require.NoError(c.t, err)
	_, err = c.Write(frame)
	require.NoError(c.t, err)
}

// Next reads a command, which is valid until the next read.
func (c *OpenWire) Next() openwire.Command {
	c.t.Helper()
	cmd, err := c.frames.Next()
	require.NoError(c.t, err)
	return cmd
}

// Ask sends a command and returns its response, or the broker's refusal.
func (c *OpenWire) Ask(cmd openwire.Command) (openwire.Command, error) {
	c.t.Helper()
	cmd.Head().ResponseRequired = true
	c.Send(cmd)
	for {
		switch answer := c.Next().(type) {
		case *openwire.ExceptionResponse:
			return nil, errors.New(answer.Exception.Message)
		case *openwire.Response, *openwire.IntegerResponse, *openwire.DataArrayResponse:
			return answer, nil
		}
	}
}

// Do is Ask for a command that must succeed.
func (c *OpenWire) Do(cmd openwire.Command) openwire.Command {
	c.t.Helper()
	answer, err := c.Ask(cmd)
	require.NoError(c.t, err)
	return answer
}

// STOMP is a client that speaks frame by frame.
type STOMP struct {
	net.Conn
	t      testing.TB
	frames *bufio.Reader
}

// STOMP logs in on the stomp connector.
func (b *Broker) STOMP(t testing.TB) *STOMP {
	t.Helper()
	socket := b.Dial(t, "stomp")
	c := &STOMP{Conn: socket, t: t, frames: bufio.NewReader(socket)}
	require.Contains(t, c.Ask("CONNECT\naccept-version:1.2\nclient-id:"+socket.LocalAddr().String()+"\n\n"), "CONNECTED")
	return c
}

// Ask sends a frame, which it ends, and returns the broker's next.
func (c *STOMP) Ask(frame string) string {
	c.t.Helper()
	_, _ = c.Write([]byte(frame + "\x00")) // the broker may refuse it before its end
	answer, err := c.frames.ReadString(0)
	require.NoError(c.t, err)
	return answer
}

// MQTT is a client that speaks packet by packet.
type MQTT struct {
	net.Conn
	// Resumed says that the broker had its session.
	Resumed bool
	t       testing.TB
}

// MQTT logs in on the mqtt connector, with a persistent session.
func (b *Broker) MQTT(t testing.TB, clientID string) *MQTT {
	t.Helper()
	c := &MQTT{Conn: b.Dial(t, "mqtt"), t: t}
	c.Send(&packets.ConnectPacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Connect}, ProtocolName: "MQTT", ProtocolVersion: 4, ClientIdentifier: clientID,
	})
	answer := Expect[*packets.ConnackPacket](c)
	require.Zero(t, answer.ReturnCode)
	c.Resumed = answer.SessionPresent
	return c
}

// Send writes a packet.
func (c *MQTT) Send(packet packets.ControlPacket) {
	c.t.Helper()
	require.NoError(c.t, packet.Write(c.Conn))
}

// Subscribe subscribes at QoS 2, and returns the broker's return code.
func (c *MQTT) Subscribe(filter string) byte {
	c.t.Helper()
	c.Send(&packets.SubscribePacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Subscribe, Qos: 1}, MessageID: 1, Topics: []string{filter}, Qoss: []byte{2},
	})
	return Expect[*packets.SubackPacket](c).ReturnCodes[0]
}

// Publish sends a message with the packet identifier 1, and does not wait.
func (c *MQTT) Publish(topic string, qos byte, retain bool, body []byte) {
	c.t.Helper()
	c.Send(&packets.PublishPacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Publish, Qos: qos, Retain: retain}, MessageID: 1, TopicName: topic, Payload: body,
	})
}

// Expect reads a packet, which must be a T.
func Expect[T packets.ControlPacket](c *MQTT) T {
	c.t.Helper()
	packet, err := packets.ReadPacket(c.Conn)
	require.NoError(c.t, err)
	wanted, ok := packet.(T)
	require.True(c.t, ok, "want a %T, got %v", wanted, packet)
	return wanted
}
