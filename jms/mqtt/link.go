package mqtt

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/url"
	"sync"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"

	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
	"github.com/petrel/petrel/jms/internal/heartbeat"
)

// link is one paho client on one network connection. It never reconnects: paho
// would not resubscribe, and would report unsent messages as sent meanwhile.
type link struct {
	client paho.Client
	socket *socket
	// done is closed once err is set.
	done    chan struct{}
	end     sync.Once
	err     error
	onLost  func(error)
	workers sync.WaitGroup
}

// linkSpec describes a link.
type linkSpec struct {
	login driver.Login
	// clientID is empty for a throw-away session.
	clientID string
	resume   bool
	// onMessage is set before connecting, as a resumed session delivers at once.
	// An error ends the link.
	onMessage func(*link, paho.Message) error
	// onLost is called if the connection ends before close does.
	onLost func(error)
}

func (e *endpoint) openLink(ctx context.Context, spec linkSpec) (*link, error) {
	raw, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	l := &link{done: make(chan struct{}), onLost: spec.onLost}
	l.socket = newSocket(raw, e.keepAlive, e.maxPacketSize)
	l.client = paho.NewClient(e.clientOptions(spec, l))
	connected := l.client.Connect().(*paho.ConnectToken)
	stop := context.AfterFunc(ctx, l.socket.writer.Close)
	<-connected.Done()
	err = connectError(connected, l.socket)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		l.finish(err)
		return nil, err
	}
	if e.keepAlive > 0 {
		pingreq := []byte{byte(wire.Pingreq) << 4, 0}
		l.workers.Go(func() { heartbeat.Send(l.socket.writer, pingreq, e.keepAlive, l.done) })
	}
	return l, nil
}

func (e *endpoint) clientOptions(spec linkSpec, l *link) *paho.ClientOptions {
	if spec.clientID == "" {
		// Every broker must take 23 letters and digits.
		spec.clientID = "petrel" + rand.Text()[:17]
	}
	options := paho.NewClientOptions().
		AddBroker("tcp://dialled-already").
		SetCustomOpenConnectionFn(func(*url.URL, paho.ClientOptions) (net.Conn, error) { return l.socket, nil }).
		SetProtocolVersion(e.level).
		SetClientID(spec.clientID).
		SetUsername(spec.login.User).
		SetPassword(spec.login.Password).
		SetCleanSession(!spec.resume).
		SetAutoReconnect(false).
		SetAutoAckDisabled(true).
		SetOrderMatters(true).
		SetMaxIncomingPacketSize(uint32(e.maxPacketSize)).
		SetKeepAlive(e.keepAlive).
		// A consumer that is full stops reading, and paho would then miss its
		// PINGRESP. So package heartbeat does the pinging and the watching.
		SetPingTimeout(math.MaxInt64).
		SetStore(forgetfulStore{}).
		SetLogger(slog.New(slog.DiscardHandler)).
		SetConnectionLostHandler(func(_ paho.Client, err error) { l.fail(err) })
	if spec.onMessage != nil {
		options.SetDefaultPublishHandler(func(_ paho.Client, m paho.Message) {
			if err := spec.onMessage(l, m); err != nil {
				l.fail(err)
			}
		})
	}
	return options
}

func connectError(token *paho.ConnectToken, s *socket) error {
	err := token.Error()
	switch code := token.ReturnCode(); {
	case code == packets.Accepted && err == nil:
		return nil
	case code == packets.ErrNetworkError:
		return drivers.Lost(fmt.Errorf("%s gave no answer to MQTT's CONNECT: %w", s.RemoteAddr(), err))
	case code == packets.ErrRefusedServerUnavailable:
		return drivers.Lost(err)
	case code == packets.ErrRefusedBadUsernameOrPassword, code == packets.ErrRefusedNotAuthorised:
		return &driver.BrokerError{Kind: driver.ErrLoginRefused, Text: err.Error()}
	case code == packets.ErrRefusedIDRejected:
		return &driver.BrokerError{Kind: driver.ErrInvalidOption, Text: "client " + err.Error()}
	default:
		text := fmt.Sprintf("CONNACK %d %s", code, packets.ConnackReturnCodes[code])
		// On a port of another protocol, Petrel says which after the packet.
		if words, _ := s.reader.Peek(min(s.reader.Buffered(), 200)); len(words) > 0 {
			text = fmt.Sprintf("%q", words)
		}
		return &driver.BrokerError{Kind: driver.ErrProtocol, Text: text}
	}
}

// finish ends the link, and reports whether cause was the first to do so.
func (l *link) finish(cause error) (first bool) {
	l.end.Do(func() {
		first, l.err = true, drivers.Lost(cause)
		close(l.done)
		l.socket.writer.Close()
	})
	return first
}

func (l *link) fail(cause error) {
	if errors.Is(cause, packets.ErrPacketTooLarge) {
		cause = fmt.Errorf("%w: %w; raise wireFormat.maxFrameSize", driver.ErrTooLarge, cause)
	}
	if l.finish(cause) {
		l.onLost(l.err)
	}
}

// acknowledge does without paho's Ack, which keeps the whole message in memory
// until then, and says nothing of a lost connection. paho answers the PUBREL.
func (l *link) acknowledge(id uint16, qos wire.QoS) error {
	answer := wire.Puback
	if qos == wire.ExactlyOnce {
		answer = wire.Pubrec
	}
	if err := l.socket.writer.AppendNow(func(buf []byte) ([]byte, error) { return wire.AppendAck(buf, answer, id), nil }); err != nil {
		return drivers.Lost(err)
	}
	return nil
}

// await waits for a token, which by itself takes no context.
func (l *link) await(ctx context.Context, token paho.Token) error {
	select {
	case <-token.Done():
		if err := token.Error(); err != nil {
			return drivers.Lost(err)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.done:
		return l.err
	}
}

// roundTrip returns once the broker has read all that went before. Leaving a
// filter that was never joined is the one request that changes nothing.
func (l *link) roundTrip(ctx context.Context) error {
	return l.await(ctx, l.client.Unsubscribe("petrel/round-trip"))
}

func (l *link) close(ctx context.Context) error {
	l.socket.parting.Store(true)
	err := l.roundTrip(ctx)
	// Disconnect waits for the broker to hang up, and takes no context. Closing only
	// the socket would be reported as a loss, which ends the connection's other links.
	defer context.AfterFunc(ctx, func() { l.finish(net.ErrClosed) })()
	l.client.Disconnect(uint(time.Second.Milliseconds()))
	if err == nil {
		// The broker may hang up on reading DISCONNECT, before the write is known to be done.
		_ = l.socket.writer.Flush(ctx)
	}
	l.finish(net.ErrClosed)
	l.workers.Wait()
	if errors.Is(err, driver.ErrConnectionLost) {
		return nil
	}
	return err
}

// forgetfulStore spares paho keeping copies for a reconnect that it never makes.
type forgetfulStore struct{}

func (forgetfulStore) Open()                             {}
func (forgetfulStore) Put(string, packets.ControlPacket) {}
func (forgetfulStore) Get(string) packets.ControlPacket  { return nil }
func (forgetfulStore) All() []string                     { return nil }
func (forgetfulStore) Del(string)                        {}
func (forgetfulStore) Close()                            {}
func (forgetfulStore) Reset()                            {}
