package wiring

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/samber/do"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func listenersGetWhatWasSentBeforeRun(t *testing.T, b *testbroker.Broker) {
	injector := do.New()
	wiring.ProvideHandler(injector, "ignore", func(*do.Injector) (container.Handler, error) {
		return container.Handle(func(context.Context, string) error { return nil }), nil
	})
	app, err := wiring.New(injector, wiring.UseFactory(b.Factory()), wiring.YAML("app.yaml", []byte(`
listeners:
  queue: {handler: ignore, destination: Consumer.billing.VirtualTopic.early}
  durable: {handler: ignore, destination: "topic://VirtualTopic.early", subscription: s, clientId: early, selector: "n IS NULL"}
`)))
	require.NoError(t, err)
	_, err = do.MustInvoke[*template.Template](injector).Send(t.Context(), jms.VirtualTopic("early"), "x")
	require.NoError(t, err)

	b.Run(app)

	for _, listener := range app.Listeners() {
		b.WaitFor(listener.Name()+" to get the event", func() bool { return listener.Stats().Handled == 1 })
	}
}

func aDeadLetterThatDoesNotDecodeStays(t *testing.T, b *testbroker.Broker) {
	queue := b.Queue("numbers")
	id := b.Send(queue, "seven").MessageID
	tmpl, err := template.New(b.Factory())
	require.NoError(t, err)
	for _, from := range []jms.Destination{queue, jms.DeadLetterQueue, jms.DeadLetterQueue} {
		_, err := template.Receive[int](t.Context(), tmpl, from, template.Selector("JMSMessageID = '"+id+"'"))
		require.ErrorIs(t, err, codec.ErrDecode)
	}
	assert.Equal(t, id, b.WaitForDeadLetter(queue).OriginalID())
}

func aReplayKeepsTheIDAndSparesOtherSubscribers(t *testing.T, b *testbroker.Broker) {
	queue, topic := b.Queue("orders"), jms.Topic("replayed")
	failing := container.Handle(func(context.Context, string) error { return container.Permanent(errors.New("no")) })
	listener, err := container.New(b.Factory(), queue, failing)
	require.NoError(t, err)
	stop := b.Run(listener)
	b.Listen(topic, failing, container.Durable("billing"), container.ClientID("billing"))
	id := b.Send(queue, "order").MessageID
	b.Send(topic, "event")
	b.WaitFor("two dead letters", func() bool { return len(b.Peek(jms.DeadLetterQueue)) == 2 })
	stop()
	b.Subscribe(topic)

	var log strings.Builder
	conn, err := b.Factory().Connect(t.Context(), jms.Logger(slog.New(slog.NewTextHandler(&log, nil))))
	require.NoError(t, err)
	moved, err := conn.ReplayDeadLetters(t.Context(), jms.DeadLetterQueue)
	require.NoError(t, errors.Join(err, conn.Close()))

	assert.Equal(t, 1, moved)
	assert.Equal(t, id, b.Receive(queue).OriginalID())
	assert.Empty(t, b.Peek(topic))
	assert.Contains(t, log.String(), "was not replayed")
	assert.Equal(t, "event", b.WaitForDeadLetter(topic).Body.String())
}
