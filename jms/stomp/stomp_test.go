package stomp_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/testbroker"
)

var orders = jms.Queue("orders")

func newSession(t *testing.T, factory *jms.ConnectionFactory) *jms.Session {
	t.Helper()
	connection, err := factory.Connect(t.Context())
	require.NoError(t, err)
	session, err := connection.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	return session
}

func send(ctx context.Context, session *jms.Session, m *jms.Message, options ...jms.SendOption) error {
	producer, err := session.NewProducer(ctx, orders)
	if err != nil {
		return err
	}
	_, err = producer.Send(ctx, m, options...)
	return err
}

func TestASendIsPersistentConfirmedAndStaysText(t *testing.T) {
	b := testbroker.Start(t, testbroker.Over(testbroker.STOMP))
	session := newSession(t, b.Factory())
	texts := []string{"plain 😀", "with \x00", ""}
	for _, text := range texts {
		require.NoError(t, send(t.Context(), session, jms.NewTextMessage(text)))
	}
	lift := b.RefuseSends(orders)
	require.Error(t, send(t.Context(), session, jms.NewTextMessage("refused")))
	lift()
	require.NoError(t, session.Connection().Err(), "a refusal does not end the connection")

	b.Restart()
	consumer, err := newSession(t, b.Factory()).NewConsumer(t.Context(), orders)
	require.NoError(t, err)
	for _, text := range texts {
		m, err := consumer.Receive(t.Context())
		require.NoError(t, err)
		require.Equal(t, jms.TextBody, m.Body.Kind())
		got, _ := m.Body.Text()
		require.Equal(t, text, got)
		require.Empty(t, m.Properties)
	}
}

func TestAFailureIsRetriedBeforeItIsNacked(t *testing.T) {
	b := testbroker.Start(t, testbroker.Over(testbroker.STOMP), testbroker.LogLevel(slog.LevelError+1))
	attempts := make(chan struct{}, 100)
	b.Listen(orders, container.Handle(func(context.Context, string) error {
		attempts <- struct{}{}
		return errors.New("out of stock")
	}))
	b.Send(orders, "x")
	b.Settle()
	require.Empty(t, b.Peek(jms.DeadLetterQueue))
	b.Advance(24 * time.Hour)
	require.Contains(t, b.WaitForDeadLetter(orders).DeadLetterCause(), "out of stock")
	require.Greater(t, len(attempts), 1)
}

func TestAResendAfterFailoverIsNoDuplicate(t *testing.T) {
	b := testbroker.Start(t, testbroker.Over(testbroker.STOMP), testbroker.Failover(), testbroker.LogLevel(slog.LevelError))
	b.LoseConfirmation(orders)
	require.NoError(t, send(t.Context(), newSession(t, b.Factory()), jms.NewTextMessage("once")))
	require.Len(t, b.Peek(orders), 1)
}

func TestAPropertyCannotTakeAHeadersName(t *testing.T) {
	b := testbroker.Start(t, testbroker.Over(testbroker.STOMP))
	m := jms.NewTextMessage("x")
	m.SetProperty("destination", "/queue/other")
	require.ErrorIs(t, send(t.Context(), newSession(t, b.Factory()), m), jms.ErrInvalidMessage)
}

// script returns a factory for a server that answers CONNECT with greeting and
// then leaves the connection to rest.
func script(t *testing.T, greeting string, rest func(net.Conn)) *jms.ConnectionFactory {
	listener, err := transport.Listen("vm://")
	require.NoError(t, err)
	go func() {
		socket, err := listener.Accept()
		if err != nil {
			return
		}
		defer socket.Close()
		if _, err := wire.NewReader(socket, 4096).Read(); err == nil {
			_, _ = io.WriteString(socket, greeting)
			rest(socket)
		}
	}()
	factory, err := jms.NewConnectionFactory("stomp+vm://"+listener.Addr().String()+"?wireFormat.maxFrameSize=2000000", jms.CloseTimeout(time.Millisecond), jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() {
		factory.Close()
		listener.Close()
	})
	return factory
}

func ignore(socket net.Conn) { _, _ = io.Copy(io.Discard, socket) }

func TestWhatAnUnknownBrokerWouldIgnoreIsRefused(t *testing.T) {
	session := newSession(t, script(t, "CONNECTED\nversion:1.2\nserver:Other/1\n\n\x00", ignore))
	require.ErrorIs(t, send(t.Context(), session, jms.NewTextMessage("x"), jms.Delay(time.Hour)), jms.ErrUnsupported)
	_, err := session.NewConsumer(t.Context(), orders, jms.Selector("n > 1"))
	require.ErrorIs(t, err, jms.ErrUnsupported)
	require.ErrorContains(t, err, "selectors")
}

func TestAnotherProtocolIsNamedAsTheFault(t *testing.T) {
	_, err := script(t, "HTTP/1.1 400 Bad Request\r\n\r\n", ignore).Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrProtocol)
}

