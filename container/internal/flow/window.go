package flow

import "time"

const (
	// MaxWindow is as far as fast handlers raise the prefetch, and also as far
	// as messages that cannot run yet extend it.
	MaxWindow = 1000

	// horizon is how much work a window holds beyond its floor.
	horizon = 50 * time.Millisecond
	// evidence is how many timings must agree before the window doubles.
	evidence = 4
	// fastSampling is how many calls share one timing once handlers are fast.
	fastSampling = 8
)

// Window chooses a prefetch. It starts at a floor that just keeps the workers
// busy and grows only while handlers are fast, so a slow backlog stays on the
// broker, where other processes can take it.
type Window struct {
	workers, floor int
	base           int
	extra          int
	cost           time.Duration // moving average, for one message
	agreeing       int
	calls          uint
}

// Reset starts again from floor, for up to the given number of workers.
func (w *Window) Reset(workers, floor int) {
	*w = Window{workers: workers, floor: floor, base: floor, extra: w.extra}
}

// Size is the prefetch to ask the broker for.
func (w *Window) Size() int { return w.base + w.extra }

// Sample reports whether the handler call that is starting should be timed.
func (w *Window) Sample() bool {
	w.calls++
	return w.base < MaxWindow || w.calls%fastSampling == 0
}

// Observe records how long one message took to handle.
func (w *Window) Observe(cost time.Duration) {
	if w.cost == 0 {
		w.cost = cost
	}
	w.cost = max(1, (3*w.cost+cost)/4)
	fits := max(w.floor, int(min(MaxWindow, time.Duration(w.workers)*horizon/w.cost)))
	switch next := min(2*w.base, MaxWindow); {
	case fits <= w.base/2 || fits == w.floor:
		w.base, w.agreeing = fits, 0
	case fits < next || next <= w.base:
		w.agreeing = 0
	default:
		w.agreeing++
		if w.agreeing == evidence {
			w.base, w.agreeing = next, 0
		}
	}
}

// MakeRoom records how many messages cannot run yet. They must not use up the
// window, or a few retries would hold up everyone. The extension moves in
// steps, because each change costs a frame.
func (w *Window) MakeRoom(blocked int) {
	if blocked > w.extra || blocked <= w.extra/4 {
		w.extra = min(2*blocked, MaxWindow)
	}
}
