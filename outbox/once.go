package outbox

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/backoff"
)

// OnceOption adjusts [Once] for messages of type T.
type OnceOption[T any] func(*ownKey[T])

type ownKey[T any] struct {
	effect string
	of     func(T) string
}

// Key has [Once] tell messages apart by a key in their content, such as an
// order's number, in place of their ids. The effect names what must happen once
// for each key, such as "charge"; handlers that give the same name share their
// keys. A message with an empty key is known by its id.
func Key[T any](effect string, key func(T) string) OnceOption[T] {
	return func(k *ownKey[T]) { k.effect, k.of = effect, key }
}

// Once makes a handler that runs f in a transaction which also records the
// message. What f does in tx therefore commits once for each queue or
// subscription, through redeliveries, resends, replays and replicas that race.
// A message that has been recorded is acknowledged without a call.
//
// The transaction commits if f returns nil, so f must not end it. What f sends
// with its context, through any template of the outbox's factory, goes through
// the outbox. While no transaction can be begun the handler waits, so that an
// outage of the database does not use up a message's retries.
func Once[T any](box *Outbox, f func(ctx context.Context, tx *sql.Tx, v T) error, opts ...OnceOption[T]) container.Handler {
	begin := func(ctx context.Context) (*sql.Tx, error) { return box.db.BeginTx(ctx, nil) }
	return newOnce(box, begin, func(tx *sql.Tx) transaction { return sqlTransaction{tx} }, f, opts)
}

type once[T, Tx any] struct {
	box   *Outbox
	begin func(context.Context) (Tx, error)
	adapt func(Tx) transaction
	f     func(context.Context, Tx, T) error
	// function is the name of f in the program.
	function string
	key      ownKey[T]
}

func newOnce[T, Tx any](box *Outbox, begin func(context.Context) (Tx, error), adapt func(Tx) transaction, f func(context.Context, Tx, T) error, opts []OnceOption[T]) container.Handler {
	if box == nil || f == nil {
		return nil // container.New refuses it
	}
	o := &once[T, Tx]{box: box, begin: begin, adapt: adapt, f: f, function: runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name()}
	for _, opt := range opts {
		opt(&o.key)
		if o.key.of == nil {
			return nil
		}
	}
	return container.Handle(o.handle)
}

func (o *once[T, Tx]) handle(ctx context.Context, v T) error {
	id, err := o.recordID(container.DeliveryFrom(ctx), v)
	if err != nil {
		return container.Permanent(err)
	}
	tx, first, err := o.record(ctx, id)
	for failures := 1; err != nil && ctx.Err() == nil; failures++ {
		pause := pauses.Delay(failures)
		if pause >= reportedPause {
			o.box.log.Warn("a handler is waiting for the database", "error", err, "retryIn", pause)
		}
		if backoff.Sleep(ctx, pause) {
			tx, first, err = o.record(ctx, id)
		}
	}
	if err != nil {
		return fmt.Errorf("outbox: record the message: %w", errors.Join(err, ctx.Err()))
	}
	if err := o.finish(ctx, tx, first, v); err != nil {
		return err
	}
	o.box.cleanUp(ctx)
	return nil
}

// record begins a transaction and records a message in it. If another
// transaction is recording the same message, the database waits for its outcome.
func (o *once[T, Tx]) record(ctx context.Context, id []byte) (tx Tx, first bool, err error) {
	tx, err = o.begin(ctx)
	if err != nil {
		return tx, false, err
	}
	rows, err := o.adapt(tx).exec(ctx, o.box.sql.record, id, o.box.now().UnixMilli())
	if err != nil {
		o.adapt(tx).rollback(ctx)
	}
	return tx, rows == 1, err
}

func (o *once[T, Tx]) finish(ctx context.Context, tx Tx, first bool, v T) error {
	adapted := o.adapt(tx)
	defer adapted.rollback(ctx)
	if first {
		if err := o.f(o.box.divert(ctx, adapted), tx, v); err != nil {
			return err
		}
	}
	if err := adapted.commit(ctx); err != nil {
		return fmt.Errorf("outbox: commit: %w", err)
	}
	return nil
}

// recordID hashes what tells a message apart, so that no collation or column
// width can make two keys one. It is part of the stored format.
func (o *once[T, Tx]) recordID(d *container.Delivery, v T) ([]byte, error) {
	var key string
	if o.key.of != nil {
		key = o.key.of(v)
	}
	var parts []string
	switch {
	case key != "":
		parts = []string{"key", o.key.effect, key}
	case d == nil || d.Message.OriginalID() == "":
		return nil, errors.New("outbox: the message has no id, so Once needs a Key")
	default:
		parts = append(o.receiver(d), d.Message.OriginalID())
	}
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hash.Sum(nil), nil
}

// receiver names the queue or subscription, since each has its own copy of a message.
func (o *once[T, Tx]) receiver(d *container.Delivery) []string {
	from := d.Destination()
	if from.IsQueue() {
		if strings.ContainsAny(from.Name(), "*>,") {
			from = d.Message.Destination
		}
		return []string{"queue", from.Name()}
	}
	if clientID, name := d.Subscription(); name != "" {
		return []string{"subscription", clientID, name}
	}
	// A subscription that is not durable has no name, and listeners need not have one either.
	return []string{"listener", d.Listener(), o.function}
}
