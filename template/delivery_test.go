package template_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func (f *fixture) receive(from jms.Destination) *jms.Message {
	f.Helper()
	m, err := template.Receive[*jms.Message](f.Context(), f.tmpl, from)
	require.NoError(f, err)
	return m
}

func TestDeliveryFieldsThatAProgramSetsTakeEffect(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		expiry := f.broker.Now().Add(time.Hour).Truncate(time.Millisecond)
		f.send(ctx, orders, &jms.Message{Priority: 9, Expiration: expiry}, template.TimeToLive(time.Minute))
		urgent := f.receive(orders)
		assert.Equal(f, 9, urgent.Priority)
		assert.WithinDuration(f, expiry, urgent.Expiration, 0)

		f.send(ctx, orders, urgent)
		forwarded := f.receive(orders)
		assert.Equal(f, 4, forwarded.Priority, "what it arrived with is ignored")
		assert.Zero(f, forwarded.Expiration)

		forwarded.Priority = 0
		f.send(ctx, orders, forwarded)
		assert.Zero(f, f.receive(orders).Priority)

		for _, v := range []any{"new", urgent} {
			for _, priority := range []int{0, 9} {
				f.send(ctx, orders, v, template.Priority(2), template.PostProcess(func(m *jms.Message) error {
					assert.Equal(f, 2, m.Priority)
					m.Priority, m.Persistent, m.Expiration = priority, false, expiry.Add(time.Second)
					return nil
				}))
				m := f.receive(orders)
				assert.Equal(f, priority, m.Priority)
				assert.False(f, m.Persistent)
				assert.WithinDuration(f, expiry.Add(time.Second), m.Expiration, 0)
			}
		}
		_, err := f.tmpl.Send(ctx, orders, &jms.Message{Priority: 10})
		assert.ErrorContains(f, err, "Priority(10)")
	})
}

func TestTypedSlicesAndMapsTravelInAMap(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		f.send(ctx, orders, map[string]any{"tags": []string{"a", "b"}, "stock": map[string][2]int{"x": {1, 2}}})
		got, err := f.receive(orders).Body.Map()
		require.NoError(f, err)
		assert.Equal(f, map[string]any{"tags": []any{"a", "b"}, "stock": map[string]any{"x": []any{int32(1), int32(2)}}}, got)

		type loop []loop
		circular := loop{nil}
		circular[0] = circular
		_, err = f.tmpl.Send(ctx, orders, map[string]any{"loop": circular})
		assert.ErrorContains(f, err, "nests")
	})
}

func TestAMessageIsSentOnWithoutTheKeyThatItArrivedWith(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		f.send(ctx, orders, "x", template.DeduplicationKey("order-7"))
		f.send(ctx, orders, "repeat", template.DeduplicationKey("order-7"))
		require.Equal(f, []string{"x"}, f.bodies(orders))
		m := f.receive(orders)
		require.Equal(f, "order-7", m.Properties["_AMQ_DUPL_ID"])
		for _, again := range []*jms.Message{m, m.CloneWithID()} {
			f.send(ctx, orders, again)
			assert.NotContains(f, f.receive(orders).Properties, "_AMQ_DUPL_ID")
		}
		f.send(ctx, shipped, m, template.DeduplicationKey("order-7"))
		assert.Equal(f, "order-7", f.receive(shipped).Properties["_AMQ_DUPL_ID"])
		m.Properties["_AMQ_DUPL_ID"] = "another"
		f.send(ctx, shipped, m)
		assert.Equal(f, "another", f.receive(shipped).Properties["_AMQ_DUPL_ID"])
	})
}

func TestAKeyThatWouldDropOtherMessagesIsRefused(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		_, err := f.tmpl.Send(ctx, orders, "x", template.DeduplicationKey(""))
		assert.ErrorIs(f, err, jms.ErrInvalidOption)
		_, err = template.SendBatch(ctx, f.tmpl, orders, []int{1, 2}, template.DeduplicationKey("k"))
		assert.ErrorIs(f, err, jms.ErrInvalidOption)
		_, err = template.New(f.tmpl.Factory(), template.Defaults(template.DeduplicationKey("k")))
		assert.ErrorIs(f, err, jms.ErrInvalidOption)
		assert.Empty(f, f.bodies(orders))
	})
}

