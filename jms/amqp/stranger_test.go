package amqp_test

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/readbuf"
	"github.com/petrel/petrel/jms"
)

// stranger is a broker that does what Petrel never would. It requires SASL,
// gives every send one outcome, and stops answering at one kind of frame.
type stranger struct {
	product, version string
	// shutWindow takes no transfers, and refusal turns down every link.
	shutWindow bool
	refusal    *wire.Error
	outcome    wire.Kind
	deafAt     wire.Kind
	// misbehave, if set, writes what it likes once a consumer has given credit.
	misbehave func(conn net.Conn, channel uint16)

	mechanisms chan wire.Symbol
	desired    chan []wire.Symbol
	attaches   chan wire.Attach
}

func listen(t *testing.T, serve func(net.Conn)) (url string) {
	listener := must(transport.Listen("vm://"))
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() {
				defer conn.Close()
				serve(conn)
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	return "amqp+vm://" + listener.Addr().String()
}

func (s *stranger) start(t *testing.T) *jms.ConnectionFactory {
	s.mechanisms, s.attaches = make(chan wire.Symbol, 10), make(chan wire.Attach, 10)
	s.desired = make(chan []wire.Symbol, 10)
	return factoryFor(t, listen(t, s.serve))
}

func (s *stranger) serve(conn net.Conn) {
	input := readbuf.New(conn)
	out := wire.AppendFrame([]byte(wire.SASLHeader), wire.FrameSASL, 0, wire.SASLMechanisms{Mechanisms: []wire.Symbol{"PLAIN", "ANONYMOUS"}})
	for {
		_, _ = conn.Write(out)
		out = nil
		header, err := input.Peek(wire.FrameHeaderSize)
		if err != nil {
			return
		}
		if string(header[:4]) == "AMQP" {
			input.Discard(len(header))
			continue
		}
		encoded := must(input.Peek(must(wire.FrameSize(header, 1<<20))))
		input.Discard(len(encoded))
		frame := must(wire.ParseFrame(encoded))
		if frame.Kind == s.deafAt {
			_, _ = io.Copy(io.Discard, conn)
			return
		}
		if frame.Kind == wire.KindFlow && s.misbehave != nil {
			s.misbehave(conn, frame.Channel)
			s.misbehave = nil
		}
		out = s.answer(frame)
	}
}

func (s *stranger) answer(frame wire.Frame) (out []byte) {
	say := func(body wire.Performative) { out = wire.AppendFrame(out, frame.Type, frame.Channel, body) }
	window := uint32(100)
	if s.shutWindow {
		window = 0
	}
	switch frame.Kind {
	case wire.KindSASLInit:
		var choice wire.SASLInit
		must(0, choice.Decode(frame.Fields))
		s.mechanisms <- choice.Mechanism
		say(wire.SASLOutcome{})
		out = append(out, wire.ProtocolHeader...)
	case wire.KindOpen:
		var open wire.Open
		must(0, open.Decode(frame.Fields))
		s.desired <- open.Desired
		say(wire.Open{MaxFrameSize: 1 << 20, ChannelMax: 100, Properties: wire.Append(nil, wire.Map{{Key: wire.Symbol("product"), Value: s.product}, {Key: wire.Symbol("version"), Value: s.version}})})
	case wire.KindBegin:
		say(wire.Begin{RemoteChannel: wire.Some(frame.Channel), IncomingWindow: window, OutgoingWindow: 100})
	case wire.KindAttach:
		var attach wire.Attach
		must(0, attach.Decode(frame.Fields))
		s.attaches <- attach
		attach.Role, attach.InitialDeliveryCount = !attach.Role, 3<<30
		attach.MaxMessageSize = 0 // which makes go-amqp forget its own limit
		if s.refusal != nil {
			attach.Source, attach.Target = nil, nil
			say(attach)
			say(wire.Detach{Closed: true, Error: s.refusal})
			break
		}
		say(attach)
		if attach.Role == wire.Receiver {
			say(wire.Flow{NextIncomingID: wire.Some[uint32](0), IncomingWindow: window, Handle: wire.Some(attach.Handle), LinkCredit: wire.Some[uint32](1)})
		}
	case wire.KindTransfer:
		say(wire.Disposition{Role: wire.Receiver, Settled: true, State: wire.State{Outcome: s.outcome}})
	case wire.KindDetach:
		if s.refusal == nil {
			say(wire.Detach{})
		}
	case wire.KindEnd:
		say(wire.End{})
	case wire.KindClose:
		say(wire.Close{})
	}
	return out
}

func TestOnlyAcceptedIsSuccess(t *testing.T) {
	for _, outcome := range []wire.Kind{wire.KindAccepted, wire.KindReleased, wire.KindModified, wire.KindRejected, 0} {
		s := session(t, (&stranger{outcome: outcome}).start(t), jms.AutoAcknowledge)
		_, err := must(s.NewProducer(t.Context(), orders)).Send(t.Context(), jms.NewTextMessage("m"))
		require.Equal(t, outcome == wire.KindAccepted, err == nil, "%s gave %v", outcome, err)
	}
}

func TestOnRabbitMQATopicsOutcomeSpeaksOfItsSubscribers(t *testing.T) {
	send := func(outcome wire.Kind) error {
		s := session(t, (&stranger{product: "RabbitMQ", version: "4.2.5", outcome: outcome}).start(t), jms.AutoAcknowledge)
		_, err := must(s.NewProducer(t.Context(), jms.Topic("prices"))).Send(t.Context(), jms.NewTextMessage("m"))
		return err
	}
	require.NoError(t, send(wire.KindReleased), "nobody subscribes")
	require.ErrorIs(t, send(wire.KindRejected), jms.ErrOutcomeUnknown, "one subscriber's queue refused it")
}

func TestRefusedOneWaySendIsReported(t *testing.T) {
	failures := make(chan error, 1)
	conn := must((&stranger{outcome: wire.KindReleased}).start(t).Connect(t.Context(), jms.OnError(func(err error) { failures <- err })))
	producer := must(must(conn.NewSession(jms.AutoAcknowledge)).NewProducer(t.Context(), orders, jms.Persistent(false)))
	must(producer.Send(t.Context(), jms.NewTextMessage("m")))
	require.ErrorContains(t, <-failures, "released")
}

func TestSASLDefaultsToAnonymous(t *testing.T) {
	s := new(stranger)
	factory := s.start(t)
	must(factory.Connect(t.Context()))
	require.EqualValues(t, "ANONYMOUS", <-s.mechanisms)
	must(factory.Connect(t.Context(), jms.Credentials("ann", "pw")))
	require.EqualValues(t, "PLAIN", <-s.mechanisms)
}

func TestAddressesAndCapabilitiesFollowTheBroker(t *testing.T) {
	for product, want := range map[string][2]string{
		"ActiveMQ":                {"queue://a/b", "topic://prices.>"},
		"apache-activemq-artemis": {"a/b", "prices.#"},
		"RabbitMQ":                {"/queue/a%2Fb", "/topic/prices.#"},
	} {
		broker := &stranger{product: product, version: "3.10.8"}
		s := session(t, broker.start(t), jms.AutoAcknowledge)
		must(s.NewProducer(t.Context(), jms.Queue("a/b")))
		must(s.NewConsumer(t.Context(), jms.Topic("prices.>")))
		to, from := (<-broker.attaches).Target, (<-broker.attaches).Source
		require.Equal(t, want, [2]string{to.Address, from.Address})
		require.Equal(t, []wire.Symbol{"queue", "topic"}, append(to.Capabilities, from.Capabilities...))
	}
}

func TestWhatTheBrokerWouldIgnoreIsRefused(t *testing.T) {
	s := session(t, (&stranger{product: "RabbitMQ", version: "3.10.8"}).start(t), jms.AutoAcknowledge)
	producer := must(s.NewProducer(t.Context(), orders))
	_, err := producer.Send(t.Context(), jms.NewTextMessage("m"), jms.Delay(time.Second))
	require.ErrorIs(t, err, jms.ErrUnsupported)
	require.ErrorContains(t, err, "RabbitMQ 3 over amqp+vm:// lacks delays")
	_, err = producer.Send(t.Context(), &jms.Message{Properties: jms.Properties{"AMQ_SCHEDULED_DELAY": 5}})
	require.ErrorIs(t, err, jms.ErrUnsupported)
	_, err = s.NewConsumer(t.Context(), orders, jms.Selector("a = 1"))
	require.ErrorIs(t, err, jms.ErrUnsupported)
}

func TestEveryCallObeysItsContextWhenTheBrokerGoesDeaf(t *testing.T) {
	for _, deafAt := range []wire.Kind{wire.KindSASLInit, wire.KindOpen, wire.KindBegin, wire.KindAttach, wire.KindTransfer} {
		synctest.Test(t, func(t *testing.T) {
			factory := (&stranger{deafAt: deafAt}).start(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			began := time.Now()
			conn, err := factory.Connect(ctx)
			var producer *jms.Producer
			if err == nil {
				producer, err = must(conn.NewSession(jms.AutoAcknowledge)).NewProducer(ctx, orders)
			}
			if err == nil {
				_, err = producer.Send(ctx, jms.NewTextMessage("m"))
			}
			require.ErrorIs(t, err, context.DeadlineExceeded, deafAt.String())
			require.Equal(t, time.Second, time.Since(began), deafAt.String())
		})
	}
}

func TestAnotherProtocolIsNamedAsSuch(t *testing.T) {
	url := listen(t, func(conn net.Conn) {
		_, _ = conn.Write([]byte("AMQP\x00\x00\x09\x01"))
		_, _ = io.Copy(io.Discard, conn)
	})
	_, err := factoryFor(t, url).Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrProtocol)
}

func TestOversizedFrameIsRefusedUnread(t *testing.T) {
	url := listen(t, func(conn net.Conn) {
		_, _ = conn.Write([]byte(wire.SASLHeader + "\x7f\x00\x00\x00\x02\x01\x00\x00"))
		_, _ = io.Copy(io.Discard, conn)
	})
	_, err := factoryFor(t, url).Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrProtocol)
	require.ErrorContains(t, err, "above the limit")
}

