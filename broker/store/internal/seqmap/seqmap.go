// Package seqmap is an ordered map from sequence numbers, fastest when they
// are added at the end and removed from the front, as a queue's are.
package seqmap

import (
	"iter"
	"slices"
)

const chunkSize = 256

// Map holds values by rising sequence number. The zero Map is empty. It may be
// read by many goroutines while none changes it.
type Map[V any] struct {
	chunks []chunk[V] // none is empty
	spare  []item[V]  // the last chunk emptied, so that a flowing queue allocates nothing
	length int
	room   int
}

type item[V any] struct {
	seq   uint64
	value V
}

// chunk holds items[start:]; removing its first item only moves start.
type chunk[V any] struct {
	items []item[V]
	start int
}

func (c *chunk[V]) last() uint64 { return c.items[len(c.items)-1].seq }

// Len returns the number of values.
func (m *Map[V]) Len() int { return m.length }

// Cap returns the number of values that the Map has memory for.
func (m *Map[V]) Cap() int { return m.room }

// replace changes one of the Map's slices, and keeps count of their room.
func (m *Map[V]) replace(items *[]item[V], with []item[V]) {
	m.room += cap(with) - cap(*items)
	*items = with
}

// insertChunk adds a chunk whose items are not counted yet.
func (m *Map[V]) insertChunk(c int, items []item[V]) {
	m.room += cap(items)
	m.chunks = slices.Insert(m.chunks, c, chunk[V]{items: items})
}

// shrink leaves a chunk with a copy of some of its items.
func (m *Map[V]) shrink(ch *chunk[V], to []item[V]) {
	m.replace(&ch.items, slices.Clone(to))
	ch.start = 0
}

// seek finds the first item at or after seq; c is len(m.chunks) if there is none.
func (m *Map[V]) seek(seq uint64) (c, i int) {
	end := len(m.chunks)
	if end == 0 || m.chunks[end-1].last() < seq {
		return end, 0
	}
	if first := &m.chunks[0]; first.items[first.start].seq >= seq {
		return 0, first.start
	}
	for c < end {
		if mid := (c + end) / 2; m.chunks[mid].last() < seq {
			c = mid + 1
		} else {
			end = mid
		}
	}
	items := m.chunks[c].items
	for i, end = m.chunks[c].start, len(items); i < end; {
		if mid := (i + end) / 2; items[mid].seq < seq {
			i = mid + 1
		} else {
			end = mid
		}
	}
	return c, i
}

// Ceiling returns the first value at or after seq.
func (m *Map[V]) Ceiling(seq uint64) (found uint64, value V, ok bool) {
	c, i := m.seek(seq)
	if c == len(m.chunks) {
		return 0, value, false
	}
	it := &m.chunks[c].items[i]
	return it.seq, it.value, true
}

// Get returns the value of seq.
func (m *Map[V]) Get(seq uint64) (value V, ok bool) {
	if found := m.Find(seq); found != nil {
		return *found, true
	}
	return value, false
}

// Find returns the value of seq to change in place, or nil. It is good until the next Put or Delete.
func (m *Map[V]) Find(seq uint64) *V {
	if c, i := m.seek(seq); c < len(m.chunks) && m.chunks[c].items[i].seq == seq {
		return &m.chunks[c].items[i].value
	}
	return nil
}

// Put sets the value of seq.
func (m *Map[V]) Put(seq uint64, value V) {
	c, i := m.seek(seq)
	if c == len(m.chunks) {
		if c == 0 || len(m.chunks[c-1].items) >= chunkSize {
			if c > 0 && m.spare == nil {
				m.replace(&m.spare, make([]item[V], 0, chunkSize))
			}
			m.chunks = append(m.chunks, chunk[V]{items: m.spare})
			m.spare = nil
		}
		last := &m.chunks[len(m.chunks)-1]
		m.replace(&last.items, append(last.items, item[V]{seq, value}))
		m.length++
		return
	}
	ch := &m.chunks[c]
	if ch.items[i].seq == seq {
		ch.items[i].value = value
		return
	}
	m.length++
	if i == ch.start && c > 0 && len(m.chunks[c-1].items) < chunkSize {
		m.replace(&m.chunks[c-1].items, append(m.chunks[c-1].items, item[V]{seq, value}))
		return
	}
	if i == ch.start && len(ch.items) >= chunkSize {
		// A second rising series, below the first, gets chunks of its own.
		m.insertChunk(c, []item[V]{{seq, value}})
		return
	}
	m.replace(&ch.items, slices.Insert(ch.items, i, item[V]{seq, value}))
	if len(ch.items) > chunkSize {
		held := ch.items[ch.start:]
		half := len(held) / 2
		m.shrink(ch, held[:half])
		m.insertChunk(c+1, slices.Clone(held[half:]))
	}
}

// Delete removes seq and returns the value that it had.
func (m *Map[V]) Delete(seq uint64) (value V, ok bool) {
	c, i := m.seek(seq)
	if c == len(m.chunks) || m.chunks[c].items[i].seq != seq {
		return value, false
	}
	ch := &m.chunks[c]
	value = ch.items[i].value
	if i == ch.start {
		ch.items[i] = item[V]{}
		ch.start++
	} else {
		ch.items = slices.Delete(ch.items, i, i+1)
	}
	m.length--
	switch held := len(ch.items) - ch.start; {
	case held == 0:
		m.room -= cap(m.spare)
		m.spare = ch.items[:0]
		if c == 0 && len(m.chunks) > chunkSize {
			m.chunks[0] = chunk[V]{}
			m.chunks = m.chunks[1:]
		} else {
			m.chunks = slices.Delete(m.chunks, c, c+1)
		}
	case c > 0 && held < cap(ch.items)/8:
		// A few stragglers must not each keep a whole chunk.
		m.shrink(ch, ch.items[ch.start:])
	}
	return value, true
}

// From yields the values at or after seq. The map must not change meanwhile.
func (m *Map[V]) From(seq uint64) iter.Seq2[uint64, V] {
	return func(yield func(uint64, V) bool) {
		c, i := m.seek(seq)
		for _, ch := range m.chunks[c:] {
			for _, it := range ch.items[max(i, ch.start):] {
				if !yield(it.seq, it.value) {
					return
				}
			}
			i = 0
		}
	}
}

// Clone returns a copy that later changes do not touch.
func (m *Map[V]) Clone() Map[V] {
	copied := Map[V]{chunks: make([]chunk[V], len(m.chunks)), length: m.length}
	for i, ch := range m.chunks {
		copied.shrink(&copied.chunks[i], ch.items[ch.start:])
	}
	return copied
}
