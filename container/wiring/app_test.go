package wiring_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/do"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var in, out = jms.Queue("in"), jms.Queue("out")

// relay is a service that sends from its handler and again as it shuts down.
type relay struct {
	tmpl             *template.Template
	started, release chan struct{}
	health, stopErr  error
}

func (r *relay) Forward(ctx context.Context, text string) error {
	r.started <- struct{}{}
	<-r.release
	_, err := r.tmpl.Send(ctx, out, text)
	return err
}

func (r *relay) HealthCheck() error { return r.health }

func (r *relay) Shutdown() error {
	return errors.Join(r.stopErr, r.tmpl.SendAsync(context.Background(), out, "goodbye", nil))
}

type fixture struct {
	*testbroker.Broker
	injector *do.Injector
	app      *wiring.App
	relay    *relay
	factory  *jms.ConnectionFactory
}

// newFixture wires a relay in Go, on a factory that the application owns.
func newFixture(t *testing.T, options ...wiring.Option) fixture {
	f := fixture{Broker: testbroker.Start(t), injector: do.New()}
	do.Provide(f.injector, func(i *do.Injector) (*relay, error) {
		return &relay{tmpl: do.MustInvoke[*template.Template](i), started: make(chan struct{}), release: make(chan struct{})}, nil
	})
	wiring.Handle(f.injector, "relay", (*relay).Forward)
	var err error
	f.app, err = wiring.New(f.injector, append(options,
		wiring.Connection{URL: f.InProcessURL()}, wiring.Listener{Name: "relay", Destination: in})...)
	require.NoError(t, err)
	f.relay, f.factory = do.MustInvoke[*relay](f.injector), do.MustInvoke[*jms.ConnectionFactory](f.injector)
	return f
}

func (f fixture) requireClosed(t *testing.T) {
	t.Helper()
	_, err := f.factory.Connect(t.Context())
	require.ErrorIs(t, err, jms.ErrClosed)
}

func TestShutdownDrainsListenersThenServicesThenConnections(t *testing.T) {
	for _, trigger := range []string{"context", "injector"} {
		t.Run(trigger, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var running sync.WaitGroup
				running.Go(func() { assert.NoError(t, f.app.Run(ctx)) })
				f.Send(in, "last order")
				<-f.relay.started

				if trigger == "context" {
					cancel()
				} else {
					running.Go(func() { assert.NoError(t, f.injector.Shutdown()) })
				}
				synctest.Wait()
				assert.ErrorContains(t, f.app.Ready(), "shutting down")
				close(f.relay.release)
				running.Wait()

				assert.Equal(t, []string{"last order", "goodbye"}, testbroker.Peek[string](f.Broker, out))
				assert.Empty(t, f.Peek(in))
				f.requireClosed(t)
				assert.ErrorContains(t, f.app.Run(t.Context()), "already been run")
			})
		})
	}
}

func TestConnectionsCloseAlthoughAServiceFailsToStop(t *testing.T) {
	f := newFixture(t)
	f.relay.stopErr = errors.New("cannot stop")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, f.app.Run(ctx), f.relay.stopErr)
	f.requireClosed(t)
}

func TestOneFailedListenerStopsTheRest(t *testing.T) {
	f := newFixture(t, wiring.Listener{
		Name: "broken", Handler: "relay", Destination: in, Options: []container.Option{container.Selector("a = = 1")},
	})
	err := f.app.Run(t.Context())
	assert.ErrorIs(t, err, jms.ErrInvalidSelector)
	assert.ErrorContains(t, err, "broken")
	f.requireClosed(t)
}

func TestHealthCoversListenersAndServices(t *testing.T) {
	f := newFixture(t)
	probe := func() *httptest.ResponseRecorder {
		answer := httptest.NewRecorder()
		f.app.Readiness().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/ready", nil))
		return answer
	}
	assert.ErrorContains(t, do.HealthCheck[*wiring.App](f.injector), "relay")
	assert.Equal(t, http.StatusServiceUnavailable, probe().Code)

	f.Run(f.app)
	assert.NoError(t, do.HealthCheck[*wiring.App](f.injector))
	assert.Equal(t, http.StatusOK, probe().Code)

	f.relay.health = errors.New("database is down")
	assert.ErrorIs(t, f.app.Ready(), f.relay.health)
	assert.Equal(t, "not ready: *wiring_test.relay\n", probe().Body.String())
}

func TestProviderFailureNamesTheListener(t *testing.T) {
	injector := do.New()
	wiring.ProvideHandler(injector, "relay", func(i *do.Injector) (container.Handler, error) {
		return container.Handle(do.MustInvoke[*relay](i).Forward), nil
	})
	_, err := wiring.New(injector, wiring.Connection{URL: "vm://unused"}, wiring.Listener{Name: "relay", Destination: in})
	assert.ErrorContains(t, err, `listener "relay": DI: could not find service`)
}

func TestNamesAreUniqueAcrossGoAndYAML(t *testing.T) {
	got := mistakesIn(t, connected, wiring.Connection{URL: "vm://unused"})
	assert.Equal(t, []string{`app.yaml:1: connection "default" is already declared in Go`}, got)
}

