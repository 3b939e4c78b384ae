package amqp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

var errorKinds = map[goamqp.ErrCond]error{
	goamqp.ErrCondUnauthorizedAccess:    driver.ErrForbidden,
	goamqp.ErrCondNotFound:              driver.ErrInvalidDestination,
	goamqp.ErrCondResourceDeleted:       driver.ErrInvalidDestination,
	goamqp.ErrCondResourceLimitExceeded: driver.ErrBrokerFull,
	goamqp.ErrCondMessageSizeExceeded:   driver.ErrTooLarge,
	goamqp.ErrCondNotImplemented:        driver.ErrUnsupported,
	goamqp.ErrCondDecodeError:           driver.ErrInvalidMessage,
}

// invalidFields gives the meaning of amqp:invalid-field by the field it names.
var invalidFields = map[string]error{
	"container-id": driver.ErrClientIDInUse,
	"filter":       driver.ErrInvalidSelector,
	"address":      driver.ErrInvalidDestination,
	"message":      driver.ErrInvalidMessage,
}

func refusal(e *goamqp.Error) *driver.BrokerError {
	kind := errorKinds[e.Condition]
	if field, ok := e.Info["invalid-field"].(string); ok {
		kind = invalidFields[field]
	}
	return &driver.BrokerError{Kind: kind, Code: string(e.Condition), Text: e.Description}
}

// blameSelector is for Apache's brokers, which refuse a bad selector as an
// invalid field without naming the field.
func blameSelector(err error, selector string) error {
	refusal, ok := errors.AsType[*driver.BrokerError](err)
	if ok && selector != "" && refusal.Kind == nil && refusal.Code == string(goamqp.ErrCondInvalidField) {
		refusal.Kind = driver.ErrInvalidSelector
	}
	return err
}

// refusalIn returns the error of a rejection that was read at the socket, or nil for another state.
func refusalIn(state *wire.State) error {
	if state.Error == nil {
		return nil
	}
	return refusal(&goamqp.Error{Condition: goamqp.ErrCond(state.Error.Condition), Description: state.Error.Description, Info: state.Error.Info.PlainMap()})
}

// translate turns an error of go-amqp into one of package driver.
func translate(err error) error {
	remote, refused := errors.AsType[*goamqp.Error](err)
	if lost, ok := errors.AsType[*goamqp.ConnError](err); ok {
		if refused {
			return drivers.Lost(refusal(remote))
		}
		return drivers.Lost(lost)
	}
	if refused {
		return refusal(remote)
	}
	return err
}

// handshakeError names the cause of a failure before the connection opened.
// go-amqp has no types for these, so a refused login is told by the text.
func handshakeError(ctx context.Context, err error, violation error) error {
	text := err.Error()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case violation != nil:
		return violation
	case strings.Contains(text, "auth failed with code 0x1:"):
		return fmt.Errorf("%w: the broker does not accept this user and password", driver.ErrLoginRefused)
	case strings.Contains(text, "no supported auth mechanism"):
		return fmt.Errorf("%w: %w", driver.ErrLoginRefused, err)
	}
	return fmt.Errorf("%w during the AMQP handshake: %w", driver.ErrConnectionLost, err)
}
