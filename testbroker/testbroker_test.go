package testbroker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var in, out, news = jms.Queue("in"), jms.Queue("out"), jms.Topic("news")

var shout = container.Reply(func(_ context.Context, s string) (string, error) { return strings.ToUpper(s), nil })

// bothWays runs a test in parallel on real time, and again in a synctest bubble.
func bothWays(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	t.Run("real time", test)
	t.Run("synctest", func(t *testing.T) { synctest.Test(t, test) })
}

func TestPeekLeavesWhatReceiveTakes(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b := testbroker.Start(t)
		b.Subscribe(news)
		for _, d := range []jms.Destination{in, news} {
			assert.Empty(t, b.Peek(d))
			b.Send(d, 1, template.Property("colour", "red"))
			b.Send(d, 2)
			assert.Equal(t, []int{1, 2}, testbroker.Peek[int](b, d))
			assert.Equal(t, "red", b.Receive(d).Properties["colour"])
			assert.Equal(t, []int{2}, testbroker.Peek[int](b, d))
			assert.Equal(t, 2, testbroker.Receive[int](b, d))
		}
	})
}

func TestAdvanceMovesSchedulesAndExpiry(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b := testbroker.Start(t)
		b.Send(in, "later", template.Delay(24*time.Hour))
		b.Send(out, "perishable", template.TimeToLive(time.Hour))

		b.Advance(23 * time.Hour)
		assert.Empty(t, b.Peek(in))
		assert.Empty(t, b.Peek(out))
		assert.Equal(t, []string{"perishable"}, testbroker.Peek[string](b, jms.DeadLetterQueue))

		b.Advance(time.Hour)
		assert.Equal(t, []string{"later"}, testbroker.Peek[string](b, in))
	})
}

func TestOneAdvancePlaysAChainOfRetries(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b := testbroker.Start(t)
		start, tries := b.Now(), make(chan time.Duration, 10)
		b.Listen(in, container.Handle(func(context.Context, string) error {
			tries <- b.Now().Sub(start).Round(time.Hour)
			return errors.New("not today")
		}), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 3, InitialDelay: time.Hour, Multiplier: 2}))
		b.Send(in, "x")

		b.Advance(7 * time.Hour)

		require.Len(t, tries, 4)
		assert.Equal(t, []time.Duration{0, time.Hour, 3 * time.Hour, 7 * time.Hour}, []time.Duration{<-tries, <-tries, <-tries, <-tries})
		assert.Contains(t, b.WaitForDeadLetter(in).DeadLetterCause(), "not today")
		assert.Empty(t, b.Peek(jms.DeadLetterQueue))
	})
}

func TestSettleWaitsForAWholeChainOfHandlers(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b := testbroker.Start(t)
		tmpl, err := template.New(b.Factory())
		require.NoError(t, err)
		var calls atomic.Int32
		b.Listen(in, container.Handle(func(ctx context.Context, left int) error {
			calls.Add(1)
			if left == 0 {
				return nil
			}
			return tmpl.SendAsync(ctx, in, left-1, nil)
		}), container.OptimizeAcknowledge(true))
		for round := 1; round <= 20; round++ {
			b.Send(in, 9)
			b.Settle()
			require.EqualValues(t, 10*round, calls.Load())
			require.Empty(t, b.Peek(in))
		}
	})
}

func TestWaitUntilHandledCoversEveryQueueWithAConsumer(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b, middle := testbroker.Start(t), jms.Queue("middle")
		b.Subscribe(news)
		b.Listen(in, shout, container.SendTo(middle))
		b.Listen(middle, shout, container.SendTo(jms.Composite(out, news)), container.Concurrency("4"))
		for range 20 {
			b.Send(in, "x")
		}
		b.WaitUntilHandled()
		assert.Len(t, b.Peek(out), 20)
		assert.Len(t, b.Peek(news), 20)
	})
}

func TestBrokersKeepApart(t *testing.T) {
	first, second := testbroker.Start(t), testbroker.Start(t)
	first.Send(in, "x")
	assert.Empty(t, second.Peek(in))
}

