package clock

import (
	"container/heap"
	"sync"
	"time"
)

// Movable is a clock for tests: real time plus an offset that [Movable.Advance]
// raises. Short delays therefore pass by themselves, and long ones on demand.
// Goroutines may share one, but only one at a time may call Advance.
type Movable struct {
	mu       sync.Mutex
	offset   time.Duration
	pending  timerHeap
	arranged uint64      // timers ever made, to order those due at one instant
	alarm    *time.Timer // rings when the first pending timer comes due unaided
	stepping bool        // Advance is firing timers, so the alarm must not
	running  int         // timer functions that the alarm started
	quiet    sync.Cond   // signals that running has reached zero
	watched  map[*func() bool]struct{}
}

// NewMovable returns a clock that starts at the real time.
func NewMovable() *Movable {
	m := &Movable{watched: map[*func() bool]struct{}{}}
	m.quiet.L = &m.mu
	return m
}

// Now returns the real time plus all that the clock has been advanced.
func (m *Movable) Now() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.nowLocked()
}

func (m *Movable) nowLocked() time.Time { return time.Now().Add(m.offset) }

// AfterFunc calls f once d has passed, whether by itself or through Advance.
func (m *Movable) AfterFunc(d time.Duration, f func()) Timer {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.arranged++
	t := &movableTimer{clock: m, due: m.nowLocked().Add(d), order: m.arranged, f: f}
	heap.Push(&m.pending, t)
	if t.index == 0 {
		m.setAlarmLocked()
	}
	return t
}

// Advance moves the clock forward by d, stopping at each timer on the way to
// call its function. It calls settle, unless that is nil, before the first step
// and after each one. If settle waits for the work that a timer began, then a
// timer which that work sets is also reached, as it would be in real time.
func (m *Movable) Advance(d time.Duration, settle func()) {
	for fired := true; fired; {
		m.awaitRunning()
		if settle != nil {
			settle()
		}
		d, fired = m.step(d)
	}
}

func (m *Movable) awaitRunning() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.running > 0 {
		m.quiet.Wait()
	}
}

// step moves to the next timer, or by limit if that is less, and fires all that is then due.
func (m *Movable) step(limit time.Duration) (left time.Duration, fired bool) {
	m.mu.Lock()
	if m.running > 0 { // the alarm got there first, and what it began has yet to settle
		m.mu.Unlock()
		return limit, true
	}
	jump := limit
	if len(m.pending) > 0 {
		jump = min(jump, m.pending[0].due.Sub(m.nowLocked()))
	}
	jump = max(jump, 0)
	m.offset += jump
	m.stepping = true
	for now := m.nowLocked(); ; fired = true {
		f := m.takeDueLocked(now)
		if f == nil {
			break
		}
		m.mu.Unlock()
		f()
		m.mu.Lock()
	}
	m.stepping = false
	m.setAlarmLocked()
	m.mu.Unlock()
	return limit - jump, fired
}

func (m *Movable) takeDueLocked(now time.Time) func() {
	if len(m.pending) == 0 || m.pending[0].due.After(now) {
		return nil
	}
	return heap.Pop(&m.pending).(*movableTimer).f
}

func (m *Movable) setAlarmLocked() {
	if m.alarm != nil {
		m.alarm.Stop()
	}
	if len(m.pending) > 0 && !m.stepping {
		m.alarm = time.AfterFunc(m.pending[0].due.Sub(m.nowLocked()), m.ring)
	}
}

func (m *Movable) ring() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stepping {
		return
	}
	now := m.nowLocked()
	for f := m.takeDueLocked(now); f != nil; f = m.takeDueLocked(now) {
		m.running++
		go m.run(f)
	}
	m.setAlarmLocked()
}

func (m *Movable) run(f func()) {
	f()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running--
	if m.running == 0 {
		m.quiet.Broadcast()
	}
}

type movableTimer struct {
	clock *Movable
	due   time.Time
	order uint64
	f     func()
	index int // in clock.pending, or -1 once fired or stopped
}

func (t *movableTimer) Stop() bool {
	t.clock.mu.Lock()
	defer t.clock.mu.Unlock()
	index := t.index
	if index < 0 {
		return false
	}
	heap.Remove(&t.clock.pending, index)
	if index == 0 {
		t.clock.setAlarmLocked()
	}
	return true
}

type timerHeap []*movableTimer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if h[i].due.Equal(h[j].due) {
		return h[i].order < h[j].order
	}
	return h[i].due.Before(h[j].due)
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*movableTimer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.index = -1
	return t
}
