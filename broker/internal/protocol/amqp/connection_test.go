package amqp_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// clerk may use every destination but "secret".
type clerk struct{}

func (clerk) Name() string                                   { return "ann" }
func (clerk) May(_ broker.Operation, a address.Address) bool { return a.Name != "secret" }

func withUser(cfg *broker.Config) {
	cfg.Authenticate = func(c broker.Credentials) (broker.Identity, error) {
		if c.User != "ann" || c.Password != "pw" {
			return nil, errors.New("wrong user or password")
		}
		return clerk{}, nil
	}
}

func (s server) sasl(choice wire.SASLInit) *client {
	c := s.dial()
	c.greet(wire.SASLHeader)
	require.Equal(s.t, []wire.Symbol{"PLAIN", "ANONYMOUS"}, expect[wire.SASLMechanisms](c, wire.KindSASLMechanisms).Mechanisms)
	c.write(wire.AppendFrame(nil, wire.FrameSASL, 0, choice))
	return c
}

func TestSASLRefusesBadLogins(t *testing.T) {
	s := start(t, withUser)
	for _, choice := range []wire.SASLInit{
		{Mechanism: "PLAIN", Response: []byte("\x00ann\x00wrong")},
		{Mechanism: "PLAIN", Response: []byte("bob\x00ann\x00pw")},
		{Mechanism: "PLAIN", Response: []byte("ann")},
		{Mechanism: "ANONYMOUS"},
		{Mechanism: "EXTERNAL"},
	} {
		c := s.sasl(choice)
		require.EqualValues(t, wire.SASLAuth, expect[wire.SASLOutcome](c, wire.KindSASLOutcome).Code)
		c.expectEOF()
	}
	c := s.dial()
	c.open(wire.Open{ContainerID: "skips SASL"})
	c.expectClose(wire.UnauthorizedAccess)
}

func TestPlainLoginAfterAChallengeHasTheUsersPermissions(t *testing.T) {
	c := start(t, withUser).sasl(wire.SASLInit{Mechanism: "PLAIN"})
	require.Equal(t, wire.KindSASLChallenge, c.frame().Kind)
	c.write(wire.AppendFrame(nil, wire.FrameSASL, 0, wire.SASLResponse{Response: []byte("\x00ann\x00pw")}))
	require.Zero(t, expect[wire.SASLOutcome](c, wire.KindSASLOutcome).Code)
	require.Contains(t, c.open(wire.Open{}).Offered, wire.Symbol("ANONYMOUS-RELAY"))
	c.send(wire.Begin{})
	expect[wire.Begin](c, wire.KindBegin)

	require.Nil(t, c.attach(wire.Attach{Target: target("secret")}).Target)
	c.expectDetach(wire.UnauthorizedAccess)
	require.Nil(t, c.attach(wire.Attach{Role: wire.Receiver, Source: source("secret")}).Source)
	c.expectDetach(wire.UnauthorizedAccess)
	relayed := (&wire.Properties{To: "secret"}).Append(nil)
	require.Equal(t, wire.UnauthorizedAccess, c.request(wire.Transfer{Handle: c.producer(target(""))}, relayed).Error.Condition)
	c.publish(c.producer(target("open")), text("fine"))
}

func TestExternalLoginUsesTheClientsCertificate(t *testing.T) {
	ours, theirs := keystoretest.New(t, "broker"), keystoretest.New(t, "ann")
	s := start(t, func(cfg *broker.Config) {
		cfg.Connectors = []broker.Connector{{URI: "amqp+ssl://127.0.0.1:0?needClientAuth=true"}}
		cfg.TLS = broker.TLS{KeyStore: ours.CertPEM, KeyFile: ours.KeyPEM, TrustStore: theirs.CertPEM}
		cfg.Authenticate = func(c broker.Credentials) (broker.Identity, error) {
			if len(c.Certificates) == 0 || c.Certificates[0].Subject.CommonName != "ann" {
				return nil, errors.New("unknown certificate")
			}
			return clerk{}, nil
		}
	})
	keys := url.Values{"trustStore": {ours.CertPEM}, "keyStore": {theirs.PKCS12}, "keyStorePassword": {keystoretest.Password}}
	socket, err := transport.Dial(t.Context(), s.Connectors()[0].URI+"?"+keys.Encode())
	require.NoError(t, err)
	conn, err := goamqp.NewConn(t.Context(), socket, &goamqp.ConnOptions{SASLType: goamqp.SASLTypeExternal("")})
	require.NoError(t, err)
	defer conn.Close()
	session, err := conn.NewSession(t.Context(), nil)
	require.NoError(t, err)
	_, err = session.NewSender(t.Context(), "secret", nil)
	require.ErrorContains(t, err, `user "ann"`)
}

func TestAnotherVersionIsAnsweredWithOurHeader(t *testing.T) {
	c := start(t).dial()
	c.write([]byte("AMQP\x00\x00\x09\x01"))
	require.Equal(t, wire.SASLHeader, string(c.read(8)))
	c.expectEOF()
}

func TestContainerIDIsSharedUnlessAskedToBeSole(t *testing.T) {
	s := start(t)
	s.connectAs(wire.Open{ContainerID: "app"}, 10)
	second := s.connectAs(wire.Open{ContainerID: "app"}, 10)
	second.publish(second.producer(target("q")), text("works"))
	second.attach(wire.Attach{Name: "sub", Role: wire.Receiver, Source: durable("topic://t")})
	second.expectDetach(wire.InvalidField)

	sole := s.dial()
	sole.open(wire.Open{ContainerID: "app", Desired: []wire.Symbol{wire.SoleConnection}})
	sole.expectClose(wire.InvalidField)
}

