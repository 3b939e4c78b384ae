package amqp_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var orders = jms.Queue("orders")

func start(t *testing.T, options ...testbroker.Option) *testbroker.Broker {
	return testbroker.Start(t, append(options, testbroker.Over(testbroker.AMQP), testbroker.LogLevel(slog.LevelError))...)
}

// must is for the calls that set a test up.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func factoryFor(t *testing.T, url string, options ...jms.Option) *jms.ConnectionFactory {
	factory := must(jms.NewConnectionFactory(url, append(options, jms.Logger(slog.New(slog.DiscardHandler)))...))
	t.Cleanup(func() { factory.Close() })
	return factory
}

func session(t *testing.T, factory *jms.ConnectionFactory, mode jms.AckMode) *jms.Session {
	return must(must(factory.Connect(t.Context())).NewSession(mode))
}

func receive(t *testing.T, consumer *jms.Consumer) *jms.Message {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	m, err := consumer.Receive(ctx)
	require.NoError(t, err)
	return m
}

// foreign is a go-amqp session with no driver around it.
func foreign(t *testing.T, b *testbroker.Broker) *goamqp.Session {
	conn := must(goamqp.NewConn(t.Context(), must(transport.Dial(t.Context(), b.InProcessURL())), nil))
	t.Cleanup(func() { conn.Close() })
	return must(conn.NewSession(t.Context(), nil))
}

func TestTransactionsAreRefused(t *testing.T) {
	b := start(t)
	_, err := must(b.Factory().Connect(t.Context())).NewSession(jms.Transacted)
	require.ErrorIs(t, err, jms.ErrUnsupported)
	_, err = container.New(b.Factory(), orders, container.Handle(func(context.Context, string) error { return nil }), container.Transacted(true))
	require.ErrorIs(t, err, jms.ErrUnsupported)
}

func TestCreditFollowsThePrefetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t)
		for i := range 10 {
			b.Send(orders, i)
		}
		consumer := must(session(t, b.Factory(), jms.AutoAcknowledge).NewConsumer(t.Context(), orders, jms.Prefetch(4)))
		synctest.Wait()
		require.Equal(t, 4, consumer.Stats().Buffered)
		require.NoError(t, framework.SetPrefetch(consumer, 7))
		synctest.Wait()
		require.Equal(t, 7, consumer.Stats().Buffered)
	})
}

func TestClientAckBatchMayExceedTheCredit(t *testing.T) {
	b := start(t)
	for i := range 20 {
		b.Send(orders, i)
	}
	consumer := must(session(t, b.Factory(), jms.ClientAcknowledge).NewConsumer(t.Context(), orders, jms.Prefetch(3)))
	var last *jms.Message
	for range 20 {
		last = receive(t, consumer)
	}
	require.Len(t, b.Peek(orders), 20)
	require.NoError(t, last.Acknowledge())
	b.WaitUntilHandled(orders)
}

func TestAbandonedPullLeavesNoCreditBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t)
		s := session(t, b.Factory(), jms.AutoAcknowledge)
		puller := must(s.NewConsumer(t.Context(), orders, jms.Prefetch(0)))
		for i := range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, err := puller.Receive(ctx)
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
			time.Sleep(time.Minute) // the pull outlasts the call that began it

			b.Send(orders, strconv.Itoa(i))
			synctest.Wait()
			require.Zero(t, puller.Stats().Buffered)
			require.Equal(t, strconv.Itoa(i), must(puller.TryReceive(t.Context())).Body.String())
			_, err = puller.TryReceive(t.Context())
			require.ErrorIs(t, err, jms.ErrNoMessage)
		}
	})
}

