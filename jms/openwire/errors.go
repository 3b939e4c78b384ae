package openwire

import (
	"errors"
	"fmt"
	"io"
	"strings"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
)

// exceptionKinds is keyed by simple name, since the package is javax or jakarta.
var exceptionKinds = map[string]error{
	"SecurityException":                        driver.ErrForbidden,
	"JMSSecurityException":                     driver.ErrForbidden,
	"InvalidClientIDException":                 driver.ErrClientIDInUse,
	"InvalidSelectorException":                 driver.ErrInvalidSelector,
	"ActiveMQInvalidFilterExpressionException": driver.ErrInvalidSelector,
	"ActiveMQSecurityException":                driver.ErrForbidden,
	"ActiveMQAddressFullException":             driver.ErrBrokerFull,
	"InvalidDestinationException":              driver.ErrInvalidDestination,
	"DestinationDoesNotExistException":         driver.ErrInvalidDestination,
	"ResourceAllocationException":              driver.ErrBrokerFull,
	"TransactionRolledBackException":           driver.ErrRolledBack,
	"MessageFormatException":                   driver.ErrInvalidMessage,
	"MaxFrameSizeExceededException":            driver.ErrTooLarge,
	"BrokerStoppedException":                   driver.ErrConnectionLost,
	"TransportDisposedIOException":             driver.ErrConnectionLost,
	"InactivityIOException":                    driver.ErrConnectionLost,
}

func brokerError(t *wire.Throwable) *driver.BrokerError {
	if t == nil {
		return &driver.BrokerError{Text: "no reason was given"}
	}
	name := t.Class[strings.LastIndexByte(t.Class, '.')+1:]
	return &driver.BrokerError{Kind: exceptionKinds[name], Code: t.Class, Text: t.Message}
}

func readError(err error) error {
	switch {
	case errors.Is(err, wire.ErrFrameTooLarge):
		return fmt.Errorf("%w: %w", driver.ErrTooLarge, err)
	case errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrNotOpenWire):
		return fmt.Errorf("%w: %w", driver.ErrProtocol, err)
	case errors.Is(err, io.EOF):
		return errors.New("the broker closed the socket")
	}
	return err
}

func encodeError(err error) error {
	if errors.Is(err, wire.ErrFrameTooLarge) {
		return fmt.Errorf("%w: %w", driver.ErrTooLarge, err)
	}
	return fmt.Errorf("%w: %w", driver.ErrInvalidMessage, err)
}
