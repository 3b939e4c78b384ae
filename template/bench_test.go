package template_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

// BenchmarkSendAsync compares a template with a plain producer. The topic has
// no subscriber, so the broker does as little as it can.
func BenchmarkSendAsync(b *testing.B) {
	to, body := jms.Topic("events"), make([]byte, 1024)
	done := func(_ jms.SendResult, err error) {
		if err != nil {
			b.Error(err)
		}
	}
	b.Run("jms", func(b *testing.B) {
		ctx := b.Context()
		conn, err := testbroker.Start(b).Factory().Connect(ctx)
		require.NoError(b, err)
		session, err := conn.NewSession(jms.AutoAcknowledge)
		require.NoError(b, err)
		producer, err := session.NewProducer(ctx, to)
		require.NoError(b, err)
		b.ReportAllocs()
		for b.Loop() {
			done(jms.SendResult{}, producer.SendAsync(ctx, jms.NewBytesMessage(body), done))
		}
		require.NoError(b, producer.Flush(ctx))
	})
	b.Run("template", func(b *testing.B) {
		ctx := b.Context()
		tmpl, err := template.New(testbroker.Start(b).Factory())
		require.NoError(b, err)
		b.ReportAllocs()
		for b.Loop() {
			done(jms.SendResult{}, tmpl.SendAsync(ctx, to, body, done))
		}
		require.NoError(b, tmpl.Flush(ctx))
	})
}

// BenchmarkEndToEnd counts the allocations of a sender, a broker and a listener together.
func BenchmarkEndToEnd(b *testing.B) {
	body := make([]byte, 1024)
	for name, opts := range map[string][]template.SendOption{
		"raw": nil,
		"headers": {
			template.CorrelationID("checkout-1"), template.Type("OrderPlaced"), template.Group("customer-1"),
			template.Property("tenant", "acme"), template.Property("region", "eu"), template.Property("source", "checkout"),
			template.Property("version", 3), template.Property("attempt", int32(1)), template.Property("created", int64(1772600767000)),
			template.Property("total", 19.99), template.Property("express", true),
		},
	} {
		b.Run(name, func(b *testing.B) {
			broker := testbroker.Start(b)
			tmpl, err := template.New(broker.Factory())
			require.NoError(b, err)
			unhandled := make(chan struct{}, 1000)
			broker.Listen(orders, container.Handle(func(context.Context, []byte) error { <-unhandled; return nil }))
			b.ReportAllocs()
			for b.Loop() {
				unhandled <- struct{}{}
				if err := tmpl.SendAsync(b.Context(), orders, body, func(jms.SendResult, error) {}, opts...); err != nil {
					b.Fatal(err)
				}
			}
			broker.Settle()
		})
	}
}
