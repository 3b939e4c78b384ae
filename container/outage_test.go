package container_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
)

// downUntil fails every message for as long as the outage lasts.
func downUntil(end time.Time) container.Handler {
	return failing(new(recorder[int]), func(int) bool { return time.Now().Before(end) })
}

func TestScatteredFailuresThatAreReportedTogetherAreNoOutage(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(100)
		l := f.listen(orders, container.Handle(func(_ context.Context, n int) error {
			time.Sleep(time.Duration(n) * time.Millisecond)
			if n%10 == 0 {
				return container.RetryAfter(time.Hour, errDown)
			}
			return nil
		}), container.Concurrency("100"), container.ErrorHandler(func(container.Failure) { time.Sleep(time.Second) }))
		pass(2 * time.Second)
		assert.EqualValues(f, 10, l.Stats().Failed)
		assert.Equal(f, container.Running, l.Stats().State)
	})
}

func TestAnOutageSlowsIntakeAndSparesTheQueue(t *testing.T) {
	for _, c := range []struct{ messages, workers, dead int }{{5000, 1, 3}, {5000, 10, 0}, {10, 2, 0}} {
		inBubble(t, func(f *fixture) {
			f.fill(c.messages)
			l := f.listen(orders, downUntil(time.Now().Add(time.Minute)), container.MaxConcurrentConsumers(c.workers))
			pass(59 * time.Second)
			status, report := probe(l.Container)
			assert.Equal(f, http.StatusOK, status)
			assert.Equal(f, "queue://orders: probing\n", report)
			assert.Less(f, l.Stats().Failed, uint64(500))

			pass(11 * time.Second)
			assert.Equal(f, container.Running, l.Stats().State)
			assert.Len(f, f.browse(jms.DeadLetterQueue), c.dead, "%+v", c)
			assert.EqualValues(f, c.messages-c.dead, l.Stats().Handled)
		})
	}
}

func TestAnHoursOutageAndADeploymentDeadLetterNothing(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(600)
		handler := downUntil(time.Now().Add(time.Hour))
		first := f.listen(orders, handler, container.Concurrency("10"))
		pass(30 * time.Minute)
		require.NoError(f, first.end())
		second := f.listen(orders, handler, container.Concurrency("10"))
		pass(35 * time.Minute)
		assert.EqualValues(f, 600, second.Stats().Handled)
	})
}

func TestBadMessagesHoldUpNoHealthyOne(t *testing.T) {
	for name, opts := range map[string][]container.Option{
		"two workers":    {container.Concurrency("2")},
		"fifty":          {container.Concurrency("5-50")},
		"a set prefetch": {container.Concurrency("4"), container.Prefetch(4)},
		"no prefetch":    {container.Concurrency("4"), container.Prefetch(0)},
		"transactions":   {container.Concurrency("4"), container.Transacted(true)},
	} {
		inBubble(t, func(f *fixture) {
			f.fill(61)
			l := f.listen(orders, failing(new(recorder[int]), func(n int) bool { return n < 60 }), opts...)
			assert.NoError(f, l.Ready(), name)
			pass(time.Second)
			assert.EqualValues(f, 1, l.Stats().Handled, name)
			pass(35 * time.Minute) // if the last to finish were bad ones, their 360 retries take a round each
			assert.EqualValues(f, 60, l.Stats().DeadLettered, name)
		})
	}
}

func TestBadMessagesHoldUpNoHealthyOneInTheirBatch(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(61)
		l := f.listen(orders, container.HandleBatch(func(_ context.Context, batch []int) error {
			if batch[0] < 60 {
				return errDown
			}
			return nil
		}), container.Concurrency("2"))
		pass(2 * time.Second)
		assert.EqualValues(f, 1, l.Stats().Handled)
	})
}

func TestTheBreakerNeitherAddsATryNorHurriesOne(t *testing.T) {
	for _, workers := range []int{1, 20} {
		inBubble(t, func(f *fixture) {
			var tries [20]recorder[time.Time]
			f.fill(len(tries))
			l := f.listen(orders, container.Handle(func(_ context.Context, n int) error {
				tries[n].add(time.Now())
				return errDown
			}), container.MaxConcurrentConsumers(workers), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 3, InitialDelay: time.Minute}))
			pass(2 * time.Hour)
			for n := range tries {
				times := tries[n].all()
				require.Len(f, times, 4)
				for i := range 3 {
					assert.GreaterOrEqual(f, times[i+1].Sub(times[i]), time.Minute)
				}
			}
			assert.EqualValues(f, len(tries), l.Stats().DeadLettered)
			assert.Equal(f, container.Running, l.Stats().State, "with nothing left to probe with")
		})
	}
}

func TestWithNoRetriesAnOutageCostsOneMessageARound(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var tries atomic.Int64
		f.fill(500)
		f.listen(orders, container.Handle(func(context.Context, int) error {
			tries.Add(1)
			return errDown
		}), container.Redelivery(jms.RedeliveryPolicy{}))
		pass(time.Minute)
		assert.EqualValues(f, 5+13, tries.Load())
	})
}
