package jms_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/jms"
)

// BenchmarkAsyncPersistentSend sends 1 KiB messages over TCP to a broker with a
// journal, in this process, while a consumer takes them.
func BenchmarkAsyncPersistentSend(b *testing.B) {
	for name, options := range map[string]string{
		"default":             "",
		"optimizeAcknowledge": "?jms.optimizeAcknowledge=true",
	} {
		b.Run(name, func(b *testing.B) {
			server := must(broker.Start(b.Context(), broker.Config{
				DataDir: b.TempDir(), Connectors: []broker.Connector{{URI: "tcp://127.0.0.1:0"}}, Logger: quiet,
			}))
			b.Cleanup(func() { require.NoError(b, server.Close()) })
			factory := newFactory(b, server.URL("openwire")+options)
			producer := must(open(b, factory, jms.AutoAcknowledge).NewProducer(b.Context(), orders))
			consumer := must(open(b, factory, jms.AutoAcknowledge).NewConsumer(b.Context(), orders))
			m, ctx := jms.NewBytesMessage(make([]byte, 1024)), b.Context()
			confirm := func(_ jms.SendResult, err error) {
				if err != nil {
					b.Error(err)
				}
			}
			b.ReportAllocs()
			b.ResetTimer()
			received := make(chan error, 1)
			go func() {
				var err error
				for i := 0; i < b.N && err == nil; i++ {
					_, err = consumer.Receive(ctx)
				}
				received <- err
			}()
			for range b.N {
				if err := producer.SendAsync(ctx, m, confirm); err != nil {
					b.Fatal(err)
				}
			}
			require.NoError(b, producer.Flush(ctx))
			require.NoError(b, <-received)
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
		})
	}
}
