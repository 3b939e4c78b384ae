package flow

// deque is a ring buffer. Its capacity is zero or a power of two.
type deque[T any] struct {
	ring      []T
	head, len int
}

func (q *deque[T]) pushBack(v T) {
	q.grow()
	q.ring[(q.head+q.len)&(len(q.ring)-1)] = v
	q.len++
}

func (q *deque[T]) pushFront(v T) {
	q.grow()
	q.head = (q.head - 1) & (len(q.ring) - 1)
	q.ring[q.head] = v
	q.len++
}

func (q *deque[T]) front() *T { return &q.ring[q.head] }

func (q *deque[T]) popFront() T {
	var zero T
	v := q.ring[q.head]
	q.ring[q.head] = zero
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.len--
	return v
}

func (q *deque[T]) grow() {
	if q.len < len(q.ring) {
		return
	}
	ring := make([]T, max(2, 2*q.len))
	n := copy(ring, q.ring[q.head:])
	copy(ring[n:], q.ring[:q.head])
	q.ring, q.head = ring, 0
}

// appendTo copies everything to the end of out.
func (q *deque[T]) appendTo(out []T) []T {
	for i := range q.len {
		out = append(out, q.ring[(q.head+i)&(len(q.ring)-1)])
	}
	return out
}
