package template

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/petrel/petrel/jms"
)

// Send encodes v and sends it. By default it returns once the broker has the
// message on disk. Given the context of [Template.Transact] or of a transacted
// handler, the send is part of that transaction.
func (t *Template) Send(ctx context.Context, to jms.Destination, v any, opts ...SendOption) (jms.SendResult, error) {
	to, m, err := t.prepare(to, v, opts)
	if err != nil {
		return jms.SendResult{Destination: to}, err
	}
	return t.send(ctx, t.transaction(ctx), to, m, opts)
}

// SendAsync sends v without waiting for the broker, unless too many sends are
// unanswered already (see [MaxInFlight]). If it returns nil, done is called
// exactly once with the broker's answer, in send order. With a nil done, a
// failure goes to the factory's error handler or log.
func (t *Template) SendAsync(ctx context.Context, to jms.Destination, v any, done func(jms.SendResult, error), opts ...SendOption) error {
	to, m, err := t.prepare(to, v, opts)
	if err != nil {
		return err
	}
	return t.sendAsync(ctx, to, m, done, opts)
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
		err = tx.flush(ctx)
	}
	if o := t.producer.current.Load(); o != nil {
		err = errors.Join(err, flush(o.value, ctx))
	}
	return err
}

// SendBatch sends the values in order, without waiting between them, and
// returns once the broker has answered for all. If one does not encode, none is
// sent. Otherwise a [BatchError] says which failed; for all or nothing, call it
// within [Template.Transact].
func SendBatch[T any](ctx context.Context, t *Template, to jms.Destination, values []T, opts ...SendOption) ([]jms.SendResult, error) {
	messages := make([]*jms.Message, len(values))
	for i, v := range values {
		var err error
		if to, messages[i], err = t.prepare(to, v, opts); err != nil {
			return nil, fmt.Errorf("value %d: %w", i, err)
		}
	}

	type answer struct {
		result jms.SendResult
		err    error
	}
	answers := make(chan answer, len(values))
	collect := func(result jms.SendResult, err error) { answers <- answer{result, err} }
	results, errs := make([]jms.SendResult, len(values)), make([]error, len(values))
	sent := 0
	for ; sent < len(messages); sent++ {
		if err := t.sendAsync(ctx, to, messages[sent], collect, opts); err != nil {
			for i := sent; i < len(errs); i++ {
				errs[i] = err
			}
			break
		}
	}
	for i := range sent {
		select {
		case a := <-answers:
			results[i], errs[i] = a.result, a.err
		case <-ctx.Done():
			for ; i < sent; i++ {
				errs[i] = fmt.Errorf("%w: %w", jms.ErrOutcomeUnknown, ctx.Err())
			}
			return results, &BatchError{errs}
		}
	}
	if slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		return results, &BatchError{errs}
	}
	return results, nil
}

// BatchError is the outcome of a [SendBatch] that failed in part or whole.
type BatchError struct {
	// Errs has an entry for each value, nil for one that the broker confirmed.
	Errs []error
}

func (e *BatchError) Error() string {
	failed := e.Unwrap()
	return fmt.Sprintf("%d of %d sends failed, the first with: %v", len(failed), len(e.Errs), errors.Join(failed[:min(1, len(failed))]...))
}

// Unwrap returns the failures.
func (e *BatchError) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e.Errs), func(err error) bool { return err == nil })
}

func (t *Template) prepare(to jms.Destination, v any, opts []SendOption) (jms.Destination, *jms.Message, error) {
	to, err := t.resolve(to)
	if err != nil {
		return to, nil, err
	}
	m, err := t.encode(v, opts)
	if err != nil {
		return to, nil, fmt.Errorf("send to %s: %w", to, err)
	}
	return to, m, nil
}

func (t *Template) send(ctx context.Context, tx *transaction, to jms.Destination, m *jms.Message, opts []SendOption) (result jms.SendResult, err error) {
	if observe := t.intercept(ctx, to, m); observe != nil {
		defer func() { observe(result, err) }()
	}
	p, err := t.acquireProducer(ctx, tx)
	if err != nil {
		return jms.SendResult{Destination: to, Message: m}, err
	}
	defer tx.leave()
	return p.SendTo(ctx, to, m, t.sendOptions(opts)...)
}

func (t *Template) sendAsync(ctx context.Context, to jms.Destination, m *jms.Message, done func(jms.SendResult, error), opts []SendOption) (err error) {
	sendOpts := t.sendOptions(opts)
	if observe := t.intercept(ctx, to, m); observe != nil {
		sendOpts = append(sendOpts, jms.Observe(observe))
		defer func() {
			if err != nil {
				observe(jms.SendResult{Destination: to, Message: m}, err)
			}
		}()
	}
	tx := t.transaction(ctx)
	p, err := t.acquireProducer(ctx, tx)
	if err != nil {
		return err
	}
	defer tx.leave()
	return p.SendAsyncTo(ctx, to, m, done, sendOpts...)
}

// acquireProducer returns tx's producer or, if tx is nil, the shared one. After
// a success the caller must call tx.leave.
func (t *Template) acquireProducer(ctx context.Context, tx *transaction) (*jms.Producer, error) {
	if tx != nil {
		return tx.enterToSend(ctx)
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