func TestClosingADurableConsumerKeepsItsSubscription(t *testing.T) {
	for _, dialect := range []string{"petrel", "activemq", "artemis"} {
		t.Run(dialect, func(t *testing.T) {
			b, topic := start(t), jms.Topic("prices")
			s := session(t, factoryFor(t, b.InProcessURL()+"?amqp.broker="+dialect, jms.ClientID("app")), jms.AutoAcknowledge)
			require.NoError(t, must(s.NewConsumer(t.Context(), topic, jms.Durable("sub"))).Close())
			b.Send(topic, "while away")
			consumer := must(s.NewConsumer(t.Context(), topic, jms.Durable("sub")))
			require.Equal(t, "while away", receive(t, consumer).Body.String())
			require.NoError(t, consumer.Close())

			require.NoError(t, s.Connection().Unsubscribe(t.Context(), "sub"))
			b.Send(topic, "unheard")
			consumer = must(s.NewConsumer(t.Context(), topic, jms.Durable("sub")))
			b.Send(topic, "heard")
			require.Equal(t, "heard", receive(t, consumer).Body.String())
		})
	}
}

func TestCancelledSendMayStillArriveAndTheProducerLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t)
		producer := must(session(t, b.Factory(), jms.AutoAcknowledge).NewProducer(t.Context(), orders))
		release := b.HoldSends(orders)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := producer.Send(ctx, jms.NewTextMessage("in doubt"))
		require.ErrorIs(t, err, jms.ErrOutcomeUnknown)
		release()
		must(producer.Send(t.Context(), jms.NewTextMessage("next")))
		require.Equal(t, []string{"in doubt", "next"}, testbroker.Peek[string](b, orders))
	})
}

func TestHeaderIsAlwaysSentInFull(t *testing.T) {
	b := start(t)
	producer := must(session(t, b.Factory(), jms.AutoAcknowledge).NewProducer(t.Context(), orders))
	must(producer.Send(t.Context(), jms.NewTextMessage("default")))
	must(producer.Send(t.Context(), jms.NewTextMessage("lowest"), jms.Priority(0), jms.Persistent(false)))
	receiver := must(foreign(t, b).NewReceiver(t.Context(), "orders", &goamqp.ReceiverOptions{Credit: 2}))
	first := must(receiver.Receive(t.Context(), nil))
	require.Equal(t, "default", first.Value)
	require.Equal(t, goamqp.MessageHeader{Durable: true, Priority: 4}, *first.Header)
	require.Equal(t, goamqp.MessageHeader{}, *must(receiver.Receive(t.Context(), nil)).Header)
}

func content(body jms.Body) any {
	switch body.Kind() {
	case jms.MapBody:
		return must(body.Map())
	case jms.StreamBody:
		return must(body.Stream())
	}
	return must(body.Bytes())
}

func TestEveryFormOfBodyIsReadWhole(t *testing.T) {
	b := start(t)
	sender := must(foreign(t, b).NewSender(t.Context(), "orders", nil))
	consumer := must(session(t, b.Factory(), jms.AutoAcknowledge).NewConsumer(t.Context(), orders))
	json := &goamqp.MessageProperties{ContentType: new("application/json")}
	for _, tc := range []struct {
		sent *goamqp.Message
		want jms.Body
	}{
		{&goamqp.Message{Data: [][]byte{{1}, {2, 3}}}, jms.Bytes([]byte{1, 2, 3})},
		{&goamqp.Message{Value: "text"}, jms.Text("text")},
		{&goamqp.Message{Data: [][]byte{[]byte("{"), []byte("}")}, Properties: json}, jms.Text("{}")},
		{&goamqp.Message{Sequence: [][]any{{uint8(200)}, {[]int32{1}}}}, jms.Stream(int16(200), []any{int32(1)})},
		{&goamqp.Message{Value: map[any]any{int32(1): time.UnixMilli(5)}}, jms.Map(map[string]any{"1": int64(5)})},
	} {
		require.NoError(t, sender.Send(t.Context(), tc.sent, nil))
		m := receive(t, consumer)
		require.Equal(t, tc.want.Kind(), m.Body.Kind())
		require.Equal(t, content(tc.want), content(m.Body))
		require.Equal(t, 4, m.Priority)
		require.False(t, m.Persistent)
	}
}

