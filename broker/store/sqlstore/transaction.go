package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// transaction sends its statements together, when it needs an answer, so that a
// batch most often takes one round trip. After its first error it sends nothing.
type transaction struct {
	*session
	ctx    context.Context
	conn   *sql.Conn
	unsent *statement
	err    error
	// alone has the entry of each message in the last Load that has no entry row.
	alone map[uint64]aloneEntry
}

// begin starts a transaction, which must be ended.
func (s *session) begin(ctx context.Context, start string) *transaction {
	t := &transaction{session: s, ctx: ctx, unsent: s.statement(start)}
	ctx, cancel := context.WithTimeout(ctx, s.config.OutageLimit)
	defer cancel()
	t.conn, t.err = s.db.Conn(ctx)
	return t
}

func (s *session) transact(ctx context.Context, start string, run func(*transaction) error) error {
	t := s.begin(ctx, start)
	if err := run(t); t.err == nil {
		t.err = err
	}
	return t.end("COMMIT")
}

// end finishes with a statement such as COMMIT, and returns the first error. After one,
// closing the connection is the sure way to have the server roll back.
func (t *transaction) end(how string) error {
	t.exec(t.statement(how))
	t.send()
	if t.conn == nil {
		return t.err
	}
	if t.err != nil {
		_ = t.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	t.conn.Close()
	return t.err
}

// exec queues a statement.
func (t *transaction) exec(s *statement) {
	if t.unsent != nil && t.unsent.length()+s.length() > partSize {
		t.send()
	}
	if t.unsent == nil {
		t.unsent = s
		return
	}
	t.unsent.sql = append(append(t.unsent.sql, ';'), s.sql...)
	t.unsent.args, t.unsent.size = append(t.unsent.args, s.args...), t.unsent.size+s.size
}

// send runs what is queued, and returns how many rows its last statement matched.
func (t *transaction) send() (rows int64) {
	s := t.unsent
	t.unsent = nil
	if s == nil || t.err != nil {
		return 0
	}
	ctx, cancel := context.WithTimeout(t.ctx, t.config.OutageLimit)
	defer cancel()
	var result sql.Result
	result, t.err = t.conn.ExecContext(ctx, s.String(), s.args...)
	if t.err == nil {
		rows, t.err = result.RowsAffected()
	}
	return rows
}

// query calls visit after scanning each row into the targets.
func (t *transaction) query(s *statement, visit func() error, targets ...any) {
	t.send()
	if t.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(t.ctx, t.config.OutageLimit)
	defer cancel()
	rows, err := t.conn.QueryContext(ctx, s.String(), s.args...)
	t.err = err
	if err != nil {
		return
	}
	defer rows.Close()
	for t.err == nil && rows.Next() {
		t.err = rows.Scan(targets...)
		if t.err == nil {
			t.err = visit()
		}
	}
	if t.err == nil {
		t.err = rows.Err()
	}
}
