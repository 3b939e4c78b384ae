package commit

import "time"

// The cost of work is counted in bytes of payload that take about as long.
const (
	// opCost is for an operation, and for each further list that a message enters.
	opCost = 256
	// followUpCost is for an arrival or a step.
	followUpCost = 128
)

const (
	// A batch's limit in cost stays between these.
	minLimit, maxLimit = 256 << 10, 8 << 20
	// targetTime is how long the store should take over a full batch.
	targetTime = 40 * time.Millisecond
)

// Cost is the work of storing so many bytes of messages or values, which enter so many lists in all.
func Cost(bytes int64, entries int) int64 { return bytes + int64(entries)*(opCost+followUpCost) }

// pace sizes batches by the store's measured speed, so that a client that comes
// just too late for one does not wait long for the next.
type pace struct {
	limit, ceiling int64
	// overhead is about how long the store takes over the smallest synced batch.
	overhead time.Duration
}

func newPace(memoryLimit, maxBatch int64) pace {
	ceiling := min(memoryLimit/8, maxLimit)
	if maxBatch > 0 {
		ceiling = min(ceiling, maxBatch/16)
	}
	ceiling = max(ceiling, minLimit)
	return pace{limit: max(ceiling/4, minLimit), ceiling: ceiling}
}

// observe adjusts the limit after a batch.
func (p *pace) observe(cost int64, synced bool, took time.Duration) {
	switch {
	case !synced:
	case p.overhead == 0 || took < p.overhead:
		p.overhead = took
	case cost <= minLimit:
		p.overhead += (took - p.overhead) / 8
	}
	// Smaller batches would not help a store that is slow over any batch at all.
	target := max(targetTime, 3*p.overhead)
	if cost < p.limit/2 {
		return
	}
	fitting := int64(float64(cost) * float64(target) / float64(max(took, time.Microsecond)))
	// One stall says little, so the limit moves by a factor of two at most.
	p.limit = min(max(fitting, p.limit/2, minLimit), 2*p.limit, p.ceiling)
}

// MaxCost is the most that one request may cost, or 0 if the store takes a batch of any size.
// The rest of the store's limit is left for what shares the request's batch.
func (p *Pipeline[A, S]) MaxCost() int64 { return p.usage.MaxBatch / 4 * 3 }
