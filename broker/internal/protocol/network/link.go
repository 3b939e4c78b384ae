package network

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// The commands of the handshake that ask for an answer. Messages are numbered after them.
	loginCommand, demandCommand = 1, 2
	// maxName bounds the other broker's name and id, and its connector's name.
	maxName = 255
)

var errSelf = errors.New("the other broker has this broker's id: it is this broker, or needs a brokerName or brokerId of its own")

// link is one socket's life.
type link struct {
	// These do not change once the link is up.
	network  *Network
	socket   *protocol.Conn
	session  *core.Conn
	frames   *wire.Reader
	format   wire.Format
	settings *settings
	state    *state
	peer     *wire.BrokerInfo
	// peerIDs is the ids that the peer has had on this link, oldest first.
	peerIDs []wire.BrokerID
	// connection is the link's id on the other broker, and clientID its name on this one.
	connection                 wire.ConnectionID
	clientID                   string
	dialed, forwards, receives bool
	ended                      chan struct{}

	// The reader alone uses these.
	up bool
	receiver

	demand
	forwarder
}

func (n *Network) newLink(socket *protocol.Conn, frames *wire.Reader, format wire.Format, s *settings, state *state) *link {
	l := &link{
		network: n, socket: socket, frames: frames, format: format, settings: s, state: state,
		connection: wire.ConnectionID("ID:petrel-link-" + rand.Text()[:16]), ended: make(chan struct{}),
		demand: newDemand(), forwarder: newForwarder(format),
	}
	l.session = socket.Reopen(protocol.Encoder{Event: l.encode})
	return l
}

// run reads until the link ends, and then gives back all that is unconfirmed.
func (l *link) run(begin func() error) error {
	err := begin()
	for err == nil {
		var cmd wire.Command
		cmd, err = l.frames.Next()
		if err == nil {
			err = l.handle(cmd)
		}
	}
	l.sends.Submit(l.session)
	l.dropDemand()
	l.stopForwarding()
	l.session.Close(core.SeenAll) // the other broker may have it, so a consumer here must see it as redelivered
	close(l.ended)
	return err
}

// greet begins a link that this broker has dialled.
func (l *link) greet() error {
	for l.peer == nil {
		cmd, err := l.frames.Next()
		if err != nil {
			return err
		}
		if peer, ok := cmd.(*wire.BrokerInfo); ok {
			err = l.meet(peer)
		}
		if err != nil {
			return err
		}
	}
	if err := l.login(l.settings.User, l.settings.Password, l.inboundID()); err != nil {
		return fmt.Errorf("log in to this broker: %w", err)
	}
	l.post(&wire.BrokerInfo{
		BrokerID: l.network.id, BrokerName: l.socket.Core().Name(),
		NetworkConnection: true, DuplexConnection: l.settings.Duplex, NetworkProperties: l.settings.properties(l.format.Extended),
	})
	l.introduce()
	return nil
}

func (l *link) meet(peer *wire.BrokerInfo) error {
	switch {
	case peer.BrokerID == l.network.id:
		return errSelf
	case peer.BrokerID == "" || max(len(peer.BrokerID), len(peer.BrokerName), len(l.settings.Name)) > maxName:
		return fmt.Errorf("a broker needs an id, and its id and names may have %d bytes", maxName)
	}
	l.peer = peer
	return nil
}

// inboundID is the client id that owns the link's durable subscriptions. It is ActiveMQ's, so imported ones fit.
func (l *link) inboundID() string {
	return l.settings.Name + "_" + l.peer.BrokerName + "_inbound_" + l.socket.Core().Name()
}

func (l *link) login(user, password, clientID string) error {
	login := l.socket.Login(user, password)
	// The same link gets the same id, and so replaces its own connection that has not noticed a break.
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t", l.network.id, l.peer.BrokerID, clientID, l.dialed))
	login.ID, login.ClientID = fmt.Sprintf("ID:petrel-link-%x", sum[:10]), clientID
	login.Protocol, login.Blameless, login.RetriesByCount = "openwire", true, true
	err := l.session.Login(login)
	if errors.Is(err, core.ErrClientID) {
		return fmt.Errorf("%w; give each broker its own brokerName, and each connector its own name", err)
	}
	if err != nil {
		return err
	}
	l.clientID = clientID
	return l.network.keepID(l.session)
}

// introduce logs the forwarding half in to the other broker, and asks for news of its consumers.
// ActiveMQ answers none of this on a duplex link, but introduces itself in turn.
func (l *link) introduce() {
	user, password := l.settings.remoteLogin()
	asks := !l.settings.Duplex
	l.post(&wire.ConnectionInfo{
		Header:       wire.Header{CommandID: loginCommand, ResponseRequired: asks},
		ConnectionID: l.connection, ClientID: l.settings.Name + "_" + l.socket.Core().Name() + "_outbound",
		UserName: user, Password: password, ClientMaster: true,
	})
	l.post(&wire.SessionInfo{SessionID: wire.SessionID{ConnectionID: l.connection, Value: 1}})
	l.post(&wire.ProducerInfo{ProducerID: l.producerID()})
	if !l.settings.StaticOnly {
		l.post(&wire.ConsumerInfo{
			Header:     wire.Header{CommandID: demandCommand, ResponseRequired: asks},
			ConsumerID: wire.ConsumerID(l.producerID()), Destination: openwire.Destination(address.Topic(l.settings.advisoryTopics())),
			PrefetchSize: advisoryPrefetch, DispatchAsync: true,
		})
	}
}

