package container_test

import (
	"context"
	"log/slog"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// logLines is a log that a test may read while it is written.
type logLines struct{ recorder[string] }

func (l *logLines) Write(line []byte) (int, error) {
	l.add(string(line))
	return len(line), nil
}

func (l *logLines) option() container.Option {
	return container.Logger(slog.New(slog.NewTextHandler(l, nil)))
}

func TestASmallPrefetchDoesNotCapTheConcurrency(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var log logLines
		f.fill(100)
		l := f.listen(orders, new(recorder[int]).after(time.Second), mode, log.option(),
			container.Concurrency("5-10"), container.Prefetch(1), container.OptimizeAcknowledge(true))
		for range 3 {
			assert.Equal(f, [2]int{10, 0}, [2]int{l.Stats().Active, l.Stats().Waiting})
			pass(time.Second)
		}
		require.NoError(f, l.SetConcurrency(5, 20))
		pass(0)
		assert.Equal(f, 20, l.Stats().Active)
		require.Len(f, log.all(), 1)
		assert.Contains(f, log.all()[0], "OptimizeAcknowledge has no effect")
	})
}

func TestASmallPrefetchLeavesEachWorkerABatch(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(100)
		l := f.listen(orders, container.HandleBatch(func(context.Context, []int) error {
			time.Sleep(time.Second)
			return nil
		}), container.Concurrency("4"), container.Prefetch(5))
		assert.Equal(f, 4, l.Stats().Active)
	})
}

func TestPrefetchZeroTakesNoMoreWhilePaused(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(20)
		l := f.listen(orders, new(recorder[int]).after(time.Second), container.Concurrency("8"), container.Prefetch(0))
		l.Pause()
		pass(time.Second)
		assert.LessOrEqual(f, l.Stats().Waiting, 1)
		l.Resume()
		pass(0)
		assert.Equal(f, [2]int{8, 0}, [2]int{l.Stats().Active, l.Stats().Waiting})
	})
}

func TestRateLimitSpacesStartsAndSavesUpNoBurst(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var got recorder[int]
		l := f.listen(orders, got.after(0), container.Concurrency("4"), container.RateLimit(10, time.Second))
		pass(time.Minute)
		f.fill(100)
		pass(0)
		assert.Len(f, got.all(), 1)
		pass(5*time.Second - 1)
		assert.Len(f, got.all(), 50)
		assert.Equal(f, 8, l.Stats().Prefetch, "the backlog stays on the broker")
	})
}

func TestAHandlerCanPauseIntake(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var calls atomic.Int32
		l := f.listen(orders, container.Handle(func(context.Context, int) error {
			if calls.Add(1) == 1 {
				return container.PauseFor(time.Minute, errDown)
			}
			return nil
		}), container.Concurrency("4"), mode)
		f.fill(1)
		pass(0)
		f.fill(10)
		pass(time.Minute - 1)
		assert.EqualValues(f, 1, calls.Load())
		assert.Equal(f, container.Paused, l.Stats().State)
		pass(1)
		assert.EqualValues(f, 11, l.Stats().Handled)
		assert.Equal(f, container.Running, l.Stats().State)
	})
}

func TestAStuckHandlerCanBeFound(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var log logLines
		release := make(chan struct{})
		defer close(release)
		l := f.listen(orders, container.Handle(func(context.Context, int) error { <-release; return nil }),
			container.Name("ship"), container.Concurrency("2"), container.HandlerTimeout(time.Minute), log.option())
		stuck := f.send(orders, 1, template.Group("a"))
		pass(50 * time.Second)
		behind := f.send(orders, 2, template.Group("a"))
		pass(10 * time.Second)
		assert.Equal(f, []container.MessageInHand{
			{ID: stuck.MessageID, Key: "a", Stage: container.StageRunning, Age: time.Minute},
			{ID: behind.MessageID, Key: "a", Stage: container.StageWaiting, Age: 10 * time.Second},
		}, l.InHand())
		assert.Empty(f, log.all(), "it has a moment to notice its timeout")

		pass(time.Hour)
		require.Len(f, log.all(), 1)
		assert.Contains(f, log.all()[0], stuck.MessageID)
		var profile strings.Builder
		require.NoError(f, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		assert.Contains(f, profile.String(), `"petrel.listener":"ship"`)
	})
}

func TestMistakesThatCompileAreRefused(t *testing.T) {
	factory, plain := factoryFor(t, "vm://unused"), new(recorder[Order]).after(0)
	build := func(h container.Handler, opts ...container.Option) error {
		_, err := container.New(factory, orders, h, opts...)
		return err
	}
	for want, err := range map[string]error{
		"no MaxRedeliveries":            build(plain, container.Redelivery(jms.RedeliveryPolicy{InitialDelay: time.Second})),
		"OrderBy takes":                 build(plain, container.OrderBy(func(Invoice) string { return "" })),
		"below the ConcurrentConsumers": build(plain, container.MaxConcurrentConsumers(3), container.ConcurrentConsumers(5)),
		"use HandlerFunc":               build(container.Handle(func(context.Context, *container.Delivery) error { return nil })),
		"take *jms.Message":             build(container.HandleBatch(func(context.Context, []jms.Message) error { return nil })),
		"RateLimit is 0":                build(plain, container.RateLimit(0, time.Second)),
	} {
		assert.ErrorIs(t, err, jms.ErrInvalidOption, want)
		assert.ErrorContains(t, err, want)
	}
	noRetries := jms.DefaultRedeliveryPolicy()
	noRetries.MaxRedeliveries = 0
	assert.NoError(t, build(plain, container.Redelivery(noRetries), container.OrderBy(func(*Order) string { return "" })))
	assert.NoError(t, build(plain, container.Concurrency("3"), container.ConcurrentConsumers(5), container.OrderBy(func(*jms.Message) string { return "" })))
}

type countingCodec struct {
	codec.Codec
	decodes atomic.Int32
}

func (c *countingCodec) Decode(m *jms.Message, into any) error {
	c.decodes.Add(1)
	return c.Codec.Decode(m, into)
}

func TestOrderByDecodesOnceButARetryStartsAfresh(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var seen recorder[int]
		counting := &countingCodec{Codec: codec.Default()}
		f.listen(orders, container.Handle(func(ctx context.Context, n *int) error {
			seen.add(*n)
			*n = -1
			if attempt(ctx) == 1 {
				return errDown
			}
			return nil
		}), container.Codec(counting), container.OrderBy(func(*int) string { return "k" }))
		f.send(orders, 7)
		pass(time.Second)
		assert.Equal(f, []int{7, 7}, seen.all())
		assert.EqualValues(f, 2, counting.decodes.Load(), "once for each try")
	})
}

func TestAHandlerSeesTheBodyThatMiddlewareSetAfterOrderBy(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var seen recorder[string]
		f.listen(orders, seen.after(0), container.OrderBy(func(s string) string { return s }),
			container.Use(func(next container.Handler) container.Handler {
				return container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
					d.Message.Body = jms.Text("changed")
					return next.Handle(ctx, d)
				})
			}))
		f.send(orders, "as sent")
		pass(0)
		assert.Equal(f, []string{"changed"}, seen.all())
	})
}