func TestASilentBrokerIsGivenUpAndCallsObeyTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		beats := make(chan time.Duration, 100)
		session := newSession(t, script(t, "CONNECTED\nversion:1.2\nheart-beat:10000,10000\n\n\x00", func(socket net.Conn) {
			for data := make([]byte, 4096); ; {
				if n, err := socket.Read(data); err != nil {
					return
				} else if n == 1 {
					beats <- time.Since(began)
				}
			}
		}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, send(ctx, session, jms.NewTextMessage("x")), context.DeadlineExceeded)

		<-session.Connection().Done()
		require.ErrorContains(t, session.Connection().Err(), "silent")
		require.Equal(t, 20*time.Second, time.Since(began))
		require.Equal(t, 5*time.Second, <-beats)
	})
}

// answering is a broker that gives each frame the answer that reply returns, or else a receipt.
func answering(t *testing.T, server string, reply func(*wire.Frame) string) *jms.Session {
	return newSession(t, script(t, "CONNECTED\nversion:1.2\nserver:"+server+"\n\n\x00", func(socket net.Conn) {
		reader := wire.NewReader(socket, 4096)
		reader.Version = wire.V12
		for frame, err := reader.Read(); err == nil; frame, err = reader.Read() {
			_, _ = io.WriteString(socket, cmp.Or(reply(frame), receiptFor(frame)))
		}
	}))
}

func receiptFor(frame *wire.Frame) string {
	return "RECEIPT\nreceipt-id:" + frame.Get(wire.HeaderReceipt) + "\n\n\x00"
}

// receiveFrom gets a message with these headers and body from a broker of that name.
func receiveFrom(t *testing.T, server string, from jms.Destination, message string) *jms.Message {
	consumer, err := answering(t, server, func(frame *wire.Frame) string {
		if frame.Command != wire.Subscribe {
			return ""
		}
		return receiptFor(frame) + "MESSAGE\nack:1\nmessage-id:1\nsubscription:" + frame.Get(wire.HeaderID) + "\n" + message + "\x00"
	}).NewConsumer(t.Context(), from)
	require.NoError(t, err)
	m, err := consumer.Receive(t.Context())
	require.NoError(t, err)
	return m
}

const artemis = "ActiveMQ-Artemis/2.56.0"

func TestArtemisGetsBareAddressesWithTheirRoutingTypeAndAWindow(t *testing.T) {
	seen := make(chan []string, 3)
	session := answering(t, artemis, func(f *wire.Frame) string {
		if f.Command == wire.Send {
			seen <- []string{f.Get("destination"), f.Get("destination-type"), f.Get("reply-to"), f.Get("content-length")}
		}
		if f.Command == wire.Subscribe {
			seen <- []string{f.Get("destination"), f.Get("subscription-type"), f.Get("consumer-window-size")}
		}
		return ""
	})
	require.NoError(t, send(t.Context(), session, &jms.Message{Body: jms.Text("x"), ReplyTo: jms.Topic("replies")}))
	require.Equal(t, []string{"orders", "ANYCAST", "topic://replies", ""}, <-seen)
	_, err := session.NewConsumer(t.Context(), jms.Topic("prices.>"), jms.Prefetch(10))
	require.NoError(t, err)
	require.Equal(t, []string{"prices.#", "MULTICAST", "10240"}, <-seen)
	_, err = session.NewConsumer(t.Context(), orders, jms.Prefetch(1))
	require.NoError(t, err)
	require.Equal(t, []string{"orders", "ANYCAST", "0"}, <-seen)
}

func TestArtemisHeadersAreNoProperties(t *testing.T) {
	m := receiveFrom(t, artemis, jms.Topic("prices.>"),
		"destination:prices.eu\ndestination-type:MULTICAST\n__AMQ_CID:c\n_AMQ_GROUP_ID:g\nreply-to:queue\\c//r\nregion:eu\n\nx")
	require.Equal(t, []any{jms.Topic("prices.eu"), jms.Queue("r"), "g", jms.Properties{"region": "eu"}},
		[]any{m.Destination, m.ReplyTo, m.GroupID, m.Properties})
}

func TestArtemisRefusesASelectorWithNoReceiptID(t *testing.T) {
	_, err := answering(t, artemis, func(*wire.Frame) string { return "ERROR\nmessage:Invalid selector \"a = = 1\"\n\n\x00" }).
		NewConsumer(t.Context(), orders, jms.Selector("a = = 1"))
	require.ErrorIs(t, err, jms.ErrInvalidSelector)
}

func TestOnlyActiveMQIsTrustedWithTransactions(t *testing.T) {
	for _, server := range []string{artemis, "RabbitMQ/4.2.5", "Other/1", "ActiveMQ/6.3.1"} {
		_, err := answering(t, server, func(*wire.Frame) string { return "" }).Connection().NewSession(jms.Transacted)
		require.Equal(t, server != "ActiveMQ/6.3.1", errors.Is(err, jms.ErrUnsupported), "%s: %v", server, err)
	}
}

