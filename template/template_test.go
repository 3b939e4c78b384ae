package template_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/mqtt"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

var (
	orders, shipped = jms.Queue("orders"), jms.Queue("shipped")
	errNo           = errors.New("no")
)

// fixture is a real broker in a synctest bubble, so waiting costs no time and a
// goroutine that is left behind fails the test.
type fixture struct {
	*testing.T
	broker *testbroker.Broker
	tmpl   *template.Template
}

func inBubble(t *testing.T, test func(ctx context.Context, f *fixture), opts ...template.Option) {
	synctest.Test(t, func(t *testing.T) {
		b := testbroker.Start(t)
		tmpl, err := template.New(b.Factory(), opts...)
		require.NoError(t, err)
		test(t.Context(), &fixture{t, b, tmpl})
	})
}

func (f *fixture) send(ctx context.Context, to jms.Destination, v any, opts ...template.SendOption) {
	f.Helper()
	_, err := f.tmpl.Send(ctx, to, v, opts...)
	require.NoError(f, err)
}

func (f *fixture) bodies(queue jms.Destination, opts ...template.ReceiveOption) (bodies []string) {
	f.Helper()
	for body, err := range template.Browse[string](f.Context(), f.tmpl, queue, opts...) {
		require.NoError(f, err)
		bodies = append(bodies, body)
	}
	return bodies
}

func TestOptionsApplyAfterDefaults(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		sent, err := f.tmpl.Send(ctx, jms.Destination{}, "x", template.Priority(0), template.Property("app", "till"),
			template.Group("g"), template.Persistent(false), template.PostProcess(func(m *jms.Message) error {
				m.Type += "!"
				return nil
			}))
		require.NoError(f, err)
		m, err := template.Receive[*jms.Message](ctx, f.tmpl, jms.Destination{})
		require.NoError(f, err)
		assert.Equal(f, sent.MessageID, m.ID)
		assert.Equal(f, orders, m.Destination)
		assert.Equal(f, 0, m.Priority)
		assert.False(f, m.Persistent)
		assert.Equal(f, time.Hour, m.Expiration.Sub(m.Timestamp))
		assert.Equal(f, "till", m.Properties["app"])
		assert.Equal(f, "order!", m.Type)
		assert.Equal(f, "g", m.GroupID)
	}, template.DefaultDestination(orders),
		template.Defaults(template.Priority(7), template.TimeToLive(time.Hour), template.Type("order"), template.Property("app", "shop")))
}

func TestABadSendNamesItsFaultAndSendsNothing(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		_, err := f.tmpl.Send(ctx, jms.Destination{}, "x")
		assert.ErrorIs(f, err, jms.ErrInvalidDestination)
		_, err = f.tmpl.Send(ctx, orders, "x", template.PostProcess(func(*jms.Message) error { return errNo }))
		assert.ErrorIs(f, err, errNo)
		err = f.tmpl.SendAsync(ctx, orders, make(chan int), func(jms.SendResult, error) { f.Error("called back") })
		assert.ErrorContains(f, err, "cannot encode chan int")
		_, err = template.SendBatch(ctx, f.tmpl, orders, []any{1, func() {}})
		assert.ErrorContains(f, err, "value 1")
		assert.Empty(f, f.bodies(orders))
	})
}

func TestNewRefusesWhatTheProtocolLacks(t *testing.T) {
	mqtt, err := jms.NewConnectionFactory("mqtt+vm://unused")
	require.NoError(t, err)
	defer mqtt.Close()
	for want, opt := range map[string]template.Option{
		"queues":     template.DefaultDestination(orders),
		"properties": template.Defaults(template.Property("a", 1)),
		"delays":     template.Defaults(template.Delay(time.Second)),
	} {
		_, err := template.New(mqtt, opt)
		assert.ErrorIs(t, err, jms.ErrUnsupported)
		assert.ErrorContains(t, err, want)
	}
	tmpl, err := template.New(mqtt)
	require.NoError(t, err)
	_, err = template.Request[string](t.Context(), tmpl, jms.Topic("t"), "x")
	assert.ErrorIs(t, err, jms.ErrUnsupported)
	assert.ErrorIs(t, tmpl.Transact(t.Context(), nil), jms.ErrUnsupported)
}

