package outbox_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
}

var (
	orders = jms.Queue("orders")
	events = jms.Queue("events")
)

// service is an outbox on a new SQLite file, with a table of charges.
type service struct {
	*outbox.Outbox
	t      *testing.T
	db     *sql.DB
	broker *testbroker.Broker
}

func openDatabase(t *testing.T) *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "test.db")+"?_busy_timeout=10000&_journal_mode=WAL&_synchronous=OFF&_txlock=immediate")
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec("CREATE TABLE charges (id TEXT)")
	require.NoError(t, err)
	return db
}

func start(t *testing.T, opts ...outbox.Option) *service {
	t.Parallel()
	return newService(t, openDatabase(t), testbroker.Start(t), opts...)
}

func newService(t *testing.T, db *sql.DB, b *testbroker.Broker, opts ...outbox.Option) *service {
	box, err := outbox.New(db, b.Factory(), append([]outbox.Option{outbox.PollInterval(5 * time.Millisecond), outbox.Lease(250 * time.Millisecond)}, opts...)...)
	require.NoError(t, err)
	require.NoError(t, box.CreateTables(t.Context()))
	return &service{box, t, db, b}
}

func (s *service) relay() (stop func()) { return s.broker.Run(s.Outbox) }

func (s *service) begin() *sql.Tx {
	tx, err := s.db.Begin()
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func (s *service) commit(to jms.Destination, v any, opts ...template.SendOption) {
	tx := s.begin()
	require.NoError(s.t, s.Send(s.t.Context(), tx, to, v, opts...))
	require.NoError(s.t, tx.Commit())
}

func (s *service) stats() outbox.Stats {
	stats, err := s.Stats(s.t.Context())
	require.NoError(s.t, err)
	return stats
}

func (s *service) waitForDepth(depth int64) {
	s.broker.WaitFor("the outbox to drain", func() bool { return s.stats().Depth == depth })
}

func (s *service) count(table string) (n int) {
	require.NoError(s.t, s.db.QueryRow("SELECT COUNT(*) FROM "+table).Scan(&n))
	return n
}

func charge(ctx context.Context, tx *sql.Tx, o Order) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO charges VALUES (?)", o.ID)
	return err
}