func TestActiveMQsXMLBecomesAMap(t *testing.T) {
	const head = "destination:/queue/orders\ntransformation:jms-map-xml\n\n"
	m := receiveFrom(t, "ActiveMQ/6.3.1", orders, head+
		"<map><entry><string>a</string><list><char>é</char><null/></list></entry><entry><string>b</string><string> &lt; </string></entry></map>")
	require.Equal(t, jms.Map(map[string]any{"a": []any{jms.Char('é'), nil}, "b": " < "}), m.Body)
	require.Empty(t, m.Properties)

	_, err := receiveFrom(t, "ActiveMQ/6.3.1", orders, head+"<map><entry><string>a</string><date/></entry></map>").Body.Map()
	require.ErrorContains(t, err, `type "date"`)
}

func TestQueuePatternsAndAdvisoriesAreRefusedWhereTheyWouldNotWork(t *testing.T) {
	for _, server := range []string{artemis, "RabbitMQ/4.2.5", "Other/1", "ActiveMQ/6.3.1"} {
		session := answering(t, server, func(*wire.Frame) string { return "" })
		for _, from := range []jms.Destination{jms.Queue("orders.*"), jms.QueueAdvisories()} {
			_, err := session.NewConsumer(t.Context(), from)
			require.Equal(t, server != "ActiveMQ/6.3.1", errors.Is(err, jms.ErrUnsupported), "%s on %s: %v", from, server, err)
		}
	}
}

func TestOnRabbitMQATemporaryTopicIsARoutingKey(t *testing.T) {
	paths := make(chan string, 1)
	session := answering(t, "RabbitMQ/4.2.5", func(frame *wire.Frame) string {
		if frame.Command == wire.Subscribe {
			paths <- strings.Clone(frame.Get(wire.HeaderDestination))
		}
		return ""
	})
	topic, err := session.Connection().NewTemporaryTopic(t.Context())
	require.NoError(t, err)
	_, err = session.NewConsumer(t.Context(), topic)
	require.NoError(t, err)
	require.Equal(t, "/topic/"+topic.Name(), <-paths)
}

// closeOnRabbitMQ closes a consumer of a temporary destination, for which late
// gives what RabbitMQ says after its first receipt. It returns what was given back.
func closeOnRabbitMQ(t *testing.T, create func(*jms.Connection, context.Context) (jms.Destination, error), late func(id string) string) (requeued []string, err error) {
	var closing atomic.Bool
	var id string
	nacks := make(chan string, 10)
	session := answering(t, "RabbitMQ/4.2.5", func(frame *wire.Frame) string {
		switch {
		case frame.Command == wire.Subscribe:
			id = strings.Clone(frame.Get(wire.HeaderID))
		case frame.Command == wire.Nack:
			nacks <- strings.Clone(frame.Get(wire.HeaderID))
		case frame.Get(wire.HeaderReceipt) != "" && closing.Swap(false):
			return receiptFor(frame) + late(id)
		}
		return ""
	})
	from, err := create(session.Connection(), t.Context())
	require.NoError(t, err)
	consumer, err := session.NewConsumer(t.Context(), from)
	require.NoError(t, err)
	closing.Store(true)
	_ = consumer.Close() // the ping tells how it went
	err = session.Connection().Ping(t.Context())
	for len(nacks) > 0 {
		requeued = append(requeued, <-nacks)
	}
	return requeued, err
}

func TestOnRabbitMQADeliveryThatMeetsItsConsumersCloseIsNotStranded(t *testing.T) {
	delivered := func(id string) string { return "MESSAGE\nack:late\nmessage-id:1\nsubscription:" + id + "\n\n\x00" }
	withheld := func(id string) string {
		return "ERROR\nmessage:Subscription not found\n\nThere is no current subscription with tag 'T_" + id + "'.\x00"
	}
	// The clock stands still, so no close runs out of time.
	synctest.Test(t, func(t *testing.T) {
		requeued, err := closeOnRabbitMQ(t, (*jms.Connection).NewTemporaryQueue, delivered)
		require.NoError(t, err)
		require.Equal(t, []string{"late"}, requeued)
		_, err = closeOnRabbitMQ(t, (*jms.Connection).NewTemporaryQueue, withheld)
		require.ErrorContains(t, err, "until the connection ends")
		_, err = closeOnRabbitMQ(t, (*jms.Connection).NewTemporaryTopic, withheld)
		require.NoError(t, err)
	})
}

func TestAListenerCanBeBuiltForABrokerThatHasQueuesButNoDeadLetters(t *testing.T) {
	factory, err := jms.NewConnectionFactory("stomp://localhost?stomp.dialect=artemis")
	require.NoError(t, err)
	defer factory.Close()
	_, err = container.New(factory, orders, container.Handle(func(context.Context, string) error { return nil }))
	require.NoError(t, err)
}
