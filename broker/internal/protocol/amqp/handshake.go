package amqp

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/extension"
)

var heartBeat = []byte(wire.HeartBeat)

func (c *conn) handshake() error {
	login := c.socket.Login("", "")
	header, err := c.readHeader()
	if err == nil && header == wire.SASLHeader {
		login, err = c.authenticate()
		if err == nil {
			header, err = c.readHeader()
		}
	} else if err == nil && header != wire.ProtocolHeader {
		c.socket.Send([]byte(wire.SASLHeader))
		return wrongHeader(header)
	}
	if err != nil {
		return err
	}
	c.socket.Send([]byte(wire.ProtocolHeader))
	if header != wire.ProtocolHeader {
		return wrongHeader(header)
	}

	var open wire.Open
	err = c.expect(wire.KindOpen, open.Decode)
	if err == nil {
		err = c.open(&open, login)
	}
	c.socket.Send(wire.AppendFrame(nil, wire.FrameAMQP, 0, c.greeting(err != nil)))
	if err != nil {
		c.socket.Send(wire.AppendFrame(nil, wire.FrameAMQP, 0, wire.Close{Error: c.fit(describe(err))}))
		return err
	}
	c.socket.Established(protocol.Heartbeats{
		Silence:  max(c.idleTimeout, 0),
		Interval: time.Duration(open.IdleTimeout) * time.Millisecond / 2,
		Frame:    heartBeat,
	})
	return nil
}

func wrongHeader(header string) error {
	if header == "AMQP\x00\x00\x09\x01" {
		return errors.New("the client speaks AMQP 0-9-1, and this port speaks AMQP 1.0")
	}
	return fmt.Errorf("the client opened with %q, which is not the header of AMQP 1.0", header)
}

func (c *conn) readHeader() (string, error) {
	header, err := c.input.Peek(len(wire.ProtocolHeader))
	c.input.Discard(len(header))
	return string(header), err
}

func (c *conn) expect(kind wire.Kind, decode func(wire.Value) error) error {
	frame, err := c.nextFrame()
	if err != nil {
		return err
	}
	if frame.Kind != kind {
		return wire.Errorf(wire.IllegalState, "expected %s, found %s", kind, frame.Kind)
	}
	return decode(frame.Fields)
}

func (c *conn) authenticate() (core.Login, error) {
	offered := []wire.Symbol{"PLAIN", "ANONYMOUS"}
	if c.socket.PeerCertificates() != nil {
		offered = append(offered, "EXTERNAL")
	}
	c.socket.Send(wire.AppendFrame([]byte(wire.SASLHeader), wire.FrameSASL, 0, wire.SASLMechanisms{Mechanisms: offered}))
	login, err := c.readCredentials(offered)
	if err == nil {
		// The container id comes later, but only now can SASL say no.
		err = c.socket.Core().Verify(&login)
	}
	outcome := wire.SASLOutcome{Code: wire.SASLOK}
	if err != nil {
		outcome.Code = wire.SASLAuth
	}
	c.socket.Send(wire.AppendFrame(nil, wire.FrameSASL, 0, outcome))
	return login, err
}

func (c *conn) readCredentials(offered []wire.Symbol) (core.Login, error) {
	var choice wire.SASLInit
	if err := c.expect(wire.KindSASLInit, choice.Decode); err != nil {
		return core.Login{}, err
	}
	if !slices.Contains(offered, choice.Mechanism) {
		return core.Login{}, fmt.Errorf("%w: SASL mechanism %.32q is not one of %s", core.ErrLogin, choice.Mechanism, offered)
	}
	if choice.Mechanism != "PLAIN" {
		return c.socket.Login("", ""), nil
	}
	answer := wire.SASLResponse{Response: choice.Response}
	if len(answer.Response) == 0 {
		c.socket.Send(wire.AppendFrame(nil, wire.FrameSASL, 0, wire.SASLChallenge{}))
		if err := c.expect(wire.KindSASLResponse, answer.Decode); err != nil {
			return core.Login{}, err
		}
	}
	parts := strings.SplitN(string(answer.Response), "\x00", 3)
	if len(parts) != 3 {
		return core.Login{}, fmt.Errorf("%w: the SASL PLAIN response does not have three parts", core.ErrLogin)
	}
	if actAs, user := parts[0], parts[1]; actAs != "" && actAs != user {
		return core.Login{}, fmt.Errorf("%w: user %.64q may not act as %.64q", core.ErrLogin, user, actAs)
	}
	return c.socket.Login(parts[1], parts[2]), nil
}

// open logs in. One container may have many connections, so a container id that
// is taken refuses only a client that asks to be its sole connection.
func (c *conn) open(open *wire.Open, login core.Login) error {
	if open.MaxFrameSize < wire.MinMaxFrameSize {
		return wire.Errorf(wire.InvalidField, "max-frame-size is %d, and may not be below %d", open.MaxFrameSize, wire.MinMaxFrameSize)
	}
	c.peerFrameSize = int(min(open.MaxFrameSize, 1<<30))
	properties := open.Properties.PlainMap()
	login.ID, _ = properties[wire.ConnectionID].(string)
	c.resends = login.ID != ""
	c.extended = wholeNumber(properties[wire.Extensions]) >= extension.Version
	login.ClientID, login.MayResend = open.ContainerID, c.resends
	sole := slices.Contains(open.Desired, wire.SoleConnection) || properties[wire.SoleConnection] == true
	err := c.client.Login(login)
	if errors.Is(err, core.ErrClientID) && !sole {
		c.sharedID, login.ClientID = err, ""
		return c.client.Login(login)
	}
	return err
}

func (c *conn) greeting(refused bool) wire.Open {
	properties := wire.Map{
		{Key: wire.Symbol("product"), Value: wire.Product},
		{Key: wire.Symbol("queue-prefix"), Value: wire.NodeQueue.Prefix()},
		{Key: wire.Symbol("topic-prefix"), Value: wire.NodeTopic.Prefix()},
	}
	if c.extended {
		properties = append(properties, wire.Pair{Key: wire.Symbol(wire.Extensions), Value: int32(extension.Version)})
	}
	if refused {
		properties = wire.Map{{Key: wire.Symbol("amqp:connection-establishment-failed"), Value: true}}
	}
	offered := []wire.Symbol{"ANONYMOUS-RELAY", wire.SoleConnection}
	if c.socket.Core().Schedules() {
		offered = append(offered, "DELAYED_DELIVERY")
	}
	return wire.Open{
		ContainerID:  c.socket.Core().Name(),
		MaxFrameSize: uint32(c.frameSize),
		ChannelMax:   maxSessions - 1,
		// The specification asks for half of the real limit.
		IdleTimeout: uint32(min(max(c.idleTimeout.Milliseconds()+1, 0)/2, math.MaxUint32)),
		Offered:     offered,
		Properties:  wire.Append(nil, properties),
	}
}
