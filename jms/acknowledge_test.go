package jms_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/framework"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

// The model is the broker's list of dispatched messages, to which every ack must fit exactly.
func TestRangesCoverFinishedMessagesAndNoOthers(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			b := startScripted(t, nil)
			prefetch := 1 + random.IntN(40)
			consumer := must(open(t, newFactory(t, b.url), jms.IndividualAcknowledge).NewConsumer(t.Context(), orders,
				jms.Prefetch(prefetch), framework.StrictPrefetch, jms.OptimizeAcknowledge(true)))
			socket := <-b.sockets
			id := next[*wire.ConsumerInfo](socket).ConsumerID

			var dispatched []int64
			var sent int64
			held, finished := map[int64]*jms.Message{}, map[int64]bool{}
			applyAcks := func() {
				for synctest.Wait(); len(socket.commands) > 0; {
					ack := next[*wire.MessageAck](socket)
					first := slices.Index(dispatched, ack.FirstMessageID.ProducerSequenceID)
					end := slices.Index(dispatched, ack.LastMessageID.ProducerSequenceID) + 1
					require.Equal(t, int(ack.MessageCount), end-first, "seed %d", seed)
					for _, n := range dispatched[first:end] {
						require.True(t, finished[n], "seed %d: an ack passed message %d", seed, n)
					}
					dispatched = slices.Delete(dispatched, first, end)
				}
			}
			for range 150 {
				for len(dispatched) < prefetch {
					sent++
					socket.dispatch(id, sent, wire.Message{})
					dispatched = append(dispatched, sent)
					held[sent] = must(consumer.Receive(t.Context()))
				}
				n := dispatched[random.IntN(len(dispatched))]
				finished[n] = true
				if random.IntN(10) == 0 {
					require.NoError(t, held[n].DeadLetter(errors.New("bad")))
				} else {
					require.NoError(t, held[n].Acknowledge())
				}
				applyAcks()
			}
			time.Sleep(300 * time.Millisecond)
			applyAcks()
			assert.False(t, slices.ContainsFunc(dispatched, func(n int64) bool { return finished[n] }), "seed %d: the timer left some", seed)
		})
	}
}

func TestRedeliveryFollowsTheInjectedClock(t *testing.T) {
	b := testbroker.Start(t)
	b.Send(orders, "bad")
	b.Send(orders, "good")
	policy := jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: time.Hour, Multiplier: 2, NonBlocking: true}
	consumer := must(open(t, b.Factory(), jms.AutoAcknowledge).NewConsumer(t.Context(), orders, jms.Redelivery(policy), jms.Prefetch(1)))
	start, calls := b.Now(), make(chan any, 10)
	ctx, stop := context.WithCancel(t.Context())
	listening := make(chan error)
	go func() {
		listening <- consumer.Listen(ctx, func(_ context.Context, m *jms.Message) error {
			calls <- [2]any{m.Body.String(), b.Now().Sub(start).Truncate(time.Hour)}
			if m.Body.String() == "bad" {
				return errors.New("out of stock")
			}
			return nil
		})
	}()
	assert.Equal(t, [2]any{"bad", time.Duration(0)}, <-calls)
	assert.Equal(t, [2]any{"good", time.Duration(0)}, <-calls)
	b.Advance(4 * time.Hour)
	assert.Equal(t, [2]any{"bad", time.Hour}, <-calls)
	assert.Equal(t, [2]any{"bad", 3 * time.Hour}, <-calls)
	assert.Contains(t, b.WaitForDeadLetter(orders).DeadLetterCause(), "out of stock")
	stop()
	assert.NoError(t, <-listening)
}

func TestExpiryFollowsTheInjectedClock(t *testing.T) {
	b := testbroker.Start(t)
	producer := must(open(t, b.Factory(), jms.AutoAcknowledge).NewProducer(t.Context(), orders))
	late := jms.Clock(lateClock{ahead: 2 * time.Hour})
	for check, want := range map[bool]string{true: "lasting", false: "brief"} {
		must(producer.Send(t.Context(), jms.NewTextMessage("brief"), jms.TimeToLive(time.Hour)))
		must(producer.Send(t.Context(), jms.NewTextMessage("lasting")))
		session := open(t, b.Factory(), jms.AutoAcknowledge, late, jms.CheckExpiry(check))
		assert.Equal(t, want, must(must(session.NewConsumer(t.Context(), orders)).Receive(t.Context())).Body.String())
		assert.Equal(t, check, session.Connection().Stats().Expired == 1)
		require.NoError(t, session.Close())
		require.NoError(t, session.Connection().DeleteDestination(t.Context(), orders))
	}
}

func TestConsumerSettingsReachTheBroker(t *testing.T) {
	b := startScripted(t, nil)
	session := open(t, newFactory(t, b.url+"?jms.dispatchAsync=false&jms.optimizeAcknowledge=true"), jms.AutoAcknowledge)
	must(session.NewConsumer(t.Context(), jms.Topic("t?consumer.maximumPendingMessageLimit=8&consumer.priority=3&consumer.noLocal=true&consumer.retroactive=true&consumer.exclusive=true")))
	got := next[*wire.ConsumerInfo](<-b.sockets)
	assert.Equal(t, &wire.ConsumerInfo{
		Header: got.Header, ConsumerID: got.ConsumerID, Destination: wire.Destination{Kind: wire.CodeTopic, Name: "t"},
		PrefetchSize: 32767, MaximumPendingMessageLimit: 8, Priority: 3, NoLocal: true, Retroactive: true, Exclusive: true, OptimizedAcknowledge: true,
		ClientID: string(got.ConsumerID.ConnectionID),
	}, got)
}

func TestCallsThatTheModeRulesOut(t *testing.T) {
	b := testbroker.Start(t)
	b.Send(orders, "x")
	auto, transacted := open(t, b.Factory(), jms.AutoAcknowledge), open(t, b.Factory(), jms.Transacted)
	m := must(must(auto.NewConsumer(t.Context(), orders)).Receive(t.Context()))
	for _, err := range []error{
		auto.Commit(t.Context()), auto.Rollback(t.Context()), auto.Acknowledge(m), transacted.Recover(), transacted.Acknowledge(m),
		m.DeadLetter(nil), m.Retry(0),
	} {
		assert.ErrorIs(t, err, jms.ErrWrongMode)
	}
	assert.NoError(t, m.Acknowledge())
	assert.ErrorIs(t, m.Clone().Acknowledge(), jms.ErrInvalidMessage)
}

func TestOptimizeAcknowledgeWithNoEffectIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	factory := testbroker.Start(t).Factory(jms.OptimizeAcknowledge(true), jms.Logger(slog.New(slog.NewTextHandler(&log, nil))))
	must(open(t, factory, jms.AutoAcknowledge).NewConsumer(t.Context(), orders))
	assert.Empty(t, log.String())
	must(open(t, factory, jms.Transacted).NewConsumer(t.Context(), orders))
	must(open(t, factory, jms.ClientAcknowledge).NewConsumer(t.Context(), orders))
	assert.Equal(t, 1, strings.Count(log.String(), "OptimizeAcknowledge has no effect"))
}
