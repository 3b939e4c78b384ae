package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// statement builds SQL. Text and bytes always travel as parameters.
type statement struct {
	session *session
	sql     []byte
	args    []any
	// size is about what the statement takes on the wire.
	size int
}

func (s *session) statement(parts ...any) *statement { return (&statement{session: s}).add(parts...) }

func (s *statement) String() string { return string(s.sql) }

// add appends SQL and numbers.
func (s *statement) add(parts ...any) *statement {
	for _, part := range parts {
		if text, ok := part.(string); ok {
			s.sql = append(s.sql, text...)
		} else {
			s.sql = fmt.Appendf(s.sql, "%d", part)
		}
	}
	return s
}

// in appends a list for IN.
func (s *statement) in(numbers []uint64) *statement {
	s.add(" IN (")
	for _, n := range numbers {
		s.sql = append(strconv.AppendUint(s.sql, n, 10), ',')
	}
	s.sql[len(s.sql)-1] = ')'
	return s
}

func (s *statement) parameter(value any, size int) *statement {
	s.args, s.size = append(s.args, value), s.size+size
	if s.session.dialect.numbered {
		return s.add("$", len(s.args))
	}
	return s.add("?")
}

func (s *statement) bytes(data []byte) *statement {
	if data == nil {
		data = []byte{}
	}
	return s.parameter(data, len(data))
}

// text appends a parameter for a VARCHAR(250), changed as far as it must be to
// fit. Such columns are for people; Petrel reads the exact names elsewhere.
func (s *statement) text(text string) *statement {
	const width = 250
	text = strings.Map(func(r rune) rune {
		if r == 0 || r == utf8.RuneError || s.session.traits.asciiOnly && r > unicode.MaxASCII {
			return '?'
		}
		return r
	}, text)
	if utf8.RuneCountInString(text) > width {
		text = string([]rune(text)[:width])
	}
	return s.parameter(text, len(text))
}

// transaction runs statements, and skips them after its first error.
type transaction struct {
	*session
	ctx context.Context
	tx  *sql.Tx
	err error
	// alone has the entry of each message in the last Load that has no entry row.
	alone map[uint64]aloneEntry
}

// exec returns the number of rows that the statement matched.
func (t *transaction) exec(s *statement) (rows int64) {
	if t.err != nil {
		return 0
	}
	ctx, cancel := context.WithTimeout(t.ctx, t.config.OutageLimit)
	defer cancel()
	var result sql.Result
	if result, t.err = t.tx.ExecContext(ctx, s.String(), s.args...); t.err == nil {
		rows, t.err = result.RowsAffected()
	}
	return rows
}

// query calls visit after scanning each row into the targets.
func (t *transaction) query(s *statement, visit func() error, targets ...any) {
	if t.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(t.ctx, t.config.OutageLimit)
	defer cancel()
	rows, err := t.tx.QueryContext(ctx, s.String(), s.args...)
	if t.err = err; err != nil {
		return
	}
	defer rows.Close()
	for t.err == nil && rows.Next() {
		if t.err = rows.Scan(targets...); t.err == nil {
			t.err = visit()
		}
	}
	if t.err == nil {
		t.err = rows.Err()
	}
}

// insert gathers rows into as few statements as the server's limits allow.
type insert struct {
	*transaction
	start, end string
	pending    *statement
}

// row starts a row, to which the caller adds the values and the closing bracket.
func (i *insert) row(parts ...any) *statement {
	const maxBytes, maxParameters = partSize / 2, 10_000
	if p := i.pending; p != nil && (p.size+len(p.sql) > maxBytes || len(p.args) > maxParameters) {
		i.flush()
	}
	if i.pending == nil {
		i.pending = i.statement(i.start, " VALUES (")
	} else {
		i.pending.add(", (")
	}
	return i.pending.add(parts...)
}

func (i *insert) flush() {
	if i.pending != nil {
		i.exec(i.pending.add(i.end))
		i.pending = nil
	}
}

// owner is the start of a key in PETREL_STATE.
type owner struct {
	kind int
	id   uint64
}

// stateKeys is a set of keys in PETREL_STATE.
type stateKeys map[owner][]uint64

func (k stateKeys) add(kind int, id, item uint64) {
	k[owner{kind, id}] = append(k[owner{kind, id}], item)
}

// each calls run with statements that start alike and together select the keys.
func (k stateKeys) each(s *session, start string, run func(*statement)) {
	const maxLength = 64 << 10
	var pending *statement
	for o, items := range k {
		if pending == nil {
			pending = s.statement(start, " WHERE ")
		} else {
			pending.add(" OR ")
		}
		pending.add("KIND = ", o.kind, " AND OWNER_ID = ", o.id, " AND ITEM_ID").in(items)
		if len(pending.sql) > maxLength {
			run(pending)
			pending = nil
		}
	}
	if pending != nil {
		run(pending)
	}
}
