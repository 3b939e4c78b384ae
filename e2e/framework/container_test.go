package framework_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

var (
	errDown    = errors.New("the database is down")
	retryTwice = container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: 10 * time.Millisecond, Delay: 10 * time.Millisecond})
)

func growsAndShrinks(c *client) {
	var got tally
	c.fill(100)
	l := c.listen(c.queue, got.taking(100*time.Millisecond), container.Concurrency("1-10"), container.IdleTimeout(time.Second))
	l.awaitHandled(100)
	c.await("one worker is left", func() bool { return l.Stats().Workers == 1 })
	l.end()
	assert.Equal(c, 10, got.peak)
	got.assertEachOnce(c, 100)
}

func optimizeAcknowledge(c *client) {
	const messages = 2000
	frames := map[bool]uint64{}
	for _, optimized := range []bool{false, true} {
		c.fill(messages)
		stuck, unstick := context.WithCancel(c.Context())
		l := c.listen(c.queue, container.Handle(func(_ context.Context, n int) error {
			time.Sleep(time.Millisecond)
			if n == 3 {
				<-stuck.Done()
			}
			return nil
		}), container.Concurrency("10-10"), container.Prefetch(100), container.OptimizeAcknowledge(optimized))
		l.awaitHandled(messages - 1)
		c.await("the tail is acknowledged", func() bool { return len(c.browse(c.queue)) == 1 })
		assert.Equal(c, []string{"3"}, c.browse(c.queue))
		frames[optimized] = l.Stats().AckFrames
		unstick()
		l.end()
	}
	c.Logf("%d ack frames, and %d optimized", frames[false], frames[true])
	assert.LessOrEqual(c, 10*frames[true], frames[false])
}

// ActiveMQ pages in no more until it hears, however large the prefetch.
func optimizedDrain(c *client) {
	const messages = 2000
	var got tally
	c.fill(messages)
	l := c.listen(c.queue, got.taking(0), container.Prefetch(1000), container.OptimizeAcknowledge(true),
		container.ConsumerOptions(jms.AcknowledgeInterval(time.Hour)))
	l.awaitHandled(messages)
	l.end()
	got.assertEachOnce(c, messages)
}

func prefetchDoesNotCapTheWorkers(c *client) {
	for _, transacted := range []bool{false, true} {
		var got tally
		c.fill(60)
		l := c.listen(c.queue, got.taking(20*time.Millisecond), container.Concurrency("10"), container.Prefetch(1), container.Transacted(transacted))
		l.awaitHandled(60)
		l.end()
		assert.Equal(c, 10, got.peak, "there is a place for each worker")
		got.assertEachOnce(c, 60)
	}
}

// ActiveMQ cannot change the prefetch of a STOMP subscription.
func fixedPrefetchIsReported(c *client) {
	c = newClient(c, c.broker, c.broker.URL("stomp"))
	c.send(c.queue, 0)
	l := c.listen(c.queue, new(tally).taking(0))
	l.awaitHandled(1)
	assert.NoError(c, l.SetConcurrency(1, 10))
	assert.ErrorIs(c, l.SetConcurrency(1, 100), jms.ErrUnsupported)
}

func prefetchZero(c *client) {
	c.fill(5)
	gate, open := context.WithCancel(c.Context())
	defer open()
	l := c.listen(c.queue, container.Handle(func(context.Context, int) error {
		<-gate.Done()
		return nil
	}), container.Concurrency("3"), container.Prefetch(0))
	c.await("three run", func() bool { return l.Stats().Active == 3 })
	assert.Equal(c, "3", c.receive(c.queue).Body.String())
	open()
	l.awaitHandled(4)
}

func deadLetters(c *client) {
	for _, transacted := range []bool{false, true} {
		for _, v := range []any{"garbage", -1, 1} {
			c.send(c.queue, v)
		}
		l := c.listen(c.queue, container.Handle(func(_ context.Context, n int) error {
			if n < 0 {
				panic("negative")
			}
			return nil
		}), retryTwice, container.Transacted(transacted))
		assert.Contains(c, c.receive(jms.DeadLetterQueue).DeadLetterCause(), "cannot decode the text message into int")
		assert.Contains(c, c.receive(jms.DeadLetterQueue).DeadLetterCause(), "panic: negative")
		l.awaitHandled(1)
		l.end()
		assert.EqualValues(c, 1+3, l.Stats().Failed)
		assert.Empty(c, c.browse(c.queue))
	}
}

