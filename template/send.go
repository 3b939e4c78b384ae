package template

import (
	"context"
	"errors"
	"fmt"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// Send encodes v and sends it. By default it returns once the broker has the
// message on disk. Given the context of [Template.Transact] or of a transacted
// handler, the send is part of that transaction.
func (t *Template) Send(ctx context.Context, to jms.Destination, v any, opts ...SendOption) (jms.SendResult, error) {
	out, err := t.prepare(to, v, opts)
	if err != nil {
		return jms.SendResult{Destination: out.to}, err
	}
	if d := framework.DiversionFrom(ctx, t.factory); d != nil {
		return t.divert(ctx, d, out)
	}
	return t.send(ctx, t.transaction(ctx), out)
}

// SendAsync sends v without waiting for the broker, unless too many sends are
// unanswered already (see [MaxInFlight]). If it returns nil, done is called
// exactly once with the broker's answer, in send order. With a nil done, a
// failure goes to the factory's error handler or log. While a failover: URL
// reconnects, sends outside a transaction wait within the same limit.
func (t *Template) SendAsync(ctx context.Context, to jms.Destination, v any, done func(jms.SendResult, error), opts ...SendOption) error {
	out, err := t.prepare(to, v, opts)
	if err != nil {
		return err
	}
	return t.sendAsync(ctx, out, done)
}

// Resend repeats a send that failed with jms.ErrOutcomeUnknown, under the same
// message id, so that the broker can drop it if the first did arrive. A
// callback may call it.
func (t *Template) Resend(ctx context.Context, failed jms.SendResult) (jms.SendResult, error) {
	p, err := t.producer.get(ctx)
	if err != nil {
		return failed, err
	}
	return p.Resend(ctx, failed)
}

// Flush waits until the callbacks of all earlier asynchronous sends have run.
// It fails with jms.ErrOutcomeUnknown if closing left some of them unconfirmed.
func (t *Template) Flush(ctx context.Context) error {
	return t.flushWith(ctx, (*jms.Producer).Flush)
}

// flushWith flushes the context's transaction, and calls flush on the shared producer.
func (t *Template) flushWith(ctx context.Context, flush func(*jms.Producer, context.Context) error) (err error) {
	if tx := t.transaction(ctx); tx != nil {
		err = tx.Flush(ctx)
	}
	if o := t.producer.current.Load(); o != nil {
		err = errors.Join(err, flush(o.value, ctx))
	}
	return err
}

// outgoing is an encoded message, and the options that package jms has yet to apply.
type outgoing struct {
	to      jms.Destination
	message *jms.Message
	opts    []jms.SendOption
}

func (t *Template) prepare(to jms.Destination, v any, opts []SendOption) (out outgoing, err error) {
	out.to, err = t.resolve(to)
	if err != nil {
		return out, err
	}
	if given, ok := v.(*jms.Message); ok && given != nil {
		out.message = given.Clone()
	} else {
		out.message, err = t.codec.Encode(v)
	}
	if err == nil && len(t.defaults)+len(opts) > 0 {
		err = t.apply(&out, opts)
	}
	if err != nil {
		return out, fmt.Errorf("send to %s: %w", out.to, err)
	}
	return out, nil
}

func (t *Template) send(ctx context.Context, tx *framework.Transaction, out outgoing) (result jms.SendResult, err error) {
	if observe := t.intercept(ctx, out.to, out.message); observe != nil {
		defer func() { observe(result, err) }()
	}
	p, err := t.acquireProducer(ctx, tx)
	if err != nil {
		return jms.SendResult{Destination: out.to, Message: out.message}, err
	}
	defer tx.Leave()
	return p.SendTo(ctx, out.to, out.message, out.opts...)
}

func (t *Template) sendAsync(ctx context.Context, out outgoing, done func(jms.SendResult, error)) (err error) {
	if d := framework.DiversionFrom(ctx, t.factory); d != nil {
		return t.divertAsync(ctx, d, out, done)
	}
	if observe := t.intercept(ctx, out.to, out.message); observe != nil {
		out.opts = append(out.opts, framework.Observe(observe))
		defer func() {
			if err != nil {
				observe(jms.SendResult{Destination: out.to, Message: out.message}, err)
			}
		}()
	}
	tx := t.transaction(ctx)
	p, err := t.acquireProducer(ctx, tx)
	if err != nil {
		return err
	}
	defer tx.Leave()
	return p.SendAsyncTo(ctx, out.to, out.message, done, out.opts...)
}

// acquireProducer returns tx's producer or, if tx is nil, the shared one. After
// a success the caller must call tx.Leave.
func (t *Template) acquireProducer(ctx context.Context, tx *framework.Transaction) (*jms.Producer, error) {
	if tx != nil {
		return tx.EnterToSend(ctx)
	}
	return t.producer.get(ctx)
}

func (t *Template) openProducer(ctx context.Context, conn *jms.Connection) (*opened[*jms.Producer], error) {
	session, err := conn.NewSession(jms.AutoAcknowledge)
	if err != nil {
		return nil, err
	}
	p, err := session.NewProducer(ctx, jms.Destination{}, t.producerOpts...)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return &opened[*jms.Producer]{value: p, dead: conn.Done(), close: session.Close}, nil
}
