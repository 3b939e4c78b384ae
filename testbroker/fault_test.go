package testbroker_test

import (
	"context"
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

// send starts a send by the code under test, and returns where its outcome will come.
func send(t *testing.T, b *testbroker.Broker, to jms.Destination) chan error {
	tmpl, err := template.New(b.Factory())
	require.NoError(t, err)
	outcome := make(chan error, 1)
	require.NoError(t, tmpl.SendAsync(t.Context(), to, "x", func(_ jms.SendResult, err error) { outcome <- err }))
	return outcome
}

func TestListenerRecoversFromDroppedConnections(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b := testbroker.Start(t)
		b.Subscribe(news)
		listener := b.Listen(in, shout, container.SendTo(news))
		b.Send(in, "before")
		b.Settle()

		b.DropConnections()
		b.Send(in, "after")
		b.Settle()

		assert.Equal(t, []string{"BEFORE", "AFTER"}, testbroker.Peek[string](b, news))
		assert.EqualValues(t, 1, listener.Stats().Recoveries)
	})
}

func TestRestartKeepsWhatIsPersistent(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b := testbroker.Start(t)
		b.Subscribe(news)
		b.Send(news, "before")
		b.Send(in, "kept")
		b.Send(in, "lost", template.Persistent(false))
		b.Send(in, "scheduled", template.Delay(time.Hour))

		b.Stop()
		_, err := b.Factory().Connect(t.Context())
		assert.ErrorIs(t, err, jms.ErrUnreachable)
		b.Advance(time.Hour)
		b.Restart()
		b.Send(news, "after")
		b.Settle()

		assert.Equal(t, []string{"kept", "scheduled"}, testbroker.Peek[string](b, in))
		assert.Equal(t, []string{"before", "after"}, testbroker.Peek[string](b, news))
	})
}

func TestRefuseSends(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b, orders := testbroker.Start(t), jms.Queue("orders.new")
		lift := b.RefuseSends(jms.Queue("orders.>"))
		b.Restart()
		assert.ErrorContains(t, <-send(t, b, orders), "told to refuse")
		assert.NoError(t, <-send(t, b, in))
		lift()
		assert.NoError(t, <-send(t, b, orders))
		assert.Len(t, b.Peek(orders), 1)
	})
}

func TestFaultsThatMakeASendWait(t *testing.T) {
	for name, inject := range map[string]func(*testbroker.Broker) (end func()){
		"HoldSends": func(b *testbroker.Broker) func() { return b.HoldSends(in) },
		"FillStore": (*testbroker.Broker).FillStore,
		"DelaySends": func(b *testbroker.Broker) func() {
			b.DelaySends(in, time.Hour)
			return func() { b.Advance(time.Hour) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T) {
				b := testbroker.Start(t)
				end := inject(b)
				outcome := send(t, b, in)
				b.Settle()
				assert.Empty(t, outcome)
				assert.Empty(t, b.Peek(in))
				end()
				assert.NoError(t, <-outcome)
				assert.Len(t, b.Peek(in), 1)
			})
		})
		t.Run(name+"InATransaction", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := testbroker.Start(t)
				end := inject(b)
				tmpl, err := template.New(b.Factory())
				require.NoError(t, err)
				outcome := make(chan error, 1)
				go func() {
					outcome <- tmpl.Transact(t.Context(), func(ctx context.Context) error {
						_, err := tmpl.Send(ctx, in, "x")
						return err
					})
				}()
				synctest.Wait()
				assert.Empty(t, outcome)
				assert.Empty(t, b.Peek(in))
				end()
				assert.NoError(t, <-outcome)
				assert.Len(t, b.Peek(in), 1)
			})
		})
	}
}

func TestLostConfirmationLeavesTheSenderInDoubt(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b := testbroker.Start(t)
		b.LoseConfirmation(in)
		assert.ErrorIs(t, <-send(t, b, in), jms.ErrOutcomeUnknown)
		assert.Len(t, b.Peek(in), 1)
		assert.NoError(t, <-send(t, b, in))
	})
}

func TestFailoverResendsAfterALostConfirmation(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		b := testbroker.Start(t, testbroker.Failover())
		b.LoseConfirmation(in)
		assert.NoError(t, <-send(t, b, in))
		assert.Len(t, b.Peek(in), 1)
	})
}

func TestWhatWasSentBeforeARestartIsReceivedAfterIt(t *testing.T) {
	b := testbroker.Start(t)
	queue := b.Queue("orders")
	for _, text := range []string{"a", "b", "c"} {
		b.Send(queue, text)
		b.Restart()
		assert.Len(t, b.Peek(queue), 1)
		assert.Equal(t, text, testbroker.Receive[string](b, queue))
	}
}