// runFile runs content on a test broker, with handler registered as "h".
func runFile(t *testing.T, content string, handler container.Handler) (*testbroker.Broker, *wiring.App) {
	b := testbroker.Start(t)
	app, err := wiring.New(injectorWith(map[string]container.Handler{"h": handler}),
		wiring.YAML("app.yaml", []byte(content)), wiring.UseFactory(b.Factory()))
	require.NoError(t, err)
	b.Run(app)
	return b, app
}

func fail(context.Context, string) error { return errors.New("no") }

func TestListenerRefinesTheDefaultRedelivery(t *testing.T) {
	b, app := runFile(t, `
defaults: {handler: h, redelivery: {delay: 1m, multiplier: 10, maxDelay: 30m, maxRedeliveries: 9}}
listeners:
  a: {destination: in, deadLetterTo: out, redelivery: {maxRedeliveries: 3}}`, container.Handle(fail))
	b.Send(in, "x")
	b.Advance(40 * time.Minute)
	assert.EqualValues(t, 3, app.Listener("a").Stats().Failed, "at 0, 1 and 11 minutes")
	b.Advance(time.Minute)
	assert.Equal(t, []string{"x"}, testbroker.Peek[string](b, out))
}

func TestAcknowledgeModesAndReplies(t *testing.T) {
	for setting, transacted := range map[string]bool{
		"acknowledge: AUTO": false, "acknowledge: DUPS_OK": false, "acknowledge: transacted": true, "transacted: true": true,
	} {
		b, _ := runFile(t, "listeners: {h: {destination: in, sendTo: out, "+setting+"}}",
			container.Reply(func(ctx context.Context, _ string) (bool, error) {
				return container.DeliveryFrom(ctx).Session != nil, nil
			}))
		b.Send(in, "x")
		assert.Equal(t, transacted, testbroker.Receive[bool](b, out), setting)
	}
}

func TestReplacedConnectionKeepsItsClientIDAndNeedsNoSecrets(t *testing.T) {
	b, app := runFile(t, `
connections:
  default: {url: "${PETREL_TEST_UNSET}", clientId: billing, user: u, passwordFile: absent, tls: {trustStore: absent.pem}}
listeners:
  h: {destination: "topic://news", subscription: all}`, container.Handle(ignore))
	listener := app.Listener("h")
	require.NoError(t, listener.Stop(t.Context()))
	b.Send(jms.Topic("news"), "while away")
	listener.Start()
	b.WaitFor("the kept message", func() bool { return listener.Stats().Handled == 1 })
}

func TestListenersShareAnExecutor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		release := make(chan struct{})
		defer close(release)
		b, _ := runFile(t, `
executors: {pool: {size: 3}}
defaults: {handler: h, executor: pool, concurrency: 5-5}
listeners: {a: {destination: in}, b: {destination: out}}`, container.Handle(func(context.Context, string) error {
			running.Add(1)
			<-release
			return nil
		}))
		for range 5 {
			b.Send(in, "x")
			b.Send(out, "x")
		}
		synctest.Wait()
		assert.EqualValues(t, 3, running.Load())
	})
}

func TestListenerWithoutAutoStartupWaits(t *testing.T) {
	b, app := runFile(t, "listeners: {h: {destination: in, autoStartup: false}}", container.Handle(ignore))
	b.Send(in, "x")
	b.Settle()
	assert.Len(t, b.Peek(in), 1)
	app.Listener("h").Start()
	b.WaitUntilHandled(in)
}

type counter struct{ sizes chan int }

func (c counter) Count(_ context.Context, batch []string) error {
	c.sizes <- len(batch)
	return nil
}

func TestNamedConnectionsReachTheirOwnBrokers(t *testing.T) {
	east, west, injector := testbroker.Start(t), testbroker.Start(t), do.New()
	sizes := make(chan int, 1)
	do.ProvideValue(injector, counter{sizes})
	wiring.HandleBatch(injector, "count", counter.Count)
	app, err := wiring.New(injector, wiring.UseFactory(east.Factory(), "default"),
		wiring.Env(map[string]string{"WEST": west.URL()}), wiring.YAML("app.yaml", []byte(`
connections: {default: {url: "tcp://127.0.0.1:1"}, west: {url: "${WEST}", connectTimeout: 1m}}
listeners: {count: {destination: in, connection: west, batchSize: 2, batchWait: 1h}}`)))
	require.NoError(t, err)
	east.Run(app)

	for connection, count := range map[string]int{"default": 1, "west": 2} {
		tmpl, err := wiring.Template(injector, connection)
		require.NoError(t, err)
		for range count {
			_, err = tmpl.Send(t.Context(), in, "x")
			require.NoError(t, err)
		}
	}
	assert.Equal(t, 2, <-sizes)
	assert.Len(t, east.Peek(in), 1)
	_, err = wiring.Factory(injector, "wets")
	assert.ErrorContains(t, err, `did you mean "west"`)
}
