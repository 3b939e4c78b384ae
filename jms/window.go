package jms

import (
	"math/bits"

	"github.com/petrel/petrel/jms/driver"
)

// byteWindow bounds a consumer's unsettled messages by their size.
type byteWindow struct {
	limit int64 // 0 is no limit
	// floor is how many messages are let in whatever their size.
	floor int
	// recent rises to a large message's size at once, and falls slowly.
	recent int
}

// observe takes in a message's size, and reports whether the window may have changed.
func (w *byteWindow) observe(size int) bool {
	before := w.messageSize()
	w.recent = max(size, w.recent-w.recent/8)
	return w.limit > 0 && w.messageSize() != before
}

// messageSize is rounded up to a power of two, because each change costs a frame.
func (w *byteWindow) messageSize() int64 { return 1 << bits.Len(uint(w.recent)) }

// fits is the window as a number of messages.
func (w *byteWindow) fits() int {
	if w.limit == 0 {
		return maxPrefetch
	}
	return int(min(w.size()/w.messageSize(), maxPrefetch))
}

// size is the window in bytes, or 0 for none.
func (w *byteWindow) size() int64 {
	if w.limit == 0 {
		return 0
	}
	return max(w.limit, int64(w.floor)*w.messageSize())
}

// wanted returns the prefetch, with a place for each credited message, and the
// window in bytes. A broker that knows only a prefetch gets a smaller one instead.
func (s *subscription) wanted() (messages int, bytes int64) {
	c := s.consumer
	if s.extended {
		return min(c.prefetch+s.credited, maxPrefetch), c.bytes.size()
	}
	return min(min(c.prefetch, c.bytes.fits())+s.credited, maxPrefetch), 0
}

// resize tells the broker of any change in the window.
func (s *subscription) resize() {
	if !s.alive() {
		return
	}
	messages, bytes := s.wanted()
	if bytes != s.windowBytes {
		s.windowBytes = bytes
		s.check(s.handle.(driver.ExtendedConsumer).SetWindowBytes(bytes))
	}
	if messages != s.window {
		s.window, s.widest = messages, max(s.widest, messages)
		s.check(s.handle.SetPrefetch(messages))
	}
}
