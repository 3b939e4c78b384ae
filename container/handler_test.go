package container_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func TestATypedHandlerReachesHeadersAndSelects(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var got recorder[*container.Delivery]
		f.send(orders, 1, template.Property("region", "us"))
		sent := f.send(orders, 2, template.Property("region", "eu"), template.Priority(7))
		f.listen(orders, container.Handle(func(ctx context.Context, _ int) error {
			d := container.DeliveryFrom(ctx)
			got.add(d)
			return d.Message.Acknowledge() // a second one is harmless
		}), container.Selector("region = 'eu'"), container.Name("europe"))
		require.Len(f, got.all(), 1)
		d := got.all()[0]
		assert.Equal(f, sent.MessageID, d.Message.ID)
		assert.Equal(f, 7, d.Message.Priority)
		assert.Equal(f, "europe", d.Listener())
		assert.Equal(f, orders, d.Destination())
		assert.Equal(f, []string{"1"}, f.bodies(orders))
	})
}

func TestRepliesAreRoutedAsSendTo(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		chosen, asked := jms.Queue("chosen"), jms.Queue("asked")
		f.listen(orders, container.Reply(func(_ context.Context, what string) (*container.Response, error) {
			switch what {
			case "nothing":
				return nil, nil
			case "choose":
				return &container.Response{Value: what, To: chosen}, nil
			}
			return &container.Response{Value: what}, nil
		}), container.SendTo(shipped), mode)

		f.send(orders, "nothing")
		f.send(orders, "choose", template.ReplyTo(asked))
		f.send(orders, "ask", template.ReplyTo(asked), template.CorrelationID("c-1"), template.Persistent(false))
		sent := f.send(orders, "default")
		pass(0)
		assert.Equal(f, []string{"choose"}, f.bodies(chosen))
		answer := f.receive(asked)
		assert.Equal(f, "c-1", answer.CorrelationID)
		assert.False(f, answer.Persistent)
		assert.Equal(f, []string{"default"}, f.bodies(shipped))
		assert.Equal(f, sent.MessageID, f.receive(shipped).CorrelationID)
	})
}

func TestAReplyWithNowhereToGo(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var refusals recorder[error]
		f.factory = f.broker.Factory(jms.OnError(refusals.add))
		conn, err := f.factory.Connect(f.Context())
		require.NoError(f, err)
		gone, err := conn.NewTemporaryQueue(f.Context())
		require.NoError(f, err)
		f.send(orders, 1, template.ReplyTo(gone))
		f.send(orders, 1, template.ReplyTo(gone), template.Persistent(false))
		require.NoError(f, conn.Close())
		f.send(orders, 2)

		l := f.listen(orders, container.Reply(func(_ context.Context, n int) (int, error) { return n, nil }), mode)
		dropped := int(l.Stats().DroppedReplies)
		assert.Positive(f, dropped, "the requester has gone, but its work is done")
		require.Len(f, refusals.all(), 2-dropped, "a reply that was not waited for is reported")
		for _, err := range refusals.all() {
			assert.ErrorIs(f, err, jms.ErrInvalidDestination)
		}
		assert.Equal(f, []string{"2"}, f.bodies(jms.DeadLetterQueue))
		assert.Contains(f, f.receive(jms.DeadLetterQueue).DeadLetterCause(), "nowhere to reply")
	})
}

func TestRepliesUseTheContainersCodecAndTheReplyTemplate(t *testing.T) {
	inBubble(t, func(f *fixture) {
		replies, err := template.New(f.factory, template.Defaults(template.Type("answer")))
		require.NoError(f, err)
		f.send(orders, "<int>4</int>")
		f.listen(orders, container.Reply(func(_ context.Context, n int) (int, error) { return n * n, nil }),
			container.Codec(codec.New(codec.Write(codec.XML))), container.ReplyTemplate(replies), container.SendTo(shipped))
		m := f.receive(shipped)
		assert.Equal(f, "<int>16</int>", m.Body.String())
		assert.Equal(f, "answer", m.Type)
	})
}

func TestATransactedHandlersSendsCommitWithTheAck(t *testing.T) {
	inBubble(t, func(f *fixture) {
		audit := jms.Queue("audit")
		contexts := make(chan context.Context, 2)
		f.send(orders, 1)
		f.listen(orders, container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
			contexts <- ctx
			assert.Equal(f, jms.Transacted, d.Session.Mode())
			_, err := f.tmpl.Send(ctx, audit, attempt(ctx))
			assert.NoError(f, errors.Join(err, d.Reply(ctx, attempt(ctx))))
			time.Sleep(time.Second)
			if attempt(ctx) == 1 {
				return errDown
			}
			return nil
		}), container.Transacted(true), container.SendTo(shipped))
		pass(2500 * time.Millisecond)
		assert.Empty(f, f.browse(audit), "one is rolled back, and one not yet committed")
		_, err := f.tmpl.Send(<-contexts, audit, "late")
		assert.ErrorIs(f, err, template.ErrTransactionEnded)

		pass(time.Second)
		assert.Equal(f, []string{"2"}, f.bodies(audit))
		assert.Equal(f, []string{"2"}, f.bodies(shipped))
		assert.Empty(f, f.browse(orders))
	})
}

