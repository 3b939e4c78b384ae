package outbox

import (
	"context"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// PgxTx is the part of pgx.Tx that this package uses. It is spelled out so that
// pgx is not linked, and the compiler infers Tag.
type PgxTx[Tag PgxTag] interface {
	Exec(ctx context.Context, sql string, args ...any) (Tag, error)
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error
}

// PgxTag is the part of pgconn.CommandTag that this package uses.
type PgxTag interface{ RowsAffected() int64 }

// SendPgx is [Outbox.Send] in a pgx.Tx. Make the outbox from stdlib.OpenDBFromPool.
func SendPgx[Tag PgxTag](ctx context.Context, box *Outbox, tx PgxTx[Tag], to jms.Destination, v any, opts ...template.SendOption) error {
	if tx == nil {
		return errNoTransaction
	}
	return box.send(ctx, pgxTransaction[Tag]{tx}, to, v, opts)
}

// OncePgx is [Once] in a pgx.Tx. Pass a pool's Begin method as begin.
func OncePgx[T any, Tx PgxTx[Tag], Tag PgxTag](box *Outbox, begin func(context.Context) (Tx, error), f func(context.Context, Tx, T) error, opts ...OnceOption[T]) container.Handler {
	if begin == nil {
		return nil
	}
	return newOnce(box, begin, func(tx Tx) transaction { return pgxTransaction[Tag]{tx} }, f, opts)
}

type pgxTransaction[Tag PgxTag] struct{ tx PgxTx[Tag] }

func (t pgxTransaction[Tag]) exec(ctx context.Context, statement string, args ...any) (int64, error) {
	tag, err := t.tx.Exec(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return tag.RowsAffected(), nil
}

func (t pgxTransaction[Tag]) commit(ctx context.Context) error { return t.tx.Commit(ctx) }

// If the rollback fails, pgx closes the connection, which has the same effect.
func (t pgxTransaction[Tag]) rollback(ctx context.Context) { _ = t.tx.Rollback(ctx) }
