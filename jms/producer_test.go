package jms_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func TestAMessageThatCannotBeSentIsRefusedAndHarmsNoOther(t *testing.T) {
	b := testbroker.Start(t)
	session := open(t, newFactory(t, b.InProcessURL()+"?wireFormat.maxFrameSize=100000"), jms.AutoAcknowledge)
	producer := must(session.NewProducer(t.Context(), orders))
	cycle := map[string]any{}
	cycle["self"] = cycle
	for _, c := range []struct {
		message *jms.Message
		kind    error
		cause   string
	}{
		{nil, jms.ErrInvalidMessage, "nil"},
		{jms.NewTextMessage("\xff"), jms.ErrInvalidMessage, "UTF-8"},
		{&jms.Message{CorrelationID: "\xff"}, jms.ErrInvalidMessage, "UTF-8"},
		{&jms.Message{Properties: jms.Properties{"p": "\xff"}}, jms.ErrInvalidMessage, "UTF-8"},
		{&jms.Message{Properties: jms.Properties{"when": time.Now()}}, jms.ErrInvalidMessage, `"when": JMS has no type for time.Time`},
		{&jms.Message{Properties: jms.Properties{"n": uint64(1) << 63}}, jms.ErrInvalidMessage, "does not fit"},
		{&jms.Message{Properties: jms.Properties{"": 1}}, jms.ErrInvalidMessage, "no name"},
		{&jms.Message{Properties: jms.Properties{"JMSXGroupID": "g"}}, jms.ErrInvalidMessage, "GroupID"},
		{jms.NewMapMessage(cycle), jms.ErrInvalidMessage, "nests"},
		{&jms.Message{ReplyTo: jms.Queue("")}, jms.ErrInvalidDestination, "empty"},
		{&jms.Message{Type: strings.Repeat("x", 40_000)}, jms.ErrTooLarge, "32766"},
		{jms.NewBytesMessage(make([]byte, 100_000)), jms.ErrTooLarge, "maxFrameSize"},
	} {
		sent, err := producer.Send(t.Context(), c.message)
		assert.ErrorIs(t, err, c.kind)
		assert.ErrorContains(t, err, c.cause)
		assert.Empty(t, sent.MessageID)
		assert.ErrorIs(t, producer.SendAsync(t.Context(), c.message, func(jms.SendResult, error) { t.Error("called back") }), c.kind)
	}
	_, err := producer.SendTo(t.Context(), jms.Queue("other"), &jms.Message{})
	assert.ErrorIs(t, err, jms.ErrInvalidDestination)

	type level uint8
	properties := jms.Properties{"small": 1, "large": int(1) << 30, "long": uint32(1) << 31, "named": level(3)}
	require.NoError(t, producer.SendAsync(t.Context(), &jms.Message{Properties: properties}, nil))
	require.NoError(t, producer.Flush(t.Context()))
	assert.Equal(t, jms.Properties{"small": int32(1), "large": int32(1) << 30, "long": int64(1) << 31, "named": int32(3)}, b.Receive(orders).Properties)
	assert.Equal(t, 1, properties["small"], "the program's map is left alone")
}

