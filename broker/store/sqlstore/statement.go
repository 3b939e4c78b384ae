package sqlstore

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/petrel/petrel/broker/store"
)

// statement builds SQL. Text and bytes always travel as parameters.
type statement struct {
	session *session
	sql     []byte
	args    []any
	// size is the length of the arguments.
	size int
}

func (s *session) statement(parts ...any) *statement { return (&statement{session: s}).add(parts...) }

// String returns the SQL with its parameters marked as the server wants them.
func (s *statement) String() string {
	if !s.session.dialect.numbered {
		return string(s.sql)
	}
	var numbered []byte
	for i, part := range bytes.Split(s.sql, []byte("?")) {
		if i > 0 {
			numbered = strconv.AppendInt(append(numbered, '$'), int64(i), 10)
		}
		numbered = append(numbered, part...)
	}
	return string(numbered)
}

func (s *statement) length() int { return len(s.sql) + s.size }

// add appends SQL and numbers.
func (s *statement) add(parts ...any) *statement {
	for _, part := range parts {
		switch part := part.(type) {
		case string:
			s.sql = append(s.sql, part...)
		case int64:
			s.sql = strconv.AppendInt(s.sql, part, 10)
		case uint64:
			s.sql = strconv.AppendUint(s.sql, part, 10)
		case store.ListID:
			s.sql = strconv.AppendUint(s.sql, uint64(part), 10)
		case uint8:
			s.sql = strconv.AppendUint(s.sql, uint64(part), 10)
		default:
			s.sql = fmt.Appendf(s.sql, "%d", part)
		}
	}
	return s
}

// deleting ends a DELETE that names so many rows by their primary key.
func (s *statement) deleting(rows int, key string) *statement {
	if s.session.dialect.orderedDeletes {
		s.add(" ORDER BY ", key, " LIMIT ", rows)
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

// inRun is in for rising numbers. An unbroken run, as a busy queue's
// acknowledgements make, costs the server one descent of its index.
func (s *statement) inRun(numbers []uint64) *statement {
	if first, last := numbers[0], numbers[len(numbers)-1]; last-first == uint64(len(numbers)-1) {
		return s.add(" BETWEEN ", first, " AND ", last)
	}
	return s.in(numbers)
}

func (s *statement) parameter(value any, size int) *statement {
	s.args, s.size = append(s.args, value), s.size+size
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
	// PostgreSQL's index takes a key of 2,704 bytes, and one key has three of these.
	const width, maxBytes = 250, 750
	if len(text) <= width && !strings.ContainsFunc(text, func(r rune) bool { return r == 0 || r > unicode.MaxASCII }) {
		return s.parameter(text, len(text))
	}
	text = strings.Map(func(r rune) rune {
		if r == 0 || r == utf8.RuneError || s.session.traits.asciiOnly && r > unicode.MaxASCII {
			return '?'
		}
		return r
	}, text)
	if utf8.RuneCountInString(text) > width {
		text = string([]rune(text)[:width])
	}
	text = strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
	return s.add(s.session.dialect.unicodePrefix).parameter(text, len(text))
}

// insert gathers rows into as few statements as the server's limits allow.
type insert struct {
	*transaction
	start, end string
	pending    *statement
	// after, if set, has rows that must be written first.
	after *insert
}

// row starts a row, to which the caller adds the values and the closing bracket.
func (i *insert) row(parts ...any) *statement {
	if i.pending != nil && i.pending.length() > partSize/2 {
		i.finish()
	}
	if i.pending == nil {
		i.pending = &statement{session: i.session, sql: make([]byte, 0, 1<<10), args: make([]any, 0, 64)}
		i.pending.add(i.start, " VALUES (")
	} else {
		i.pending.add(", (")
	}
	return i.pending.add(parts...)
}

func (i *insert) finish() {
	if i.after != nil {
		i.after.finish()
	}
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

// keyGroup is the keys of one kind that have any of some owners and any of some items.
type keyGroup struct {
	kind          int
	owners, items []uint64
}

// groups joins the owners that have the same items, as values and the lists of a
// fan-out do. Each group is a walk along the primary key, which keys joined by OR are not.
func (k stateKeys) groups() (groups []keyGroup) {
	places := map[string]int{}
	var name []byte
	for o, items := range k {
		slices.Sort(items)
		items = slices.Compact(items)
		name = append(name[:0], byte(o.kind))
		for _, item := range items {
			name = binary.AppendUvarint(name, item)
		}
		place, found := places[string(name)]
		if !found || len(groups[place].owners)*len(items) >= maxPage {
			place, places[string(name)] = len(groups), len(groups)
			groups = append(groups, keyGroup{kind: o.kind, items: items})
		}
		groups[place].owners = append(groups[place].owners, o.id)
	}
	return groups
}

func (s *statement) where(g keyGroup) *statement {
	return s.add(" WHERE KIND = ", g.kind, " AND OWNER_ID").in(g.owners).add(" AND ITEM_ID").in(g.items)
}
