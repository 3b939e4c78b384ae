package bench

import (
	"math"
	"math/bits"
	"time"
)

// A histogram keeps the top precision+1 bits of each duration.
type histogram struct {
	counts  [64 << precision]int64
	total   int64
	longest time.Duration
}

const precision = 6

func (h *histogram) record(d time.Duration) {
	n := uint64(max(d, 0))
	shift := max(bits.Len64(n)-precision-1, 0)
	h.counts[shift<<precision+int(n>>shift)]++
	h.total++
	h.longest = max(h.longest, d)
}

func (h *histogram) add(other *histogram) {
	for i, n := range other.counts {
		h.counts[i] += n
	}
	h.total += other.total
	h.longest = max(h.longest, other.longest)
}

// quantile returns a duration that the fraction q of the records do not exceed.
func (h *histogram) quantile(q float64) time.Duration {
	left := int64(math.Ceil(q * float64(h.total)))
	for i, n := range h.counts {
		left -= n
		if left <= 0 {
			shift := max(i>>precision-1, 0)
			return min(time.Duration(i-shift<<precision+1)<<shift-1, h.longest)
		}
	}
	return h.longest
}

func (h *histogram) latency() *Latency {
	if h.total == 0 {
		return nil
	}
	at := func(q float64) float64 { return float64(h.quantile(q)) / float64(time.Microsecond) }
	return &Latency{P50: at(0.5), P90: at(0.9), P99: at(0.99), P999: at(0.999), Max: at(1)}
}