func TestSendAsyncFillsItsWindowDuringAReconnect(t *testing.T) {
	for _, sentBefore := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			ctx, b := t.Context(), testbroker.Start(t, testbroker.Failover())
			tmpl, err := template.New(b.Factory(), template.MaxInFlight(3, 1<<20))
			require.NoError(t, err)
			f := &fixture{t, b, tmpl}
			_, err = tmpl.Factory().Shared(ctx, jms.ForSending)
			require.NoError(t, err)
			if sentBefore {
				f.send(ctx, shipped, "before")
			}
			b.Stop()
			synctest.Wait()

			var confirmed []string
			done := func(sent jms.SendResult, err error) {
				assert.NoError(t, err)
				confirmed = append(confirmed, sent.Message.Body.String())
			}
			short, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			assert.ErrorIs(t, tmpl.SendAsync(short, orders, "bad", done, template.Property("", 1)), jms.ErrInvalidMessage)
			for _, text := range []string{"a", "b", "c"} {
				require.NoError(t, tmpl.SendAsync(short, orders, text, done))
			}
			assert.ErrorIs(t, tmpl.SendAsync(short, orders, "no room", done), context.DeadlineExceeded)

			b.Restart()
			f.send(ctx, orders, "d")
			require.NoError(t, tmpl.Flush(ctx))
			assert.Equal(t, []string{"a", "b", "c"}, confirmed)
			assert.Equal(t, []string{"a", "b", "c", "d"}, f.bodies(orders))
		})
	}
}

func TestAHeldSendIsReportedIfTheBrokerStaysAway(t *testing.T) {
	for query, want := range map[string]error{"": jms.ErrClosed, "?timeout=1000": context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			ctx, b := t.Context(), testbroker.Start(t)
			factory, err := jms.NewConnectionFactory("failover:(" + b.InProcessURL() + ")" + query)
			require.NoError(t, err)
			tmpl, err := template.New(factory)
			require.NoError(t, err)
			(&fixture{t, b, tmpl}).send(ctx, orders, "before")
			b.Stop()
			defer b.Restart()
			synctest.Wait()

			outcome := make(chan error, 1)
			require.NoError(t, tmpl.SendAsync(ctx, orders, "x", func(_ jms.SendResult, err error) { outcome <- err }))
			time.Sleep(2 * time.Second)
			require.NoError(t, factory.Close())
			assert.ErrorIs(t, <-outcome, want)
		})
	}
}

func TestARequestExpiresWithItsDeadlineAndTakesAReplyByMessageID(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		for life, opts := range map[time.Duration][]template.SendOption{time.Minute: nil, time.Hour: {template.TimeToLive(time.Hour)}} {
			go func() {
				request := f.receive(orders)
				assert.Equal(f, life, request.Expiration.Sub(request.Timestamp))
				f.send(ctx, request.ReplyTo, 7, template.CorrelationID(request.ID))
			}()
			reply, err := template.Request[int](ctx, f.tmpl, orders, 1, opts...)
			require.NoError(f, err)
			assert.Equal(f, 7, reply)
			synctest.Wait()
		}
		assert.Zero(f, f.tmpl.Stats())
	}, template.RequestTimeout(time.Minute), template.Defaults(template.TimeToLive(2*time.Minute)))
}

func TestARequestReturnsTheRespondersError(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		go func() {
			request := f.receive(orders)
			assert.Equal(f, true, request.Properties["petrelAcceptsError"])
			f.send(ctx, request.ReplyTo, nil, template.CorrelationID(request.CorrelationID), template.Property("petrelError", "no such SKU"))
		}()
		_, err := template.Request[string](ctx, f.tmpl, orders, 1)
		assert.Equal(f, &template.ResponderError{Text: "no such SKU"}, err)
		synctest.Wait()
	})
}

func TestALoopOfReceivesKeepsNothingFromOtherConsumers(t *testing.T) {
	for name, opts := range map[string][]template.SendOption{"plain": nil, "in a group": {template.Group("g")}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(ctx context.Context, f *fixture) {
				_, err := template.SendBatch(ctx, f.tmpl, orders, []int{0, 1, 2, 3, 4, 5}, opts...)
				require.NoError(f, err)
				other, err := template.New(f.broker.Factory())
				require.NoError(f, err)
				for want, tmpl := range []*template.Template{f.tmpl, f.tmpl, f.tmpl, other, f.tmpl, other} {
					m, err := template.Receive[*jms.Message](ctx, tmpl, orders, template.NoWait())
					require.NoError(f, err)
					assert.Equal(f, string(rune('0'+want)), m.Body.String())
					assert.Equal(f, 1, m.DeliveryCount)
				}
				time.Sleep(time.Second)
				conn, err := other.Factory().Shared(ctx, jms.ForSending)
				require.NoError(f, err)
				assert.Empty(f, f.bodies(orders))
				assert.NoError(f, conn.DeleteDestination(ctx, orders), "no consumer is left")
			})
		})
	}
}