func TestAForwardedMessageCanBeDelayedAgain(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.listen(orders, container.Handle(func(ctx context.Context, m *jms.Message) error {
			_, err := f.tmpl.Send(ctx, shipped, m, template.Delay(time.Minute))
			return err
		}))
		f.send(orders, "x", template.Delay(time.Second))
		pass(time.Minute)
		assert.Empty(f, f.browse(orders))
		assert.Empty(f, f.browse(shipped))
		pass(time.Second)
		assert.Equal(f, []string{"x"}, f.bodies(shipped))
	})
}

func TestBatchesFillOrTimeOut(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var got recorder[[]int]
		f.fill(7)
		f.listen(orders, container.HandleBatch(func(_ context.Context, batch []int) error {
			got.add(batch)
			return nil
		}), container.BatchSize(3), container.BatchWait(time.Second), mode)
		assert.Equal(f, [][]int{{0, 1, 2}, {3, 4, 5}}, got.all())
		pass(time.Second)
		assert.Equal(f, [][]int{{0, 1, 2}, {3, 4, 5}, {6}}, got.all())
		assert.Empty(f, f.browse(orders))
	})
}

func TestABadMessageDoesNotTakeItsBatchWithIt(t *testing.T) {
	inBothModes(t, func(f *fixture, mode container.Option) {
		var got recorder[int]
		for _, v := range []any{0, -1, 1, "garbage", 2, 3} {
			f.send(orders, v)
		}
		f.listen(orders, container.HandleBatch(func(_ context.Context, batch []int) error {
			if slices.Contains(batch, -1) {
				return errDown
			}
			for _, n := range batch {
				got.add(n)
			}
			return nil
		}), container.BatchSize(5), mode)
		pass(time.Minute)
		assert.Equal(f, upTo(4), got.all())
		assert.Equal(f, []string{"-1", "garbage"}, f.bodies(jms.DeadLetterQueue))
	})
}

func TestRoutesByTypeAndByProperty(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var numbers recorder[int]
		var words, others recorder[string]
		f.listen(orders, container.Route(map[string]container.Handler{
			"number": numbers.after(0),
			"text":   container.RouteBy("_type", map[string]container.Handler{"word": words.after(0), "": others.after(0)}),
		}))
		f.send(orders, 1, template.Type("number"))
		f.send(orders, "a", template.Type("text"), template.Property("_type", "word"))
		f.send(orders, "b", template.Type("text"))
		f.send(orders, "c", template.Type("picture"))
		pass(0)
		assert.Equal(f, []int{1}, numbers.all())
		assert.Equal(f, []string{"a"}, words.all())
		assert.Equal(f, []string{"b"}, others.all())
		assert.Contains(f, f.receive(jms.DeadLetterQueue).DeadLetterCause(), `no route for type "picture"`)
	})
}

func TestMiddlewareWrapsInOrderAndSeesPanics(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var trace recorder[string]
		named := func(name string) container.Middleware {
			return func(next container.Handler) container.Handler {
				return container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
					trace.add(name)
					err := next.Handle(ctx, d)
					trace.add(name + " saw " + err.Error())
					return container.Permanent(err)
				})
			}
		}
		f.send(orders, 1)
		f.listen(orders, container.Handle(func(context.Context, int) error { panic("boom") }), container.Use(named("outer"), named("inner")))
		assert.Equal(f, []string{"outer", "inner", "inner saw panic: boom", "outer saw panic: boom"}, trace.all())
	})
}

func TestShutdownWaitsForRepliesThatDidNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, testbroker.Failover())
		var failures recorder[error]
		f.factory = f.broker.Factory(jms.UseAsyncSend(true), jms.OnError(failures.add))
		release := f.broker.HoldSends(shipped)
		f.send(orders, 1)
		l := f.run(orders, container.Reply(func(_ context.Context, n int) (int, error) { return n, nil }), container.SendTo(shipped))
		pass(0)
		time.AfterFunc(time.Second, release)
		require.NoError(t, l.end())
		assert.Equal(t, []string{"1"}, f.bodies(shipped))
		assert.Empty(t, failures.all())
	})
}

func TestAReplyMayBeAnEmptyList(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.listen(orders, container.Reply(func(context.Context, string) ([]int, error) { return nil, nil }))
		found, err := template.Request[[]int](f.Context(), f.tmpl, orders, "nothing matches this")
		assert.NoError(f, err)
		assert.Empty(f, found)
	})
}

func TestAHandlerWhoseSendIsBlockedHoldsUpNoOthersAcknowledgement(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(50)
		defer f.broker.FillStore()()
		f.listen(orders, container.Handle(func(ctx context.Context, n int) (err error) {
			if n == 0 {
				_, err = f.tmpl.Send(ctx, shipped, n)
			}
			return err
		}), container.Concurrency("2"))
		assert.Equal(f, []string{"0"}, f.bodies(orders))
	})
}
