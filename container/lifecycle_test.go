package container_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

func TestShutdownLetsHandlersFinishAndGivesBackTheRest(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		f.fill(10)
		l := f.listen(orders, container.Reply(func(ctx context.Context, n int) (int, error) {
			time.Sleep(10 * time.Second)
			return n, ctx.Err()
		}), container.Concurrency("3"), container.Prefetch(100), container.OptimizeAcknowledge(true), container.SendTo(shipped), mode)
		require.NoError(f, l.end())

		assert.ElementsMatch(f, []string{"0", "1", "2"}, f.bodies(shipped))
		assert.Len(f, f.browse(orders), 7)
		for range 7 {
			assert.Equal(f, 1, f.receive(orders).DeliveryCount)
		}
		assert.Equal(f, container.NotRunning, l.Stats().State)
	})
}

func TestMessagesThatWaitedBehindARetryComeBackUncounted(t *testing.T) {
	inBubble(t, func(f *fixture) {
		for n := range 3 {
			f.send(orders, n, template.Group("a"))
		}
		l := f.listen(orders, failing(new(recorder[int]), func(int) bool { return true }), container.Concurrency("4"))
		require.NoError(f, l.end())
		pass(time.Second)
		for _, count := range []int{2, 1, 1} {
			assert.Equal(f, count, f.receive(orders).DeliveryCount)
		}
	})
}

func TestHandlersAreCancelledOnlyAtTheShutdownTimeout(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		ignore := make(chan struct{})
		defer close(ignore)
		f.fill(2)
		var cancelledAfter atomic.Int64
		start := time.Now()
		l := f.run(orders, container.Handle(func(ctx context.Context, n int) error {
			if n == 1 {
				<-ignore
			}
			<-ctx.Done()
			cancelledAfter.Store(int64(time.Since(start)))
			return ctx.Err()
		}), container.Concurrency("2"), container.ShutdownTimeout(7*time.Second), container.Redelivery(jms.RedeliveryPolicy{}), mode)
		pass(0)
		assert.ErrorIs(f, l.end(), container.ErrShutdownTimeout)
		assert.EqualValues(f, 7*time.Second, cancelledAfter.Load())
		assert.Equal(f, []string{"0", "1"}, f.bodies(orders))
	})
}

// This runs on real time, so that each shutdown meets the workers somewhere else.
func TestShutdownUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	const rounds, perRound = 100, 60
	f := newFixture(t)
	f.fill(1) // opens the shared connection, which outlives the containers
	before := goleak.IgnoreCurrent()
	var got recorder[int]
	sent := 1
	for round := range rounds + 1 {
		goal := len(got.all()) + 1 + round%20
		if round == rounds {
			goal = sent
		} else {
			for end := sent + perRound - (sent - len(got.all())); sent < end; sent++ {
				require.NoError(t, f.tmpl.SendAsync(t.Context(), orders, sent, nil))
			}
		}
		busy := make(chan struct{})
		reached := sync.OnceFunc(func() { close(busy) })
		l := f.run(orders, container.Handle(func(ctx context.Context, n int) error {
			got.add(n)
			if len(got.all()) >= goal {
				reached()
			}
			return ctx.Err()
		}), container.Concurrency("8"), container.Transacted(round%3 == 1), container.OptimizeAcknowledge(round%3 == 2))
		if goal > len(got.all()) {
			<-busy
		}
		require.NoError(t, l.end())
	}
	require.NoError(t, f.tmpl.Flush(t.Context()))
	goleak.VerifyNone(t, before)
	assert.Len(t, got.all(), sent)
	assert.Subset(t, got.all(), upTo(sent))
	assert.Empty(t, f.browse(orders))
}

func TestPauseKeepsTheSubscriptionAndStopGivesItUp(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var got recorder[string]
		l := f.listen(events, got.after(0), container.AutoStart(false))
		step := func(state container.State) {
			pass(0)
			assert.Equal(f, state, l.Stats().State)
			assert.NoError(f, l.Ready())
			f.send(events, state.String())
			pass(0)
		}
		step(container.Stopped)
		l.Start()
		step(container.Running)
		l.Pause()
		step(container.Paused)
		assert.Equal(f, []string{"running"}, got.all())
		l.Resume()
		step(container.Running)
		require.NoError(f, l.Stop(f.Context()))
		step(container.Stopped)
		l.Start()
		step(container.Running)
		assert.Equal(f, []string{"running", "paused", "running", "running"}, got.all())
	})
}

