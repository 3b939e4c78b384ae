package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
)

// patience bounds a whole case. Only a failure takes this long.
const patience = 60 * time.Second

// fixture is one case's view of the broker. Its helpers end the case on an error.
type fixture struct {
	*testing.T
	*require.Assertions
	target Target
	// able is what the driver says of this broker.
	able jms.Capabilities
	ctx  context.Context
	// name is unique to the case.
	name   string
	shared *jms.Connection
	sender *jms.Producer
}

func newFixture(t *testing.T, target Target, able jms.Capabilities) *fixture {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return &fixture{T: t, Assertions: require.New(t), target: target, able: able, ctx: ctx, name: "c" + strings.ToLower(rand.Text()[:12])}
}

// NoError also skips the case, naming the refusal, if the target may refuse.
func (f *fixture) NoError(err error, msgAndArgs ...any) {
	f.Helper()
	if f.target.MayRefuse && errors.Is(err, jms.ErrUnsupported) {
		f.Skipf("refused: %v", err)
	}
	f.Assertions.NoError(err, msgAndArgs...)
}

func (f *fixture) queue() jms.Destination { return jms.Queue(f.name) }
func (f *fixture) topic() jms.Destination { return jms.Topic(f.name) }

// destination is a queue if the protocol has them, so subscribe before sending.
func (f *fixture) destination() jms.Destination {
	if f.able.Has(jms.Queues) {
		return f.queue()
	}
	return f.topic()
}

// configured returns a name that matches one of the configured patterns.
func (f *fixture) configured(pattern string) string {
	if !f.target.Configured {
		f.Skip("the broker is not configured for it")
	}
	return strings.TrimSuffix(pattern, ">") + f.name
}

// factory fails the case on any asynchronous error, unless opts has another OnError.
func (f *fixture) factory(url string, opts ...jms.Option) *jms.ConnectionFactory {
	f.Helper()
	failures := make(chan error, 1)
	base := []jms.Option{jms.Logger(slog.New(slog.DiscardHandler)), jms.OnError(offer(failures))}
	factory, err := jms.NewConnectionFactory(url, slices.Concat(base, f.target.Options, opts)...)
	f.NoError(err)
	f.Cleanup(func() {
		if err := factory.Close(); err != nil {
			f.T.Errorf("close the factory: %v", err)
		}
		if len(failures) > 0 {
			f.T.Errorf("asynchronous error: %v", <-failures)
		}
	})
	return factory
}

// offer returns a handler that drops what the channel has no room for.
func offer[T any](c chan T) func(T) {
	return func(v T) {
		select {
		case c <- v:
		default:
		}
	}
}

// expectErrors is for a connection that is meant to fail.
var expectErrors = jms.OnError(func(error) {})

func (f *fixture) connectTo(url string, opts ...jms.Option) *jms.Connection {
	f.Helper()
	conn, err := f.factory(url, opts...).Connect(f.ctx)
	f.NoError(err)
	return conn
}

func (f *fixture) connect(opts ...jms.Option) *jms.Connection {
	f.Helper()
	return f.connectTo(f.target.URL, opts...)
}

// conn is the connection for a case that needs nothing special of it.
func (f *fixture) conn() *jms.Connection {
	f.Helper()
	if f.shared == nil {
		f.shared = f.connect()
	}
	return f.shared
}

func (f *fixture) session(conn *jms.Connection, mode jms.AckMode) *jms.Session {
	f.Helper()
	session, err := conn.NewSession(mode)
	f.NoError(err)
	return session
}

func (f *fixture) producerIn(s *jms.Session, d jms.Destination, opts ...jms.ProducerOption) *jms.Producer {
	f.Helper()
	producer, err := s.NewProducer(f.ctx, d, opts...)
	f.NoError(err)
	return producer
}

func (f *fixture) producer(conn *jms.Connection, d jms.Destination, opts ...jms.ProducerOption) *jms.Producer {
	f.Helper()
	return f.producerIn(f.session(conn, jms.AutoAcknowledge), d, opts...)
}

func (f *fixture) consumerIn(s *jms.Session, d jms.Destination, opts ...jms.ConsumerOption) *jms.Consumer {
	f.Helper()
	consumer, err := s.NewConsumer(f.ctx, d, opts...)
	f.NoError(err)
	return consumer
}

