package amqp

import (
	"context"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
)

type settlement struct {
	link    *goamqp.Receiver
	message *goamqp.Message
	outcome wire.Kind
	// condition and cause explain a rejection.
	condition wire.Symbol
	cause     string
	info      map[string]any
	// inject, if set, writes a frame in place of all that.
	inject func()
}

// send fails only on a link that has died. The consumer reports that, and the
// broker delivers the message again.
func (s settlement) send() {
	if s.inject != nil {
		s.inject()
		return
	}
	ctx := context.Background()
	switch s.outcome {
	case wire.KindReleased:
		_ = s.link.ReleaseMessage(ctx, s.message)
	case wire.KindRejected:
		_ = s.link.RejectMessage(ctx, s.message, &goamqp.Error{Condition: goamqp.ErrCond(s.condition), Description: s.cause, Info: s.info})
	default:
		_ = s.link.AcceptMessage(ctx, s.message)
	}
}
