package container_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

// BenchmarkDrain compares a container with a plain consumer on a backlog of 1 KiB messages.
func BenchmarkDrain(b *testing.B) {
	b.Run("jms", func(b *testing.B) {
		conn, err := filled(b).Connect(b.Context())
		require.NoError(b, err)
		session, err := conn.NewSession(jms.AutoAcknowledge)
		require.NoError(b, err)
		consumer, err := session.NewConsumer(b.Context(), orders)
		require.NoError(b, err)
		ctx, count := countdown(b)
		require.NoError(b, consumer.Listen(ctx, func(ctx context.Context, m *jms.Message) error {
			body, _ := m.Body.Bytes()
			return count(ctx, body)
		}))
		require.NoError(b, conn.Close())
	})
	for _, workers := range []string{"1", "1-8"} {
		b.Run("container/"+workers, func(b *testing.B) {
			ctx, count := countdown(b)
			c, err := container.New(filled(b), orders, container.Handle(count), container.Concurrency(workers))
			require.NoError(b, err)
			require.NoError(b, c.Run(ctx))
		})
	}
}

// BenchmarkFeatures drains a backlog with the features that cost the most.
func BenchmarkFeatures(b *testing.B) {
	many, answer := container.Concurrency("16-16"), container.SendTo(shipped)
	for name, opts := range map[string][]container.Option{
		"Reply":           {answer},
		"TransactedReply": {answer, container.Transacted(true)},
		"PrefetchZero":    {many, container.Prefetch(0)},
	} {
		b.Run(name, func(b *testing.B) {
			ctx, count := countdown(b)
			handler := container.Reply(func(ctx context.Context, body []byte) (any, error) {
				if strings.HasSuffix(name, "Reply") {
					return body, count(ctx, body)
				}
				return nil, count(ctx, body)
			})
			factory := filled(b)
			c, err := container.New(factory, orders, handler, append(opts, container.Logger(quiet))...)
			require.NoError(b, err)
			require.NoError(b, c.Run(ctx))
		})
	}
}

func filled(b *testing.B) *jms.ConnectionFactory {
	factory := testbroker.Start(b).Factory()
	tmpl, err := template.New(factory)
	require.NoError(b, err)
	body := make([]byte, 1024)
	for range b.N {
		require.NoError(b, tmpl.SendAsync(b.Context(), orders, body, nil))
	}
	require.NoError(b, tmpl.Flush(b.Context()))
	b.ReportAllocs()
	b.ResetTimer()
	return factory
}

// countdown returns a context that ends when its handler has been called b.N times.
func countdown(b *testing.B) (context.Context, func(context.Context, []byte) error) {
	ctx, done := context.WithCancel(b.Context())
	var handled atomic.Int64
	return ctx, func(context.Context, []byte) error {
		if handled.Add(1) == int64(b.N) {
			done()
		}
		return nil
	}
}
