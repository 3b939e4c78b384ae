package container_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/mqtt"
)

func factoryFor(t *testing.T, url string) *jms.ConnectionFactory {
	factory, err := jms.NewConnectionFactory(url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, factory.Close()) })
	return factory
}

func TestNewReportsEveryMistakeWithoutConnecting(t *testing.T) {
	_, err := container.New(factoryFor(t, "vm://unused"), events, container.Handle[int](nil),
		container.Name("audit"), container.Concurrency("10-3"), container.MaxConcurrentConsumers(0), container.Durable("d"),
		container.BatchSize(5), container.HandlerTimeout(-time.Second), container.DeadLetterTo(events),
		container.TaskExecutor(container.NewExecutor(0)), container.Breaker(container.BreakerPolicy{Probe: 2, MaxProbe: 1}))
	assert.ErrorIs(t, err, jms.ErrInvalidOption)
	for _, want := range []string{
		"listener audit", "handler is nil", `concurrency "10-3"`, "MaxConcurrentConsumers is 0", "needs a client id",
		"HandleBatch", "HandlerTimeout is negative", "DeadLetterTo", "executor's size", "first probe delay",
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestNewRefusesWhatTheProtocolLacks(t *testing.T) {
	mqtt := factoryFor(t, "mqtt+vm://unused")
	plain := new(recorder[int]).after(0)
	spent := container.DeadLetterTo(jms.Topic("failed"))
	build := func(from jms.Destination, h container.Handler, opts ...container.Option) error {
		_, err := container.New(mqtt, from, h, opts...)
		return err
	}
	assert.NoError(t, build(events, plain, spent))
	assert.NoError(t, build(events, plain, container.ErrorHandler(func(container.Failure) {})))
	for want, err := range map[string]error{
		"DeadLetterTo or an ErrorHandler": build(events, plain),
		"queues":                          build(orders, plain, spent),
		"DeadLetterTo":                    build(events, plain, container.DeadLetterTo(orders)),
		"SendTo":                          build(events, plain, spent, container.SendTo(orders)),
		"transactions":                    build(events, plain, spent, container.Transacted(true)),
		"selectors":                       build(events, plain, spent, container.Selector("a = 1")),
		"prefetch 0":                      build(events, plain, spent, container.Prefetch(0)),
		"routing":                         build(events, container.Route(map[string]container.Handler{"a": plain}), spent),
		"reply-to":                        build(events, container.Reply(func(context.Context, int) (int, error) { return 0, nil }), spent),
	} {
		assert.ErrorIs(t, err, jms.ErrUnsupported, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestDestinationAndFactorySettingsReachTheContainer(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var seen recorder[int]
		f.factory = f.broker.Factory(jms.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 1}))
		f.fill(1)
		l := f.listen(jms.Queue("orders?consumer.prefetchSize=7"), failing(&seen, func(int) bool { return true }), container.ConcurrentConsumers(3))
		pass(time.Second)
		assert.Equal(f, []int{0, 0}, seen.all())
		assert.Equal(f, 7, l.Stats().Prefetch)
		assert.Equal(f, 3, l.Stats().Workers, "the minimum lifts the maximum")
	})
}
