package container_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

var threeTriesAnHourApart = container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: time.Hour})

// timed fails every message, and records when, counted from now.
func timed(tries *recorder[time.Duration]) container.Handler {
	start := time.Now()
	return container.Handle(func(context.Context, int) error {
		tries.add(time.Since(start).Truncate(time.Minute))
		return errDown
	})
}

func TestAHandlerCannotSettleItsMessageAway(t *testing.T) {
	for name, c := range map[string]struct {
		handle      func(*container.Delivery) error
		tries, dead int
	}{
		"acknowledges":           {func(d *container.Delivery) error { return d.Message.Acknowledge() }, 1, 0},
		"acknowledges and fails": {func(d *container.Delivery) error { _ = d.Message.Acknowledge(); return errDown }, 7, 1},
		"dead-letters":           {func(d *container.Delivery) error { return d.Message.DeadLetter(errDown) }, 1, 1},
		"asks for retries":       {func(d *container.Delivery) error { return d.Message.Retry(time.Second) }, 7, 1},
		"commits and fails": {func(d *container.Delivery) error {
			if d.Session != nil {
				_ = d.Session.Acknowledge(d.Message)
				_ = d.Session.Commit(context.Background())
			}
			return errDown
		}, 7, 1},
	} {
		inBothModes(t, func(f *fixture, mode container.Option) {
			var seen recorder[*jms.Message]
			f.fill(1)
			l := f.listen(orders, container.HandlerFunc(func(_ context.Context, d *container.Delivery) error {
				seen.add(d.Message)
				return c.handle(d)
			}), mode)
			pass(time.Minute)
			require.Len(f, seen.all(), c.tries, name)
			assert.Len(f, f.browse(jms.DeadLetterQueue), c.dead, name)
			assert.EqualValues(f, c.dead, l.Stats().DeadLettered, name)
			assert.Empty(f, f.browse(orders), name)
			assert.ErrorIs(f, seen.all()[0].DeadLetter(errDown), jms.ErrSettled, name)
		})
	}
}

func TestAFailingListenerDeletesNoDeadLetter(t *testing.T) {
	overEach(t, withQueues, func(f *fixture) {
		f.send(jms.DeadLetterQueue, "not a number")
		f.send(jms.DeadLetterQueue, 1)
		f.send(jms.DeadLetterQueue, 2)
		l := f.listen(jms.DeadLetterQueue, failing(new(recorder[int]), func(n int) bool { return n == 1 }))
		pass(time.Minute)
		require.NoError(f, l.end())
		pass(time.Hour)
		assert.ElementsMatch(f, []string{"not a number", "1"}, f.bodies(jms.DeadLetterQueue))
	})
}

func TestAPersistentMessageThatFailsOnATopicIsKept(t *testing.T) {
	overEach(t, withQueues, func(f *fixture) {
		l := f.listen(events, new(recorder[int]).after(0))
		f.send(events, "not a number")
		pass(0)
		assert.Equal(f, []string{"not a number"}, f.bodies(jms.DeadLetterQueue))
		assert.Zero(f, l.Stats().Dropped)
	})
}

func TestDeadLetterToKeepsAMessagesIdentity(t *testing.T) {
	for _, to := range []jms.Destination{jms.Queue("failed"), jms.VirtualTopic("failed")} {
		inBubble(t, func(f *fixture) {
			var ids recorder[string]
			f.listen(to, container.Handle(func(_ context.Context, m *jms.Message) error {
				ids.add(m.OriginalID())
				return nil
			}))
			sent := f.send(orders, "not a number")
			f.listen(orders, new(recorder[int]).after(0), container.DeadLetterTo(to))
			assert.Equal(f, []string{sent.MessageID}, ids.all())
		})
	}
}

func TestReconnectsKeepTheCountAndTheBackOff(t *testing.T) {
	for _, failover := range []bool{false, true} {
		for _, workers := range []string{"1", "4"} {
			inBothModes(t, func(f *fixture, mode container.Option) {
				var tries recorder[time.Duration]
				f.fill(1)
				f.factory = f.broker.Factory(jms.Reconnect(failover))
				l := f.listen(orders, timed(&tries), threeTriesAnHourApart, container.Concurrency(workers), mode)
				for range 5 {
					pass(25 * time.Minute)
					assert.LessOrEqual(f, l.Stats().Retrying, 1)
					f.broker.DropConnections()
				}
				pass(time.Minute)
				assert.Equal(f, []time.Duration{0, time.Hour, 2 * time.Hour}, tries.all())
				assert.EqualValues(f, 1, l.Stats().DeadLettered)
			})
		}
	}
}