func TestWhatATopicCannotTakeBackIsCounted(t *testing.T) {
	inBubble(t, func(f *fixture) {
		l := f.listen(events, new(recorder[int]).after(time.Second), container.Prefetch(10))
		_, err := template.SendBatch(f.Context(), f.tmpl, events, upTo(5))
		require.NoError(f, err)
		pass(0)
		require.NoError(f, l.end())
		assert.EqualValues(f, 1, l.Stats().Handled)
		assert.EqualValues(f, 4, l.Stats().Dropped)
	})
}

func TestFailoverKeepsOrderAndLosesNothing(t *testing.T) {
	for _, from := range []jms.Destination{orders, events} {
		inBothModes(t, func(f *fixture, mode container.Option) {
			var got recorder[int]
			f.factory = f.broker.Factory(jms.Reconnect(true))
			l := f.listen(from, got.after(time.Second), container.Concurrency("4"), mode)
			_, err := template.SendBatch(f.Context(), f.tmpl, from, upTo(5), template.Group("a"))
			require.NoError(f, err)
			pass(1500 * time.Millisecond)
			f.broker.DropConnections()
			pass(time.Minute)
			assert.Equal(f, upTo(5), slices.Compact(got.all()))
			assert.LessOrEqual(f, len(got.all()), 6, "only the one that was running may repeat")
			assert.NoError(f, l.Ready())
			assert.Zero(f, l.Stats().Recoveries, "the connection recovered, so the container did not")
			assert.Zero(f, l.Stats().DeadLettered)
		})
	}
}

func TestRunIsOneAtATimeButCanBeRepeated(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var got recorder[int]
		l := f.listen(orders, got.after(0))
		assert.ErrorContains(f, l.Run(f.Context()), "already running")
		require.NoError(f, l.end())
		assert.ErrorContains(f, l.Ready(), "not running")

		f.fill(2)
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		assert.NoError(f, l.Run(ctx))
		assert.Equal(f, upTo(2), got.all())
	})
}

func TestALostConnectionIsRebuiltAndReported(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var got recorder[int]
		var failures recorder[container.Failure]
		f.fill(3)
		l := f.listen(orders, got.after(time.Second), mode, container.ErrorHandler(failures.add),
			container.Recovery(container.RecoveryPolicy{InitialDelay: 4 * time.Second}))
		f.broker.DropConnections()
		pass(2 * time.Second)
		assert.ErrorIs(f, l.Ready(), jms.ErrConnectionLost)
		assert.NotEmpty(f, failures.all())

		pass(10 * time.Second)
		assert.NoError(f, l.Ready())
		assert.Equal(f, []int{0, 0, 1, 2}, got.all(), "the first could not be acknowledged")
		assert.EqualValues(f, 1, l.Stats().Recoveries)
		assert.Empty(f, f.browse(orders))
	})
}

func TestRecoveryEndsWhenItIsSpentOrHopeless(t *testing.T) {
	for want, breakIt := range map[string]func(*fixture, *atomic.Bool){
		"gave up after 3 attempts": func(f *fixture, fail *atomic.Bool) { fail.Store(true); f.broker.DropConnections() },
		"closed":                   func(f *fixture, _ *atomic.Bool) { assert.NoError(f, f.factory.Close()) },
	} {
		inBubble(t, func(f *fixture) {
			var fail atomic.Bool
			f.factory = f.broker.Factory(jms.CredentialsFunc(func(context.Context) (string, string, error) {
				if fail.Load() {
					return "", "", errors.New("the vault is away")
				}
				return "", "", nil
			}))
			l := f.run(orders, new(recorder[int]).after(0), container.Recovery(container.RecoveryPolicy{MaxAttempts: 3}))
			pass(0)
			breakIt(f, &fail)
			pass(time.Minute)
			assert.ErrorContains(f, l.end(), want)
		})
	}
}

