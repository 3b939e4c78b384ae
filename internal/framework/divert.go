package framework

import (
	"context"

	"github.com/petrel/petrel/jms"
)

// Diversion takes a template's message in place of the broker, after the codec,
// the options and the interceptors have had their say.
type Diversion func(ctx context.Context, to jms.Destination, m *jms.Message, opts []jms.SendOption) (jms.SendResult, error)

type diversionKey struct{ factory *jms.ConnectionFactory }

// Divert returns a context whose sends, through any template of the factory,
// go to d. That comes before a transaction. A request is never diverted.
func Divert(ctx context.Context, factory *jms.ConnectionFactory, d Diversion) context.Context {
	return context.WithValue(ctx, diversionKey{factory}, d)
}

// DiversionFrom returns what takes the factory's sends in ctx, or nil.
func DiversionFrom(ctx context.Context, factory *jms.ConnectionFactory) Diversion {
	d, _ := ctx.Value(diversionKey{factory}).(Diversion)
	return d
}
