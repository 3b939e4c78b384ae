// Package mqtt is the broker's side of MQTT 3.1 and 3.1.1.
//
// A subscription is a consumer of the core's, and a durable one if the session
// is persistent. What else a session must remember is in stored values, written
// in the same batch as the send or the acknowledgement that they belong to.
package mqtt

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/internal/uri"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
)

const (
	// maxConnectSize has room for five fields of the greatest length.
	maxConnectSize = 5*(2+wire.MaxTopicLength) + 12
	// defaultPrefetch is how many messages a subscription may have in flight.
	defaultPrefetch = 1000
	// defaultMaxSessions is as many as there may be durable subscriptions.
	defaultMaxSessions = 100_000
)

type adapter struct {
	topics
	prefetch         int
	defaultKeepAlive time.Duration
	// maxSessions is compared with the persistent sessions of all connectors together.
	maxSessions int
}

// New returns the adapter for one connector.
func New(options *uri.Options) protocol.Adapter {
	a := &adapter{topics: readTopicOptions(options), maxSessions: defaultMaxSessions}
	for _, prefix := range []string{"", "transport."} {
		options.Int(prefix+"maximumPersistentSessions", &a.maxSessions, 0)
	}
	options.Duration("transport.defaultKeepAlive", &a.defaultKeepAlive)
	options.Int("transport.activeMQSubscriptionPrefetch", &a.prefetch, -1)
	if a.prefetch <= 0 {
		a.prefetch = defaultPrefetch
	}
	return a
}

// client is one connection. Its reader runs Serve and its writer runs encode.
type client struct {
	*adapter
	conn *protocol.Conn
	core *core.Conn

	// Fixed by CONNECT, before the writer has anything to do.
	registry *registry
	clientID string
	// narrow says that the connection is held to narrowWindow.
	narrow bool
	// released is closed once the next connection may have the session.
	released chan struct{}

	// The reader's own.
	will          *message.Message
	subscriptions map[string]*subscription
	lastTopic     string
	lastAddress   address.Address
	// catchingUp says that the session still counts as left open.
	catchingUp bool

	// mu guards the session and the subscriptions' states. The writer takes it,
	// so it is never held during a call to the core that can wait.
	mu      sync.Mutex
	session *session
	ended   bool
	outbound
}

func (a *adapter) Serve(conn *protocol.Conn) error {
	c := &client{adapter: a, conn: conn}
	c.core = conn.Open(protocol.Encoder{Event: c.encode, EndBatch: c.endBatch})
	defer c.end()
	reader := wire.NewReader(conn.Input(), min(maxConnectSize, conn.MaxFrameSize()))
	if err := c.connect(reader); err != nil {
		return err
	}
	reader.MaxSize = conn.MaxFrameSize()
	for {
		packet, err := reader.Read()
		if err == nil {
			err = c.handle(packet)
		}
		if err != nil {
			return err
		}
		if c.catchingUp {
			c.noteProgress()
		}
	}
}

func (c *client) connect(reader *wire.Reader) error {
	packet, err := reader.Read()
	if err != nil {
		return err
	}
	if packet.Type != wire.Connect {
		return fmt.Errorf("the first packet must be CONNECT, not %s", packet.Type)
	}
	request, err := packet.Connect()
	if err == nil {
		reader.Legacy = request.ProtocolVersion == wire.Level31
		err = c.accept(request)
	}
	if code, answered := refusalOf(err); answered {
		c.conn.Send(wire.AppendConnack(nil, false, code))
	}
	return err
}

func refusalOf(err error) (returnCode byte, answered bool) {
	switch {
	case err == nil, errors.Is(err, wire.ErrMalformed):
		return 0, false
	case errors.Is(err, wire.ErrVersion):
		return packets.ErrRefusedBadProtocolVersion, true
	case errors.Is(err, core.ErrClientID):
		return packets.ErrRefusedIDRejected, true
	case errors.Is(err, core.ErrLogin):
		return packets.ErrRefusedBadUsernameOrPassword, true
	case errors.Is(err, core.ErrDenied):
		return packets.ErrRefusedNotAuthorised, true
	default:
		return packets.ErrRefusedServerUnavailable, true
	}
}

