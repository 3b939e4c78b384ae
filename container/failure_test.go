package container_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

// failing records each value that it is given, and fails for those that bad picks.
func failing(seen *recorder[int], bad func(n int) bool) container.Handler {
	return container.Handle(func(_ context.Context, n int) error {
		seen.add(n)
		if bad(n) {
			return errDown
		}
		return nil
	})
}

func TestAFailureIsRetriedWithBackOffThenDeadLettered(t *testing.T) {
	for cause, fail := range map[string]func() error{
		errDown.Error():  func() error { return errDown },
		"panic: boom":    func() error { panic("boom") },
		"runtime.Goexit": func() error { runtime.Goexit(); return nil },
	} {
		inBothModes(t, func(f *fixture, mode container.Option) {
			var attempts recorder[string]
			var failures recorder[container.Failure]
			start := time.Now()
			f.send(orders, 1)
			l := f.listen(orders, container.Handle(func(ctx context.Context, _ int) error {
				attempts.add(fmt.Sprint(attempt(ctx), " at ", time.Since(start)))
				return fail()
			}), mode, container.ErrorHandler(failures.add), container.Redelivery(jms.RedeliveryPolicy{
				MaxRedeliveries: 3, InitialDelay: time.Second, Delay: time.Second, Multiplier: 2,
			}))
			pass(10 * time.Second)

			assert.Equal(f, []string{"1 at 0s", "2 at 1s", "3 at 3s", "4 at 7s"}, attempts.all())
			assert.Contains(f, f.receive(jms.DeadLetterQueue).DeadLetterCause(), cause)
			assert.Empty(f, f.browse(orders))
			assert.EqualValues(f, 4, l.Stats().Failed)
			assert.EqualValues(f, 1, l.Stats().DeadLettered)
			require.Len(f, failures.all(), 4)
			assert.Equal(f, 4*time.Second, failures.all()[2].RetryIn)
			assert.True(f, failures.all()[3].Final)
		})
	}
}

func TestARetryAndADeadLetterHaveTheMessageAsItArrived(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var seen recorder[string]
		describe := func(m *jms.Message) string {
			return fmt.Sprint(m.Body.String(), m.Type, m.Properties["changed"])
		}
		spoilt := jms.Queue("spoilt")
		f.send(orders, map[string]any{"card": 7})
		f.listen(orders, container.Handle(func(_ context.Context, m *jms.Message) error {
			seen.add(describe(m))
			entries, _ := m.Body.Map()
			clear(entries)
			m.Body, m.Type = jms.Text("changed"), "changed"
			m.SetProperty("changed", true)
			return errDown
		}), mode, container.DeadLetterTo(spoilt), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 1}))
		seen.add(describe(f.receive(spoilt)))
		assert.Equal(f, slices.Repeat([]string{"map[card:7]<nil>"}, 3), seen.all())
	})
}

func TestAMessageIsNotRetriedPastItsExpiry(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var seen recorder[int]
		f.send(orders, 1, template.TimeToLive(2500*time.Millisecond))
		f.listen(orders, failing(&seen, func(int) bool { return true }))
		pass(time.Minute)
		assert.Len(f, seen.all(), 3)
		assert.Contains(f, f.receive(jms.DeadLetterQueue).DeadLetterCause(), errDown.Error())
	})
}

func TestRetryDelaysFollowTheFactorysClock(t *testing.T) {
	f := newFixture(t)
	tried := make(chan int, 3)
	l := f.run(orders, container.Handle(func(ctx context.Context, _ int) error {
		tried <- attempt(ctx)
		return container.RetryAfter(time.Hour, errDown)
	}))
	f.send(orders, 1)
	<-tried
	f.broker.Advance(150 * time.Minute)
	assert.Len(t, tried, 2)
	assert.NoError(t, l.end())
}

func TestWhatARetryCannotCureIsDeadLetteredAtOnce(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var seen recorder[int]
		for _, v := range []any{"not a number", -1, 1} {
			f.send(orders, v)
		}
		f.listen(orders, container.Handle(func(_ context.Context, n int) error {
			seen.add(n)
			if n < 0 {
				return fmt.Errorf("check: %w", container.Permanent(fmt.Errorf("%d is negative", n)))
			}
			return nil
		}), mode)
		assert.Equal(f, []int{-1, 1}, seen.all())
		undecodable := f.receive(jms.DeadLetterQueue)
		assert.Equal(f, "not a number", undecodable.Body.String())
		assert.Contains(f, undecodable.DeadLetterCause(), "cannot decode the text message into int")
		assert.Contains(f, f.receive(jms.DeadLetterQueue).DeadLetterCause(), "-1 is negative")
	})
}

func TestAMessageWithNoKeyToBeHadIsDeadLettered(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var got recorder[int]
		f.fill(2)
		f.listen(orders, got.after(0), container.Concurrency("2"), container.OrderBy(func(n int) string { return fmt.Sprint(1 / n) }))
		assert.Equal(f, []int{1}, got.all())
		assert.Contains(f, f.receive(jms.DeadLetterQueue).DeadLetterCause(), "divide by zero")
	})
}

func TestARetryKeepsOrderAtConcurrencyOne(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var seen recorder[int]
		f.fill(4)
		f.listen(orders, failing(&seen, func(n int) bool { return n == 1 }), mode)
		pass(time.Minute)
		assert.Equal(f, []int{0, 1, 1, 1, 1, 1, 1, 1, 2, 3}, seen.all())
		assert.Equal(f, []string{"1"}, f.bodies(jms.DeadLetterQueue))
	})
}

