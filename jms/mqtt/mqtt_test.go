package mqtt_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/mqtt"
	"github.com/petrel/petrel/testbroker"
)

var readings = jms.Topic("sensors.kitchen")

func start(t *testing.T, options ...testbroker.Option) *testbroker.Broker {
	return testbroker.Start(t, append(options, testbroker.Over(testbroker.MQTT), testbroker.LogLevel(slog.LevelError))...)
}

func factoryWith(t *testing.T, b *testbroker.Broker, query string) *jms.ConnectionFactory {
	t.Helper()
	factory, err := jms.NewConnectionFactory("mqtt+"+strings.TrimPrefix(b.InProcessURL(), "mqtt+")+"?"+query, jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { factory.Close() })
	return factory
}

func newSession(t *testing.T, factory *jms.ConnectionFactory, options ...jms.Option) *jms.Session {
	t.Helper()
	connection, err := factory.Connect(t.Context(), options...)
	require.NoError(t, err)
	session, err := connection.NewSession(jms.IndividualAcknowledge)
	require.NoError(t, err)
	return session
}

func subscribe(t *testing.T, session *jms.Session, d jms.Destination, options ...jms.ConsumerOption) *jms.Consumer {
	t.Helper()
	consumer, err := session.NewConsumer(t.Context(), d, options...)
	require.NoError(t, err)
	return consumer
}

func receive(t *testing.T, consumer *jms.Consumer, want string) *jms.Message {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	m, err := consumer.Receive(ctx)
	require.NoError(t, err)
	got, err := m.Body.Text()
	require.NoError(t, err)
	require.Equal(t, want, got)
	return m
}

func send(ctx context.Context, session *jms.Session, to jms.Destination, m *jms.Message, options ...jms.SendOption) error {
	producer, err := session.NewProducer(ctx, to)
	if err != nil {
		return err
	}
	_, err = producer.Send(ctx, m, options...)
	return err
}

func TestAFullConsumerStopsReadingButKeepsItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t)
		session := newSession(t, factoryWith(t, b, "mqtt.keepAlive=2s"))
		consumer := subscribe(t, session, readings, jms.Prefetch(1), framework.StrictPrefetch)
		body := strings.Repeat("x", 256<<10)
		for range 20 {
			require.NoError(t, send(t.Context(), session, readings, jms.NewTextMessage(body)))
		}
		time.Sleep(time.Minute)
		require.NoError(t, session.Connection().Err())
		require.Equal(t, 1, consumer.Stats().Buffered)
		for range 20 {
			require.NoError(t, receive(t, consumer, body).Acknowledge())
		}
	})
}

func TestOnlyWhatWasAcknowledgedLeavesASession(t *testing.T) {
	for _, query := range []string{"mqtt.qos=1", "mqtt.qos=2", "mqtt.version=3.1"} {
		b := start(t)
		session := newSession(t, factoryWith(t, b, query), jms.ClientID("me"))
		consumer := subscribe(t, session, readings, jms.Durable("d"))
		for i := range 3 {
			require.NoError(t, send(t.Context(), session, readings, jms.NewTextMessage(strconv.Itoa(i))))
		}
		require.NoError(t, receive(t, consumer, "0").Acknowledge())
		receive(t, consumer, "1")
		require.NoError(t, receive(t, consumer, "2").Acknowledge())
		require.NoError(t, consumer.Close())
		b.Send(readings, "while away")

		// These arrive before the SUBACK, and are more than the prefetch.
		consumer = subscribe(t, session, readings, jms.Durable("d"), jms.Prefetch(1))
		again := receive(t, consumer, "1")
		require.True(t, again.Redelivered())
		require.NoError(t, again.Acknowledge())
		receive(t, consumer, "while away")
	}
}

func TestEachOverlappingConsumerGetsOneCopy(t *testing.T) {
	b := start(t)
	session := newSession(t, b.Factory())
	consumers := []*jms.Consumer{subscribe(t, session, readings), subscribe(t, session, readings), subscribe(t, session, jms.Topic("sensors.>"))}
	b.Send(readings, "first")
	b.Send(readings, "second")
	for _, consumer := range consumers {
		require.Equal(t, readings, receive(t, consumer, "first").Destination)
		receive(t, consumer, "second")
	}
}

func TestAReconnectSubscribesAgain(t *testing.T) {
	b := start(t, testbroker.Failover())
	got := make(chan string, 1000)
	b.Listen(readings, container.Handle(func(_ context.Context, body string) error {
		got <- body
		return nil
	}), container.DeadLetterTo(jms.Topic("failed")))
	b.Restart()
	b.WaitFor("a message after the restart", func() bool {
		b.Send(readings, "x")
		return len(got) > 0
	})
}

