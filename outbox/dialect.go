package outbox

import (
	"database/sql/driver"
	"reflect"
	"strconv"
	"strings"
)

// Dialect is a kind of database.
type Dialect string

// The databases that an outbox works with. MySQL includes MariaDB.
const (
	PostgreSQL Dialect = "postgresql"
	MySQL      Dialect = "mysql"
	SQLite     Dialect = "sqlite"
)

// dialectOf knows a driver by its package, and returns "" for any other.
func dialectOf(d driver.Driver) Dialect {
	t := reflect.TypeOf(d)
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil {
		return ""
	}
	for path, dialect := range map[string]Dialect{
		"github.com/jackc/pgx":           PostgreSQL,
		"github.com/lib/pq":              PostgreSQL,
		"github.com/go-sql-driver/mysql": MySQL,
		"modernc.org/sqlite":             SQLite,
		"github.com/mattn/go-sqlite3":    SQLite,
		"github.com/ncruces/go-sqlite3":  SQLite,
	} {
		if strings.HasPrefix(t.PkgPath(), path) {
			return dialect
		}
	}
	return ""
}

// statements writes SQL for one dialect and table prefix.
type statements struct {
	dialect Dialect
	prefix  string
	// insert and record run for every message, so they are written once.
	insert, record string
}

func newStatements(s *settings) statements {
	q := statements{dialect: s.dialect, prefix: s.prefix}
	insert := "INSERT INTO @outbox (id, destination, created_at, message) VALUES (?, ?, ?, ?)"
	if s.notify {
		insert = "WITH added AS (" + insert + ") SELECT pg_notify('@outbox', '')"
	}
	onConflict := "ON CONFLICT (id) DO NOTHING"
	if s.dialect == MySQL {
		// The update counts as two rows. It also makes a duplicate's commit wait for
		// the first one to be on disk, which InnoDB lets others see a moment early.
		onConflict = "ON DUPLICATE KEY UPDATE handled_at = handled_at + 1"
	}
	q.insert = q.write(insert)
	q.record = q.write("INSERT INTO @inbox (id, handled_at) VALUES (?, ?) " + onConflict)
	return q
}

// write replaces each "@" with the table prefix, and each "?" with the dialect's parameter.
func (q statements) write(text string) string {
	text = strings.ReplaceAll(text, "@", q.prefix)
	if q.dialect != PostgreSQL {
		return text
	}
	var numbered strings.Builder
	for i, part := range strings.Split(text, "?") {
		if i > 0 {
			numbered.WriteString("$" + strconv.Itoa(i))
		}
		numbered.WriteString(part)
	}
	return numbered.String()
}

// deleteByKeys returns a DELETE of the rows with some primary keys, to which
// "AND" may add. The key is of mysqlType when that is the dialect.
func deleteByKeys[T any](q statements, table, column, mysqlType string, keys []T) (statement string, args []any) {
	list, args := parameterList(keys)
	if q.dialect != MySQL {
		return "DELETE FROM " + table + " WHERE " + column + " IN " + list, args
	}
	// For an IN, MariaDB scans a small table despite any hint, and then waits for
	// each row that is not yet committed. A join looks up one key at a time.
	one := "SELECT CAST(? AS " + mysqlType + ") AS k"
	all := one + strings.Repeat(" UNION ALL "+one, len(args)-1)
	return "DELETE t FROM (" + all + ") given STRAIGHT_JOIN " + table + " t FORCE INDEX (PRIMARY) WHERE t." + column + " = given.k", args
}

// parameterList returns "(?, ?)" and the arguments for it. The last value is
// repeated up to a power of two, so that a driver has few statements to prepare.
func parameterList[T any](values []T) (list string, args []any) {
	size := 1
	for size < len(values) {
		size *= 2
	}
	args = make([]any, size)
	for i := range args {
		args[i] = values[min(i, len(values)-1)]
	}
	return "(?" + strings.Repeat(", ?", size-1) + ")", args
}
