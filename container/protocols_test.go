package container_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func overEach(t *testing.T, protocols []testbroker.Protocol, test func(f *fixture)) {
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(newFixture(t, testbroker.Over(p))) })
		})
	}
}

var withQueues = []testbroker.Protocol{testbroker.OpenWire, testbroker.STOMP, testbroker.AMQP}

func TestOneListenerScalesAndRetriesOverEveryProtocolWithQueues(t *testing.T) {
	overEach(t, withQueues, func(f *fixture) {
		f.fill(101)
		l := f.listen(orders, container.Handle(func(_ context.Context, n int) error {
			if n == 0 {
				return errDown
			}
			time.Sleep(100 * time.Millisecond)
			return nil
		}), container.Concurrency("1-10"))
		pass(time.Second)
		assert.EqualValues(f, 100, l.Stats().Handled)
		pass(time.Minute)
		assert.EqualValues(f, 7, l.Stats().Failed)
		assert.Equal(f, []string{"0"}, f.bodies(jms.DeadLetterQueue))
		assert.Empty(f, f.browse(orders))
	})
}

func TestRequestsAreAnsweredOverEveryProtocolWithQueues(t *testing.T) {
	overEach(t, withQueues, func(f *fixture) {
		f.listen(orders, container.Reply(func(_ context.Context, o Order) (Invoice, error) { return Invoice{o.ID}, nil }))
		invoice, err := template.Request[Invoice](f.Context(), f.tmpl, orders, Order{ID: 7})
		require.NoError(f, err)
		assert.Equal(f, Invoice{7}, invoice)
	})
}

func TestOverMQTTSpentRetriesGoToATopicOrTheErrorHandler(t *testing.T) {
	overEach(t, []testbroker.Protocol{testbroker.MQTT}, func(f *fixture) {
		spent := jms.Topic("spent")
		var givenUp recorder[string]
		l := f.listen(events, failing(new(recorder[int]), func(n int) bool { return n == 1 }), container.Concurrency("4"), container.DeadLetterTo(spent))
		f.listen(spent, failing(new(recorder[int]), func(int) bool { return true }), container.ErrorHandler(func(failure container.Failure) {
			if failure.Final {
				body, _ := failure.Message.Body.Text()
				givenUp.add(body)
			}
		}))
		_, err := template.SendBatch(f.Context(), f.tmpl, events, upTo(100))
		require.NoError(f, err)
		pass(time.Minute)
		assert.EqualValues(f, 99, l.Stats().Handled)
		assert.Equal(f, []string{"1"}, givenUp.all())
	})
}

func TestThePrefetchFollowsNewConcurrencyOverEveryProtocolWithQueues(t *testing.T) {
	overEach(t, withQueues, func(f *fixture) {
		f.fill(200)
		l := f.listen(orders, new(recorder[int]).after(time.Second))
		assert.NoError(f, l.SetConcurrency(1, 100))
		pass(time.Second / 2)
		assert.Equal(f, 100, l.Stats().Active)
	})
}
