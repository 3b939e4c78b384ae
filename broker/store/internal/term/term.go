// Package term tracks how one term of a store ends.
package term

import (
	"sync/atomic"

	"github.com/petrel/petrel/broker/store"
)

// Term supplies the Lost and Err methods of a store.Store. Goroutines may share it.
type Term struct {
	lost   chan struct{}
	cause  atomic.Pointer[error]
	closed atomic.Bool
}

// New returns a running term.
func New() *Term { return &Term{lost: make(chan struct{})} }

// Fail ends the term, and returns the first cause that it was given.
func (t *Term) Fail(cause error) error {
	if t.cause.CompareAndSwap(nil, &cause) {
		close(t.lost)
	}
	return t.Err()
}

// End marks the term as closed, and reports whether this call was the first.
func (t *Term) End() bool { return !t.closed.Swap(true) }

// Usable returns nil while the term is neither lost nor closed.
func (t *Term) Usable() error {
	if t.closed.Load() {
		return store.ErrClosed
	}
	return t.Err()
}

// Lost is closed by Fail.
func (t *Term) Lost() <-chan struct{} { return t.lost }

// Err returns the cause given to Fail, or nil.
func (t *Term) Err() error {
	if cause := t.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}
