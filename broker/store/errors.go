package store

import "errors"

var (
	// ErrClosed is the result of using a Store after Close.
	ErrClosed = errors.New("store is closed")
	// ErrInUse is Acquire's result when another broker holds the store and the
	// engine is not set to wait as a standby.
	ErrInUse = errors.New("store is in use by another broker")
	// ErrFull is the one result of Submit that does not end the term: the disk had
	// no room, the batch has had no effect, and it may be submitted again. A store
	// gives it only before Submit returns.
	ErrFull = errors.New("store has no room")
	// ErrUnreadable marks an Entry.Damage that may pass, such as a disk's read
	// error. The message is still stored, and a later scan may return it whole.
	ErrUnreadable = errors.New("cannot be read for now")
	// ErrLockLost ends the term of a master whose lock or lease is gone.
	ErrLockLost = errors.New("store lock was lost")
)