func TestCallsShareTwoConnections(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		var connections atomic.Int32
		tmpl, err := template.New(f.broker.Factory(jms.CredentialsFunc(func(context.Context) (string, string, error) {
			connections.Add(1)
			return "", "", nil
		})))
		require.NoError(f, err)
		var calls sync.WaitGroup
		for n := range 50 {
			calls.Go(func() {
				assert.NoError(f, tmpl.Transact(ctx, func(ctx context.Context) error {
					_, err := tmpl.Send(ctx, orders, n)
					return err
				}))
				_, err := template.Receive[int](ctx, tmpl, orders)
				assert.NoError(f, err)
			})
		}
		calls.Wait()
		assert.EqualValues(f, 2, connections.Load())

		require.NoError(f, tmpl.Close())
		_, err = tmpl.Send(ctx, orders, 1)
		assert.ErrorIs(f, err, jms.ErrClosed)
	})
}

func TestSendsGoOnAfterALostConnection(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		f.send(ctx, orders, "before")
		f.broker.DropConnections()
		synctest.Wait()
		f.send(ctx, orders, "after")
		assert.Equal(f, []string{"before", "after"}, f.bodies(orders))
	})
}

func TestAsyncSendsCallBackInOrderAndPushBack(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		f.broker.DelaySends(orders, time.Second)
		var confirmed []string
		start := time.Now()
		for n := range 3 {
			require.NoError(f, f.tmpl.SendAsync(ctx, orders, n, func(sent jms.SendResult, err error) {
				assert.NoError(f, err)
				confirmed = append(confirmed, sent.Message.Body.String())
			}))
			assert.Equal(f, n == 2, time.Since(start) > 0, "only the third has to wait")
		}
		require.NoError(f, f.tmpl.Shutdown(ctx))
		assert.Equal(f, []string{"0", "1", "2"}, confirmed)
		_, err := f.tmpl.Send(ctx, orders, 3)
		assert.ErrorIs(f, err, jms.ErrClosed)
	}, template.MaxInFlight(2, 1<<20))
}

func TestABatchSaysWhichSendsFailed(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		results, err := template.SendBatch(ctx, f.tmpl, orders, []string{"a", "b", "not UTF-8: \xFF", "d"})
		assert.ErrorIs(f, err, jms.ErrInvalidMessage)
		assert.ErrorContains(f, err, "2 of 4")
		batch, ok := errors.AsType[*template.BatchError](err)
		require.True(f, ok)
		assert.NoError(f, batch.Errs[1])
		assert.NotEmpty(f, results[1].MessageID)
		assert.Equal(f, []string{"a", "b"}, f.bodies(orders))
	})
}

func TestInterceptorsSeeEverySendOnce(t *testing.T) {
	var trace []string
	named := func(name string) template.Interceptor {
		return func(_ context.Context, out template.Outgoing) func(jms.SendResult, error) {
			out.Message.Type += name
			return func(_ jms.SendResult, err error) { trace = append(trace, fmt.Sprint(name, err == nil)) }
		}
	}
	inBubble(t, func(ctx context.Context, f *fixture) {
		original := jms.NewTextMessage("x")
		f.send(ctx, orders, original)
		require.NoError(f, f.tmpl.SendAsync(ctx, orders, "y", nil))
		require.NoError(f, f.tmpl.Flush(ctx))
		require.Error(f, f.tmpl.SendAsync(ctx, orders, "z", nil, template.Priority(99)))
		assert.Equal(f, []string{"btrue", "atrue", "btrue", "atrue", "bfalse", "afalse"}, trace)
		assert.Equal(f, []string{"x", "y"}, f.bodies(orders, template.Selector("JMSType = 'ab'")))
		assert.Empty(f, original.Type)
	}, template.Intercept(named("a"), named("b")))
}

