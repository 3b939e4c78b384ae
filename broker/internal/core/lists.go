package core

import (
	"iter"
	"slices"
	"sort"
)

const chunkSize = 256

// sorted is a set of entries in the order of their seqs. It is cut into chunks, so
// that adding or removing one is cheap wherever that is.
type sorted struct {
	// Only an empty set has an empty chunk, which it keeps for reuse.
	chunks [][]*entry
	len    int
	// ceiling is the highest seq that it has had. Most entries are added above it, and that touches no other entry.
	ceiling uint64
}

// locate returns the position of the first entry at or above seq.
func (s *sorted) locate(seq uint64) (chunk, i int, found bool) {
	if s.len == 0 || s.ceiling < seq {
		return 0, 0, false
	}
	if s.chunks[0][0].seq >= seq {
		return 0, 0, true
	}
	chunk = sort.Search(len(s.chunks), func(c int) bool { return s.chunks[c][len(s.chunks[c])-1].seq >= seq })
	if chunk == len(s.chunks) {
		return 0, 0, false
	}
	entries := s.chunks[chunk]
	return chunk, sort.Search(len(entries), func(i int) bool { return entries[i].seq >= seq }), true
}

// after returns the first entry above seq, or nil.
func (s *sorted) after(seq uint64) *entry {
	if chunk, i, found := s.locate(seq + 1); found {
		return s.chunks[chunk][i]
	}
	return nil
}

func (s *sorted) first() *entry { return s.after(0) }

func (s *sorted) find(seq uint64) *entry {
	if e := s.after(seq - 1); e != nil && e.seq == seq {
		return e
	}
	return nil
}

// skip returns the entry that is n places after the first at or above seq, or nil.
func (s *sorted) skip(seq uint64, n int) *entry {
	chunk, i, found := s.locate(seq)
	for i += n; found && chunk < len(s.chunks); chunk++ {
		if i < len(s.chunks[chunk]) {
			return s.chunks[chunk][i]
		}
		i -= len(s.chunks[chunk])
	}
	return nil
}

// between yields the entries above after and up to upTo. The set may change meanwhile.
func (s *sorted) between(after, upTo uint64) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		e := s.after(after)
		for e != nil && e.seq <= upTo && yield(e) {
			e = s.after(e.seq)
		}
	}
}

func (s *sorted) insert(e *entry) {
	chunk, i, found := s.locate(e.seq)
	s.len++
	s.ceiling = max(s.ceiling, e.seq)
	if !found {
		if len(s.chunks) == 0 {
			s.chunks = append(s.chunks, nil)
		} else if len(s.chunks[len(s.chunks)-1]) >= chunkSize {
			s.chunks = append(s.chunks, make([]*entry, 0, chunkSize))
		}
		last := &s.chunks[len(s.chunks)-1]
		*last = append(*last, e)
		return
	}
	if s.chunks[chunk][i].seq == e.seq {
		panic("core: a message has two entries in one list")
	}
	entries := slices.Insert(s.chunks[chunk], i, e)
	s.chunks[chunk] = entries
	if len(entries) > chunkSize {
		half := len(entries) / 2
		s.chunks[chunk] = slices.Clone(entries[:half])
		s.chunks = slices.Insert(s.chunks, chunk+1, slices.Clone(entries[half:]))
	}
}

func (s *sorted) remove(e *entry) {
	chunk, i, found := s.locate(e.seq)
	if !found || s.chunks[chunk][i] != e {
		panic("core: an entry is not in its list")
	}
	entries := s.chunks[chunk]
	s.len--
	switch {
	case s.len == 0:
		entries[0] = nil
		s.chunks[0] = entries[:0]
	case len(entries) == 1 && chunk == 0:
		s.chunks[0] = nil
		s.chunks = s.chunks[1:]
	case len(entries) == 1:
		s.chunks = slices.Delete(s.chunks, chunk, chunk+1)
	case i == 0:
		entries[0] = nil
		s.chunks[chunk] = entries[1:]
	default:
		entries = slices.Delete(entries, i, i+1)
		if len(entries) < cap(entries)/8 {
			entries = slices.Clone(entries)
		}
		s.chunks[chunk] = entries
	}
}

// trim frees the room that an empty set keeps.
func (s *sorted) trim() {
	if s.len == 0 {
		s.chunks = nil
	}
}

// waitLine is entries that wait for the same thing. An entry is in one line at most.
type waitLine struct {
	sorted
	// weight is the memory of their messages that are loaded.
	weight int64
	// reserver is the reader that they are reserved for, if they are.
	reserver *reader
}

func (l *waitLine) add(e *entry) {
	if e.line != nil {
		panic("core: an entry is in two lines")
	}
	l.insert(e)
	l.weight += e.loadedWeight()
	e.line = l
}

func (e *entry) leaveLine() {
	e.line.remove(e)
	e.line.weight -= e.loadedWeight()
	e.line = nil
}

// fifo is a queue of work.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int { return len(q.items) - q.head }

func (q *fifo[T]) push(item T) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		n := copy(q.items, q.items[q.head:])
		clear(q.items[n:])
		q.items, q.head = q.items[:n], 0
	}
	q.items = append(q.items, item)
}

func (q *fifo[T]) pushFront(item T) {
	if q.head == 0 {
		q.items = slices.Insert(q.items, 0, item)
		return
	}
	q.head--
	q.items[q.head] = item
}

func (q *fifo[T]) pop() T {
	var none T
	item := q.items[q.head]
	q.items[q.head] = none
	q.head++
	if q.len() == 0 {
		q.items, q.head = q.items[:0], 0
	}
	return item
}
