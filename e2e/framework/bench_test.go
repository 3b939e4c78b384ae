package framework_test

import (
	"testing"
	"time"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/e2e/peer"
)

// BenchmarkSlowBacklog times 500 queued messages of 50 ms each at concurrency 1
// to 20 on ActiveMQ, from before the container connects until the last is
// handled. It reports that as a multiple of the ideal 1.25 s.
func BenchmarkSlowBacklog(b *testing.B) {
	const messages, workers, work = 500, 20, 50 * time.Millisecond
	broker := peer.ActiveMQ(b)
	for _, mode := range []string{"acknowledged", "transacted"} {
		b.Run(mode, func(b *testing.B) {
			c := newClient(b, broker, broker.URL("tcp"))
			peak := workers
			for b.Loop() {
				b.StopTimer()
				var got tally
				c.fill(messages)
				b.StartTimer()
				l := c.listen(c.queue, got.taking(work), container.MaxConcurrentConsumers(workers), container.Transacted(mode == "transacted"))
				l.awaitHandled(messages)
				b.StopTimer()
				l.end()
				got.assertEachOnce(c, messages)
				peak = min(peak, got.peak)
				b.StartTimer()
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N)/(messages/workers*work).Seconds(), "x-ideal")
			b.ReportMetric(float64(peak), "handlers")
		})
	}
}