func TestAsynchronousSends(t *testing.T) {
	// withheld starts a producer whose broker confirms only when the test does.
	withheld := func(t *testing.T, opts ...jms.ProducerOption) (*jms.Producer, chan func()) {
		confirmations := make(chan func(), 100)
		b := startScripted(t, func(s *scriptedSocket, cmd wire.Command) bool {
			_, isMessage := cmd.(*wire.Message)
			if id := cmd.Head().CommandID; isMessage {
				confirmations <- func() { s.send(&wire.Response{CorrelationID: id}) }
			}
			return isMessage
		})
		return must(open(t, newFactory(t, b.url), jms.AutoAcknowledge).NewProducer(t.Context(), orders, opts...)), confirmations
	}
	inBubble(t, "are called back in order, once, whatever the broker's order", func(t *testing.T) {
		producer, confirmations := withheld(t)
		var called []string
		for _, text := range []string{"a", "b", "c"} {
			require.NoError(t, producer.SendAsync(t.Context(), jms.NewTextMessage(text), func(sent jms.SendResult, _ error) {
				called = append(called, sent.Message.Body.String())
				if text == "a" {
					panic("a panic does not stop the later ones")
				}
			}))
		}
		a, b, c := <-confirmations, <-confirmations, <-confirmations
		for _, confirm := range []func(){c, c, b, a, a} {
			confirm()
		}
		require.NoError(t, producer.Flush(t.Context()))
		assert.Equal(t, []string{"a", "b", "c"}, called)
	})
	inBubble(t, "that are in doubt at Close are not forgotten by a goodbye", func(t *testing.T) {
		b := startScripted(t, func(_ *scriptedSocket, cmd wire.Command) bool {
			_, ignored := cmd.(*wire.Message)
			_, goodbye := cmd.(*wire.RemoveInfo)
			assert.False(t, goodbye)
			return ignored
		})
		session := open(t, newFactory(t, b.url), jms.AutoAcknowledge)
		failed := make(chan error)
		require.NoError(t, must(session.NewProducer(t.Context(), orders)).SendAsync(t.Context(), &jms.Message{},
			func(_ jms.SendResult, err error) { failed <- err }))
		require.NoError(t, session.Connection().Close())
		assert.ErrorIs(t, <-failed, jms.ErrOutcomeUnknown)
	})
	for name, window := range map[string]jms.ProducerOption{"messages": jms.MaxInFlight(3, 1000), "bytes": jms.MaxInFlight(1000, 30)} {
		inBubble(t, "push back at the limit of "+name, func(t *testing.T) {
			producer, confirmations := withheld(t, window, jms.SendTimeout(time.Second))
			send := func() error { return producer.SendAsync(t.Context(), jms.NewBytesMessage(make([]byte, 10)), nil) }
			for range 3 {
				require.NoError(t, send())
			}
			require.ErrorIs(t, send(), context.DeadlineExceeded)
			(<-confirmations)()
			assert.NoError(t, send())
		})
	}
	inBubble(t, "may come from a callback while another sender fills the window", func(t *testing.T) {
		session := open(t, newFactory(t, startScripted(t, nil).url), jms.AutoAcknowledge)
		producer := must(session.NewProducer(t.Context(), orders, jms.MaxInFlight(4, 1000), jms.SendTimeout(time.Minute)))
		for range 50 {
			require.NoError(t, producer.SendAsync(t.Context(), &jms.Message{}, func(sent jms.SendResult, _ error) {
				time.Sleep(time.Millisecond)
				assert.NoError(t, producer.SendAsync(t.Context(), sent.Message, nil))
			}))
		}
		require.NoError(t, producer.Flush(t.Context()))
		assert.EqualValues(t, 100, session.Connection().Stats().Sent)
	})
	inBubble(t, "push back behind a callback that is stuck", func(t *testing.T) {
		session := open(t, newFactory(t, startScripted(t, nil).url), jms.AutoAcknowledge)
		producer := must(session.NewProducer(t.Context(), orders, jms.MaxInFlight(4, 1000), jms.SendTimeout(time.Second)))
		stuck := make(chan struct{})
		defer close(stuck)
		for producer.SendAsync(t.Context(), &jms.Message{}, func(jms.SendResult, error) { <-stuck }) == nil {
			synctest.Wait()
			require.LessOrEqual(t, session.Connection().Stats().Sent, uint64(8))
		}
		assert.NoError(t, session.Connection().Close(), "Close does not wait for it")
	})
}

