package bench

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/jms"
)

// BenchmarkModes runs client and broker in one process, over TCP and on the
// journal, so that one profile shows the whole way of a message.
func BenchmarkModes(b *testing.B) {
	for _, mode := range []Mode{Async, Sync, Transacted, NonPersistent, Request} {
		b.Run(string(mode), func(b *testing.B) {
			server, err := broker.Start(b.Context(), broker.Config{
				DataDir: b.TempDir(), Connectors: []broker.Connector{{URI: "tcp://127.0.0.1:0"}}, Logger: slog.New(slog.DiscardHandler),
			})
			require.NoError(b, err)
			defer server.Close()
			connect := func() (*jms.ConnectionFactory, error) { return jms.NewConnectionFactory(server.URL("openwire")) }
			b.ReportAllocs()
			b.ResetTimer()
			result, err := Run(b.Context(), connect, Workload{
				Mode: mode, Size: 1024, Producers: 1, Consumers: 1, Destinations: 1, Batch: 100, Count: int64(b.N), Prefix: "bench",
			}, nil)
			require.NoError(b, err)
			b.ReportMetric(result.PerSecond, "msg/s")
		})
	}
}
