package schedule

import (
	"container/heap"
	"slices"
)

// What a job's time, and the note that it is cancelled, take in memory.
const dueMemory, cancelledMemory = 16, 24

// sweepPerCancel is how many places of the heap each cancellation tidies.
const sweepPerCancel = 8

// Due is when the job with a seq fires.
type Due struct {
	At  int64
	Seq uint64
}

type dueHeap []Due

func (h dueHeap) Len() int      { return len(h) }
func (h dueHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h dueHeap) Less(i, j int) bool {
	return h[i].At < h[j].At || h[i].At == h[j].At && h[i].Seq < h[j].Seq
}
func (h *dueHeap) Push(x any) { *h = append(*h, x.(Due)) }
func (h *dueHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// times is a heap of jobs. Knowing each one's place in it would treble its size, so
// a cancelled job is only noted, and leaves when it comes up or a sweep meets it.
type times struct {
	due       dueHeap
	cancelled map[uint64]struct{}
	// swept is where the sweep goes on.
	swept int
}

func (t *times) memory() int64 { return int64(dueMemory*cap(t.due) + cancelledMemory*len(t.cancelled)) }

// push and removeAt use heap.Fix, since heap.Push and heap.Remove would allocate for each job.
func (t *times) push(d Due) {
	t.due = append(t.due, d)
	heap.Fix(&t.due, len(t.due)-1)
}

// removeAt takes one place out of the heap, and reports whether its job still counts.
func (t *times) removeAt(i int) (Due, bool) {
	d, last := t.due[i], len(t.due)-1
	t.due[i], t.due = t.due[last], t.due[:last]
	if i < last {
		heap.Fix(&t.due, i)
	}
	_, cancelled := t.cancelled[d.Seq]
	delete(t.cancelled, d.Seq)
	switch {
	case len(t.due) == len(t.cancelled):
		*t = times{}
	case len(t.due) < cap(t.due)/4 && cap(t.due) > PageCount:
		t.due = slices.Clone(t.due)
	}
	return d, !cancelled
}

func (t *times) cancel(seq uint64) {
	if t.cancelled == nil {
		t.cancelled = map[uint64]struct{}{}
	}
	t.cancelled[seq] = struct{}{}
	if len(t.cancelled) == len(t.due) {
		*t = times{}
	}
	for n := 0; n < sweepPerCancel && len(t.cancelled) > 0; n++ {
		t.swept %= len(t.due)
		if _, cancelled := t.cancelled[t.due[t.swept].Seq]; cancelled {
			t.removeAt(t.swept)
		} else {
			t.swept++
		}
	}
}
