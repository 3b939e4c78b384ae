package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

const schemaVersion = 1

var columnTypes = map[Dialect]struct{ sequence, text, bytes, hash, engine string }{
	PostgreSQL: {"BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "TEXT", "BYTEA", "BYTEA", ""},
	MySQL:      {"BIGINT AUTO_INCREMENT PRIMARY KEY", "TEXT", "LONGBLOB", "BINARY(32)", " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"},
	// Without AUTOINCREMENT a number is used again, and a late delete could take the wrong row.
	SQLite: {"INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT", "BLOB", "BLOB", ""},
}

// Schema returns the statements that [Outbox.CreateTables] runs, for a migration tool.
func (b *Outbox) Schema() []string {
	types := columnTypes[b.dialect]
	table := func(name string, columns ...string) string {
		return "CREATE TABLE IF NOT EXISTS " + name + " (\n  " + strings.Join(columns, ",\n  ") + "\n)" + types.engine
	}
	message := "destination " + types.text + " NOT NULL,\n  created_at BIGINT NOT NULL,\n  message " + types.bytes + " NOT NULL"
	record := "id " + types.hash + " NOT NULL PRIMARY KEY,\n  handled_at BIGINT NOT NULL"
	state := fmt.Sprintf("INSERT INTO @outbox_state (id, version, relay, renewals) VALUES (1, %d, '', 0)", schemaVersion)

	schema := []string{
		table("@outbox", "seq "+types.sequence, "id VARCHAR(64) NOT NULL", message),
		table("@outbox_refused", "id VARCHAR(64) NOT NULL PRIMARY KEY", message, "cause "+types.text+" NOT NULL"),
		table("@outbox_state", "id INTEGER NOT NULL PRIMARY KEY", "version INTEGER NOT NULL", "relay VARCHAR(64) NOT NULL", "renewals BIGINT NOT NULL"),
	}
	// The version is written last, so tables that have one are complete.
	if b.dialect == MySQL {
		schema = append(schema, table("@inbox", record, "INDEX (handled_at)"), state+" ON DUPLICATE KEY UPDATE id = id")
	} else {
		schema = append(schema, table("@inbox", record), "CREATE INDEX IF NOT EXISTS @inbox_handled_at ON @inbox (handled_at)", state+" ON CONFLICT (id) DO NOTHING")
	}
	for i, statement := range schema {
		schema[i] = b.sql.write(statement)
	}
	return schema
}

// CreateTables creates the tables unless they exist. Replicas may call it at the same time.
func (b *Outbox) CreateTables(ctx context.Context) error {
	version, err := b.storedVersion(ctx)
	if err == nil && version != 0 {
		return b.checkVersion(version)
	}
	if err == nil {
		err = b.transact(ctx, func(tx *sql.Tx) error { return b.createTables(ctx, tx) })
	}
	if err != nil {
		return fmt.Errorf("outbox: create the tables: %w", err)
	}
	return nil
}

func (b *Outbox) createTables(ctx context.Context, tx *sql.Tx) error {
	schema := b.Schema()
	if b.dialect == PostgreSQL {
		// Two sessions that both find a table missing would collide in the catalogue.
		schema = append([]string{b.sql.write("SELECT pg_advisory_xact_lock(hashtext('@outbox'))")}, schema...)
	}
	for _, statement := range schema {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

var countStateTables = map[Dialect]string{
	PostgreSQL: "SELECT COUNT(to_regclass('@outbox_state'))",
	MySQL:      "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '@outbox_state'",
	SQLite:     "SELECT COUNT(*) FROM sqlite_master WHERE name = '@outbox_state'",
}

// storedVersion returns 0 if the tables are missing or incomplete.
func (b *Outbox) storedVersion(ctx context.Context) (version int, err error) {
	var tables int
	if err := b.db.QueryRowContext(ctx, b.sql.write(countStateTables[b.dialect])).Scan(&tables); err != nil || tables == 0 {
		return 0, err
	}
	err = b.db.QueryRowContext(ctx, b.sql.write("SELECT version FROM @outbox_state")).Scan(&version)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, nil
	}
	return version, err
}

func (b *Outbox) checkVersion(version int) error {
	switch version {
	case schemaVersion:
		return nil
	case 0:
		return fmt.Errorf("%w: %soutbox_state is missing or empty; call CreateTables, or run the statements of Schema", ErrSchema, b.prefix)
	}
	return fmt.Errorf("%w: they are of version %d, and this program knows version %d", ErrSchema, version, schemaVersion)
}

func (b *Outbox) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := b.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // what is not committed has no effect
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}
