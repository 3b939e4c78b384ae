package container_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// deploy starts a container with a factory of its own, which remembers nothing.
func (f *fixture) deploy(from jms.Destination, h container.Handler, opts ...container.Option) listener {
	f.factory = f.broker.Factory(jms.Logger(quiet))
	return f.listen(from, h, opts...)
}

func TestThreeTriesAnHourApartOutlastDeploymentsAndRestarts(t *testing.T) {
	several := container.Concurrency("4")
	for name, c := range map[string]struct {
		from jms.Destination
		opts []container.Option
		send []template.SendOption
	}{
		"in order":   {from: orders},
		"alone":      {from: orders, opts: []container.Option{several}},
		"in a group": {orders, []container.Option{several}, []template.SendOption{template.Group("a")}},
		"transacted": {from: orders, opts: []container.Option{several, container.Transacted(true)}},
		"durable":    {from: events, opts: []container.Option{several, container.Durable("audit"), container.ClientID("billing")}},
	} {
		t.Run(name, func(t *testing.T) {
			overEach(t, withQueues, func(f *fixture) {
				var tries recorder[time.Duration]
				handler, opts := timed(&tries), append(c.opts, threeTriesAnHourApart)
				if _, err := container.New(f.factory, c.from, handler, opts...); err != nil {
					require.ErrorIs(f, err, jms.ErrUnsupported)
					return
				}
				l := f.deploy(c.from, handler, opts...)
				f.send(c.from, 1, c.send...)
				for round := range 8 {
					pass(17 * time.Minute)
					require.NoError(f, l.end())
					if round%2 == 0 {
						f.broker.Restart()
					}
					l = f.deploy(c.from, handler, opts...)
				}
				assert.Equal(f, []time.Duration{0, time.Hour, 2 * time.Hour}, tries.all())
				assert.Len(f, f.broker.Peek(jms.DeadLetterQueue), 1)
			})
		})
	}
}

func TestRetriesWaitAtTheBrokerAndNotInTheListener(t *testing.T) {
	overEach(t, withQueues, func(f *fixture) {
		const messages = 1100 // more than a container would hold
		f.fill(messages)
		l := f.listen(orders, container.Handle(func(ctx context.Context, _ int) error {
			if attempt(ctx) == 1 {
				return container.RetryAfter(time.Hour, errDown)
			}
			return nil
		}), container.Concurrency("20"), container.Breaker(container.BreakerPolicy{}))
		stats := l.Stats()
		assert.EqualValues(f, messages, stats.Failed)
		assert.Zero(f, stats.Active+stats.Waiting+stats.Retrying)
		pass(time.Hour)
		assert.EqualValues(f, messages, l.Stats().Handled)
	})
}

func TestPostponedRetriesKeepNoUntriedMessageOut(t *testing.T) {
	inBubble(t, func(f *fixture) {
		const bad = 1200
		f.fill(bad)
		l := f.listen(orders, failing(new(recorder[int]), func(n int) bool { return n < bad }), container.Concurrency("4"),
			container.Breaker(container.BreakerPolicy{Failures: 5, Probe: time.Second, MaxProbe: time.Second}))
		pass(45 * time.Second)
		require.Equal(f, container.Probing, l.Stats().State)
		assert.LessOrEqual(f, l.Stats().Retrying, 510)
		f.send(orders, bad)
		pass(0)
		assert.EqualValues(f, 1, l.Stats().Handled)
	})
}

func TestAGroupKeepsItsOrderThroughRetriesAtTheBroker(t *testing.T) {
	overEach(t, withQueues, func(f *fixture) {
		const groups, each = 3, 20
		for n := range groups * each {
			f.send(orders, n, template.Group(fmt.Sprint(n%groups)))
		}
		var got [groups]recorder[int]
		var failed [groups * each]bool
		f.listen(orders, container.Handle(func(_ context.Context, n int) error {
			if n%7 == 0 && !failed[n] {
				failed[n] = true
				return container.RetryAfter(time.Duration(n)*time.Microsecond, errDown)
			}
			got[n%groups].add(n / groups)
			return nil
		}), container.Concurrency("4"), container.OptimizeAcknowledge(true))
		pass(time.Minute)
		for group := range got {
			assert.Equal(f, upTo(each), got[group].all())
		}
		assert.Empty(f, f.browse(orders))
	})
}
