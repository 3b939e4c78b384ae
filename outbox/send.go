package outbox

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// transaction is what this package needs of a *sql.Tx or a pgx.Tx.
type transaction interface {
	exec(ctx context.Context, statement string, args ...any) (rows int64, err error)
	commit(ctx context.Context) error
	rollback(ctx context.Context)
}

type sqlTransaction struct{ tx *sql.Tx }

func (t sqlTransaction) exec(ctx context.Context, statement string, args ...any) (int64, error) {
	return rowsAffected(t.tx.ExecContext(ctx, statement, args...))
}

func (t sqlTransaction) commit(context.Context) error { return t.tx.Commit() }

// A transaction that the database is never told to commit has no effect.
func (t sqlTransaction) rollback(context.Context) { _ = t.tx.Rollback() }

func rowsAffected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

var errNoTransaction = errors.New("outbox: the transaction is nil")

// A resend that the broker does not recognise would start a second series, whose messages Once could not tell from the first's.
var errSeries = fmt.Errorf("%w: Repeat and Cron cannot be sent exactly once; send with a Delay, and let the handler send the next", jms.ErrUnsupported)

// Send writes a message to the outbox, so that it leaves if, and only if, tx
// commits. It takes what [template.Template.Send] takes, except [jms.Repeat] and [jms.Cron],
// and does not use the broker. A delay or a time to live counts from this call.
func (b *Outbox) Send(ctx context.Context, tx *sql.Tx, to jms.Destination, v any, opts ...template.SendOption) error {
	if tx == nil {
		return errNoTransaction
	}
	return b.send(ctx, sqlTransaction{tx}, to, v, opts)
}

func (b *Outbox) send(ctx context.Context, tx transaction, to jms.Destination, v any, opts []template.SendOption) error {
	_, err := b.template.Send(b.divert(ctx, tx), to, v, opts...)
	return err
}

// divert returns a context whose sends are written to the outbox in tx.
func (b *Outbox) divert(ctx context.Context, tx transaction) context.Context {
	var turn sync.Mutex // goroutines may share a template, but not a pgx.Tx
	return framework.Divert(ctx, b.factory, func(ctx context.Context, to jms.Destination, m *jms.Message, opts []jms.SendOption) (jms.SendResult, error) {
		turn.Lock()
		defer turn.Unlock()
		result := jms.SendResult{Destination: to, Message: m, Timestamp: b.now()}
		id := "outbox:" + rand.Text()
		message, err := b.encode(to, m, opts)
		if err == nil {
			_, err = tx.exec(ctx, b.sql.insert, id, to.String(), result.Timestamp.UnixMilli(), message)
		}
		if err != nil {
			return result, fmt.Errorf("outbox: send to %s: %w", to, err)
		}
		if !b.listening.Load() {
			b.wakeRelay()
		}
		result.MessageID = id
		return result, nil
	})
}

// encode refuses now, while the caller can still roll back, what a producer would refuse later.
func (b *Outbox) encode(to jms.Destination, m *jms.Message, opts []jms.SendOption) ([]byte, error) {
	resolved, err := framework.Resolve(b.factory, to, m, opts...)
	if err != nil {
		return nil, err
	}
	if resolved.Repeats() {
		return nil, errSeries
	}
	return encodeMessage(resolved, m.ReplyTo)
}