// consumer is in a session of its own on the case's connection.
func (f *fixture) consumer(mode jms.AckMode, d jms.Destination, opts ...jms.ConsumerOption) *jms.Consumer {
	f.Helper()
	return f.consumerIn(f.session(f.conn(), mode), d, opts...)
}

// sendMessage waits for the broker, on a connection that does nothing else.
func (f *fixture) sendMessage(d jms.Destination, m *jms.Message, opts ...jms.SendOption) jms.SendResult {
	f.Helper()
	if f.sender == nil {
		f.sender = f.producer(f.connect(), jms.Destination{}, jms.AlwaysSyncSend(true))
	}
	sent, err := f.sender.SendTo(f.ctx, d, m, opts...)
	f.NoError(err)
	return sent
}

func (f *fixture) send(d jms.Destination, texts ...string) {
	f.Helper()
	for _, text := range texts {
		f.sendMessage(d, jms.NewTextMessage(text))
	}
}

func (f *fixture) sendWith(p *jms.Producer, texts ...string) {
	f.Helper()
	for _, text := range texts {
		_, err := p.Send(f.ctx, jms.NewTextMessage(text))
		f.NoError(err)
	}
}

func (f *fixture) receive(c *jms.Consumer) *jms.Message {
	f.Helper()
	m, err := c.Receive(f.ctx)
	f.NoError(err)
	return m
}

func (f *fixture) text(m *jms.Message) string {
	f.Helper()
	text, err := m.Body.Text()
	f.NoError(err)
	return text
}

// expect receives these texts, in order.
func (f *fixture) expect(c *jms.Consumer, texts ...string) []*jms.Message {
	f.Helper()
	messages := make([]*jms.Message, len(texts))
	for i, text := range texts {
		messages[i] = f.receive(c)
		f.Equal(text, f.text(messages[i]), "message %d of %d", i+1, len(texts))
	}
	return messages
}

// expectOnly is expect, and then shows that nothing else was waiting by sending
// a marker that has to come next.
func (f *fixture) expectOnly(c *jms.Consumer, d jms.Destination, texts ...string) []*jms.Message {
	f.Helper()
	messages := f.expect(c, texts...)
	f.send(d, "end")
	f.NoError(f.expect(c, "end")[0].Acknowledge())
	return messages
}

// expectLeft consumes all that a queue holds.
func (f *fixture) expectLeft(queue jms.Destination, texts ...string) []*jms.Message {
	f.Helper()
	consumer := f.consumer(jms.AutoAcknowledge, queue)
	messages := f.expectOnly(consumer, queue, texts...)
	f.NoError(consumer.Close())
	return messages
}

// marked returns a message that deadLetters will find.
func (f *fixture) marked(text string) *jms.Message {
	return &jms.Message{Body: jms.Text(text), Properties: jms.Properties{"testCase": f.name}}
}

func (f *fixture) markedOnly() jms.ConsumerOption { return jms.Selector("testCase = '" + f.name + "'") }

func (f *fixture) deadLetters() *jms.Consumer {
	f.Helper()
	return f.consumer(jms.AutoAcknowledge, cmp.Or(f.target.DeadLetters, jms.DeadLetterQueue), f.markedOnly())
}

// until waits for a state that announces itself in no other way.
func (f *fixture) until(what string, holds func() bool) {
	f.Helper()
	for !holds() {
		select {
		case <-time.After(2 * time.Millisecond):
		case <-f.ctx.Done():
			f.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (f *fixture) untilBuffered(c *jms.Consumer, n int) {
	f.Helper()
	f.until(strconv.Itoa(n)+" messages are prefetched", func() bool { return c.Stats().Buffered >= n })
}

// briefly is a context for a call that is meant not to finish.
func (f *fixture) briefly() context.Context {
	ctx, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
	f.Cleanup(cancel)
	return ctx
}

func await[T any](f *fixture, c <-chan T) T {
	f.Helper()
	select {
	case v := <-c:
		return v
	case <-f.ctx.Done():
		f.Fatal("gave up waiting for an event")
		panic("unreachable")
	}
}

// background runs a call that blocks, and returns where its result will be.
func background(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// numbers returns "0" up to, but not including, n.
func numbers(n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = strconv.Itoa(i)
	}
	return texts
}

// promptly redelivers this many times with no wait.
func promptly(redeliveries int) jms.ConsumerDefault {
	return jms.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: redeliveries})
}
