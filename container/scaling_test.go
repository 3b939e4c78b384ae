package container_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

func TestGrowsUnderLoadShrinksWhenIdleAndGrowsAgain(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var got recorder[int]
		f.fill(100)
		l := f.listen(orders, got.after(100*time.Millisecond), container.Concurrency("1-10"), mode)
		assert.Equal(f, 10, l.Stats().Active)
		pass(time.Second)
		assert.ElementsMatch(f, upTo(100), got.all())
		assert.Equal(f, 20, l.Stats().Prefetch, "slow handlers do not raise it")
		assert.Equal(f, 10, l.Stats().Workers)

		pass(5 * time.Second)
		assert.Equal(f, 1, l.Stats().Workers)
		f.fill(100)
		pass(0)
		assert.Equal(f, 10, l.Stats().Active)
	})
}

func TestIdleTimeoutShrinksToTheMinimum(t *testing.T) {
	inBubble(t, func(f *fixture) {
		l := f.listen(orders, new(recorder[int]).after(time.Second), container.Concurrency("3-8"), container.IdleTimeout(time.Minute))
		assert.Equal(f, 3, l.Stats().Workers)
		f.fill(8)
		pass(30 * time.Second)
		assert.Equal(f, 8, l.Stats().Workers)
		pass(31 * time.Second)
		assert.Equal(f, 3, l.Stats().Workers)
	})
}

func TestASecondProcessGetsItsShareOfASlowBacklog(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var first, second recorder[int]
		f.fill(500)
		f.listen(orders, first.after(50*time.Millisecond), container.Concurrency("1-20"), mode)
		pass(1250 * time.Millisecond / 4)
		f.listen(orders, second.after(50*time.Millisecond), container.Concurrency("1-20"), mode)
		pass(time.Second)
		assert.GreaterOrEqual(f, len(second.all()), 125)
		assert.ElementsMatch(f, upTo(500), append(first.all(), second.all()...))
	})
}

func TestPrefetchGrowsOnlyWhileHandlersAreFast(t *testing.T) {
	inBubble(t, func(f *fixture) {
		l := f.listen(orders, container.Handle(func(_ context.Context, n int) error {
			if n < 0 {
				time.Sleep(time.Second)
			}
			return nil
		}), container.Concurrency("4"))
		assert.Equal(f, 8, l.Stats().Prefetch)
		f.fill(100)
		pass(0)
		assert.Equal(f, 1000, l.Stats().Prefetch)
		for range 8 {
			f.send(orders, -1)
		}
		pass(2 * time.Second)
		assert.Equal(f, 8, l.Stats().Prefetch)
	})
}

func TestPrefetchBoundsWhatIsHeld(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f.fill(50)
		l := f.listen(orders, container.Handle(func(ctx context.Context, n int) error {
			time.Sleep(time.Second)
			if n%4 == 0 && attempt(ctx) == 1 {
				return errDown
			}
			return nil
		}), container.Concurrency("3"), container.Prefetch(5), mode)
		for range 60 {
			stats := l.Stats()
			require.LessOrEqual(f, stats.Active+stats.Waiting+stats.Retrying, 5)
			pass(500 * time.Millisecond)
		}
		assert.EqualValues(f, 50, l.Stats().Handled)
	})
}

func TestPrefetchZeroTakesOnlyWhatItCanStart(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var got recorder[int]
		f.fill(10)
		l := f.listen(orders, got.after(time.Second), container.Concurrency("3"), container.Prefetch(0), mode)
		assert.Equal(f, 3, l.Stats().Active)
		assert.Equal(f, "3", f.receive(orders).Body.String(), "the fourth is still the broker's")
		pass(3 * time.Second)
		assert.Len(f, got.all(), 9)
	})
}

func TestOptimizeAcknowledgeBatchesAroundAStuckHandler(t *testing.T) {
	inBubble(t, func(f *fixture) {
		unstick := make(chan struct{})
		defer close(unstick)
		f.fill(1000)
		l := f.listen(orders, container.Handle(func(_ context.Context, n int) error {
			if n == 3 {
				<-unstick
			}
			time.Sleep(time.Duration(1+n%3) * time.Millisecond)
			return nil
		}), container.Concurrency("10-10"), container.Prefetch(100), container.OptimizeAcknowledge(true))
		pass(time.Second)
		assert.EqualValues(f, 999, l.Stats().Handled)
		assert.LessOrEqual(f, l.Stats().AckFrames, uint64(100))
		assert.Equal(f, []string{"3"}, f.bodies(orders), "the tail is acknowledged, and the stuck one is not")
	})
}

func TestConcurrencyChangesAtRunTime(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f.fill(50)
		l := f.listen(orders, new(recorder[int]).after(time.Second), mode)
		assert.Equal(f, 1, l.Stats().Active)
		require.NoError(f, l.SetConcurrency(2, 12))
		pass(0)
		assert.Equal(f, 12, l.Stats().Active)
		require.NoError(f, l.SetConcurrency(1, 3))
		pass(time.Second)
		assert.Equal(f, 3, l.Stats().Active)
		assert.Equal(f, 3, l.Stats().Workers)
		assert.ErrorIs(f, l.SetConcurrency(4, 2), jms.ErrInvalidOption)
	})
}

func TestContainersShareAnExecutorFairly(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var many, few recorder[int]
		f.fill(200)
		_, err := template.SendBatch(f.Context(), f.tmpl, shipped, upTo(200))
		require.NoError(f, err)
		pool := container.TaskExecutor(container.NewExecutor(4))
		f.listen(orders, many.after(time.Second), container.Concurrency("50"), pool)
		f.listen(shipped, few.after(time.Second), container.Concurrency("5"), pool)
		pass(20 * time.Second)
		assert.Equal(f, 80, len(many.all())+len(few.all()))
		assert.InDelta(f, 40, len(few.all()), 3)
	})
}

func TestTopicWorkersShareOneSubscription(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var got recorder[int]
		f.listen(events, got.after(time.Second), container.Concurrency("5-5"), mode)
		_, err := template.SendBatch(f.Context(), f.tmpl, events, upTo(20))
		require.NoError(f, err)
		pass(4 * time.Second)
		assert.ElementsMatch(f, upTo(20), got.all())
	})
}

func TestGroupsAndKeysKeepOrderThroughRetries(t *testing.T) {
	const keys = 4
	keyOf := func(n int) string { return strconv.Itoa(n % keys) }
	for _, grouped := range []bool{true, false} {
		inBothModes(t, func(f *fixture, mode container.Option) {
			opts := []container.Option{container.Concurrency("8"), mode}
			for n := range 40 {
				if grouped {
					f.send(orders, n, template.Group(keyOf(n)))
				} else {
					f.send(orders, n)
				}
			}
			if !grouped {
				opts = append(opts, container.OrderBy(keyOf))
			}
			var got [keys]recorder[int]
			l := f.listen(orders, container.Handle(func(ctx context.Context, n int) error {
				time.Sleep(time.Duration(40-n) * time.Millisecond)
				if n == 0 && attempt(ctx) == 1 {
					return errDown
				}
				got[n%keys].add(n / keys)
				return nil
			}), opts...)
			assert.Equal(f, keys, l.Stats().Active)

			pass(900 * time.Millisecond)
			assert.Empty(f, got[0].all(), "its key waits for the retry")
			assert.EqualValues(f, 30, l.Stats().Handled, "and no other does")
			pass(time.Second)
			for key := range got {
				assert.Equal(f, upTo(10), got[key].all())
			}
		})
	}
}
