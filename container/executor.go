package container

import (
	"context"
	"slices"
	"sync"
)

// Executor bounds how many handlers run at once across the containers that
// share it. Containers that wait take turns, however many workers each has.
// Goroutines may share one.
type Executor struct {
	size int

	mu      sync.Mutex
	running int
	turns   []*share // those with waiters, the next to be served first
}

// share is one container's line at an Executor, guarded by the executor's lock.
type share struct {
	waiters []chan struct{}
}

// NewExecutor returns an executor that runs at most size handlers at once.
func NewExecutor(size int) *Executor { return &Executor{size: size} }

// acquire waits for a slot, and reports false if ctx ended first.
func (e *Executor) acquire(ctx context.Context, s *share) bool {
	e.mu.Lock()
	if e.running < e.size {
		e.running++
		e.mu.Unlock()
		return true
	}
	granted := make(chan struct{})
	if len(s.waiters) == 0 {
		e.turns = append(e.turns, s)
	}
	s.waiters = append(s.waiters, granted)
	e.mu.Unlock()

	select {
	case <-granted:
		return true
	case <-ctx.Done():
		if !e.withdraw(s, granted) {
			e.release()
		}
		return false
	}
}

// withdraw leaves the line, and reports false if the slot was already granted.
func (e *Executor) withdraw(s *share, granted chan struct{}) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	i := slices.Index(s.waiters, granted)
	if i < 0 {
		return false
	}
	s.waiters = slices.Delete(s.waiters, i, i+1)
	if len(s.waiters) == 0 {
		e.turns = slices.DeleteFunc(e.turns, func(other *share) bool { return other == s })
	}
	return true
}

// release passes a slot to the container whose turn it is.
func (e *Executor) release() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.turns) == 0 {
		e.running--
		return
	}
	s := e.turns[0]
	close(s.waiters[0])
	e.turns, s.waiters = e.turns[1:], s.waiters[1:]
	if len(s.waiters) > 0 {
		e.turns = append(e.turns, s)
	}
}
