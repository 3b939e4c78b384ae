package clock

import (
	"maps"
	"slices"
)

// Watcher is a Clock that is moved by a test, and so needs to know whether work
// is under way that may yet set a timer, such as a running handler.
type Watcher interface {
	// Watch registers settled until stop is called. settled must be cheap, and
	// report whether its owner will do nothing more until a message or a timer
	// arrives.
	Watch(settled func() bool) (stop func())
}

// Watch implements [Watcher].
func (m *Movable) Watch(settled func() bool) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watched[&settled] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watched, &settled)
	}
}

// Settled reports whether no timer's function is running and all that is
// watched has settled.
func (m *Movable) Settled() bool {
	m.mu.Lock()
	running, watched := m.running, slices.Collect(maps.Keys(m.watched))
	m.mu.Unlock()
	return running == 0 && !slices.ContainsFunc(watched, func(settled *func() bool) bool { return !(*settled)() })
}
