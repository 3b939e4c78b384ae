package jms_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func replay(t *testing.T, b *testbroker.Broker) (moved int, log string) {
	t.Helper()
	var out strings.Builder
	conn := must(b.Factory().Connect(t.Context(), jms.Logger(slog.New(slog.NewTextHandler(&out, nil)))))
	moved, err := conn.ReplayDeadLetters(t.Context(), jms.DeadLetterQueue)
	require.NoError(t, errors.Join(err, conn.Close()))
	b.Settle()
	return moved, out.String()
}

func TestADeadLetterThatFailsAgainIsReplayedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 1500 // more than the prefetch
		b := testbroker.Start(t, testbroker.LogLevel(slog.LevelError+1))
		listener := b.Listen(orders, container.Handle(func(context.Context, int) error { return container.Permanent(errors.New("no")) }))
		sent := must(template.SendBatch(t.Context(), must(template.New(b.Factory())), orders, make([]int, count)))
		b.Settle()

		moved, _ := replay(t, b)

		assert.Equal(t, count, moved)
		assert.EqualValues(t, 2*count, listener.Stats().DeadLettered)
		dead := b.Peek(jms.DeadLetterQueue)
		require.Len(t, dead, count)
		assert.Equal(t, sent[0].MessageID, dead[0].OriginalID())
		assert.Equal(t, "0", dead[0].Body.String())
	})
}

func TestADeadLetterThatNamesNoSubscriptionIsNotReplayedToItsTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbroker.Start(t)
		events := b.Topic("events")
		b.Subscribe(events)
		b.Send(jms.DeadLetterQueue, "x", template.Property("dlqOriginalDestination", events.String()))

		moved, log := replay(t, b)

		assert.Zero(t, moved)
		assert.Contains(t, log, "every subscriber")
		assert.Empty(t, b.Peek(events))
		assert.Len(t, b.Peek(jms.DeadLetterQueue), 1)
	})
}

func TestAReplayReachesOnlyTheSubscriptionThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbroker.Start(t, testbroker.LogLevel(slog.LevelError+1))
		events, handled := b.Topic("events"), make(chan string, 10)
		listen := func(name string, failures int) {
			b.Listen(events, container.Handle(func(_ context.Context, m *jms.Message) error {
				failures--
				if failures >= 0 {
					return container.Permanent(errors.New("no"))
				}
				handled <- name + " " + m.OriginalID()
				return nil
			}), container.Durable(name), container.ClientID(name))
		}
		listen("billing", 1)
		listen("mail", 0)
		id := b.Send(events, "x").MessageID
		assert.Equal(t, "mail "+id, <-handled)
		b.Settle()

		moved, _ := replay(t, b)

		require.Equal(t, 1, moved)
		assert.Equal(t, "billing "+id, <-handled)
		assert.Empty(t, handled)
		assert.Empty(t, b.Peek(jms.DeadLetterQueue))
	})
}
