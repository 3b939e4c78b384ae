package clock

// Busy tells a [Movable] clock that work is under way which may yet set a timer,
// such as a running handler, until done is called. [Movable.Activity] reports
// it, so that a test can wait before it moves time. On any other clock Busy
// does nothing and costs nothing. Call done exactly once.
func Busy(c Clock) (done func()) {
	m, ok := c.(*Movable)
	if !ok {
		return func() {}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy++
	m.begun++
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.busy--
	}
}

// Activity returns how much work is under way, counting [Busy] calls and timer
// functions, and how much has ever begun. If two readings show none under way
// and the same total, nothing happened between them.
func (m *Movable) Activity() (underWay int, begun uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.busy + m.running, m.begun
}