func (c *client) accept(request *packets.ConnectPacket) (err error) {
	legacy := request.ProtocolVersion == wire.Level31
	if request.ClientIdentifier == "" && !request.CleanSession {
		return fmt.Errorf("%w: only a clean session may go without one", core.ErrClientID)
	}
	c.registry, err = protocol.Shared(c.conn, loadRegistry)
	if err != nil {
		return err
	}
	login := c.conn.Login(request.Username, string(request.Password))
	login.ClientID, login.OrderedSends = request.ClientIdentifier, true
	login.Blameless = true // Devices lose their networks all the time.
	if err := c.registry.logIn(c, login); err != nil {
		return err
	}
	var will *message.Message
	if request.WillFlag {
		will = newMessage(c.addressOf(request.WillTopic), request.WillMessage, wire.QoS(request.WillQos), request.WillRetain)
		if err := c.core.Permit(core.Write, will.Destination); err != nil {
			return fmt.Errorf("the will: %w", err)
		}
	}
	c.narrow = !request.CleanSession && c.registry.crowded()
	answer, err := c.openSession(request.CleanSession)
	if err != nil {
		return err
	}
	c.will = will
	answer.sessionPresent = answer.sessionPresent && !legacy // 3.1 has no such flag
	c.core.Confirm(core.Token{Ref: answer})

	keepAlive := time.Duration(request.Keepalive) * time.Second
	if keepAlive == 0 {
		keepAlive = c.defaultKeepAlive
	}
	c.conn.Established(protocol.Heartbeats{Silence: keepAlive * 3 / 2})
	return nil
}

// handle returns io.EOF after DISCONNECT.
func (c *client) handle(packet wire.Packet) error {
	switch packet.Type {
	case wire.Publish:
		return c.publish(packet)
	case wire.Pubrel:
		return c.release(packet.ID())
	case wire.Puback:
		return c.finishFlight(packet.ID(), awaitsPuback)
	case wire.Pubrec:
		return c.releaseFlight(packet.ID())
	case wire.Pubcomp:
		return c.finishFlight(packet.ID(), awaitsPubcomp)
	case wire.Subscribe:
		return c.subscribe(packet)
	case wire.Unsubscribe:
		return c.unsubscribe(packet)
	case wire.Pingreq:
		c.core.Confirm(answer(wire.Pingresp, 0))
		return nil
	case wire.Disconnect:
		c.will = nil
		return io.EOF
	default:
		return fmt.Errorf("a connected client cannot send %s", packet.Type)
	}
}

// end publishes the will and gives up the session.
func (c *client) end() {
	c.mu.Lock()
	c.ended = true
	if c.session != nil {
		c.session.detach()
	}
	c.mu.Unlock()
	c.core.Close(core.SeenNone)
	if c.will != nil {
		c.stamp(c.will)
		c.core.Send(core.Send{Message: c.will, Will: true})
	}
	c.recording.Wait()
	if c.released != nil {
		c.registry.logOut(c)
	}
}

// answer returns the token for a packet that has at most an identifier.
func answer(t wire.Type, id uint16) core.Token { return core.Token{N: uint64(t)<<16 | uint64(id)} }

// connack is the Ref of the token for a CONNACK that accepts.
type connack struct {
	sessionPresent bool
	resumed        []*subscription
	// releases are the PUBREL packets to send again.
	releases []uint16
}

// suback is the Ref of the token for a SUBACK.
type suback struct {
	id          uint16
	returnCodes []byte
	started     []*subscription
}

func (c *client) encode(out *protocol.Output, event *core.Event) error {
	// MQTT 3.1.1 has one way to report any failure: to hang up.
	if event.Err != nil {
		return event.Err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if event.Kind == core.Delivery {
		c.deliver(out, event)
		return nil
	}
	switch ref := event.Token.Ref.(type) {
	case *connack:
		out.Buf = wire.AppendConnack(out.Buf, ref.sessionPresent, packets.Accepted)
		for _, id := range ref.releases {
			out.Buf = wire.AppendAck(out.Buf, wire.Pubrel, id)
		}
		c.start(ref.resumed)
	case *suback:
		out.Buf = wire.AppendSuback(out.Buf, ref.id, ref.returnCodes)
		c.start(ref.started)
	case *recorded:
		c.sendWaiting(out, ref)
	default:
		c.encodeAnswer(out, wire.Type(event.Token.N>>16), uint16(event.Token.N))
	}
	return nil
}

func (c *client) encodeAnswer(out *protocol.Output, t wire.Type, id uint16) {
	if t == wire.Pingresp {
		out.Buf = wire.AppendPingresp(out.Buf)
		return
	}
	if t == wire.Pubrec && !c.ended {
		c.session.markAccepted(id)
	}
	out.Buf = wire.AppendAck(out.Buf, t, id)
}
