package wiring_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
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

// step is a runner that tells what state the listener is in as it starts and stops.
type step struct {
	name     string
	listener *container.Container
	events   *[]string
	failure  error
}

func (s step) Start(context.Context) error {
	*s.events = append(*s.events, "start "+s.name)
	return s.failure
}

func (s step) Run(ctx context.Context) error {
	<-ctx.Done()
	*s.events = append(*s.events, "stop "+s.name+" while "+s.listener.Stats().State.String())
	return ctx.Err()
}

func TestRunnersStartInOrderAndStopInReverse(t *testing.T) {
	f := newFixture(t)
	var events []string
	listener := f.app.Listener("relay")
	f.app.StartAfterListeners("c", step{"c", listener, &events, nil})
	f.app.StartBeforeListeners("a", step{"a", listener, &events, nil})
	f.app.StartBeforeListeners("b", step{"b", listener, &events, nil})
	stop := f.Run(f.app)
	require.NoError(t, f.app.WaitReady(t.Context()))
	stop()
	assert.Equal(t, []string{"start a", "start b", "start c", "stop c while running", "stop b while not running", "stop a while not running"}, events)
	assert.ErrorContains(t, f.app.WaitReady(t.Context()), "shutting down")
}

func TestARunnerThatCannotStartStopsTheApplication(t *testing.T) {
	f := newFixture(t)
	var events []string
	listener, failure := f.app.Listener("relay"), errors.New("no schema")
	f.app.StartBeforeListeners("a", step{"a", listener, &events, nil})
	f.app.StartBeforeListeners("b", step{"b", listener, &events, failure})
	f.app.StartAfterListeners("c", step{"c", listener, &events, nil})
	assert.EqualError(t, f.app.Run(t.Context()), "b: no schema")
	assert.Equal(t, []string{"start a", "start b", "stop a while not running"}, events)
	f.requireClosed(t)
}

func TestHTTPServerFinishesItsRequests(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	closing := make(chan struct{})
	server := &http.Server{Addr: "127.0.0.1:0", Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cancel()
		<-closing
		_, err := f.relay.tmpl.Send(r.Context(), out, "order")
		assert.NoError(t, err)
		f.app.Readiness().ServeHTTP(w, r)
	})}
	server.RegisterOnShutdown(func() { close(closing) })
	f.app.StartAfterListeners("http", wiring.HTTPServer(server))
	result := make(chan error)
	go func() { result <- f.app.Run(ctx) }()
	require.NoError(t, f.app.WaitReady(ctx))

	answer, err := http.Get("http://" + server.Addr)
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	assert.Equal(t, "not ready: the application is shutting down\n", string(body))
	assert.NoError(t, <-result)
}

type hungService struct{ release chan struct{} }

func (h hungService) Shutdown() error {
	<-h.release
	return nil
}

func TestShutdownKeepsItsBudgetWhenEverythingHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbroker.Start(t, testbroker.LogLevel(slog.LevelError+1))
		started, release := make(chan context.Context), make(chan struct{})
		defer close(release)
		injector := injectorWith(map[string]container.Handler{"h": container.Handle(func(ctx context.Context, _ string) error {
			started <- ctx
			<-release
			return nil
		})})
		app, err := wiring.New(injector, wiring.FactoryOptions(jms.Logger(slog.New(slog.DiscardHandler))),
			wiring.Connection{URL: "failover:(" + b.InProcessURL() + ")"}, wiring.Listener{Name: "h", Destination: in})
		require.NoError(t, err)
		do.ProvideValue(injector, hungService{release})
		do.MustInvoke[hungService](injector)
		hang := wiring.RunnerFunc(func(context.Context) error { <-release; return nil })
		app.StartBeforeListeners("relay", hang)
		app.StartAfterListeners("server", hang)
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- app.Run(ctx) }()
		b.Send(in, "x")
		handler := <-started
		b.HoldSends(out)
		reported := make(chan error, 1)
		require.NoError(t, do.MustInvoke[*template.Template](injector).SendAsync(ctx, out, "x", func(_ jms.SendResult, err error) { reported <- err }))
		b.Stop()

		began := time.Now()
		cancel()
		<-handler.Done()
		assert.Equal(t, 17500*time.Millisecond, time.Since(began))
		err = <-result
		assert.LessOrEqual(t, time.Since(began), 25*time.Second)
		assert.ErrorIs(t, err, wiring.ErrShutdownTimeout)
		for _, name := range []string{"server", "listener h", "relay", "a service of the injector"} {
			assert.ErrorContains(t, err, name)
		}
		require.Len(t, reported, 1)
		assert.Error(t, <-reported)
	})
}

func TestAListenersTimeoutMustFitABudgetThatWasSet(t *testing.T) {
	listener := connected + "listeners: {orders: {destination: in, shutdownTimeout: 1m}}\n"
	assert.Contains(t, mistakesIn(t, listener+"shutdownTimeout: 10s")[0], "more than the 7s that handlers get")
	assert.Contains(t, mistakesIn(t, listener, wiring.ShutdownTimeout(0))[0], "must be more than 0")

	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, wiring.ListenerOptions(container.ShutdownTimeout(time.Minute)))
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			f.Send(in, "slow")
			<-f.relay.started
			cancel()
			time.AfterFunc(59*time.Second, func() { close(f.relay.release) })
		}()
		assert.NoError(t, f.app.Run(ctx), "the default budget grows")
	})
}

