package template

import (
	"context"

	"github.com/petrel/petrel/jms"
)

// Diversion takes a message in place of the broker, after the codec, the
// options and the interceptors have had their say.
type Diversion func(ctx context.Context, to jms.Destination, m *jms.Message, opts []jms.SendOption) (jms.SendResult, error)

// Divert returns a context whose sends, through any template of the factory,
// go to d. That comes before a transaction. A [Request] is never diverted.
// Package outbox is built on it, and most programs want that.
func Divert(ctx context.Context, factory *jms.ConnectionFactory, d Diversion) context.Context {
	return context.WithValue(ctx, diversionKey{factory}, d)
}

type diversionKey struct{ factory *jms.ConnectionFactory }

func (t *Template) diversion(ctx context.Context) Diversion {
	d, _ := ctx.Value(diversionKey{t.factory}).(Diversion)
	return d
}

func (t *Template) divert(ctx context.Context, d Diversion, out outgoing) (result jms.SendResult, err error) {
	if observe := t.intercept(ctx, out.to, out.message); observe != nil {
		defer func() { observe(result, err) }()
	}
	return d(ctx, out.to, out.message, out.opts)
}

// divertAsync calls done before it returns, since a diversion has no answer to wait for.
func (t *Template) divertAsync(ctx context.Context, d Diversion, out outgoing, done func(jms.SendResult, error)) error {
	result, err := t.divert(ctx, d, out)
	if err == nil && done != nil {
		done(result, nil)
	}
	return err
}