func transactedSends(c *client) {
	out := newQueue()
	c.fill(50)
	l := c.listen(c.queue, container.Reply(func(ctx context.Context, n int) (int, error) {
		if _, err := c.tmpl.Send(ctx, out, n); err != nil {
			return 0, err
		}
		if n%10 == 0 && container.DeliveryFrom(ctx).Message.DeliveryCount == 1 {
			return 0, errDown
		}
		return n, nil
	}), container.Concurrency("8"), container.Transacted(true), container.SendTo(out), retryTwice)
	l.awaitHandled(50)
	l.end()
	assert.Len(c, c.browse(out), 100)
	assert.Empty(c, c.browse(c.queue))
}

func secondProcessJoins(c *client) {
	for _, transacted := range []bool{false, true} {
		var first, second tally
		opts := []container.Option{container.Concurrency("1-20"), container.Transacted(transacted)}
		c.fill(500)
		a := c.listen(c.queue, first.taking(50*time.Millisecond), opts...)
		a.awaitHandled(125)
		b := newClient(c.TB, c.broker, c.broker.URL("tcp")).listen(c.queue, second.taking(50*time.Millisecond), opts...)
		c.await("all are handled", func() bool { return a.Stats().Handled+b.Stats().Handled == 500 })
		a.end()
		b.end()
		c.Logf("transacted %v: the second handled %d of 500", transacted, second.distinct())
		assert.Equal(c, 20, first.peak)
		assert.GreaterOrEqual(c, second.distinct(), 125)
	}
}

func shutdownUnderLoad(c *client) {
	const rounds, messages = 100, 4000
	var got tally
	c.fill(messages)
	c.browse(newQueue()) // opens the second shared connection, which outlives the containers
	before := goleak.IgnoreCurrent()
	for round := range rounds {
		l := c.listen(c.queue, got.taking(3*time.Millisecond), container.Concurrency("4"),
			container.Transacted(round%3 == 1), container.OptimizeAcknowledge(round%3 == 2))
		c.await("it is busy", func() bool { return l.Stats().Handled > 0 || got.distinct() == messages })
		l.end()
	}
	c.Logf("%d were handled during %d shutdowns", got.distinct(), rounds)
	l := c.listen(c.queue, container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
		assert.Equal(c, 1, d.Message.DeliveryCount, "it was only ever prefetched")
		return got.taking(0).Handle(ctx, d)
	}), container.OptimizeAcknowledge(true))
	c.await("all are handled", func() bool { return got.distinct() == messages })
	l.end()
	goleak.VerifyNone(c, before)
	got.assertEachOnce(c, messages)
}

func outage(c *client) {
	const messages, workers = 5000, 10
	length := 2 * time.Second
	if peer.Long() {
		length = time.Minute
	}
	var down atomic.Bool
	down.Store(true)
	c.fill(messages)
	l := c.listen(c.queue, container.Handle(func(context.Context, int) error {
		if down.Load() {
			return errDown
		}
		return nil
	}), container.MaxConcurrentConsumers(workers))
	l.awaitState(container.Probing)
	time.Sleep(length)
	assert.NoError(c, l.Ready())
	down.Store(false)
	c.await("all are settled", func() bool { return l.Stats().Handled+l.Stats().DeadLettered == messages })
	assert.NoError(c, l.Ready())
	l.end()
	assert.Zero(c, l.Stats().DeadLettered)
}

func standby(c *client) {
	topic := jms.Topic(c.queue.Name())
	opts := []container.Option{container.ClientID("billing"), container.Durable("audit"), container.Concurrency("4")}
	first := c.listen(topic, new(tally).taking(0), opts...)
	first.awaitState(container.Running)
	second := newClient(c.TB, c.broker, c.broker.URL("tcp")).listen(topic, new(tally).taking(0), opts...)
	second.awaitState(container.Standby)
	c.send(topic, 1)
	first.awaitHandled(1)
	first.end()
	c.send(topic, 2)
	second.awaitHandled(1)
	second.end()
	assert.EqualValues(c, 1, second.Stats().Handled)
}

