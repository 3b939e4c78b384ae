package drivers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/tests/conformance"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// app is a program with a template, and a queue of its own.
type app struct {
	*testing.T
	ctx   context.Context
	tmpl  *template.Template
	queue jms.Destination
	// deadLetters is where a listener's dead letters go on this broker.
	deadLetters jms.Destination
}

// runFramework tries the template and the container on a broker. A case whose
// needs the broker lacks is skipped only if the call that needs them is refused.
func runFramework(t *testing.T, target conformance.Target) {
	for name, run := range map[string]func(app){
		"AListenerScalesAndHandlesEachOnce": listenerScales,
		"AFailureIsRetriedThenDeadLettered": failureIsRetried,
		"AWaitingRetryHoldsUpNoOther":       retryHoldsUpNoOther,
		"ARequestIsAnswered":                requestIsAnswered,
		"AStoppedListenerLeavesTheRest":     stoppedListenerLeavesTheRest,
		"ATransactedListenerSendsOnce":      transactedListenerSendsOnce,
		"AGroupKeepsItsOrder":               groupKeepsItsOrder,
		"ABatchFills":                       batchFills,
	} {
		t.Run(name, func(t *testing.T) {
			a := app{T: t, ctx: patient(t), tmpl: newTemplate(t, target.URL), queue: jms.Queue("app" + rand.Text()), deadLetters: jms.DeadLetterQueue}
			_, err := a.tmpl.Factory().Connect(a.ctx) // so that the factory knows its broker
			require.NoError(t, err)
			if a.tmpl.Factory().Capabilities().Has(jms.DeadLetters) {
				a.deadLetters = cmp.Or(target.DeadLetters, a.deadLetters)
			}
			run(a)
		})
	}
}

func (a app) check(err error) {
	a.Helper()
	if errors.Is(err, jms.ErrUnsupported) {
		a.Skip(err)
	}
	require.NoError(a, err)
}

func (a app) send(v any, opts ...template.SendOption) {
	a.Helper()
	_, err := a.tmpl.Send(a.ctx, a.queue, v, opts...)
	a.check(err)
}

func (a app) sendNumbers(count int) (numbers []int) {
	for n := range count {
		a.send(n)
		numbers = append(numbers, n)
	}
	return numbers
}

// listen returns a function that stops the listener and waits for it.
func (a app) listen(handler container.Handler, opts ...container.Option) (stop func()) {
	a.Helper()
	listener, err := container.New(a.tmpl.Factory(), a.queue, handler, append(opts, container.Logger(slog.New(slog.DiscardHandler)))...)
	a.check(err)
	ctx, cancel := context.WithCancel(a.ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		assert.NoError(a, listener.Run(ctx))
	}()
	stop = func() {
		cancel()
		<-ended
	}
	a.Cleanup(stop)
	return stop
}

// expectEmpty sends a marker, which has to be what comes next.
func (a app) expectEmpty(queue jms.Destination) {
	a.Helper()
	_, err := a.tmpl.Send(a.ctx, queue, -1)
	require.NoError(a, err)
	require.Equal(a, -1, receive[int](a, queue))
}

func receive[T any](a app, from jms.Destination) T {
	a.Helper()
	v, err := template.Receive[T](a.ctx, a.tmpl, from)
	require.NoError(a, err)
	return v
}

func take[T any](a app, from <-chan T, count int) (values []T) {
	a.Helper()
	for len(values) < count {
		select {
		case v := <-from:
			values = append(values, v)
		case <-a.ctx.Done():
			a.Fatalf("only %d of %d came", len(values), count)
		}
	}
	return values
}

func into[T any](handled chan<- T) container.Handler {
	return container.Handle(func(_ context.Context, v T) error {
		handled <- v
		return nil
	})
}

func listenerScales(a app) {
	const workers = 5
	sent, handled := a.sendNumbers(60), make(chan int, 120)
	var begun atomic.Int32
	allBusy := make(chan struct{})
	stop := a.listen(container.Handle(func(_ context.Context, n int) error {
		if begun.Add(1) == workers {
			close(allBusy)
		}
		select {
		case <-allBusy:
			handled <- n
		case <-a.ctx.Done():
		}
		return nil
	}), container.Concurrency(fmt.Sprint("1-", workers)), container.Prefetch(1), container.OptimizeAcknowledge(true))
	require.ElementsMatch(a, sent, take(a, handled, len(sent)))
	stop()
	require.Empty(a, handled)
	a.expectEmpty(a.queue)
}

