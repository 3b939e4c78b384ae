package openwire_test

import (
	"context"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
	"github.com/petrel/petrel/jms"
)

// peer is a broker that gives its provider and id, refuses what Artemis
// refuses, and dispatches a message from each of its queues to a consumer. It passes a
// message for a temporary queue, with that queue as its reply-to, to the next consumer.
type peer struct {
	provider string
	id       wire.BrokerID
	queues   []string
	// moveTo, if set, is where it asks a client to go.
	moveTo string
	acks   chan wire.MessageAck
	// consumers has each that was asked for.
	consumers chan wire.ConsumerInfo
	// sockets has each that was accepted.
	sockets chan net.Conn
}

func artemisPeer(queues ...string) *peer {
	return &peer{provider: "ActiveMQ", id: "8f3c0b5e-1d2a-11ef-9b7e-0242ac110002", queues: queues}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (p *peer) start(t *testing.T) (url string) {
	p.acks, p.consumers = make(chan wire.MessageAck, 100), make(chan wire.ConsumerInfo, 100)
	p.sockets = make(chan net.Conn, 100)
	listener := must(transport.Listen("vm://"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			p.sockets <- conn
			go p.serve(conn)
		}
	}()
	return "vm://" + listener.Addr().String()
}

func (p *peer) serve(conn net.Conn) {
	defer conn.Close()
	// An offer with no settings leaves them all off.
	encoder := wire.NewEncoder(wire.Format{Version: wire.Version})
	say := func(cmd wire.Command) { _, _ = conn.Write(must(encoder.Append(nil, cmd))) }
	say(&wire.WireFormatInfo{Version: wire.Version, Properties: must(primitive.EncodeMap(map[string]any{"ProviderName": p.provider}))})
	reader := wire.NewReader(conn)
	if _, err := reader.Negotiate(wire.Format{Version: wire.Version}); err != nil {
		return
	}
	say(&wire.BrokerInfo{BrokerID: p.id})
	for cmd, err := reader.Next(); err == nil; cmd, err = reader.Next() {
		if class := p.act(cmd, say); class != "" {
			say(&wire.ExceptionResponse{CorrelationID: cmd.Head().CommandID, Exception: &wire.Throwable{Class: class}})
		} else if cmd.Head().ResponseRequired {
			say(&wire.Response{CorrelationID: cmd.Head().CommandID})
		}
	}
}

// act returns the class of the exception that answers cmd, if any.
func (p *peer) act(cmd wire.Command, say func(wire.Command)) string {
	switch cmd := cmd.(type) {
	case *wire.FlushCommand:
		return "java.lang.IllegalStateException"
	case *wire.ConnectionControl:
		say(&wire.ConnectionControl{ConnectedBrokers: p.moveTo, RebalanceConnection: true})
	case *wire.MessageAck:
		p.acks <- *cmd
	case *wire.Message:
		if cmd.Destination.Kind == wire.CodeTempQueue {
			if to := <-p.consumers; to.Destination == cmd.Destination && cmd.ReplyTo == cmd.Destination {
				say(&wire.MessageDispatch{ConsumerID: to.ConsumerID, Destination: to.Destination, Message: cmd})
				break
			}
			return "javax.jms.InvalidDestinationException"
		}
	case *wire.ConsumerInfo:
		p.consumers <- *cmd
		if strings.Contains(cmd.Selector, "= =") {
			return "org.apache.activemq.artemis.api.core.ActiveMQInvalidFilterExpressionException"
		}
		for i, name := range p.queues {
			from := wire.Destination{Kind: wire.CodeQueue, Name: name}
			say(&wire.MessageDispatch{ConsumerID: cmd.ConsumerID, Destination: from, Message: &wire.Message{
				Kind: wire.CodeBytesMessage, Destination: from, Content: []byte(strconv.Itoa(i)),
				MessageID: wire.MessageID{ProducerID: wire.ProducerID{ConnectionID: "ID:p"}, ProducerSequenceID: int64(i + 1), BrokerSequenceID: int64(i)},
			}})
		}
	}
	return ""
}

func connect(t *testing.T, url string) (*jms.ConnectionFactory, *jms.Session) {
	factory := must(jms.NewConnectionFactory(url, jms.Logger(slog.New(slog.DiscardHandler))))
	t.Cleanup(func() { factory.Close() })
	return factory, must(must(factory.Connect(t.Context())).NewSession(jms.ClientAcknowledge))
}

func TestTheBrokerIsKnownByItsHandshakeOrByTheURL(t *testing.T) {
	const telling = jms.Transactions | jms.Schedules
	for _, c := range []struct {
		peer  *peer
		query string
		has   jms.Capabilities
	}{
		{&peer{provider: "Petrel", id: artemisPeer().id}, "", telling},
		{&peer{provider: "ActiveMQ", id: "chosen"}, "", telling},
		{&peer{id: "ID:host-1"}, "", telling},
		{artemisPeer(), "", jms.Transactions},
		{artemisPeer(), "?openwire.broker=activemq", telling},
		{&peer{provider: "ActiveMQ", id: "chosen"}, "?openwire.broker=artemis", jms.Transactions},
		{&peer{provider: "Other", id: "ID:host-1"}, "", 0},
		{&peer{id: "chosen"}, "", 0},
	} {
		factory, _ := connect(t, c.peer.start(t)+c.query)
		require.Equal(t, c.has, factory.Capabilities()&telling, "%+v", c)
	}
}

func TestWhatArtemisWouldIgnoreIsRefused(t *testing.T) {
	_, session := connect(t, artemisPeer().start(t))
	orders := jms.Queue("orders")
	producer := must(session.NewProducer(t.Context(), orders))
	send := func(m *jms.Message, opts ...jms.SendOption) error {
		_, err := producer.Send(t.Context(), m, opts...)
		return err
	}
	subscribe := func(d jms.Destination, opts ...jms.ConsumerOption) error {
		_, err := session.NewConsumer(t.Context(), d, opts...)
		return err
	}
	_, sharedName := must(session.NewProducer(t.Context(), jms.Destination{})).SendTo(t.Context(), jms.Composite(orders, jms.Topic("orders")), &jms.Message{})
	for _, err := range []error{
		sharedName,
		subscribe(jms.Queue("orders.*")),
		subscribe(jms.Composite(orders, jms.Queue("returns")), jms.Prefetch(0)),
		subscribe(jms.Composite(jms.Topic("news"), jms.Topic("prices.>"))),
		send(&jms.Message{}, jms.Cron("0 0 1 1 *")),
		send(&jms.Message{}, jms.Repeat(time.Hour, 1)),
		send(&jms.Message{Properties: jms.Properties{"AMQ_SCHEDULED_CRON": "0 0 1 1 *"}}),
		subscribe(orders, jms.Exclusive(true)),
		subscribe(jms.QueueAdvisories()),
		subscribe(jms.VirtualTopicQueue("billing", "orders")),
		framework.SetPrefetch(must(session.NewConsumer(t.Context(), orders)), 5),
	} {
		require.ErrorIs(t, err, jms.ErrUnsupported)
		require.ErrorContains(t, err, "Artemis")
	}
	require.NoError(t, send(&jms.Message{}, jms.Delay(time.Hour)))
	require.NoError(t, session.Connection().Ping(t.Context()))
	require.ErrorIs(t, subscribe(orders, jms.Selector("a = = 1")), jms.ErrInvalidSelector)
}

func TestOnArtemisANoLocalConsumerNamesItsClientAndKeepsItsSelectorWhole(t *testing.T) {
	p := artemisPeer()
	_, session := connect(t, p.start(t)+"?jms.clientID=billing")
	must(session.NewConsumer(t.Context(), jms.Topic("prices"), jms.NoLocal(true), jms.Selector("a = 1 OR b = 2")))
	info := <-p.consumers
	require.Equal(t, []string{"billing", "(a = 1 OR b = 2)"}, []string{info.ClientID, info.Selector})
}

func TestOnArtemisARangeStaysWithinOneQueue(t *testing.T) {
	p := artemisPeer("a", "a", "b", "a")
	_, session := connect(t, p.start(t))
	consumer := must(session.NewConsumer(t.Context(), jms.Composite(jms.Queue("a"), jms.Queue("b"))))
	var last *jms.Message
	for range p.queues {
		last = must(consumer.Receive(t.Context()))
	}
	require.NoError(t, last.Acknowledge())
	require.NoError(t, session.Connection().Ping(t.Context()))
	var got []string
	for len(p.acks) > 0 {
		if ack := <-p.acks; ack.AckType != wire.AckDelivered {
			got = append(got, ack.Destination.Name+strconv.Itoa(int(ack.MessageCount)))
		}
	}
	require.Equal(t, []string{"a2", "b1", "a1"}, got)
}

func TestOnArtemisARestoredTemporaryQueueEscapesTheLostSocketsCleanUp(t *testing.T) {
	p := artemisPeer()
	_, session := connect(t, "failover:("+p.start(t)+")")
	queue := must(session.Connection().NewTemporaryQueue(t.Context()))
	consumer, producer := must(session.NewConsumer(t.Context(), queue)), must(session.NewProducer(t.Context(), queue))
	require.Equal(t, queue.Name(), (<-p.consumers).Destination.Name)

	(<-p.sockets).Close()
	restored := <-p.consumers
	require.NotEqual(t, queue.Name(), restored.Destination.Name)
	p.consumers <- restored
	must(producer.Send(t.Context(), &jms.Message{ReplyTo: queue}))
	m := must(consumer.Receive(t.Context()))
	require.Equal(t, []jms.Destination{queue, queue}, []jms.Destination{m.Destination, m.ReplyTo})
}

func TestAClientStaysOnItsPreferredBrokerWhenAskedToRebalance(t *testing.T) {
	other := (&peer{provider: "ActiveMQ"}).start(t)
	preferred := (&peer{provider: "ActiveMQ", moveTo: other}).start(t)
	_, session := connect(t, "failover:("+preferred+","+other+")?priorityBackup=true")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	conn := session.Connection()
	require.NoError(t, conn.Ping(ctx))
	require.Equal(t, jms.Connected, conn.State())
	require.Zero(t, conn.Stats().Reconnects)
}
