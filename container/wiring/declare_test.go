package wiring_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/do"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

var events = jms.VirtualTopic("events")

// subscribers is an application that listens to events through a queue and through a durable subscription.
type subscribers struct {
	*wiring.App
	injector *do.Injector
}

func wireSubscribers(t *testing.T, b *testbroker.Broker, inProvider func(*do.Injector)) subscribers {
	injector := do.New()
	wiring.ProvideHandler(injector, "count", func(i *do.Injector) (container.Handler, error) {
		inProvider(i)
		return container.Handle(func(context.Context, string) error { return nil }), nil
	})
	app, err := wiring.New(injector, wiring.UseFactory(b.Factory()), wiring.YAML("app.yaml", []byte(`
listeners:
  queue: {handler: count, destination: Consumer.billing.VirtualTopic.events}
  durable: {handler: count, destination: "topic://VirtualTopic.events", subscription: s, clientId: app, selector: "n IS NULL"}
`)))
	require.NoError(t, err)
	return subscribers{app, injector}
}

func (s subscribers) assertEachHandled(t *testing.T, count int) {
	t.Helper()
	for _, listener := range s.Listeners() {
		assert.EqualValues(t, count, listener.Stats().Handled, listener.Name())
	}
}

func publish(t *testing.T, i *do.Injector) {
	_, err := do.MustInvoke[*template.Template](i).Send(t.Context(), events, "x")
	assert.NoError(t, err)
}

func TestListenersGetWhatTheirApplicationSentBeforeRun(t *testing.T) {
	b := testbroker.Start(t)
	app := wireSubscribers(t, b, func(*do.Injector) {})
	publish(t, app.injector)
	b.Run(app)
	b.Settle()
	app.assertEachHandled(t, 1)
}

func TestListenersGetWhatAProviderSent(t *testing.T) {
	b := testbroker.Start(t)
	app := wireSubscribers(t, b, func(i *do.Injector) { publish(t, i) })
	b.Run(app)
	b.Settle()
	app.assertEachHandled(t, 2)
}

func TestListenersGetWhatWasSentWhileTheBrokerWasDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbroker.Start(t, testbroker.Failover(), testbroker.Timeout(time.Hour), testbroker.LogLevel(slog.LevelError))
		b.Stop()
		app := wireSubscribers(t, b, func(*do.Injector) {})
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- app.Run(ctx) }()
		time.Sleep(time.Minute) // the listeners now try seldom, so the sender is back first
		go publish(t, app.injector)
		synctest.Wait()

		b.Restart()
		time.Sleep(time.Minute)

		app.assertEachHandled(t, 1)
		stop()
		assert.NoError(t, <-ended)
	})
}
