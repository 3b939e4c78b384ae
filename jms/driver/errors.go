package driver

import "errors"

// The kinds of failure, which package jms exports under the same names and
// explains. A driver wraps the one that fits.
var (
	ErrUnsupported        = errors.ErrUnsupported
	ErrInvalidOption      = errors.New("invalid option")
	ErrInvalidMessage     = errors.New("invalid message")
	ErrInvalidDestination = errors.New("invalid destination")
	ErrInvalidSelector    = errors.New("invalid selector")
	ErrTooLarge           = errors.New("too large")
	ErrProtocol           = errors.New("protocol error")
	ErrConnectionLost     = errors.New("connection lost")
	ErrLoginRefused       = errors.New("login refused")
	ErrForbidden          = errors.New("not permitted")
	ErrClientIDInUse      = errors.New("client id in use")
	ErrBrokerFull         = errors.New("broker is full")
	ErrOutcomeUnknown     = errors.New("outcome unknown")
	ErrRolledBack         = errors.New("transaction rolled back")
	ErrOverflow           = errors.New("the broker sent far more than the prefetch")
)

// BrokerError is a broker's refusal, in its own words.
type BrokerError struct {
	// Kind is the Err value that errors.Is matches, or nil if none fits.
	Kind error
	// Code is the protocol's label: a Java class name or an AMQP condition.
	Code string
	Text string
}

func (e *BrokerError) Error() string {
	text := e.Text
	if text == "" {
		text = e.Code
	}
	if e.Kind == nil {
		return "broker refused: " + text
	}
	return e.Kind.Error() + ": " + text
}

func (e *BrokerError) Unwrap() error { return e.Kind }
