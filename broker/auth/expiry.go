package auth

import (
	"sync"
	"time"
)

// expiries keeps only the earliest end of a login. The review that follows it
// renews every open connection, and so each of the others is noted again.
type expiries struct {
	mu   sync.Mutex
	next time.Time
}

func (e *expiries) note(end time.Time) {
	if end.IsZero() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.next.IsZero() || end.Before(e.next) {
		e.next = end
	}
}

// takeDue reports, once, that a login has ended.
func (e *expiries) takeDue() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.next.IsZero() || time.Now().Before(e.next) {
		return false
	}
	e.next = time.Time{}
	return true
}