func TestASendObeysItsContextWhileTheSessionWindowIsShut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		producer := must(session(t, (&stranger{shutWindow: true}).start(t), jms.AutoAcknowledge).NewProducer(t.Context(), orders))
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			began := time.Now()
			_, err := producer.Send(ctx, jms.NewTextMessage("m"))
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.Less(t, time.Since(began), 1100*time.Millisecond)
		}
	})
}

func TestArtemisIsRecognisedAndSoIsItsBadSelector(t *testing.T) {
	factory := (&stranger{product: "apache-activemq-artemis", refusal: &wire.Error{Condition: "amqp:invalid-field", Description: "Invalid filter"}}).start(t)
	require.True(t, factory.Capabilities().Has(jms.Pulling))
	_, err := session(t, factory, jms.AutoAcknowledge).NewConsumer(t.Context(), orders, jms.Selector("a = = 1"))
	require.ErrorIs(t, err, jms.ErrInvalidSelector)
	require.False(t, factory.Capabilities().Has(jms.Pulling))
}

func TestOnlyAClientIDAsksToBeTheSoleConnection(t *testing.T) {
	s := &stranger{product: "apache-activemq-artemis"}
	factory := s.start(t)
	must(factory.Connect(t.Context()))
	require.Empty(t, <-s.desired)
	must(factory.Connect(t.Context(), jms.ClientID("billing")))
	require.Equal(t, []wire.Symbol{wire.SoleConnection}, <-s.desired)
}

func TestOnArtemisANoLocalSelectorStaysWholeAndWhatWouldStaySilentIsRefused(t *testing.T) {
	broker := &stranger{product: "apache-activemq-artemis"}
	s := session(t, broker.start(t), jms.AutoAcknowledge)
	must(s.NewConsumer(t.Context(), jms.Topic("prices"), jms.NoLocal(true), jms.Selector("a = 1 OR b = 2")))
	require.Contains(t, string((<-broker.attaches).Source.Filters), "(a = 1 OR b = 2)")
	for _, silent := range []jms.Destination{jms.Queue("orders.>"), jms.QueueAdvisories()} {
		_, err := s.NewConsumer(t.Context(), silent)
		require.ErrorIs(t, err, jms.ErrUnsupported, silent)
	}
}
