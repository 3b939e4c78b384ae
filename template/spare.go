package template

import (
	"sync"
	"time"
)

// spareFor is the longest that a consumer stays subscribed between two calls of
// Receive. It bounds the delay to others where a broker makes consumers exclusive.
const spareFor = 25 * time.Millisecond

// spareReceivers lets a loop of Receive keep its consumer, since unsubscribing
// waits for the broker's disk. A single call still unsubscribes before it returns.
type spareReceivers struct {
	mu sync.Mutex
	// recent has an entry, perhaps with no receivers, for each query that was just served.
	recent map[query][]*receiver
	sweep  *time.Timer
	closed bool
}

// take returns a spare receiver if there is one, and whether q was just served.
func (s *spareReceivers) take(q query) (r *receiver, looping bool) {
	s.mu.Lock()
	spares, looping := s.recent[q]
	if last := len(spares) - 1; last >= 0 {
		r, s.recent[q] = spares[last], spares[:last]
	}
	s.mu.Unlock()
	if r != nil && r.Consumer.Err() != nil {
		r.Close()
		return nil, looping
	}
	return r, looping
}

// put keeps r for the next call, or closes it. A receiver is not idle if it may
// still be sent a message that it asked for, or if it now owns a message group.
func (s *spareReceivers) put(r *receiver, idle bool) {
	keep := idle && r.reusable
	if keep && r.looping && s.note(r.query, r) {
		return
	}
	r.Close()
	if keep {
		s.note(r.query)
	}
}

// note records that q was just served. It reports false if the template has closed.
func (s *spareReceivers) note(q query, spares ...*receiver) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if s.recent == nil {
		s.recent, s.sweep = map[query][]*receiver{}, time.AfterFunc(spareFor, s.clear)
	}
	s.recent[q] = append(s.recent[q], spares...)
	return true
}

func (s *spareReceivers) clear() {
	s.mu.Lock()
	recent := s.recent
	if recent != nil {
		s.sweep.Stop()
	}
	s.recent = nil
	s.mu.Unlock()
	for _, spares := range recent {
		for _, r := range spares {
			r.Close()
		}
	}
}

func (s *spareReceivers) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.clear()
}