func TestAFailureCountsEvenIfItsConnectionWasLostMeanwhile(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var tries recorder[time.Duration]
		f.fill(1)
		fail := timed(&tries)
		f.listen(orders, container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
			f.broker.DropConnections()
			time.Sleep(time.Second)
			return fail.Handle(ctx, d)
		}), threeTriesAnHourApart)
		pass(5 * time.Hour)
		assert.Equal(f, []time.Duration{0, time.Hour, 2 * time.Hour}, tries.all())
		assert.Len(f, f.browse(jms.DeadLetterQueue), 1)
	})
}

func TestOneGroupsRetryStopsNoOtherUnderASetPrefetch(t *testing.T) {
	byFifties := container.OrderBy(func(n int) string { return string(rune('a' + n/50)) })
	for _, opts := range [][]container.Option{nil, {byFifties}} {
		inBothModes(t, func(f *fixture, mode container.Option) {
			_, err := template.SendBatch(f.Context(), f.tmpl, orders, upTo(50), template.Group("a"))
			require.NoError(f, err)
			f.send(orders, 50, template.Group("b"))
			var got recorder[int]
			f.listen(orders, container.Handle(func(ctx context.Context, n int) error {
				if n == 0 && attempt(ctx) == 1 {
					return container.RetryAfter(time.Hour, errDown)
				}
				got.add(n)
				return nil
			}), append(opts, container.Concurrency("5"), container.Prefetch(10), mode)...)
			assert.Equal(f, []int{50}, got.all())
			pass(time.Hour)
			assert.Equal(f, upTo(50), got.all()[1:])
		})
	}
}

func TestACopiedDeadLetterIsAcknowledgedAtOnce(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(1)
		// No broker moves a message to a topic, so the container sends a copy.
		l := f.listen(orders, container.Handle(func(context.Context, int) error { return container.Permanent(errDown) }),
			container.DeadLetterTo(events), container.OptimizeAcknowledge(true), container.Prefetch(100))
		require.EqualValues(f, 1, l.Stats().DeadLettered)
		f.broker.DropConnections()
		pass(time.Minute)
		assert.EqualValues(f, 1, l.Stats().DeadLettered)
	})
}

func TestThePrefetchIsBoundedInBytesButStarvesNoWorker(t *testing.T) {
	const large = 3 << 20
	for workers, mostHeld := range map[int]int{1: 24, 30: 40} {
		inBubble(t, func(f *fixture) {
			l := f.listen(orders, container.Handle(func(_ context.Context, m *jms.Message) error {
				if data, _ := m.Body.Bytes(); len(data) == large {
					time.Sleep(time.Second)
				}
				return nil
			}), container.MaxConcurrentConsumers(workers))
			f.fill(200)
			pass(0)
			require.Equal(f, 1000, l.Stats().Prefetch)
			body := make([]byte, large)
			for range 40 {
				f.send(orders, body, template.Persistent(false))
				pass(0)
			}
			assert.Equal(f, workers, l.Stats().Active)
			assert.LessOrEqual(f, l.Stats().Active+l.Stats().Waiting, mostHeld)
		})
	}
}

func TestAMessageOverTheFrameLimitIsDeadLetteredWhole(t *testing.T) {
	f := newFixture(t)
	large := strings.Repeat("x", 200_000)
	f.send(orders, large)
	f.send(orders, "small")
	var err error
	f.factory, err = jms.NewConnectionFactory(f.broker.URL()+"?wireFormat.maxFrameSize=100000", jms.Logger(quiet))
	require.NoError(t, err)
	defer f.factory.Close()
	l := f.run(orders, new(recorder[*jms.Message]).after(0))
	f.broker.WaitFor("the small one", func() bool { return l.Stats().Handled == 1 })
	require.NoError(t, l.end())
	dead := f.broker.Receive(jms.DeadLetterQueue)
	text, _ := dead.Body.Text()
	assert.Equal(t, large, text)
	assert.Contains(t, dead.DeadLetterCause(), "too large")
	assert.Zero(t, l.Stats().Recoveries)
}
