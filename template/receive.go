package template

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// ReceiveOption adjusts [Receive] or [Browse].
type ReceiveOption func(*query)

type query struct {
	framework.Source
	noWait bool
}

// Selector takes only the messages that match a JMS selector.
func Selector(expression string) ReceiveOption { return func(q *query) { q.Selector = expression } }

// NoWait makes Receive fail with jms.ErrNoMessage if the broker has none ready.
// Browse never waits.
func NoWait() ReceiveOption { return func(q *query) { q.noWait = true } }

func (t *Template) newQuery(from jms.Destination, opts []ReceiveOption) (q query, err error) {
	for _, opt := range opts {
		opt(&q)
	}
	q.From, err = t.resolve(from)
	return q, err
}

// Receive waits for one message, decodes it and acknowledges it, or leaves that
// to the context's transaction. T may be *jms.Message. A message that does not
// decode is in the [codec.DecodeError] returned. It is dead-lettered, or stays
// where it is if it is a dead letter already.
//
// It takes no message ahead, so other consumers get all the rest. For a stream of
// messages, a container is faster.
func Receive[T any](ctx context.Context, t *Template, from jms.Destination, opts ...ReceiveOption) (none T, err error) {
	q, err := t.newQuery(from, opts)
	if err != nil {
		return none, err
	}
	var m *jms.Message
	if observe := t.interceptReceive(ctx, q.From); observe != nil {
		defer func() { observe(m, err) }()
	}
	if err := t.checkNoWait(q); err != nil {
		return none, err
	}
	var r *framework.Receiver
	tx := t.transaction(ctx)
	if tx != nil {
		r, err = tx.Receiver(ctx, q.Source)
		if err != nil {
			return none, err
		}
	} else {
		own, openErr := t.openReceiver(ctx, q)
		if openErr != nil {
			return none, openErr
		}
		r = own.Receiver
		defer func() { t.spares.put(own, err == nil && m.GroupID == "") }()
	}
	m, err = t.next(ctx, r.Consumer, q)
	if err != nil {
		return none, err
	}
	v, err := codec.As[T](t.codec, m)
	if err != nil && m.IsDeadLetter() {
		// ActiveMQ deletes what is rejected in a dead-letter queue.
		framework.Release(m)
		return none, err
	}
	if err != nil {
		return none, errors.Join(err, m.DeadLetter(err))
	}
	if err := tx.Acknowledge(m); err != nil {
		return none, err
	}
	return v, nil
}

// Browse yields what a queue holds, and consumes nothing. T may be
// *jms.Message. After a [codec.DecodeError] it goes on to the next message.
func Browse[T any](ctx context.Context, t *Template, queue jms.Destination, opts ...ReceiveOption) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		q, err := t.newQuery(queue, opts)
		if err != nil {
			yield(none, err)
			return
		}
		conn, err := t.factory.Shared(ctx, jms.ForReceiving)
		if err != nil {
			yield(none, err)
			return
		}
		var selector []jms.ConsumerOption
		if q.Selector != "" {
			selector = append(selector, jms.Selector(q.Selector))
		}
		for m, err := range conn.Browse(ctx, q.From, selector...) {
			if err != nil {
				yield(none, err)
				return
			}
			if !yield(codec.As[T](t.codec, m)) {
				return
			}
		}
	}
}

func (t *Template) next(ctx context.Context, consumer *jms.Consumer, q query) (*jms.Message, error) {
	if q.noWait {
		return consumer.TryReceive(ctx)
	}
	if t.receiveTimeout == 0 {
		return consumer.Receive(ctx)
	}
	bounded, cancel := context.WithTimeout(ctx, t.receiveTimeout)
	defer cancel()
	m, err := consumer.Receive(bounded)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("%w on %s after %v", jms.ErrNoMessage, q.From, t.receiveTimeout)
	}
	return m, err
}

// receiver is a consumer outside any transaction, which the next Receive may use again.
type receiver struct {
	*framework.Receiver
	query query
	// reusable is set if the consumer gets no message, and keeps none from others, until it asks.
	reusable bool
	// looping is set if another Receive of the query ended just before this one began.
	looping bool
}

// checkNoWait refuses NoWait where a broker cannot be asked for a message.
func (t *Template) checkNoWait(q query) error {
	if !q.noWait {
		return nil
	}
	if err := framework.Require(t.factory, jms.Pulling); err != nil {
		return fmt.Errorf("NoWait: %w", err)
	}
	return nil
}

func (t *Template) openReceiver(ctx context.Context, q query) (*receiver, error) {
	spare, looping := t.spares.take(q)
	if spare != nil {
		return spare, nil
	}
	conn, err := t.factory.Shared(ctx, jms.ForReceiving)
	if err != nil {
		return nil, err
	}
	// What the broker can do is known only now that it is connected.
	if err := t.checkNoWait(q); err != nil {
		return nil, err
	}
	r, err := framework.NewReceiver(ctx, t.factory, conn, q.Source)
	if err != nil {
		return nil, err
	}
	// A topic would keep messages for the idle subscriber, and a temporary queue could not be deleted.
	reusable := q.From.IsQueue() && !q.From.IsTemporary() && r.Consumer.Prefetch() == 0
	return &receiver{Receiver: r, query: q, reusable: reusable, looping: looping}, nil
}