func TestAnInterceptorDoesNotKeepAFailureFromOnError(t *testing.T) {
	b := testbroker.Start(t)
	b.RefuseSends(orders)
	observed, reported := make(chan error, 1), make(chan error, 1)
	tmpl, err := template.New(b.Factory(jms.OnError(func(err error) { reported <- err })),
		template.Intercept(func(context.Context, template.Outgoing) func(jms.SendResult, error) {
			return func(_ jms.SendResult, err error) { observed <- err }
		}))
	require.NoError(t, err)
	require.NoError(t, tmpl.SendAsync(t.Context(), orders, "x", nil))
	assert.ErrorContains(t, <-observed, "refuse")
	assert.ErrorContains(t, <-reported, "refuse")

	_, err = tmpl.Send(t.Context(), shipped, "x", template.With(framework.Observe(func(jms.SendResult, error) {})))
	assert.ErrorIs(t, err, jms.ErrInvalidOption)
}

func TestReceiveTakesOneMatchingMessage(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		for n := range 3 {
			f.send(ctx, orders, n, template.Property("n", n))
		}
		n, err := template.Receive[int](ctx, f.tmpl, orders, template.Selector("n > 0"))
		require.NoError(f, err)
		assert.Equal(f, 1, n)
		assert.Equal(f, []string{"0", "2"}, f.bodies(orders))
	})
}

func TestReceiveGivesUp(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		start := time.Now()
		_, err := template.Receive[int](ctx, f.tmpl, orders, template.NoWait())
		assert.ErrorIs(f, err, jms.ErrNoMessage)
		_, err = template.Receive[int](ctx, f.tmpl, orders)
		assert.ErrorIs(f, err, jms.ErrNoMessage)
		assert.Equal(f, 3*time.Second, time.Since(start))

		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err = template.Receive[int](short, f.tmpl, orders)
		assert.ErrorIs(f, err, context.DeadlineExceeded)
	}, template.ReceiveTimeout(3*time.Second))
}

func TestAnUndecodableMessageIsNotLost(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		f.send(ctx, orders, "garbage")
		f.send(ctx, orders, 1)
		var undecodable []bool
		for _, err := range template.Browse[int](ctx, f.tmpl, orders) {
			undecodable = append(undecodable, errors.Is(err, codec.ErrDecode))
		}
		assert.Equal(f, []bool{true, false}, undecodable)

		_, err := template.Receive[int](ctx, f.tmpl, orders)
		assert.ErrorIs(f, err, codec.ErrDecode)
		synctest.Wait()
		assert.Equal(f, []string{"garbage"}, f.bodies(jms.DeadLetterQueue))
	})
}

func TestTransactIsAllOrNothing(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		f.send(ctx, orders, "a", template.Group("g"))
		f.send(ctx, orders, "b", template.Group("g"))
		move := func(finish func(context.Context) error) error {
			return f.tmpl.Transact(ctx, func(ctx context.Context) error {
				for range 2 {
					order, err := template.Receive[string](ctx, f.tmpl, orders)
					require.NoError(f, err)
					require.NoError(f, f.tmpl.SendAsync(ctx, shipped, order, nil))
				}
				require.NoError(f, f.tmpl.Flush(ctx))
				return finish(ctx)
			})
		}
		assert.ErrorIs(f, move(func(context.Context) error { return errNo }), errNo)
		assert.Panics(f, func() { _ = move(func(context.Context) error { panic("boom") }) })
		assert.ErrorIs(f, move(func(ctx context.Context) error {
			_ = f.tmpl.Transact(ctx, func(context.Context) error { return errNo })
			return nil
		}), jms.ErrRolledBack, "a nested failure dooms it")
		assert.Empty(f, f.bodies(shipped))

		assert.NoError(f, move(func(context.Context) error { return nil }))
		assert.Equal(f, []string{"a", "b"}, f.bodies(shipped))
		assert.Empty(f, f.bodies(orders))
	})
}