func TestCharIsRefusedGoingOutAndKeptComingIn(t *testing.T) {
	b := start(t)
	s := session(t, b.Factory(), jms.AutoAcknowledge)
	withChar := &jms.Message{Body: jms.Stream(jms.Char('é'))}
	_, err := must(s.NewProducer(t.Context(), orders)).Send(t.Context(), withChar)
	require.ErrorIs(t, err, jms.ErrUnsupported)

	openWire := session(t, factoryFor(t, strings.TrimPrefix(b.InProcessURL(), "amqp+")), jms.AutoAcknowledge)
	must(must(openWire.NewProducer(t.Context(), orders)).Send(t.Context(), withChar))
	require.Equal(t, withChar.Body, receive(t, must(s.NewConsumer(t.Context(), orders))).Body)
}

func TestRetriesWaitInTheClientAndThenReject(t *testing.T) {
	b := start(t)
	attempts := make(chan int, 10)
	b.Listen(orders, container.HandlerFunc(func(_ context.Context, d *container.Delivery) error {
		attempts <- d.Message.DeliveryCount
		return errors.New("no stock")
	}), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: time.Hour, Delay: time.Hour}))
	b.Send(orders, "m")
	for want := 1; want <= 3; want++ {
		require.Equal(t, want, <-attempts)
		b.Settle()
		require.Empty(t, attempts)
		b.Advance(time.Hour)
	}
	require.Contains(t, b.WaitForDeadLetter(orders).DeadLetterCause(), "no stock")
}

func TestMessagesOfADeadLinkComeAgain(t *testing.T) {
	b := start(t)
	b.Send(orders, "m")
	consumer := must(session(t, b.Factory(jms.Reconnect(true)), jms.IndividualAcknowledge).NewConsumer(t.Context(), orders))
	stale := receive(t, consumer)
	b.DropConnections()
	again := receive(t, consumer)
	require.ErrorIs(t, stale.Acknowledge(), jms.ErrConnectionLost)
	require.Equal(t, 2, again.DeliveryCount)
	require.NoError(t, again.Acknowledge())
	b.WaitUntilHandled(orders)
}

type everyone struct{}

func (everyone) Name() string                                   { return "ann" }
func (everyone) May(_ broker.Operation, a address.Address) bool { return a.Name != "secret" }

func TestRefusalsHaveTheirKinds(t *testing.T) {
	b := start(t, testbroker.ClientOptions(jms.Credentials("ann", "pw")), testbroker.Configure(func(cfg *broker.Config) {
		cfg.Authenticate = func(c broker.Credentials) (broker.Identity, error) {
			if c.Password != "pw" {
				return nil, errors.New("wrong password")
			}
			return everyone{}, nil
		}
	}))
	_, err := b.Factory(jms.Credentials("ann", "guess")).Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrLoginRefused)

	s := session(t, b.Factory(jms.ClientID("app")), jms.AutoAcknowledge)
	_, err = b.Factory(jms.ClientID("app")).Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrClientIDInUse)
	_, err = s.NewProducer(t.Context(), jms.Queue("secret"))
	require.ErrorIs(t, err, jms.ErrForbidden)
	_, err = s.NewConsumer(t.Context(), orders, jms.Selector("a >"))
	require.ErrorIs(t, err, jms.ErrInvalidSelector)
}

func TestProducerWithoutARelayReachesManyDestinations(t *testing.T) {
	b := start(t)
	tmpl := must(template.New(factoryFor(t, b.InProcessURL()+"?amqp.broker=generic")))
	for round := range 2 {
		for i := range 40 {
			must(tmpl.Send(t.Context(), jms.Queue("q"+strconv.Itoa(i)), round))
		}
	}
	for i := range 40 {
		require.Equal(t, []int{0, 1}, testbroker.Peek[int](b, jms.Queue("q"+strconv.Itoa(i))))
	}
}

func TestNamedBrokerIsCheckedBeforeConnecting(t *testing.T) {
	_, err := template.New(factoryFor(t, "amqp+vm://nobody?amqp.broker=rabbitmq"), template.Defaults(template.Delay(time.Second)))
	require.ErrorIs(t, err, jms.ErrUnsupported)
	_, err = jms.NewConnectionFactory("amqp+vm://nobody?amqp.broker=rabit")
	require.ErrorIs(t, err, jms.ErrInvalidOption)
}