func TestASendOnALostConnectionFails(t *testing.T) {
	b := start(t)
	session := newSession(t, b.Factory())
	producer, err := session.NewProducer(t.Context(), readings, jms.Persistent(false))
	require.NoError(t, err)
	b.Stop()
	<-session.Connection().Done()
	_, err = producer.Send(t.Context(), jms.NewTextMessage("x"))
	require.Error(t, err)
}

func TestAnUnansweredSendObeysItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t)
		defer b.HoldSends(readings)()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, send(ctx, newSession(t, b.Factory()), readings, jms.NewTextMessage("x")), context.DeadlineExceeded)
	})
}

type noSecrets struct{}

func (noSecrets) Name() string                                   { return "user" }
func (noSecrets) May(_ broker.Operation, a address.Address) bool { return a.Name != "secret" }

func TestRefusalsAreErrors(t *testing.T) {
	b := start(t, testbroker.Configure(func(config *broker.Config) {
		config.Authenticate = func(given broker.Credentials) (broker.Identity, error) {
			if given.User == "stranger" {
				return nil, errors.New("unknown user")
			}
			return noSecrets{}, nil
		}
	}))
	_, err := b.Factory().Connect(t.Context(), jms.Credentials("stranger", "x"))
	require.ErrorIs(t, err, jms.ErrLoginRefused)
	_, err = newSession(t, b.Factory()).NewConsumer(t.Context(), jms.Topic("secret"))
	require.ErrorIs(t, err, jms.ErrForbidden)
}

func TestPacketsAreLimitedInBothDirections(t *testing.T) {
	b := start(t)
	session := newSession(t, factoryWith(t, b, "wireFormat.maxFrameSize=1000"))
	big := strings.Repeat("x", 1000)
	require.ErrorIs(t, send(t.Context(), session, readings, jms.NewTextMessage(big)), jms.ErrTooLarge)
	consumer := subscribe(t, session, readings)
	b.Send(readings, big)
	m, err := consumer.Receive(t.Context())
	require.NoError(t, err)
	require.Equal(t, readings, m.Destination)
	_, err = m.Body.Bytes()
	require.ErrorContains(t, err, "wireFormat.maxFrameSize")
}

func TestWhatMQTTLacksIsRefused(t *testing.T) {
	session := newSession(t, start(t).Factory())
	_, queue := session.NewConsumer(t.Context(), jms.Queue("q"))
	_, selector := session.NewConsumer(t.Context(), readings, jms.Selector("n > 1"))
	_, transaction := session.Connection().NewSession(jms.Transacted)
	for _, err := range []error{
		queue, selector, transaction,
		send(t.Context(), session, readings, &jms.Message{CorrelationID: "c"}),
		send(t.Context(), session, readings, &jms.Message{Properties: jms.Properties{"n": 1}}),
		send(t.Context(), session, readings, &jms.Message{}, jms.Delay(time.Second)),
	} {
		require.ErrorIs(t, err, jms.ErrUnsupported)
	}
}

func TestMQTTsOwnNamesNeedAnOption(t *testing.T) {
	b := start(t)
	_, err := newSession(t, b.Factory()).NewConsumer(t.Context(), jms.Topic("sensors/+"))
	require.ErrorIs(t, err, jms.ErrInvalidDestination)
	require.ErrorContains(t, err, `"sensors.*"`)

	session := newSession(t, factoryWith(t, b, "mqtt.topics=verbatim&mqtt.retain=true"))
	require.NoError(t, send(t.Context(), session, jms.Topic("sensors/v1.2"), jms.NewTextMessage("kept")))
	require.Equal(t, jms.Topic("sensors/v1.2"), receive(t, subscribe(t, session, jms.Topic("sensors/+")), "kept").Destination)
}

func TestAnotherProtocolsPortIsNamed(t *testing.T) {
	factory, err := jms.NewConnectionFactory("mqtt" + strings.TrimPrefix(start(t).URLFor(testbroker.STOMP), "stomp"))
	require.NoError(t, err)
	defer factory.Close()
	_, err = factory.Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrProtocol)
	require.ErrorContains(t, err, "speaks STOMP")
}

func TestSettleWaitsForTheHandler(t *testing.T) {
	b := start(t)
	handled := make(chan struct{}, 200)
	b.Listen(readings, container.Handle(func(context.Context, string) error {
		handled <- struct{}{}
		return nil
	}), container.DeadLetterTo(jms.Topic("failed")))
	for i := range cap(handled) {
		b.Send(readings, "x")
		b.Settle()
		require.Len(t, handled, i+1)
	}
}
