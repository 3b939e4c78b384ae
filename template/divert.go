package template

import (
	"context"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

func (t *Template) divert(ctx context.Context, d framework.Diversion, out outgoing) (result jms.SendResult, err error) {
	if observe := t.intercept(ctx, out.to, out.message); observe != nil {
		defer func() { observe(result, err) }()
	}
	return d(ctx, out.to, out.message, out.opts)
}

// divertAsync calls done before it returns, since a diversion has no answer to wait for.
func (t *Template) divertAsync(ctx context.Context, d framework.Diversion, out outgoing, done func(jms.SendResult, error)) error {
	result, err := t.divert(ctx, d, out)
	if err == nil && done != nil {
		done(result, nil)
	}
	return err
}
