package jms_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

var twoTriesAnHourApart = jms.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 1, InitialDelay: time.Hour})

func TestLostConnectionsAndClosesUseUpNoRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbroker.Start(t)
		b.Send(orders, "x")
		receive := func() (*jms.Session, *jms.Consumer) {
			session := open(t, b.Factory(), jms.Transacted)
			consumer := must(session.NewConsumer(t.Context(), orders, twoTriesAnHourApart))
			must(consumer.Receive(t.Context()))
			return session, consumer
		}
		for range 3 {
			receive()
			b.DropConnections()
			session, _ := receive()
			require.NoError(t, session.Close())
		}
		session, consumer := receive()
		require.NoError(t, session.Rollback(t.Context()))
		assert.Equal(t, "x", must(consumer.Receive(t.Context())).Body.String())
	})
}

func TestAListenersCountAndBackOffOutlastItsConnection(t *testing.T) {
	for _, mode := range []jms.AckMode{jms.AutoAcknowledge, jms.ClientAcknowledge, jms.Transacted} {
		synctest.Test(t, func(t *testing.T) {
			b := testbroker.Start(t)
			b.Send(orders, "x")
			consumer := must(open(t, b.Factory(jms.Reconnect(true)), mode).NewConsumer(t.Context(), orders, twoTriesAnHourApart))
			start, tries := time.Now(), make(chan time.Duration, 10)
			go func() {
				_ = consumer.Listen(t.Context(), func(context.Context, *jms.Message) error {
					tries <- time.Since(start).Truncate(time.Minute)
					return errors.New("no")
				})
			}()
			for range 5 {
				time.Sleep(17 * time.Minute)
				b.DropConnections()
			}
			require.Len(t, tries, 2)
			assert.Equal(t, []time.Duration{0, time.Hour}, []time.Duration{<-tries, <-tries})
			time.Sleep(time.Minute)
			assert.Len(t, b.Peek(jms.DeadLetterQueue), 1)
		})
	}
}

func TestAMessageIsSettledOnce(t *testing.T) {
	b := testbroker.Start(t)
	b.Send(orders, "x")
	session := open(t, b.Factory(), jms.IndividualAcknowledge)
	m := must(must(session.NewConsumer(t.Context(), orders)).Receive(t.Context()))
	require.NoError(t, m.Acknowledge())
	transacted := must(session.Connection().NewSession(jms.Transacted))
	for _, err := range []error{m.Acknowledge(), m.DeadLetter(nil), m.Retry(0), transacted.Acknowledge(m)} {
		assert.ErrorIs(t, err, jms.ErrSettled)
	}
}

func TestAnAutomaticAcknowledgementLosesNoMessageOverTheFrameLimit(t *testing.T) {
	b := testbroker.Start(t)
	b.Send(orders, make([]byte, 200_000))
	b.Send(orders, "small")
	factory := must(jms.NewConnectionFactory(b.URL() + "?wireFormat.maxFrameSize=100000"))
	defer factory.Close()
	consumer := must(open(t, factory, jms.AutoAcknowledge).NewConsumer(t.Context(), orders))
	assert.Equal(t, "small", must(consumer.Receive(t.Context())).Body.String())
	assert.Len(t, must(b.Receive(jms.DeadLetterQueue).Body.Bytes()), 200_000)
}