func TestRunFailsAtOnceOnAMistake(t *testing.T) {
	inBubble(t, func(f *fixture) {
		h := new(recorder[int]).after(0)
		l := f.run(orders, h, container.Selector("price >"))
		pass(0)
		assert.ErrorIs(f, l.end(), jms.ErrInvalidSelector)

		var err error
		f.factory, err = jms.NewConnectionFactory("vm://nobody-listens")
		require.NoError(f, err)
		defer f.factory.Close()
		l = f.run(orders, h)
		pass(0)
		assert.ErrorIs(f, l.end(), jms.ErrUnreachable)
	})
}

func TestASecondDurableInstanceStandsBy(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var active, sibling, standby recorder[int]
		f.factory = f.broker.Factory(jms.ClientID("billing"))
		reply := container.Reply(func(_ context.Context, n int) (int, error) { active.add(n); return n, nil })
		first := f.listen(events, reply, container.Durable("audit"), container.SendTo(shipped))
		same := f.listen(events, sibling.after(0), container.Durable("mail"))
		plain := f.listen(orders, new(recorder[int]).after(0))
		f.factory = f.broker.Factory(jms.ClientID("billing"))
		second := f.listen(events, standby.after(0), container.Durable("audit"))
		f.send(events, 1)
		pass(time.Minute)
		status, report := probe(same.Container, plain.Container, second.Container)
		assert.Equal(f, 200, status)
		assert.Equal(f, "topic://events: running\nqueue://orders: running\ntopic://events: standby\n", report)
		assert.Equal(f, []string{"1"}, f.bodies(shipped), "replies go on a connection with no client id")

		require.NoError(f, errors.Join(first.end(), same.end()))
		f.send(events, 2)
		pass(time.Minute)
		assert.Equal(f, []int{1}, active.all())
		assert.Equal(f, []int{1}, sibling.all())
		assert.Equal(f, []int{2}, standby.all())
	})
}

func TestAHandlerMayOutliveItsContainer(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		for n := range 2 {
			f.send(orders, n, template.Group("a"))
		}
		l := f.run(orders, new(recorder[int]).after(time.Hour), container.Concurrency("2"), mode)
		pass(0)
		assert.ErrorIs(f, l.end(), container.ErrShutdownTimeout)
		pass(time.Hour)
		assert.Equal(f, []string{"0", "1"}, f.bodies(orders))
	})
}

func TestASlowTopicSubscriberKeepsABurstThatTheBrokerWouldTrim(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var got recorder[int]
		f.listen(events, got.after(time.Second), container.ConsumerOptions(jms.PendingLimit(10)))
		_, err := template.SendBatch(f.Context(), f.tmpl, events, upTo(100))
		require.NoError(f, err)
		pass(100 * time.Second)
		assert.Equal(f, upTo(100), got.all())
	})
}

// stallable is a socket to the broker whose answers can be held up.
type stallable struct {
	net.Conn
	stalled *atomic.Bool
	resume  <-chan struct{}
}

func (s stallable) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.stalled.Load() {
		<-s.resume
	}
	return n, err
}

func TestRetiringAWorkerDoesNotWaitForAStalledBroker(t *testing.T) {
	f := newFixture(t)
	var stalled atomic.Bool
	resume := make(chan struct{})
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer relay.Close()
	address := strings.TrimPrefix(f.broker.URL(), "tcp://")
	go func() {
		client, err := relay.Accept()
		if !assert.NoError(t, err) {
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", address)
		if !assert.NoError(t, err) {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, stallable{server, &stalled, resume}) }()
		_, _ = io.Copy(server, client)
	}()
	f.factory, err = jms.NewConnectionFactory("tcp://"+relay.Addr().String(), jms.CloseTimeout(time.Hour))
	require.NoError(t, err)
	defer f.factory.Close()

	var both sync.WaitGroup
	both.Add(2)
	f.fill(2)
	l := f.run(orders, container.Reply(func(_ context.Context, n int) (int, error) {
		both.Done()
		both.Wait()
		return n, nil
	}), container.Concurrency("2-2"), container.Transacted(true), container.SendTo(shipped))
	f.broker.WaitFor("both workers to have sent", func() bool { return l.Stats().Handled == 2 })

	stalled.Store(true)
	resized := make(chan error, 1)
	go func() { resized <- l.SetConcurrency(1, 1) }()
	select {
	case err := <-resized:
		assert.NoError(t, err)
	case <-time.After(10 * time.Second):
		t.Error("the container is locked until the broker answers")
	}
	close(resume)
	assert.NoError(t, l.end())
}
