package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// foreignSilence is how long the server keeps a session of ReadForeign while its reader is busy elsewhere.
const foreignSilence = time.Hour

// ReadForeign opens the tables of an ActiveMQ that has stopped, in a read-only transaction that
// sees them at one moment. It fails if a broker has their lock. Closing the pool ends it.
func ReadForeign(ctx context.Context, d Database) (*sql.DB, *sql.Tx, error) {
	d = d.withDefaults()
	dialect := dialects[d.Dialect]
	if dialect == nil {
		return nil, nil, fmt.Errorf("unknown dialect %q", d.Dialect)
	}
	db, err := dialect.open(d, foreignSilence)
	if err != nil {
		return nil, nil, err
	}
	var tx *sql.Tx
	if dialect.isLocked(ctx, db) {
		err = errors.New("a broker is running on it: stop that and its slaves, or use `petrel migrate`")
	} else {
		tx, err = db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", d, err), db.Close())
	}
	return db, tx, nil
}

// isLocked tries both of ActiveMQ's lockers. A user who may only read cannot try the first, and a database may have no lock table.
func (d *dialect) isLocked(ctx context.Context, db *sql.DB) bool {
	if db.QueryRowContext(ctx, "SELECT 1 FROM ACTIVEMQ_LOCK WHERE BROKER_NAME IS NOT NULL AND TIME > "+d.now).Scan(new(int)) == nil {
		return true
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return false
	}
	defer tx.Rollback() //nolint:errcheck // it has changed nothing
	_, err = tx.ExecContext(ctx, d.lock)
	return d.classify(err) == busy
}