func TestEveryAcceptedSendIsCalledBackOnceThroughFailuresAndClose(t *testing.T) {
	for _, form := range []string{"%s", "failover:(%s)?initialReconnectDelay=1&maxReconnectDelay=1"} {
		b := testbroker.Start(t)
		session := open(t, newFactory(t, strings.Replace(form, "%s", b.InProcessURL(), 1)), jms.AutoAcknowledge,
			jms.Reconnect(true), jms.ReconnectBackOff(time.Millisecond, time.Millisecond, -1))
		producer := must(session.NewProducer(t.Context(), orders, jms.MaxInFlight(32, 1<<20)))
		var accepted, called, confirmed atomic.Int64
		var neverLeft []string
		var senders sync.WaitGroup
		for range 4 {
			senders.Go(func() {
				for session.Connection().State() != jms.Closed {
					err := producer.SendAsync(t.Context(), jms.NewTextMessage("x"), func(sent jms.SendResult, err error) {
						called.Add(1)
						if err == nil {
							confirmed.Add(1)
						} else if !errors.Is(err, jms.ErrOutcomeUnknown) {
							assert.Contains(t, form, "failover:", "only there can a send wait for a reconnect: %v", err)
							assert.ErrorIs(t, err, jms.ErrClosed)
							neverLeft = append(neverLeft, sent.MessageID)
						}
					})
					if err == nil {
						accepted.Add(1)
					}
				}
			})
		}
		for _, interrupt := range []func(){b.DropConnections, b.Restart, b.DropConnections, b.Restart, b.DropConnections} {
			goal := confirmed.Load() + 50
			b.WaitFor("more are confirmed", func() bool { return confirmed.Load() > goal })
			interrupt()
		}
		_ = session.Connection().Close() // It may or may not have a broker to say goodbye to.
		senders.Wait()
		require.NoError(t, session.Connection().Shutdown(t.Context()))
		assert.Equal(t, accepted.Load(), called.Load())

		held, ids := b.Peek(orders), map[string]bool{}
		for _, m := range held {
			ids[m.ID] = true
		}
		assert.Len(t, ids, len(held), "no duplicates")
		for _, id := range neverLeft {
			assert.NotContains(t, ids, id)
		}
		assert.GreaterOrEqual(t, int64(len(held)), confirmed.Load())
	}
}

func TestAFullBrokerMayRefuse(t *testing.T) {
	b := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) { c.Limits.FailIfNoSpace = true }))
	producer := must(open(t, b.Factory(), jms.AutoAcknowledge).NewProducer(t.Context(), orders))
	free := b.FillStore()
	refused, err := producer.Send(t.Context(), jms.NewTextMessage("x"))
	require.ErrorIs(t, err, jms.ErrBrokerFull)
	assert.True(t, jms.Retryable(err))
	free()
	must(producer.Resend(t.Context(), refused))
	assert.Equal(t, refused.MessageID, b.Receive(orders).ID)
}

func TestRemoveAllJobs(t *testing.T) {
	session := open(t, testbroker.Start(t).Factory(), jms.AutoAcknowledge)
	must(must(session.NewProducer(t.Context(), orders)).Send(t.Context(), &jms.Message{}, jms.Repeat(time.Hour, jms.RepeatForever)))
	repeats := func() (counts []int) {
		for job, err := range session.Connection().ScheduledJobs(t.Context()) {
			counts = append(counts, must(job, err).Repeat)
		}
		return counts
	}
	assert.Equal(t, []int{jms.RepeatForever}, repeats())
	require.NoError(t, session.Connection().RemoveAllJobs(t.Context()))
	assert.Empty(t, repeats())
}

func TestSharedConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbroker.Start(t)
		factory := b.Factory(jms.ClientID("app"))
		sending := must(factory.Shared(t.Context(), jms.ForSending))
		assert.Same(t, sending, must(factory.Shared(t.Context(), jms.ForSending)))
		assert.NotSame(t, sending, must(factory.Shared(t.Context(), jms.ForReceiving)))
		require.NoError(t, must(factory.Connect(t.Context())).Close(), "the shared connections leave the client id free")

		producer := must(must(sending.NewSession(jms.AutoAcknowledge)).NewProducer(t.Context(), orders))
		b.Stop()
		time.Sleep(20 * time.Second)
		b.Restart()
		start := time.Now()
		must(producer.Send(t.Context(), jms.NewTextMessage("x")))
		assert.Zero(t, time.Since(start), "a send does not sit out the back-off")

		require.NoError(t, sending.Close())
		assert.NotSame(t, sending, must(factory.Shared(t.Context(), jms.ForSending)))
		require.NoError(t, factory.Close())
		_, err := factory.Shared(t.Context(), jms.ForSending)
		assert.ErrorIs(t, err, jms.ErrClosed)
	})
}

func TestACompressedBodyThatNoReaderWouldInflateIsRefused(t *testing.T) {
	b := testbroker.Start(t)
	producer := must(open(t, b.Factory(), jms.AutoAcknowledge).NewProducer(t.Context(), orders, jms.Compress(true)))
	_, err := producer.Send(t.Context(), jms.NewBytesMessage(make([]byte, 100<<20+1)))
	assert.ErrorIs(t, err, jms.ErrTooLarge)
	assert.Empty(t, b.Peek(orders))
}