func TestHeartBeatsInBothDirections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, options("wireFormat.idleTimeout=20000")).dial()
		began := time.Now()
		require.EqualValues(t, 10000, c.open(wire.Open{IdleTimeout: 6000}).IdleTimeout)
		for range 10 {
			require.Zero(t, c.frame().Kind)
			c.write([]byte(wire.HeartBeat))
		}
		require.Equal(t, 30*time.Second, time.Since(began).Round(time.Second))
		_, _ = io.Copy(io.Discard, c.conn)
		require.Equal(t, 50*time.Second, time.Since(began).Round(time.Second))
	})
}

func TestBadFramesCloseOnlyThatConnection(t *testing.T) {
	s := start(t)
	frame := func(channel uint16, body wire.Performative) []byte {
		return wire.AppendFrame(nil, wire.FrameAMQP, channel, body)
	}
	for name, tc := range map[string]struct {
		input []byte
		want  wire.Symbol
	}{
		"garbage":          {bytes.Repeat([]byte{0xff}, 64), wire.FramingError},
		"oversized":        {[]byte{0, 2, 0, 1, 2, 0, 0, 0}, wire.FramingError},
		"bad performative": {[]byte{0, 0, 0, 9, 2, 0, 0, 0, 0x40}, wire.DecodeError},
		"second open":      {frame(0, wire.Open{}), wire.IllegalState},
		"no session":       {frame(5, wire.End{}), wire.IllegalState},
		"channel in use":   {frame(0, wire.Begin{}), wire.IllegalState},
		"channel too high": {frame(65535, wire.Begin{}), wire.FramingError},
		"no link":          {frame(0, wire.Transfer{Handle: 7}), wire.UnattachedHandle},
		"handle in use":    {frame(0, wire.Attach{}), wire.HandleInUse},
	} {
		t.Run(name, func(t *testing.T) {
			c := server{s.Broker, t}.connect()
			c.producer(target("q"))
			c.write(tc.input)
			c.expectClose(tc.want)
		})
	}
	s.publish("q", text("still serving"))
}

func TestNeverEndingMessageEndsItsLink(t *testing.T) {
	c := start(t, options("wireFormat.maxFrameSize=10000")).connect()
	link := c.producer(target("q"))
	c.transfer(wire.Transfer{Handle: link, More: true}, make([]byte, 4000))
	for range 5 {
		c.part(wire.Transfer{Handle: link, More: true}, make([]byte, 4000))
	}
	c.expectDetach(wire.MessageSizeExceeded)
	c.publish(c.producer(target("q")), text("the connection lives"))
}

func TestAnswerTooLargeForTheClientsFrames(t *testing.T) {
	c := start(t).connectAs(wire.Open{MaxFrameSize: 512}, 10)
	c.send(wire.Attach{Name: strings.Repeat("n", 600), Target: target("q")})
	c.expectClose(wire.FrameSizeTooSmall)
}

func TestOperatorsDisconnectIsExplained(t *testing.T) {
	s := start(t)
	c := s.connect()
	s.admin().Disconnect("")
	c.expectClose(wire.ConnectionForced)
}

// FuzzConnection feeds anything to an open session. The broker must end the
// connection when the input does, and never by a panic.
func FuzzConnection(f *testing.F) {
	frame := func(body wire.Performative, payload []byte) []byte {
		b, start := wire.BeginFrame(nil, wire.FrameAMQP, 0)
		return wire.EndFrame(append(body.Append(b), payload...), start, 0)
	}
	one, first := wire.Some[uint32](1), []byte{0, 0, 0, 0, 0, 0, 0, 2}
	links := slices.Concat(
		frame(wire.Attach{Target: target("q")}, nil),
		frame(wire.Attach{Handle: 1, Role: wire.Receiver, Source: source("q")}, nil),
		frame(wire.Attach{Handle: 2, Target: &wire.Target{Coordinator: true}}, nil))
	f.Add(slices.Concat(
		frame(wire.Transfer{DeliveryID: one}, encode(f, richMessage())),
		frame(wire.Flow{IncomingWindow: 9, Handle: one, LinkCredit: wire.Some[uint32](5), Drain: true, Echo: true}, nil),
		frame(wire.Disposition{Role: wire.Receiver, Last: 9, Settled: true, State: accepted}, nil),
		frame(wire.Detach{Handle: 1, Closed: true}, nil), frame(wire.End{}, nil)))
	f.Add(slices.Concat(
		frame(wire.Transfer{Handle: 2, DeliveryID: one}, control(wire.Control{Kind: wire.KindDeclare})),
		frame(wire.Transfer{DeliveryID: one, State: wire.State{Transaction: first}, More: true}, text("x")),
		frame(wire.Transfer{}, nil),
		frame(wire.Transfer{Handle: 2, DeliveryID: one}, control(wire.Control{Kind: wire.KindDischarge, Transaction: first})),
		frame(wire.Attach{Name: "s", Handle: 3, Role: wire.Receiver, Source: durable("topic://t")}, nil)))
	f.Fuzz(func(t *testing.T, input []byte) {
		var log syncBuffer
		s := start(t, log.capture)
		c := s.connect()
		c.write(links)
		for range 5 { // three attaches and two grants of credit
			c.frame()
		}
		var reading sync.WaitGroup
		reading.Go(func() { _, _ = io.Copy(io.Discard, c.conn) })
		_, _ = c.conn.Write(input) // the broker may have hung up
		require.NoError(t, s.Settle(t.Context()))
		c.conn.Close()
		reading.Wait()
		require.NotContains(t, log.String(), "panic while")
	})
}

type syncBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *syncBuffer) capture(cfg *broker.Config) { cfg.Logger = slog.New(slog.NewTextHandler(b, nil)) }

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.String()
}
