package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
	"github.com/petrel/petrel/testbroker"
)

// newOutbox creates the tables as replicas do that start together.
func newOutbox(t testing.TB, db *sql.DB, factory *jms.ConnectionFactory, opts ...outbox.Option) *outbox.Outbox {
	box, err := outbox.New(db, factory, opts...)
	require.NoError(t, err)
	var replicas errgroup.Group
	for range 4 {
		replicas.Go(func() error { return box.CreateTables(t.Context()) })
	}
	require.NoError(t, replicas.Wait())
	return box
}

// sendIn returns the transaction, still open.
func sendIn(t *testing.T, db *sql.DB, box *outbox.Outbox, to jms.Destination, v any) *sql.Tx {
	tx, err := db.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	require.NoError(t, box.Send(t.Context(), tx, to, v))
	return tx
}

func startBroker(t *testing.T) *testbroker.Broker {
	return testbroker.Start(t, testbroker.Timeout(40*time.Second))
}

func TestEachDatabase(t *testing.T) {
	t.Parallel()
	eachDatabase(t, func(t *testing.T, d database) {
		t.Run("refused rows", func(t *testing.T) { refusedRows(t, d) })
		t.Run("racing handlers and old records", func(t *testing.T) { racingHandlers(t, d) })
		t.Run("a backlog", func(t *testing.T) { backlogOfSeveralBatches(t, d) })
		if d.server != nil { // SQLite has one writer at a time
			t.Run("a late commit", func(t *testing.T) { lateCommit(t, d) })
		}
		if d.name == "PostgreSQL" {
			t.Run("pgx, with no polling", func(t *testing.T) { pgxWithNoPolling(t, d) })
		}
	})
}

func lateCommit(t *testing.T, d database) {
	_, db := d.create(t, "late")
	b := startBroker(t)
	box := newOutbox(t, db, b.Factory())
	var late *sql.Tx
	for i := range 12 {
		if tx := sendIn(t, db, box, orders, fmt.Sprint(i)); i == 5 {
			late = tx
		} else {
			require.NoError(t, tx.Commit())
		}
	}
	b.Run(box)
	b.WaitFor("the open transaction to hold up no other", func() bool { return count(db, "petrel_outbox") == 0 })

	require.NoError(t, late.Commit())

	b.WaitFor("the late row", func() bool { return count(db, "petrel_outbox") == 0 })
	assert.Equal(t, []string{"0", "1", "2", "3", "4", "6", "7", "8", "9", "10", "11", "5"}, testbroker.Peek[string](b, orders))
}

func refusedRows(t *testing.T, d database) {
	_, db := d.create(t, "refused")
	b, closed := startBroker(t), jms.Queue("geschäft.🐦'")
	box := newOutbox(t, db, b.Factory(), outbox.TablePrefix("shop_"))
	lift := b.RefuseSends(closed)
	require.NoError(t, sendIn(t, db, box, closed, []byte{0, 255}).Commit())
	b.Run(box)
	b.WaitFor("a refusal", func() bool {
		stats, err := box.Stats(t.Context())
		return err == nil && stats.Refused == 1 && stats.Depth == 0
	})
	refused, err := box.Refused(t.Context(), 10)
	require.NoError(t, err)

	lift()
	require.NoError(t, box.Retry(t.Context(), refused[0].ID))

	assert.Equal(t, []byte{0, 255}, testbroker.Receive[[]byte](b, closed))
}

func racingHandlers(t *testing.T, d database) {
	s, db := d.create(t, "racing")
	b := startBroker(t)
	box := newOutbox(t, db, b.Factory(), outbox.Retention(time.Hour))
	for i := range 60 {
		b.Send(orders, Order{ID: fmt.Sprint(i / 6)})
	}
	for range 2 {
		b.Listen(orders, outbox.Once(box, s.charge, outbox.Key("charge", func(o Order) string { return o.ID })), container.Concurrency("4-4"))
	}
	b.WaitUntilHandled(orders)
	assert.Equal(t, 10, count(db, "charges"))
	assert.Equal(t, 10, count(db, "petrel_inbox"))

	b.Advance(2 * time.Hour)
	b.Run(box)
	b.WaitFor("old records to go", func() bool { return count(db, "petrel_inbox") == 0 })
}

func backlogOfSeveralBatches(t *testing.T, d database) {
	_, db := d.create(t, "backlog")
	b := startBroker(t)
	box := newOutbox(t, db, b.Factory())
	tx, want := sendIn(t, db, box, orders, "0"), []string{"0"}
	for i := 1; i < 600; i++ {
		want = append(want, fmt.Sprint(i))
		require.NoError(t, box.Send(t.Context(), tx, orders, want[i]))
	}
	require.NoError(t, tx.Commit())

	b.Run(box)

	b.WaitFor("an empty outbox", func() bool { return count(db, "petrel_outbox") == 0 })
	assert.Equal(t, want, testbroker.Peek[string](b, orders))
}

func pgxWithNoPolling(t *testing.T, d database) {
	s, db := d.create(t, "native")
	ctx, b := t.Context(), startBroker(t)
	factory := b.Factory()
	pool, err := pgxpool.New(ctx, s.name)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	charge := func(ctx context.Context, tx pgx.Tx, o Order) error {
		_, err := tx.Exec(ctx, "INSERT INTO charges (id, customer) VALUES ($1, 0)", o.ID)
		return err
	}
	// The relay has an outbox of its own, as in another process, so only the database can wake it.
	b.Run(newOutbox(t, stdlib.OpenDBFromPool(pool), factory, outbox.PollInterval(time.Hour)))
	const listeners = "pg_stat_activity WHERE query LIKE 'LISTEN%' AND state = 'idle'"

	box, err := outbox.New(stdlib.OpenDBFromPool(pool), factory)
	require.NoError(t, err)
	handler := outbox.OncePgx(box, pool.Begin, charge) // func(context.Context, pgx.Tx, Order) error
	b.Listen(orders, handler)
	for i := range 4 {
		b.WaitFor("LISTEN", func() bool { return count(db, listeners) == 1 })
		order := Order{ID: fmt.Sprint(i)}
		err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			return outbox.SendPgx(ctx, box, tx, orders, order)
		})
		require.NoError(t, err)
		b.WaitFor("the charge", func() bool { return count(db, "charges") == i+1 })
		if i == 1 {
			_, err = db.Exec("SELECT pg_terminate_backend(pid, 30000) FROM " + listeners)
			require.NoError(t, err)
		}
	}
}