func TestReadinessNamesTheListenerAndItsState(t *testing.T) {
	f := newFixture(t)
	answer := httptest.NewRecorder()
	f.app.Readiness().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/ready", nil))
	assert.Equal(t, "not ready: listener relay is not running\n", answer.Body.String())

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorContains(t, f.app.WaitReady(ctx), "listener relay is not running")
}

func TestLaterFilesOverrideEarlierOnes(t *testing.T) {
	b := testbroker.Start(t)
	injector := injectorWith(map[string]container.Handler{"h": container.Handle(fail)})
	app, err := wiring.New(injector, wiring.Env(map[string]string{"URL": b.URL()}), wiring.FactoryOptions(jms.Clock(b.Factory().Clock())),
		wiring.YAML("base.yaml", []byte(`
connections: {default: {url: "${PETREL_TEST_UNSET}", template: {priority: 7, defaultDestination: elsewhere}}}
defaults: {handler: h, concurrentConsumers: 2, prefetch: 30}
listeners:
  a: {destination: in, selector: 1 = 0, concurrency: 1, exclusive: true, redelivery: {delay: 1h, maxRedeliveries: 5}}
  b: {destination: b, prefetch: 40}
  gone: {destination: gone}`)),
		wiring.YAML("other.yaml", []byte("defaults: {prefetch: 50}\nlisteners: {c: {destination: c, handler: h}}")),
		wiring.YAML("prod.yaml", []byte(`
connections: {default: {url: "${URL}", template: {defaultDestination: in}}}
defaults: {concurrency: 4-8}
listeners:
  a: {selector: null, deadLetterTo: out, redelivery: {maxRedeliveries: 1, nonBlocking: true}}
  b: {prefetch: "${PETREL_TEST_UNSET:-}"}
  gone: null`)))
	require.NoError(t, err)
	b.Run(app)
	got := map[string][2]int{}
	for _, listener := range app.Listeners() {
		got[listener.Name()] = [2]int{listener.Stats().Workers, listener.Stats().Prefetch}
	}
	assert.Equal(t, map[string][2]int{"a": {1, 30}, "b": {4, 40}, "c": {4, 50}}, got)

	_, err = template.SendBatch(t.Context(), do.MustInvoke[*template.Template](injector), jms.Destination{}, []string{"x", "y"})
	require.NoError(t, err)
	b.WaitFor("both to fail, since neither blocks", func() bool { return app.Listener("a").Stats().Failed == 2 })
	b.Advance(time.Hour)
	b.WaitFor("both to be given up on", func() bool { return len(b.Peek(out)) == 2 })
	assert.EqualValues(t, 7, b.Peek(out)[0].Priority)
}

func TestRateLimitAndNoRetriesInAFile(t *testing.T) {
	b, app := runFile(t, `
defaults: {redelivery: {delay: 1m, multiplier: 2}, breaker: {failures: 0}}
listeners: {h: {destination: in, rateLimit: 2/h, redelivery: {maxRedeliveries: 0}}}`, container.Handle(fail))
	for range 5 {
		b.Send(in, "x")
	}
	b.Advance(time.Hour)
	assert.EqualValues(t, 3, app.Listener("h").Stats().DeadLettered)
	assert.Contains(t, mistakesIn(t, connected+"listeners: {orders: {destination: in, rateLimit: 100}}")[0], `"100" is not a rate`)
}

func TestAMistakeNamesTheFileThatHasIt(t *testing.T) {
	got := mistakesIn(t, "listeners:\n  orders: {prefetch: many}",
		wiring.YAML("base.yaml", []byte(connected+"listeners:\n  orders:\n    destination: in\n    idleTimeout: 5")))
	require.Len(t, got, 2)
	assert.Contains(t, got[0], "app.yaml:2: prefetch")
	assert.Contains(t, got[1], "base.yaml:5: idleTimeout")
}

func TestDefaultsThatApplyToNothingAreRefused(t *testing.T) {
	assert.Contains(t, mistakesIn(t, connected+"defaults: {prefetch: 1}")[0], "app.yaml:2: defaults apply to nothing")
}

func TestAHandlerThatNoListenerUsesIsRefused(t *testing.T) {
	factory := testbroker.Start(t).Factory()
	wire := func(options ...wiring.Option) error {
		injector := injectorWith(map[string]container.Handler{"charge": container.Handle(ignore), "refund": container.Handle(ignore)})
		_, err := wiring.New(injector, append(options, wiring.UseFactory(factory))...)
		return err
	}
	listeners := func(entries string) wiring.Option { return wiring.YAML("app.yaml", []byte("listeners: {"+entries+"}")) }
	charge := wiring.Listener{Name: "charge", Destination: in}

	assert.ErrorContains(t, wire(charge), `no listener uses the handler "refund"`)
	assert.ErrorContains(t, wire(listeners("refund: {destination: in, handler: charge}")), `no listener uses the handler "refund"`)
	assert.NoError(t, wire(charge, wiring.AllowUnusedHandlers()))
	assert.NoError(t, wire(charge, listeners("refund: {destination: out}"), listeners("refund: null")))
	assert.NoError(t, wire(listeners("pay: {destination: in, handler: refund}"), listeners("pay: {handler: charge}")))
}
