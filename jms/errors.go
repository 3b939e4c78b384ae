package jms

import (
	"crypto/tls"
	"errors"

	"github.com/petrel/petrel/jms/driver"
)

// The kinds of failure, for errors.Is. A call whose context ends also matches
// the context's error.
var (
	// ErrUnsupported means that the URL's protocol cannot do what was asked.
	ErrUnsupported = driver.ErrUnsupported
	// ErrInvalidOption is a malformed URL, or an unknown or impossible setting.
	ErrInvalidOption = driver.ErrInvalidOption
	// ErrInvalidMessage is a body or property that cannot be sent, or read as asked.
	ErrInvalidMessage = driver.ErrInvalidMessage
	// ErrInvalidDestination is a bad name, a deleted temporary destination or an unknown subscription.
	ErrInvalidDestination = driver.ErrInvalidDestination
	// ErrInvalidSelector is a selector that the broker could not parse.
	ErrInvalidSelector = driver.ErrInvalidSelector
	// ErrTooLarge is a message or frame over the connection's limit.
	ErrTooLarge = driver.ErrTooLarge
	// ErrProtocol means that the peer speaks another protocol, or broke this one.
	ErrProtocol = driver.ErrProtocol
	// ErrUnreachable means that no connection could be made.
	ErrUnreachable = errors.New("cannot connect")
	// ErrConnectionLost means that a connection was made and has failed.
	ErrConnectionLost = driver.ErrConnectionLost
	// ErrLoginRefused is a wrong user or password. It is never retried.
	ErrLoginRefused = driver.ErrLoginRefused
	// ErrForbidden means that the user lacks a permission.
	ErrForbidden = driver.ErrForbidden
	// ErrClientIDInUse means that another connection has the client id.
	ErrClientIDInUse = driver.ErrClientIDInUse
	// ErrBrokerFull means that the broker refused a send for lack of space.
	ErrBrokerFull = driver.ErrBrokerFull
	// ErrOutcomeUnknown means that a send or commit left but was not answered:
	// it may or may not have taken effect. See [Producer.Resend].
	ErrOutcomeUnknown = driver.ErrOutcomeUnknown
	// ErrRolledBack means that a transaction certainly did not commit.
	ErrRolledBack = driver.ErrRolledBack
	// ErrWrongMode is a call that the session's acknowledgement mode rules out.
	ErrWrongMode = errors.New("not possible in this acknowledgement mode")
	// ErrSettled means that a message has already been acknowledged, dead-lettered or put up for a retry.
	ErrSettled = errors.New("the message is already settled")
	// ErrNoMessage means that no message was ready.
	ErrNoMessage = errors.New("no message is ready")
	// ErrClosed means that the program closed the object or one of its parents.
	ErrClosed = errors.New("closed")
)

// BrokerError is a broker's refusal, in its own words, for errors.As.
type BrokerError = driver.BrokerError

// Retryable reports whether the same call may succeed later with nothing
// changed. A send whose error is also [ErrOutcomeUnknown] may then arrive twice.
func Retryable(err error) bool {
	if isAny(err, ErrLoginRefused, ErrInvalidOption, ErrUnsupported, ErrClosed) {
		return false
	}
	if errors.Is(err, ErrUnreachable) {
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return !untrusted && !errors.Is(err, ErrProtocol)
	}
	return isAny(err, ErrConnectionLost, ErrClientIDInUse, ErrBrokerFull, ErrRolledBack, ErrOutcomeUnknown)
}

func isAny(err error, kinds ...error) bool {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}
