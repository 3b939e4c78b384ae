// Package outbox_test tries the outbox on real databases and brokers.
package outbox_test

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/petrel/petrel/e2e/peer"
)

// database is a running server, or a SQLite file, that has named databases.
type database struct {
	name   string
	server *peer.SQLServer // nil for SQLite
	dir    string
}

// eachDatabase starts each kind of database in a subtest of its own.
func eachDatabase(t *testing.T, test func(t *testing.T, d database)) {
	for _, name := range []string{"PostgreSQL", "MariaDB", "SQLite"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := database{name: name, dir: t.TempDir()}
			switch name {
			case "PostgreSQL":
				d.server = peer.PostgreSQL(t)
			case "MariaDB":
				d.server = peer.MariaDB(t)
			}
			test(t, d)
		})
	}
}

// source is what sql.Open takes.
type source struct{ driver, name string }

// create makes an empty database with the tables of a shop.
func (d database) create(t testing.TB, name string) (source, *sql.DB) {
	s, serial := source{"sqlite", filepath.Join(d.dir, name) + "?_busy_timeout=30000&_journal_mode=WAL&_txlock=immediate"}, "INTEGER"
	if d.server != nil {
		d.server.CreateDatabase(t, name, name, peer.DatabasePassword)
		login, address := name+":"+peer.DatabasePassword, peer.Address(d.server.Port)
		s, serial = source{"mysql", fmt.Sprintf("%s@tcp(%s)/%s", login, address, name)}, "BIGINT AUTO_INCREMENT"
		if d.server.Dialect == "postgresql" {
			s, serial = source{"pgx", fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", login, address, name)}, "BIGSERIAL"
		}
	}
	db, err := sql.Open(s.driver, s.name)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	for _, statement := range []string{
		"CREATE TABLE customers (id INTEGER PRIMARY KEY, placed INTEGER NOT NULL)",
		"CREATE TABLE orders (id VARCHAR(40) PRIMARY KEY, customer INTEGER NOT NULL, n INTEGER NOT NULL)",
		// Nothing here would stop a second charge.
		"CREATE TABLE charges (seq " + serial + " PRIMARY KEY, id VARCHAR(40) NOT NULL, customer INTEGER NOT NULL)",
	} {
		_, err := db.Exec(statement)
		require.NoError(t, err)
	}
	return s, db
}

// statement numbers the parameters for PostgreSQL.
func (s source) statement(text string) string {
	for i := 1; s.driver == "pgx" && strings.Contains(text, "?"); i++ {
		text = strings.Replace(text, "?", fmt.Sprint("$", i), 1)
	}
	return text
}

// count returns -1 while the database is away.
func count(db *sql.DB, table string) (n int) {
	if err := db.QueryRow("SELECT COUNT(*) FROM " + table).Scan(&n); err != nil {
		return -1
	}
	return n
}