func TestPortsOpenOnDemandAndOutliveARestart(t *testing.T) {
	b := testbroker.Start(t)
	addresses := []string{b.URL(), b.URLFor(testbroker.STOMP)}
	b.Restart()
	assert.Equal(t, addresses, []string{b.URL(), b.URLFor(testbroker.STOMP)})
	for _, address := range addresses {
		parsed, err := url.Parse(address)
		require.NoError(t, err)
		assert.True(t, net.ParseIP(parsed.Hostname()).IsLoopback())
		factory, err := jms.NewConnectionFactory(address)
		require.NoError(t, err)
		defer factory.Close()
		tmpl, err := template.New(factory)
		require.NoError(t, err)
		_, err = tmpl.Send(t.Context(), in, parsed.Scheme)
		require.NoError(t, err)
	}
	assert.Equal(t, []string{"tcp", "stomp"}, testbroker.Peek[string](b, in))
}

func TestEveryProtocolSettles(t *testing.T) {
	for _, protocol := range []testbroker.Protocol{testbroker.STOMP, testbroker.MQTT, testbroker.AMQP} {
		t.Run(string(protocol), func(t *testing.T) {
			b := testbroker.Start(t, testbroker.Over(protocol))
			assert.Contains(t, b.Factory().URL(), protocol+"+vm://")
			replies, failed := jms.Topic("replies"), jms.Topic("failed")
			b.Subscribe(replies)
			b.Subscribe(failed)
			b.Listen(news, container.Reply(func(_ context.Context, n int) (int, error) {
				if n < 0 {
					return 0, errors.New("negative")
				}
				return n, nil
			}), container.SendTo(replies), container.DeadLetterTo(failed),
				container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 1, InitialDelay: time.Hour}))
			for n := range 20 {
				b.Send(news, n)
				b.WaitUntilHandled(news)
				require.Len(t, b.Peek(replies), n+1)
			}
			b.Send(news, -1)
			b.Advance(time.Hour)
			assert.Equal(t, []int{-1}, testbroker.Peek[int](b, failed))
		})
	}
}

// observed is a test whose outcome is recorded instead of reported.
type observed struct {
	testing.TB
	log             strings.Builder
	failed, skipped bool
	cleanups        []func()
}

func (o *observed) Cleanup(f func())          { o.cleanups = append(o.cleanups, f) }
func (o *observed) Failed() bool              { return o.failed }
func (o *observed) Fatal(args ...any)         { o.Fatalf("%s", fmt.Sprint(args...)) }
func (o *observed) Log(args ...any)           { fmt.Fprintln(&o.log, args...) }
func (o *observed) Logf(f string, a ...any)   { o.Log(fmt.Sprintf(f, a...)) }
func (o *observed) Errorf(f string, a ...any) { o.failed = true; o.Logf(f, a...) }
func (o *observed) Fatalf(f string, a ...any) { o.Errorf(f, a...); runtime.Goexit() }
func (o *observed) Skipf(f string, a ...any)  { o.skipped = true; o.Logf(f, a...); runtime.Goexit() }

func observe(t *testing.T, test func(testing.TB)) *observed {
	o, done := &observed{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(o)
	}()
	<-done
	for _, cleanup := range slices.Backward(o.cleanups) {
		cleanup()
	}
	return o
}

func TestFailureShowsWhatEachDestinationHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t, func(t testing.TB) {
			b := testbroker.Start(t)
			b.Send(in, map[string]int{"id": 7}, template.Property("colour", "red"))
			b.Send(in, "soon", template.Delay(time.Hour))
			b.Receive(out)
		})
		require.True(t, o.failed)
		for _, want := range []string{"waited 30s for a message on queue://out", "scheduled for later: 1", "queue://in holds 1", `{"id":7}`, "colour:red"} {
			assert.Contains(t, o.log.String(), want)
		}
	})
}