func (l *link) producerID() wire.ProducerID {
	return wire.ProducerID{ConnectionID: l.connection, SessionID: 1, Value: 1}
}

// welcome takes the login of the other broker's forwarding half.
func (l *link) welcome(info *wire.ConnectionInfo) error {
	if l.up || !l.receives {
		return nil
	}
	if !l.dialed {
		clientID := info.ClientID
		if l.forwards {
			clientID = l.inboundID()
		}
		if err := l.login(info.UserName, info.Password, clientID); err != nil {
			return err
		}
		l.frames.SetLimit(l.socket.MaxFrameSize())
	}
	if l.settings.SyncDurable && l.format.Version >= durableSyncVersion {
		l.post(l.listDurables())
	}
	if l.forwards && !l.dialed {
		l.introduce()
	}
	return l.start()
}

func (l *link) start() error {
	l.socket.Established(openwire.Heartbeats(l.format))
	if l.forwards {
		if err := l.startDemand(); err != nil {
			return err
		}
	}
	l.up = true
	l.state.up(l.peer.BrokerName)
	l.network.show(l.state, true)
	return nil
}

func (l *link) handle(cmd wire.Command) error {
	if m, ok := cmd.(*wire.Message); ok && l.up && l.receives && !isDemand(openwire.Address(m.Destination)) {
		l.receive(m)
		if !l.frames.HasMessage() {
			l.sends.Submit(l.session)
		}
		return nil
	}
	l.sends.Submit(l.session)
	switch cmd := cmd.(type) {
	case *wire.Response:
		return l.answered(cmd.CorrelationID, nil)
	case *wire.ExceptionResponse:
		return l.answered(cmd.CorrelationID, thrown(cmd.Exception))
	case *wire.ConnectionError:
		return fmt.Errorf("the other broker reports %w", thrown(cmd.Exception))
	case *wire.ShutdownInfo:
		return errHungUp
	case *wire.KeepAliveInfo:
		if cmd.ResponseRequired {
			l.post(&wire.KeepAliveInfo{})
		}
		return nil
	}
	err := l.apply(cmd)
	switch head := cmd.Head(); {
	case err != nil && head.ResponseRequired:
		l.post(&wire.ExceptionResponse{CorrelationID: head.CommandID, Exception: openwire.Exception(err)})
	case err != nil:
		l.post(&wire.ConnectionError{Exception: openwire.Exception(err)})
	case head.ResponseRequired:
		l.post(&wire.Response{CorrelationID: head.CommandID})
	}
	return err
}

// apply carries out a command. An error ends the link.
func (l *link) apply(cmd wire.Command) error {
	switch cmd := cmd.(type) {
	case *wire.ConnectionInfo:
		return l.welcome(cmd)
	case *wire.ConnectionControl, *wire.WireFormatInfo, *wire.BrokerInfo, *wire.ConsumerControl:
		return nil
	case *wire.BrokerSubscriptionInfo:
		if l.forwards && l.settings.SyncDurable {
			l.syncDurables(cmd.SubscriptionInfos)
		}
		return nil
	}
	if !l.up {
		return fmt.Errorf("a link must log in before it sends %v", cmd.Code())
	}
	switch cmd := cmd.(type) {
	case *wire.MessageDispatch:
		return l.advised(cmd.Message)
	case *wire.Message:
		if isDemand(openwire.Address(cmd.Destination)) {
			return l.advised(cmd)
		}
	case *wire.ConsumerInfo:
		if l.receives {
			return l.serveAdvisories(cmd)
		}
	case *wire.SessionInfo, *wire.ProducerInfo, *wire.MessageAck, *wire.RemoveInfo, *wire.FlushCommand:
		return nil
	}
	return fmt.Errorf("this link does not carry %v", cmd.Code())
}

// answered takes the other broker's answer to a command.
func (l *link) answered(command int32, refusal error) error {
	switch {
	case command == loginCommand && refusal != nil:
		return fmt.Errorf("log in to broker %q: %w", l.peer.BrokerName, refusal)
	case command == demandCommand && refusal != nil:
		return fmt.Errorf("listen for the consumers of broker %q: %w", l.peer.BrokerName, refusal)
	case command == loginCommand && l.dialed && !l.up:
		return l.start()
	}
	l.confirm(command, refusal)
	return nil
}

// thrown is the first line of an exception, within reason.
func thrown(t *wire.Throwable) error {
	line, _, _ := strings.Cut(cmp.Or(t, &wire.Throwable{Class: "an error"}).Error(), "\n")
	return fmt.Errorf("%.500s", line)
}

func (l *link) post(cmd wire.Command) { l.session.Post(core.Token{Ref: cmd}) }
