package peer

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
)

// Session opens a session of the Go client, on a connection of its own that does not reconnect.
func Session(t testing.TB, url string, mode jms.AckMode, options ...jms.Option) *jms.Session {
	t.Helper()
	factory, err := jms.NewConnectionFactory(url, options...)
	require.NoError(t, err)
	t.Cleanup(func() { factory.Close() })
	conn, err := factory.Connect(t.Context())
	require.NoError(t, err)
	session, err := conn.NewSession(mode)
	require.NoError(t, err)
	return session
}

// Producer opens a producer that must be accepted.
func Producer(t testing.TB, session *jms.Session, to jms.Destination, options ...jms.ProducerOption) *jms.Producer {
	t.Helper()
	producer, err := session.NewProducer(t.Context(), to, options...)
	require.NoError(t, err)
	return producer
}

// Consumer opens a consumer that must be accepted.
func Consumer(t testing.TB, session *jms.Session, from jms.Destination, options ...jms.ConsumerOption) *jms.Consumer {
	t.Helper()
	consumer, err := session.NewConsumer(t.Context(), from, options...)
	require.NoError(t, err)
	return consumer
}

// Receive waits up to a minute for a message that must come.
func Receive(t testing.TB, consumer *jms.Consumer) *jms.Message {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	m, err := consumer.Receive(ctx)
	require.NoError(t, err)
	return m
}
