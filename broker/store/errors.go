package store

import "errors"

var (
	// ErrClosed is the result of using a Store after Close.
	ErrClosed = errors.New("store is closed")
	// ErrInUse is Acquire's result when another broker holds the store and the
	// engine is not set to wait as a standby.
	ErrInUse = errors.New("store is in use by another broker")
	// ErrLockLost ends the term of a master whose lock or lease is gone.
	ErrLockLost = errors.New("store lock was lost")
)
