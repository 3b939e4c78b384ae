package template_test

import (
	"testing"

	"github.com/stretchr/testify/require"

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
