package wiring_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func untilCancelled(ctx context.Context, _ string) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestWorkersGrowToTheMaximumAndRetireAfterTheIdleTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, app := runFile(t, `
listeners:
  h: {destination: in, concurrency: 2-4, idleTimeout: 1h, handlerTimeout: 5s, redelivery: {maxRedeliveries: 0}, breaker: {failures: 0}}`,
			container.Handle(untilCancelled))
		listener, start := app.Listener("h"), time.Now()
		for range 8 {
			b.Send(in, "x")
		}
		b.WaitUntilHandled(in)
		assert.Equal(t, 10*time.Second, time.Since(start).Round(time.Second), "two rounds of four, each cut short")
		b.Advance(time.Minute)
		assert.Equal(t, 4, listener.Stats().Workers)
		b.Advance(time.Hour)
		assert.Equal(t, 2, listener.Stats().Workers)
	})
}

func TestBreakerSettings(t *testing.T) {
	b, app := runFile(t, `
listeners:
  h: {destination: in, redelivery: {maxRedeliveries: 0}, breaker: {failures: 2, probe: 1h, maxProbe: 90m}}`, container.Handle(fail))
	for range 5 {
		b.Send(in, "x")
	}
	b.Advance(145 * time.Minute)
	assert.EqualValues(t, 3, app.Listener("h").Stats().Failed, "two at once, and a probe after an hour")
	b.Advance(5 * time.Minute)
	assert.EqualValues(t, 4, app.Listener("h").Stats().Failed)
}

func TestOptimizeAcknowledgeAndDupsOKBatchAcknowledgements(t *testing.T) {
	for setting, batched := range map[string]bool{"optimizeAcknowledge: true": true, "acknowledge: dups-ok": true, "acknowledge: client": false} {
		synctest.Test(t, func(t *testing.T) {
			b, app := runFile(t, "listeners: {h: {destination: in, prefetch: 100, "+setting+"}}", container.Handle(ignore))
			for range 50 {
				b.Send(in, "x")
			}
			b.WaitUntilHandled(in)
			assert.Equal(t, batched, app.Listener("h").Stats().AckFrames < 10, setting)
		})
	}
}

func TestNoLocalSkipsTheListenersOwnReplies(t *testing.T) {
	b, app := runFile(t, `listeners: {h: {destination: "topic://chat", sendTo: "topic://chat", transacted: true, noLocal: true}}`,
		container.Reply(func(_ context.Context, s string) (string, error) { return s, nil }))
	b.Send(jms.Topic("chat"), "x")
	b.Settle()
	assert.EqualValues(t, 1, app.Listener("h").Stats().Handled)
}

func TestRunEndsByTheRecoveryAndShutdownSettings(t *testing.T) {
	run := func(t *testing.T, settings string, disturb func(*testbroker.Broker, context.CancelFunc)) (time.Duration, error) {
		b := testbroker.Start(t)
		app, err := wiring.New(injectorWith(map[string]container.Handler{"h": container.Handle(untilCancelled)}),
			wiring.YAML("app.yaml", []byte("listeners: {h: {destination: in, "+settings+"}}")), wiring.UseFactory(b.Factory()))
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		result, start := make(chan error), time.Now()
		go func() { result <- app.Run(ctx) }()
		synctest.Wait()
		disturb(b, cancel)
		err = <-result
		return time.Since(start), err
	}
	synctest.Test(t, func(t *testing.T) {
		took, err := run(t, "recovery: {interval: 1h, maxInterval: 1h, maxAttempts: 4}", func(b *testbroker.Broker, _ context.CancelFunc) { b.Stop() })
		assert.ErrorContains(t, err, "gave up after 4 attempts")
		assert.InDelta(t, 4, took.Hours(), 1.01, "each wait is spread by a quarter")
	})
	synctest.Test(t, func(t *testing.T) {
		took, err := run(t, "shutdownTimeout: 10m", func(b *testbroker.Broker, cancel context.CancelFunc) {
			b.Send(in, "x")
			synctest.Wait()
			cancel()
		})
		assert.ErrorIs(t, err, container.ErrShutdownTimeout)
		assert.Equal(t, 10*time.Minute, took.Round(time.Minute))
	})
}

func TestJitterSpreadsTheRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts []time.Time
		b, _ := runFile(t, "listeners: {h: {destination: in, redelivery: {delay: 10s, jitter: 0.5, maxRedeliveries: 40}}}",
			container.Handle(func(ctx context.Context, s string) error {
				attempts = append(attempts, time.Now())
				return fail(ctx, s)
			}))
		b.Send(in, "x")
		time.Sleep(time.Hour)
		b.WaitForDeadLetter(in)
		require.Len(t, attempts, 41)
		var waits []time.Duration
		for i, at := range attempts[1:] {
			waits = append(waits, at.Sub(attempts[i]))
		}
		assert.InDelta(t, 7.5, slices.Min(waits).Seconds(), 2.5)
		assert.InDelta(t, 12.5, slices.Max(waits).Seconds(), 2.5)
		assert.NotEqual(t, slices.Min(waits), slices.Max(waits))
	})
}

func TestASelectorThatOnlyActiveMQReadsIsLeftToTheBroker(t *testing.T) {
	for _, selector := range []string{"XPATH '/order'", "REGEX('a(?=b)', name)"} {
		_, err := wiring.New(injectorWith(map[string]container.Handler{"h": container.Handle(ignore)}),
			wiring.YAML("app.yaml", []byte(`listeners: {h: {destination: in, selector: "`+selector+`"}}`)),
			wiring.UseFactory(testbroker.Start(t).Factory()))
		assert.NoError(t, err)
	}
}

func TestOptimizeAcknowledgeWithNoEffectIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	b := testbroker.Start(t)
	app, err := wiring.New(injectorWith(map[string]container.Handler{"h": container.Handle(ignore)}), wiring.UseFactory(b.Factory()),
		wiring.YAML("app.yaml", []byte("listeners: {h: {destination: in, transacted: true, optimizeAcknowledge: true}}")),
		wiring.ListenerOptions(container.Logger(slog.New(slog.NewTextHandler(&log, nil)))))
	require.NoError(t, err)
	stop := b.Run(app)
	stop()
	assert.Equal(t, 1, strings.Count(log.String(), "OptimizeAcknowledge has no effect"))
}
