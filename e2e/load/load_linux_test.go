package load

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/e2e/peer"
)

var capped = flag.Bool("capped", false, "leave the memory limit at its default, and cap the broker at 256 MiB")

const (
	mib = 1 << 20
	// connectionCost is what a connection may take outside the memory limit.
	connectionCost = 32 << 10
	// heapRounding is the error in a live heap, which the runtime's trace gives in whole MiB.
	heapRounding = mib
)

// idleHeap is the live heap of a broker with no load. Most of it is ballast, which takes no memory.
func idleHeap(t testing.TB) int64 {
	return measure(t, func(r *run, _ int) int { r.weigh(); return 0 }, 0).live
}

func TestWorkloadsStayWithinMemory(t *testing.T) {
	idle := idleHeap(t)
	scales := []int{1}
	if peer.Long() {
		scales = []int{1, 10}
	}
	for _, w := range workloads {
		for _, scale := range scales {
			t.Run(fmt.Sprintf("%s/x%d", w.name, scale), func(t *testing.T) {
				if !peer.Long() {
					t.Parallel()
				}
				f := measure(t, w.run, w.size*scale)
				live, connections := f.live-idle, int64(f.connections)*connectionCost
				if peer.Long() {
					t.Logf("| %s | %d | %d | %.1f / %d | %v | %v | %.1f µs |", w.name, w.size*scale, f.peak/mib, float64(f.reported)/mib, live/mib,
						f.nonPersistent, f.persistent, f.cpuPerOperation())
				}
				assert.LessOrEqual(t, f.peak, f.limit*3/2+64*mib+connections, "peak RSS")
				assert.InDelta(t, live, f.reported, float64(live*3/10+heapRounding+connections), "the reported use, against the live heap")
			})
		}
	}
}

func BenchmarkWorkloads(b *testing.B) {
	for _, w := range workloads {
		for _, scale := range []int{1, 10} {
			b.Run(fmt.Sprintf("%s/x%d", w.name, scale), func(b *testing.B) {
				var f figures
				for b.Loop() {
					f = measure(b, w.run, w.size*scale)
				}
				b.ReportMetric(f.cpuPerOperation(), "cpu-µs/operation")
				b.ReportMetric(float64(f.peak)/mib, "peak-MiB")
				b.ReportMetric(float64(f.nonPersistent.wall.Milliseconds()), "non-persistent-ms")
				b.ReportMetric(float64(f.persistent.wall.Milliseconds()), "persistent-ms")
			})
		}
	}
}

func (f figures) cpuPerOperation() float64 {
	return float64(f.cpu) / float64(time.Microsecond) / float64(f.operations)
}

func (s stall) String() string {
	return fmt.Sprintf("%d ms (CPU %d)", s.wall.Milliseconds(), s.cpu.Milliseconds())
}
