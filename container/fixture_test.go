package container_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

var (
	orders  = jms.Queue("orders")
	shipped = jms.Queue("shipped")
	events  = jms.Topic("events")
	errDown = errors.New("the database is down")
	quiet   = slog.New(slog.DiscardHandler)
)

// fixture is a real broker in a synctest bubble, where time passes only while
// everything is blocked. So a sleep costs nothing, timings are exact, and a
// goroutine that is left behind fails the test.
type fixture struct {
	*testing.T
	broker  *testbroker.Broker
	factory *jms.ConnectionFactory
	tmpl    *template.Template
}

func inBubble(t *testing.T, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(newFixture(t)) })
}

func newFixture(t *testing.T, opts ...testbroker.Option) *fixture {
	f := &fixture{T: t, broker: testbroker.Start(t, opts...)}
	f.factory = f.broker.Factory()
	var err error
	f.tmpl, err = template.New(f.factory)
	require.NoError(t, err)
	return f
}

// pass lets d go by, and then waits until nothing more can happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func upTo(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return values
}

func (f *fixture) send(to jms.Destination, v any, opts ...template.SendOption) jms.SendResult {
	f.Helper()
	sent, err := f.tmpl.Send(f.Context(), to, v, opts...)
	require.NoError(f, err)
	return sent
}

// fill sends the numbers below n to orders.
func (f *fixture) fill(n int) {
	f.Helper()
	_, err := template.SendBatch(f.Context(), f.tmpl, orders, upTo(n))
	require.NoError(f, err)
}

func (f *fixture) browse(queue jms.Destination) (messages []*jms.Message) {
	f.Helper()
	for m, err := range template.Browse[*jms.Message](f.Context(), f.tmpl, queue) {
		require.NoError(f, err)
		messages = append(messages, m)
	}
	return messages
}

func (f *fixture) bodies(queue jms.Destination) (bodies []string) {
	f.Helper()
	for _, m := range f.browse(queue) {
		bodies = append(bodies, m.Body.String())
	}
	return bodies
}

func (f *fixture) receive(queue jms.Destination) *jms.Message {
	f.Helper()
	m, err := template.Receive[*jms.Message](f.Context(), f.tmpl, queue, template.NoWait())
	require.NoError(f, err)
	return m
}

type listener struct {
	*container.Container
	// end ends Run's context, and returns what Run did.
	end func() error
}

func (f *fixture) run(from jms.Destination, h container.Handler, opts ...container.Option) listener {
	f.Helper()
	c, err := container.New(f.factory, from, h, append([]container.Option{container.Logger(quiet)}, opts...)...)
	require.NoError(f, err)
	ctx, cancel := context.WithCancel(f.Context())
	result := make(chan error, 1)
	go func() { result <- c.Run(ctx) }()
	return listener{c, sync.OnceValue(func() error {
		cancel()
		return <-result
	})}
}

// listen runs a container until the test ends, and returns once it can do no more.
func (f *fixture) listen(from jms.Destination, h container.Handler, opts ...container.Option) listener {
	f.Helper()
	l := f.run(from, h, opts...)
	f.Cleanup(func() { assert.NoError(f, l.end()) })
	synctest.Wait()
	return l
}

// recorder is a list that handlers may append to.
type recorder[T any] struct {
	mu     sync.Mutex
	values []T
}

func (r *recorder[T]) add(v T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.values = append(r.values, v)
}

func (r *recorder[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.values)
}

// after returns a handler that takes d, and then records its value.
func (r *recorder[T]) after(d time.Duration) container.Handler {
	return container.Handle(func(_ context.Context, v T) error {
		time.Sleep(d)
		r.add(v)
		return nil
	})
}

func attempt(ctx context.Context) int { return container.DeliveryFrom(ctx).Message.DeliveryCount }

// inBothModes runs a test with plain acknowledgement and with transactions.
func inBothModes(t *testing.T, test func(f *fixture, mode container.Option)) {
	for name, transacted := range map[string]bool{"acknowledged": false, "transacted": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f *fixture) { test(f, container.Transacted(transacted)) })
		})
	}
}
