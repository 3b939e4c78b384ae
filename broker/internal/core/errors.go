package core

import "errors"

// The kinds of refusal, for errors.Is. An adapter maps each to its protocol's own.
var (
	ErrClosed           = errors.New("connection closed")
	ErrLogin            = errors.New("login refused")
	ErrDenied           = errors.New("not authorized")
	ErrClientID         = errors.New("client id refused")
	ErrSelector         = errors.New("invalid selector")
	ErrDestination      = errors.New("invalid destination")
	ErrNoDestination    = errors.New("destination does not exist")
	ErrNoSubscription   = errors.New("no such durable subscription")
	ErrInUse            = errors.New("in use")
	ErrNoSpace          = errors.New("no space")
	ErrLimit            = errors.New("limit exceeded")
	ErrMessage          = errors.New("invalid message")
	ErrUnmatched        = errors.New("unmatched acknowledge")
	ErrNoTransaction    = errors.New("no such transaction")
	ErrTransactionState = errors.New("wrong step for the transaction")
	ErrPanic            = errors.New("panic in the broker")
	ErrRolledBack       = errors.New("transaction rolled back")
)
