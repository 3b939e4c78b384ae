package core

import "runtime"

const (
	// A message that is in more outboxes than this has its writers woken in turn, so many at a time.
	fewSubscribers = 8
	wakesPerTurn   = 8
)

// crowd keeps thousands of goroutines from becoming runnable at once. Go's scheduler
// and the lock are both first come, first served, so any other client would wait for them all.
type crowd struct {
	// unwoken is the writers of a wide fan-out, and waking says that a goroutine is at them.
	unwoken fifo[*Conn]
	waking  bool
	// losing is held by the one connection that is being lost.
	losing chan struct{}
	// gate is held by the one of the crowd that waits for the lock.
	gate chan struct{}
}

// lockForWriter is lock for a connection's writer. Those of the crowd wait among
// themselves, so that anyone else waits for the lock behind one of them at most.
func (conn *Conn) lockForWriter() {
	c := conn.core
	if conn.inCrowd.Load() {
		c.gate <- struct{}{}
		defer func() { <-c.gate }()
	}
	c.lock()
}

func (e *Event) isWidelyShared() bool {
	return e.Kind == Delivery && e.Message.Outboxes > fewSubscribers
}

// wakeInTurn reports whether a connection's news is part of a wide fan-out, and if so has its writer woken later.
// More of its messages gather meanwhile, so they also take fewer writes.
func (c *Core) wakeInTurn(conn *Conn) bool {
	if len(c.toWake)+c.unwoken.len() <= 2*wakesPerTurn || len(conn.events) == 0 || c.err != nil {
		return false
	}
	if !conn.events[0].isWidelyShared() {
		return false
	}
	conn.inCrowd.Store(true)
	c.unwoken.push(conn)
	if !c.waking {
		c.waking = true
		c.spawn(c.unlockAndWakeCrowd)
	}
	return true
}

func (c *Core) unlockAndWakeCrowd() {
	for c.unwoken.len() > 0 {
		var turn [wakesPerTurn]*Conn
		n := min(c.unwoken.len(), len(turn))
		for i := range n {
			turn[i] = c.unwoken.pop()
		}
		c.unlocked(func() {
			for _, conn := range turn[:n] {
				conn.wake()
			}
			runtime.Gosched()
			c.gate <- struct{}{} // behind those just woken, so that their goroutines do not pile up
			<-c.gate
		})
	}
	c.waking = false
}

// waitForTurnToBeLost runs without the lock, and returns the function that ends the turn.
func (c *Core) waitForTurnToBeLost() (done func()) {
	select {
	case c.losing <- struct{}{}:
	default:
		c.losing <- struct{}{}
		runtime.Gosched() // so that the connections before this one can finish closing
	}
	return func() { <-c.losing }
}
