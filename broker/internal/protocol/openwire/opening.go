package openwire

import (
	"sync"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
)

// openingPatience is the longest that a first window goes without a refill.
const openingPatience = 250 * time.Millisecond

// An opening refills a consumer's first window only once all of it is consumed.
//
// With alwaysSessionAsync=false, Java hands a new listener what it has buffered
// on the application's thread, while its socket thread delivers newer messages,
// so a prompt refill overtakes older ones. That option is not on the wire, but
// dispatchAsync=false, which is tuned with it, is.
type opening struct {
	consumer *core.Consumer
	prefetch int

	mu    sync.Mutex
	left  int // of the first window; 0 once the opening has ended
	timer *time.Timer
}

func newOpening(consumer *core.Consumer) *opening {
	prefetch := consumer.Prefetch()
	return &opening{consumer: consumer, prefetch: prefetch, left: prefetch}
}

// consuming narrows the window by the messages that are about to leave it. A nil
// opening does nothing.
func (o *opening) consuming(count int) {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.left <= count {
		o.endLocked()
		return
	}
	o.left -= count
	o.consumer.SetPrefetch(o.left)
	if o.timer == nil {
		o.timer = time.AfterFunc(openingPatience, o.end)
	}
}

// end restores the prefetch, and leaves it alone from then on.
func (o *opening) end() {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.endLocked()
}

func (o *opening) endLocked() {
	if o.left > 0 && o.timer != nil {
		o.timer.Stop()
		o.consumer.SetPrefetch(o.prefetch)
	}
	o.left = 0
}
