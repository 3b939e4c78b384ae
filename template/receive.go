package template

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

// ReceiveOption adjusts [Receive] or [Browse].
type ReceiveOption func(*query)

type query struct {
	from     jms.Destination
	selector string
	noWait   bool
}

// Selector takes only the messages that match a JMS selector.
func Selector(expression string) ReceiveOption { return func(q *query) { q.selector = expression } }

// NoWait makes Receive fail with jms.ErrNoMessage if the broker has none ready.
// Browse never waits.
func NoWait() ReceiveOption { return func(q *query) { q.noWait = true } }

func (t *Template) newQuery(from jms.Destination, opts []ReceiveOption) (q query, err error) {
	for _, opt := range opts {
		opt(&q)
	}
	q.from, err = t.resolve(from)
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
	if observe := t.interceptReceive(ctx, q.from); observe != nil {
		defer func() { observe(m, err) }()
	}
	tx := t.transaction(ctx)
	r, err := t.openReceiver(ctx, tx, q)
	if err != nil {
		return none, err
	}
	if tx == nil {
		defer func() { t.spares.put(r, err == nil && m.GroupID == "") }()
	}
	if m, err = t.next(ctx, r.consumer, q); err != nil {
		return none, err
	}
	v, err := codec.As[T](t.codec, m)
	if err != nil && m.IsDeadLetter() {
		// ActiveMQ deletes what is rejected in a dead-letter queue.
		m.Release()
		return none, err
	}
	if err != nil {
		return none, errors.Join(err, m.DeadLetter(err))
	}
	if err := tx.acknowledge(m); err != nil {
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
		for m, err := range conn.Browse(ctx, q.from, q.consumerOptions()...) {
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

func (q query) consumerOptions(more ...jms.ConsumerOption) []jms.ConsumerOption {
	if q.selector != "" {
		return append(more, jms.Selector(q.selector))
	}
	return more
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
		err = fmt.Errorf("%w on %s after %v", jms.ErrNoMessage, q.from, t.receiveTimeout)
	}
	return m, err
}

// receiver is a consumer that takes no more from the broker than it must.
type receiver struct {
	query
	session  *jms.Session
	consumer *jms.Consumer
	// reusable is set if the consumer gets no message, and keeps none from others, until it asks.
	reusable bool
	// looping is set if another Receive of the query ended just before this one began.
	looping bool
}

// close ignores a failure: all that can be lost is an acknowledgement, and the
// message then comes again.
func (r *receiver) close() { _ = r.session.Close() }

func (t *Template) openReceiver(ctx context.Context, tx *transaction, q query) (*receiver, error) {
	if q.noWait {
		if err := t.factory.Require(jms.Pulling); err != nil {
			return nil, fmt.Errorf("NoWait: %w", err)
		}
	}
	if tx == nil {
		return t.openAlone(ctx, q)
	}

	pulls := t.factory.Capabilities().Has(jms.Pulling)
	if err := tx.enter(); err != nil {
		return nil, err
	}
	defer tx.leave()
	tx.mu.Lock()
	defer tx.mu.Unlock()
	for _, r := range tx.receivers {
		// A second consumer would not be given the message groups of the first.
		if pulls && r.from == q.from && r.selector == q.selector {
			return r, nil
		}
	}
	r, err := newReceiver(ctx, tx.session.Connection(), q, pulls)
	if err == nil {
		tx.receivers = append(tx.receivers, r)
	}
	return r, err
}

// openAlone returns a receiver outside any transaction.
func (t *Template) openAlone(ctx context.Context, q query) (*receiver, error) {
	r, looping := t.spares.take(q)
	if r != nil {
		return r, nil
	}
	conn, err := t.factory.Shared(ctx, jms.ForReceiving)
	if err != nil {
		return nil, err
	}
	// What the broker can do is known only now that it is connected.
	pulls := t.factory.Capabilities().Has(jms.Pulling)
	if q.noWait && !pulls {
		return nil, fmt.Errorf("NoWait: %w", t.factory.Require(jms.Pulling))
	}
	if r, err = newReceiver(ctx, conn, q, pulls); err != nil {
		return nil, err
	}
	// A topic would keep messages for the idle subscriber, and a temporary queue could not be deleted.
	r.reusable = q.from.IsQueue() && !q.from.IsTemporary() && r.consumer.Prefetch() == 0
	r.looping = looping
	return r, nil
}

func newReceiver(ctx context.Context, conn *jms.Connection, q query, pulls bool) (*receiver, error) {
	session, err := conn.NewSession(jms.IndividualAcknowledge)
	if err != nil {
		return nil, err
	}
	prefetch := 1
	if pulls {
		prefetch = 0
	}
	consumer, err := session.NewConsumer(ctx, q.from, q.consumerOptions(jms.Prefetch(prefetch), jms.StrictPrefetch(true))...)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return &receiver{query: q, session: session, consumer: consumer}, nil
}

// acknowledge settles m at commit or, outside a transaction, now.
func (tx *transaction) acknowledge(m *jms.Message) error {
	if tx == nil {
		return m.Acknowledge()
	}
	if err := tx.enter(); err != nil {
		return err
	}
	defer tx.leave()
	return tx.session.Acknowledge(m)
}