func TestRetriesHoldUpNobodyElse(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f.fill(100)
		l := f.listen(orders, container.Handle(func(_ context.Context, n int) error {
			time.Sleep(100 * time.Millisecond)
			if n%5 == 0 {
				return container.RetryAfter(time.Minute, errDown)
			}
			return nil
		}), container.Concurrency("2"), mode)
		pass(5 * time.Second)
		assert.EqualValues(f, 80, l.Stats().Handled)
		assert.EqualValues(f, 20, l.Stats().Failed)
		pass(70 * time.Second)
		assert.Equal(f, container.Running, l.Stats().State, "retries that coincide are not an outage")
		assert.EqualValues(f, 40, l.Stats().Failed)
	})
}

func TestCrashesDoNotUseUpTheRetriesOfPrefetchedMessages(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f = newFixture(f.T, testbroker.Configure(func(c *broker.Config) { // as ActiveMQ, which counts no crashes
			c.Policies = []policy.Destination{{DeadLetter: policy.DeadLetter{MaxCrashes: -1}}}
		}))
		f.fill(3)
		for range 10 {
			conn, err := f.factory.Connect(f.Context())
			require.NoError(f, err)
			session, err := conn.NewSession(jms.ClientAcknowledge)
			require.NoError(f, err)
			_, err = session.NewConsumer(f.Context(), orders)
			require.NoError(f, err)
			pass(0)
			f.broker.DropConnections()
			pass(0)
		}
		var counts recorder[int]
		l := f.listen(orders, container.Handle(func(ctx context.Context, _ int) error {
			counts.add(attempt(ctx))
			if attempt(ctx) == 11 {
				return errDown
			}
			return nil
		}), mode)
		pass(time.Minute)
		assert.Equal(f, []int{11, 12, 11, 12, 11, 12}, counts.all())
		assert.EqualValues(f, 3, l.Stats().Handled)
	})
}

func probe(containers ...*container.Container) (status int, report string) {
	response := httptest.NewRecorder()
	container.Readiness(containers...).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/ready", nil))
	return response.Code, response.Body.String()
}

func TestTheBreakerCanBeTurnedOff(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(50)
		l := f.listen(orders, failing(new(recorder[int]), func(int) bool { return true }),
			container.Concurrency("2"), container.Breaker(container.BreakerPolicy{}))
		pass(6 * time.Second)
		assert.EqualValues(f, 50, l.Stats().DeadLettered)
	})
}

func TestHandlerTimeoutEndsTheContext(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f.send(orders, 1)
		f.listen(orders, container.Handle(func(ctx context.Context, _ int) error {
			<-ctx.Done()
			return ctx.Err()
		}), container.HandlerTimeout(time.Second), container.Redelivery(jms.RedeliveryPolicy{}), mode)
		pass(time.Second)
		assert.Contains(f, f.receive(jms.DeadLetterQueue).DeadLetterCause(), "timed out after 1s")
	})
}

func TestDeadLetterToKeepsEvenWhatTheBrokerWouldDrop(t *testing.T) {
	inBubble(t, func(f *fixture) {
		failed := jms.Queue("events.failed")
		f.listen(events, container.Handle(func(context.Context, string) error {
			return container.Permanent(fmt.Errorf("\xFF%s", strings.Repeat("é", 100_000)))
		}), container.DeadLetterTo(failed), container.ErrorHandler(func(container.Failure) { panic("even this") }))
		f.send(events, "lost?", template.Persistent(false), template.Property("tenant", "a"))
		pass(0)
		m := f.receive(failed)
		assert.Equal(f, "lost?", m.Body.String())
		assert.Equal(f, "a", m.Properties["tenant"])
		assert.Contains(f, m.DeadLetterCause(), "éé")
		assert.Less(f, len(m.DeadLetterCause()), 5000)
	})
}

func TestWhatTheBrokerNeedNotKeepIsCountedAsDropped(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var log strings.Builder
		f.send(orders, "kept")
		f.send(orders, "lost", template.Persistent(false))
		l := f.listen(orders, container.Handle(func(context.Context, string) error { return container.Permanent(errDown) }),
			container.Logger(slog.New(slog.NewTextHandler(&log, nil))))
		assert.Equal(f, []string{"kept"}, f.bodies(jms.DeadLetterQueue))
		assert.EqualValues(f, 2, l.Stats().DeadLettered)
		assert.EqualValues(f, 1, l.Stats().Dropped)
		assert.Equal(f, 1, strings.Count(log.String(), "DeadLetterTo"))
	})
}

func TestADeadLetterOfTheContainersOwnLastsAndCanBeReplayed(t *testing.T) {
	inBubble(t, func(f *fixture) {
		failed := jms.Queue("orders.failed")
		f.factory = f.broker.Factory(jms.TimeToLive(time.Minute))
		f.send(orders, "not a number", template.Priority(7))
		l := f.run(orders, new(recorder[int]).after(0), container.DeadLetterTo(failed))
		pass(time.Hour)
		require.NoError(f, l.end())
		require.Len(f, f.browse(failed), 1)
		assert.Equal(f, orders, f.browse(failed)[0].OriginalDestination)

		conn, err := f.factory.Connect(f.Context())
		require.NoError(f, err)
		_, err = conn.ReplayDeadLetters(f.Context(), failed)
		require.NoError(f, err)
		m := f.receive(orders)
		assert.Equal(f, 7, m.Priority)
		assert.Zero(f, m.OriginalDestination)
	})
}
