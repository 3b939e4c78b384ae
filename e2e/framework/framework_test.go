// Package framework_test runs templates and containers against real ActiveMQ and real Spring.
package framework_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
)

const patience = time.Minute

func TestActiveMQ(t *testing.T) {
	broker := peer.ActiveMQ(t, "tcp", "stomp", "mqtt")
	for _, c := range []struct {
		name string
		test func(*client)
	}{
		{"GrowsAndShrinks", growsAndShrinks},
		{"OptimizeAcknowledge", optimizeAcknowledge},
		{"OptimizedDrain", optimizedDrain},
		{"PrefetchDoesNotCapTheWorkers", prefetchDoesNotCapTheWorkers},
		{"PrefetchZero", prefetchZero},
		{"DeadLetters", deadLetters},
		{"TransactedSends", transactedSends},
		{"RepliesKeepTheirOrder", repliesKeepTheirOrder},
		{"GroupsKeepTheirOrderThroughTwoStops", groupsKeepTheirOrderThroughTwoStops},
		{"SecondProcessJoins", secondProcessJoins},
		{"ShutdownUnderLoad", shutdownUnderLoad},
		{"Outage", outage},
		{"BadMessagesHoldUpNoHealthyOne", badMessagesHoldUpNoHealthyOne},
		{"OneGroupsRetryStopsNoOther", oneGroupsRetryStopsNoOther},
		{"ReconnectsKeepThePolicy", reconnectsKeepThePolicy},
		{"NothingVanishes", nothingVanishes},
		{"PrefetchShrinksForLargeMessages", prefetchShrinksForLargeMessages},
		{"OversizedMessage", oversizedMessage},
		{"Standby", standby},
		{"Requests", requests},
		{"Spring", spring},
		{"STOMP", overSTOMP},
		{"FixedPrefetch", fixedPrefetchIsReported},
		{"MQTT", overMQTT},
		{"BrokerCrash", brokerCrash},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(newClient(t, broker, broker.URL("tcp"))) })
	}
}

// client is one program: a factory, a template and a queue of its own.
type client struct {
	testing.TB
	broker  *peer.Broker
	factory *jms.ConnectionFactory
	tmpl    *template.Template
	queue   jms.Destination
}

var queues atomic.Int32

func newClient(t testing.TB, broker *peer.Broker, url string) *client {
	factory, err := jms.NewConnectionFactory(url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, factory.Close()) })
	tmpl, err := template.New(factory, template.ReceiveTimeout(patience), template.RequestTimeout(patience))
	require.NoError(t, err)
	return &client{t, broker, factory, tmpl, newQueue()}
}

func newQueue() jms.Destination { return jms.Queue(fmt.Sprint("framework.", queues.Add(1))) }

func (c *client) send(to jms.Destination, v any, opts ...template.SendOption) {
	c.Helper()
	_, err := c.tmpl.Send(c.Context(), to, v, opts...)
	require.NoError(c, err)
}

func upTo(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return values
}

// fill queues the numbers below n, in one transaction so that they cost one sync.
func (c *client) fill(n int) {
	c.Helper()
	require.NoError(c, c.tmpl.Transact(c.Context(), func(ctx context.Context) error {
		_, err := template.SendBatch(ctx, c.tmpl, c.queue, upTo(n))
		return err
	}))
}

func (c *client) browse(queue jms.Destination) (bodies []string) {
	c.Helper()
	for body, err := range template.Browse[string](c.Context(), c.tmpl, queue) {
		require.NoError(c, err)
		bodies = append(bodies, body)
	}
	return bodies
}

func (c *client) receive(from jms.Destination) *jms.Message {
	c.Helper()
	m, err := template.Receive[*jms.Message](c.Context(), c.tmpl, from)
	require.NoError(c, err)
	return m
}

func (c *client) await(what string, condition func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(c, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

type listener struct {
	*container.Container
	client *client
	end    func()
}

func (c *client) listen(from jms.Destination, h container.Handler, opts ...container.Option) listener {
	c.Helper()
	l, err := container.New(c.factory, from, h, append(opts, container.Logger(slog.New(slog.DiscardHandler)))...)
	require.NoError(c, err)
	ctx, cancel := context.WithCancel(c.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(c, l.Run(ctx)) })
	end := func() {
		cancel()
		running.Wait()
	}
	c.Cleanup(end)
	return listener{l, c, end}
}

func (l listener) awaitHandled(n int) {
	l.client.Helper()
	l.client.await(fmt.Sprint(n, " are handled"), func() bool { return l.Stats().Handled >= uint64(n) })
}

func (l listener) awaitState(state container.State) {
	l.client.Helper()
	l.client.await("it is "+state.String(), func() bool { return l.Stats().State == state })
}

// tally counts how often each number was handled, and how many at once at most.
type tally struct {
	mu            sync.Mutex
	times         map[int]int
	running, peak int
}

func (t *tally) taking(d time.Duration) container.Handler {
	return container.Handle(func(_ context.Context, n int) error {
		t.mu.Lock()
		t.running++
		t.peak = max(t.peak, t.running)
		t.mu.Unlock()
		time.Sleep(d)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.running--
		if t.times == nil {
			t.times = map[int]int{}
		}
		t.times[n]++
		return nil
	})
}

func (t *tally) distinct() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.times)
}

// assertEachOnce is for after the listeners have ended.
func (t *tally) assertEachOnce(c *client, n int) {
	c.Helper()
	assert.Len(c, t.times, n)
	for value, times := range t.times {
		assert.Equal(c, 1, times, "message %d", value)
	}
	assert.Empty(c, c.browse(c.queue))
}
