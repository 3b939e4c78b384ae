package amqp

import (
	"errors"

	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// conditions is searched in order. field says what an invalid field was.
var conditions = []struct {
	kind      error
	condition wire.Symbol
	field     wire.Symbol
}{
	{kind: core.ErrRolledBack, condition: wire.TransactionRollback},
	{kind: core.ErrClosed, condition: wire.ConnectionForced},
	{kind: core.ErrLogin, condition: wire.UnauthorizedAccess},
	{kind: core.ErrDenied, condition: wire.UnauthorizedAccess},
	{kind: core.ErrClientID, condition: wire.InvalidField, field: "container-id"},
	{kind: core.ErrSelector, condition: wire.InvalidField, field: "filter"},
	{kind: core.ErrDestination, condition: wire.InvalidField, field: "address"},
	{kind: core.ErrMessage, condition: wire.InvalidField, field: "message"},
	{kind: core.ErrNoDestination, condition: wire.NotFound},
	{kind: core.ErrNoSubscription, condition: wire.NotFound},
	{kind: core.ErrInUse, condition: wire.ResourceLocked},
	{kind: core.ErrNoSpace, condition: wire.ResourceLimitExceeded},
	{kind: core.ErrLimit, condition: wire.NotAllowed},
	{kind: core.ErrNoTransaction, condition: wire.UnknownTransaction},
	{kind: core.ErrTransactionState, condition: wire.IllegalState},
	{kind: primitive.ErrTooLarge, condition: wire.MessageSizeExceeded},
	{kind: wire.ErrFraming, condition: wire.FramingError},
	{kind: wire.ErrMalformed, condition: wire.DecodeError},
}

// describe puts an error in AMQP's terms. Nil stays nil.
func describe(err error) *wire.Error {
	if err == nil {
		return nil
	}
	if described, ok := errors.AsType[*wire.Error](err); ok {
		return described
	}
	described := &wire.Error{Condition: wire.InternalError, Description: err.Error()}
	for _, known := range conditions {
		if errors.Is(err, known.kind) {
			described.Condition = known.condition
			if known.field != "" {
				described.Info = wire.Append(nil, wire.Map{{Key: wire.Symbol("invalid-field"), Value: known.field}})
			}
			break
		}
	}
	return described
}
