package memory

// Holder is something with memory in the cache. The one that has gone longest
// without use is the first to give way.
type Holder struct {
	// GiveWay drops what the holder has in the cache.
	GiveWay func()

	prev, next *Holder
}

// Use records that a holder has just taken or used cache.
func (l *Ledger) Use(h *Holder) {
	root := &l.holders
	if root.prev == h {
		return
	}
	h.Leave()
	h.prev, h.next = root.prev, root
	h.prev.next, root.prev = h, h
}

// Leave records that the holder has nothing in the cache.
func (h *Holder) Leave() {
	if h.next != nil {
		h.prev.next, h.next.prev = h.next, h.prev
		h.prev, h.next = nil, nil
	}
}

// Reclaim has holders give way, at most so many, until the cache is within its
// limit. It reports whether another call is needed.
func (l *Ledger) Reclaim(most int) (again bool) {
	root := &l.holders
	for ; root.next != root && l.CacheRoom() < 0; most-- {
		if most == 0 {
			return true
		}
		h := root.next
		h.Leave()
		h.GiveWay()
	}
	return false
}