func TestMisuseIsExplained(t *testing.T) {
	for want, test := range map[string]func(*testbroker.Broker){
		"call Subscribe before":           func(b *testbroker.Broker) { b.Peek(news) },
		"queue://in still holds 1":        func(b *testbroker.Broker) { b.Send(in, "x"); b.WaitUntilHandled(in) },
		"a dead letter from queue://in":   func(b *testbroker.Broker) { b.WaitForDeadLetter(in) },
		"invalid selector at position":    func(b *testbroker.Broker) { b.Listen(in, shout, container.Selector("a = = 1")) },
		"the broker is stopped":           func(b *testbroker.Broker) { b.Stop(); b.DropConnections() },
		"time cannot move back":           func(b *testbroker.Broker) { b.Advance(-time.Hour) },
		"1 handlers that have not return": func(b *testbroker.Broker) { stuck(b); b.Advance(time.Hour) },
	} {
		synctest.Test(t, func(t *testing.T) {
			o := observe(t, func(t testing.TB) { test(testbroker.Start(t, testbroker.Timeout(time.Second))) })
			assert.True(t, o.failed, want)
			assert.Contains(t, o.log.String(), want)
		})
	}
}

func stuck(b *testbroker.Broker) {
	b.Listen(in, container.Handle(func(ctx context.Context, _ string) error {
		<-ctx.Done()
		return nil
	}), container.ShutdownTimeout(time.Millisecond))
	b.Send(in, "x")
}

func TestExternalBroker(t *testing.T) {
	outside := testbroker.Start(t)
	t.Setenv(testbroker.ExternalVariable, outside.URL())
	var leftover jms.Destination

	t.Run("runs the same test", func(t *testing.T) {
		b := testbroker.Start(t)
		requests, replies := b.Queue("requests"), b.Queue("replies")
		b.Listen(requests, container.Reply(func(_ context.Context, n int) (int, error) { return -n, nil }), container.SendTo(replies))
		b.Send(requests, "not a number")
		b.Send(requests, 1)
		b.WaitUntilHandled(requests)
		assert.NotEmpty(t, b.WaitForDeadLetter(requests).DeadLetterCause())
		assert.Equal(t, []int{-1}, testbroker.Peek[int](outside, replies))
		leftover = replies
	})
	assert.Empty(t, outside.Peek(leftover))

	for name, call := range map[string]func(*testbroker.Broker){
		"Advance":         func(b *testbroker.Broker) { b.Advance(time.Hour) },
		"Restart":         (*testbroker.Broker).Restart,
		"DropConnections": (*testbroker.Broker).DropConnections,
		"RefuseSends":     func(b *testbroker.Broker) { b.RefuseSends(in) },
	} {
		o := observe(t, func(t testing.TB) { call(testbroker.Start(t)) })
		assert.True(t, o.skipped)
		assert.Contains(t, o.log.String(), name+" needs control of the broker")
	}
}

func BenchmarkStartAndStop(b *testing.B) {
	for name, use := range map[string]func(*testbroker.Broker){
		"idle":        func(*testbroker.Broker) {},
		"one message": func(broker *testbroker.Broker) { broker.Send(in, "x"); broker.Receive(in) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				o := &observed{TB: b}
				use(testbroker.Start(o))
				for _, cleanup := range slices.Backward(o.cleanups) {
					cleanup()
				}
			}
		})
	}
}

func TestAdvanceIsExactForRetriesThatWaitAtTheBroker(t *testing.T) {
	b := testbroker.Start(t, testbroker.LogLevel(slog.LevelError+1))
	queue := b.Queue("orders")
	listener := b.Listen(queue, container.Handle(func(context.Context, string) error { return errors.New("no") }),
		container.Concurrency("5"), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 100, InitialDelay: time.Hour}))
	b.Send(queue, "x")

	for tries := 1; tries <= 50; tries++ {
		b.Settle()
		require.EqualValues(t, tries, listener.Stats().Failed)
		require.Zero(t, listener.Stats().Retrying, "the retry waits at the broker")
		b.Advance(time.Hour)
	}
	b.Advance(49*time.Hour + 59*time.Minute)
	assert.EqualValues(t, 100, listener.Stats().Failed)
	assert.Empty(t, b.Peek(jms.DeadLetterQueue))

	b.Advance(time.Minute)
	assert.Len(t, b.Peek(jms.DeadLetterQueue), 1)
}