func requests(c *client) {
	c.listen(c.queue, container.Reply(func(_ context.Context, n int) (int, error) { return -n, nil }), container.Concurrency("8"))
	var callers sync.WaitGroup
	for n := range 1000 {
		callers.Go(func() {
			reply, err := template.Request[int](c.Context(), c.tmpl, c.queue, n, template.Persistent(false))
			assert.NoError(c, err)
			assert.Equal(c, -n, reply)
		})
	}
	callers.Wait()
}

func overSTOMP(native *client) {
	c := newClient(native.TB, native.broker, native.broker.URL("stomp"))
	requests(c)
	c.queue = newQueue()
	transactedSends(c)

	c.send(c.queue, "garbage")
	c.listen(c.queue, new(tally).taking(0))
	assert.Equal(c, "garbage", c.receive(jms.DeadLetterQueue).Body.String())
}

func overMQTT(native *client) {
	c := newClient(native.TB, native.broker, native.broker.URL("mqtt"))
	readings, spent := jms.Topic("readings"), jms.Topic("spent")
	var got, failed tally
	handle := got.taking(0)
	l := c.listen(readings, container.Handle(func(ctx context.Context, n int) error {
		if n == 0 {
			return errDown
		}
		return handle.Handle(ctx, container.DeliveryFrom(ctx))
	}), container.Concurrency("4"), container.DeadLetterTo(spent), retryTwice)
	undertaker := c.listen(spent, failed.taking(0), container.ErrorHandler(func(f container.Failure) { c.Error(f.Err) }))
	l.awaitState(container.Running)
	undertaker.awaitState(container.Running)
	_, err := template.SendBatch(c.Context(), c.tmpl, readings, upTo(50))
	require.NoError(c, err)
	l.awaitHandled(49)
	undertaker.awaitHandled(1)
	undertaker.end()
	assert.Equal(c, map[int]int{0: 1}, failed.times)
}

// brokerCrash covers both layers that can own recovery: the container for a
// plain URL, and the connection for a failover: URL.
func brokerCrash(plain *client) {
	failover := newClient(plain.TB, plain.broker, "failover:("+plain.broker.URL("tcp")+")?maxReconnectDelay=200")
	var got [2]tally
	var listeners [2]listener
	clients := [2]*client{plain, failover}
	for _, c := range clients {
		c.fill(200)
	}
	for i, c := range clients {
		listeners[i] = c.listen(c.queue, got[i].taking(20*time.Millisecond), container.Concurrency("4"),
			container.Transacted(c == failover), container.Recovery(container.RecoveryPolicy{MaxDelay: 200 * time.Millisecond}))
		listeners[i].awaitHandled(10)
	}
	plain.broker.Kill()
	for _, l := range listeners {
		l.awaitState(container.Recovering)
		assert.Error(plain, l.Ready())
	}
	plain.broker.Start()
	for i, c := range clients {
		c.await("all are handled", func() bool { return got[i].distinct() == 200 && len(c.browse(c.queue)) == 0 })
		assert.NoError(c, listeners[i].Ready())
		assert.Zero(c, listeners[i].Stats().DeadLettered)
	}
}

// ActiveMQ puts what a consumer gives back behind what an earlier one gave back.
func groupsKeepTheirOrderThroughTwoStops(c *client) {
	const count, groups = 60, 10
	for n := range count {
		c.send(c.queue, n, template.Group(fmt.Sprint(n%groups)))
	}
	handled := make(chan int, 2*count)
	handler := container.Handle(func(_ context.Context, n int) error {
		handled <- n
		return nil
	})
	for _, prefetch := range [][]container.Option{{container.Prefetch(count)}, nil} {
		l := c.listen(c.queue, handler, append(prefetch, container.Concurrency("2"), container.RateLimit(1, time.Hour))...)
		l.awaitHandled(1)
		c.await("it holds the rest", func() bool { return len(handled)+l.Stats().Waiting == count })
		l.end()
	}
	c.listen(c.queue, handler, container.Concurrency("2")).awaitHandled(count - 2)
	var seen [groups]int
	for range count {
		n := <-handled
		require.Equal(c, seen[n%groups], n/groups, "in group %d", n%groups)
		seen[n%groups]++
	}
}
