package stomp_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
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

func TestArtemisIsToldThatAQueueIsOneAndGetsNoTransaction(t *testing.T) {
	routing := make(chan string, 2)
	session := newSession(t, script(t, "CONNECTED\nversion:1.2\nserver:ActiveMQ-Artemis/2.56.0\n\n\x00", func(socket net.Conn) {
		reader := wire.NewReader(socket, 4096)
		for frame, err := reader.Read(); err == nil; frame, err = reader.Read() {
			if frame.Command == wire.Send || frame.Command == wire.Subscribe {
				routing <- frame.Get("destination-type") + "," + frame.Get("subscription-type")
			}
			_, _ = io.WriteString(socket, "RECEIPT\nreceipt-id:"+frame.Get(wire.HeaderReceipt)+"\n\n\x00")
		}
	}))
	require.NoError(t, send(t.Context(), session, jms.NewTextMessage("x")))
	require.Equal(t, "ANYCAST,", <-routing)
	_, err := session.NewConsumer(t.Context(), jms.Topic("prices"))
	require.NoError(t, err)
	require.Equal(t, ",MULTICAST", <-routing)

	transacted, err := session.Connection().NewSession(jms.Transacted)
	require.NoError(t, err)
	require.ErrorIs(t, send(t.Context(), transacted, jms.NewTextMessage("x")), jms.ErrUnsupported)
}