func failureIsRetried(a app) {
	counts := make(chan int, 10)
	stop := a.listen(container.HandlerFunc(func(_ context.Context, d *container.Delivery) error {
		counts <- d.Message.DeliveryCount
		return errors.New("out of stock")
	}), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: time.Millisecond}))
	a.send(a.queue.Name())
	require.Equal(a, []int{1, 2, 3}, take(a, counts, 3))
	dead := receive[*jms.Message](a, a.deadLetters)
	for dead.Body.String() != a.queue.Name() { // another run's
		dead = receive[*jms.Message](a, a.deadLetters)
	}
	if can := a.tmpl.Factory().Capabilities(); can.Has(jms.DeadLetterCauses) || !can.Has(jms.DeadLetters) {
		require.Contains(a, dead.DeadLetterCause(), "out of stock")
	}
	stop()
	a.expectEmpty(a.queue)
}

func retryHoldsUpNoOther(a app) {
	sent, handled := a.sendNumbers(30), make(chan int, 60)
	var cured atomic.Bool
	stop := a.listen(container.Handle(func(_ context.Context, n int) error {
		if n == 0 && !cured.Load() {
			return container.RetryAfter(50*time.Millisecond, errors.New("not yet"))
		}
		handled <- n
		return nil
	}), container.Concurrency("2"), container.Prefetch(5), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 10000}))
	require.ElementsMatch(a, sent[1:], take(a, handled, len(sent)-1))
	cured.Store(true)
	require.Equal(a, sent[:1], take(a, handled, 1))
	stop()
	a.expectEmpty(a.queue)
}

func requestIsAnswered(a app) {
	a.listen(container.Reply(func(_ context.Context, n int) (int, error) {
		if n == 0 {
			return 0, container.Permanent(errors.New("nothing to double"))
		}
		return 2 * n, nil
	}), container.DeadLetterTo(jms.Queue(a.queue.Name()+"-failed")))
	for n := 1; n <= 3; n++ {
		answer, err := template.Request[int](a.ctx, a.tmpl, a.queue, n)
		a.check(err)
		require.Equal(a, 2*n, answer)
	}
	_, err := template.Request[int](a.ctx, a.tmpl, a.queue, 0)
	require.ErrorAs(a, err, new(*template.ResponderError))
}

func stoppedListenerLeavesTheRest(a app) {
	sent, handled := a.sendNumbers(20), make(chan int, 40)
	stop := a.listen(into(handled), container.RateLimit(1, time.Hour))
	got := take(a, handled, 1)
	stop()
	for len(got) < len(sent) {
		got = append(got, receive[int](a, a.queue))
	}
	require.ElementsMatch(a, sent, got)
	a.expectEmpty(a.queue)
}

func transactedListenerSendsOnce(a app) {
	onward := jms.Queue(a.queue.Name() + "-onward")
	stop := a.listen(container.Handle(func(ctx context.Context, m *jms.Message) error {
		if _, err := a.tmpl.Send(ctx, onward, m); err != nil || m.DeliveryCount > 1 {
			return err
		}
		return errors.New("the first try fails after its send")
	}), container.Transacted(true), container.Concurrency("3"), container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 1, InitialDelay: time.Millisecond}))
	sent := a.sendNumbers(4)
	var got []int
	for range sent {
		got = append(got, receive[int](a, onward))
	}
	stop()
	require.ElementsMatch(a, sent, got)
	a.expectEmpty(onward)
	a.expectEmpty(a.queue)
}

func groupKeepsItsOrder(a app) {
	const groups, each = 3, 10
	handled := make(chan [2]int, 2*groups*each)
	for n := range groups * each {
		a.send([2]int{n % groups, n / groups}, template.Group(fmt.Sprint(n%groups)))
	}
	a.listen(into(handled), container.Concurrency("4"))
	var next [groups]int
	for _, m := range take(a, handled, groups*each) {
		require.Equal(a, next[m[0]], m[1], "in group %d", m[0])
		next[m[0]]++
	}
}

func batchFills(a app) {
	sent, batches := a.sendNumbers(20), make(chan []int, 20)
	stop := a.listen(container.HandleBatch(func(_ context.Context, batch []int) error {
		batches <- batch
		return nil
	}), container.BatchSize(10), container.BatchWait(time.Hour))
	require.Equal(a, [][]int{sent[:10], sent[10:]}, take(a, batches, 2))
	stop()
	a.expectEmpty(a.queue)
}