func TestAnotherFactoryStaysOutOfTheTransaction(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		other, err := template.New(f.broker.Factory(jms.Priority(1)))
		require.NoError(f, err)
		assert.ErrorIs(f, f.tmpl.Transact(ctx, func(ctx context.Context) error {
			f.send(ctx, orders, "inside")
			_, err := other.Send(ctx, orders, "outside")
			return errors.Join(err, errNo)
		}), errNo)
		assert.Equal(f, []string{"outside"}, f.bodies(orders))
	})
}

func (f *fixture) answer(request *jms.Message) {
	f.Helper()
	f.send(f.Context(), request.ReplyTo, request.Body, template.CorrelationID(request.CorrelationID))
}

func TestThousandsOfRequestsShareOneReplyQueue(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		const requests = 2000
		var callers sync.WaitGroup
		for n := range requests {
			callers.Go(func() {
				reply, err := template.Request[int](ctx, f.tmpl, orders, n)
				assert.NoError(f, err)
				assert.Equal(f, n, reply)
			})
		}
		synctest.Wait()
		assert.Equal(f, requests, f.tmpl.Stats().Pending)

		queues := map[jms.Destination]bool{}
		for request, err := range template.Browse[*jms.Message](ctx, f.tmpl, orders) {
			require.NoError(f, err)
			queues[request.ReplyTo] = true
			f.answer(request)
		}
		callers.Wait()
		assert.Len(f, queues, 1)
		assert.Zero(f, f.tmpl.Stats())
	})
}

func TestARequestTimesOutAndItsLateReplyIsCounted(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		err := f.tmpl.Transact(ctx, func(ctx context.Context) error {
			_, err := template.Request[int](ctx, f.tmpl, orders, 1, template.TimeToLive(0))
			return err
		})
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.ErrorContains(f, err, "no reply from queue://orders")

		request, err := template.Receive[*jms.Message](ctx, f.tmpl, orders, template.NoWait())
		require.NoError(f, err, "the request was no part of the transaction")
		f.answer(request)
		synctest.Wait()
		assert.Equal(f, template.Stats{DroppedReplies: 1}, f.tmpl.Stats())

		_, err = template.Request[int](ctx, f.tmpl, orders, 1, template.CorrelationID("mine"))
		assert.ErrorIs(f, err, jms.ErrInvalidOption)
	}, template.RequestTimeout(time.Second))
}

func TestClosingWakesARequest(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		time.AfterFunc(time.Second, func() { assert.NoError(f, f.tmpl.Close()) })
		_, err := template.Request[int](ctx, f.tmpl, orders, 1)
		assert.ErrorIs(f, err, jms.ErrClosed)
		synctest.Wait()
	})
}

// endsLate is a context that ends just after it is first found to be alive, once armed.
type endsLate struct {
	context.Context
	armed, asked atomic.Bool
}

func (c *endsLate) Err() error {
	if c.armed.Load() && c.asked.Swap(true) {
		return context.DeadlineExceeded
	}
	return nil
}

func TestAContextThatEndsAtTheCommitLeavesNothingForTheNextTransaction(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		late := &endsLate{Context: ctx}
		failure := f.tmpl.Transact(late, func(ctx context.Context) error {
			f.send(ctx, orders, "first")
			late.armed.Store(true)
			return nil
		})
		require.NoError(f, f.tmpl.Transact(ctx, func(context.Context) error { return nil }))
		if failure == nil {
			assert.Equal(f, []string{"first"}, f.bodies(orders))
		} else {
			assert.ErrorIs(f, failure, jms.ErrRolledBack)
			assert.Empty(f, f.bodies(orders))
		}
	})
}
