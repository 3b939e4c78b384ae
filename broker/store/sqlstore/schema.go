package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker/store"
)

const formatVersion = 1

// A message is a row of ACTIVEMQ_MSGS, whose ID is its sequence number. Its XID
// marks it as Petrel's. A small message with one entry needs nothing more,
// because its XID also names the list and band. Any other has just sharedMark,
// and its entries in PETREL_STATE.
const (
	sharedMark = "petrel"
	laneFormat = sharedMark + ":%d:%d"
	// maxAlone is the largest payload without an entry row. Finding the length of
	// such a payload reads it.
	maxAlone = 16 << 10
	// partSize is the most of a payload in one row, so that the server's limit on
	// a statement does not limit a message.
	partSize = 1 << 20
	// maxStatement is more than is ever sent at once: a part and a half, with every byte escaped.
	maxStatement = 4 * partSize
)

func laneMark(list store.ListID, band uint8) string {
	return sharedMark + ":" + strconv.FormatUint(uint64(list), 10) + ":" + strconv.Itoa(int(band))
}

func subscriptionMark(list store.ListID) string { return fmt.Sprint(sharedMark, ":", list) }

// The kinds of row in PETREL_STATE, with their OWNER_ID and ITEM_ID, then NUM
// and DATA. Below these, the kind is a band: list, seq; the payload's size.
const (
	refsRow    = 10 // 0, seq; the number of its entries
	partRow    = 11 // seq, offset; the payload from there
	listRow    = 12 // 0, list; its summary
	valueRow   = 13 // value id, offset; its size, and its key and data from there
	totalsRow  = 14 // 0, 0; the fence, and the format's version and the totals
	busyRow    = 15 // 0, 0; the id and the data of each busy value
	whereTotal = " WHERE KIND = 14 AND OWNER_ID = 0 AND ITEM_ID = 0"
)

type table struct {
	name string
	ddl  []string
}

func (d *dialect) tables() []table {
	create := func(name, columns string, more ...string) table {
		return table{name, append([]string{"CREATE TABLE " + name + " (" + columns + ")" + d.tableOptions}, more...)}
	}
	return []table{
		create("ACTIVEMQ_MSGS", "ID BIGINT NOT NULL, CONTAINER VARCHAR(250) NOT NULL, MSGID_PROD VARCHAR(250), MSGID_SEQ BIGINT, "+
			"EXPIRATION BIGINT, MSG "+d.blob+", PRIORITY BIGINT, XID VARCHAR(250), PRIMARY KEY (ID)",
			"CREATE INDEX ACTIVEMQ_MSGS_XIDX ON ACTIVEMQ_MSGS (XID, ID)"),
		create("ACTIVEMQ_ACKS", "CONTAINER VARCHAR(250) NOT NULL, SUB_DEST VARCHAR(250), CLIENT_ID VARCHAR(250) NOT NULL, "+
			"SUB_NAME VARCHAR(250) NOT NULL, SELECTOR VARCHAR(250), LAST_ACKED_ID BIGINT, PRIORITY BIGINT DEFAULT 5 NOT NULL, "+
			"XID VARCHAR(250), PRIMARY KEY (CONTAINER, CLIENT_ID, SUB_NAME, PRIORITY)",
			"CREATE INDEX ACTIVEMQ_ACKS_XIDX ON ACTIVEMQ_ACKS (XID)"),
		create("ACTIVEMQ_LOCK", "ID BIGINT NOT NULL, TIME BIGINT, BROKER_NAME VARCHAR(250), PRIMARY KEY (ID)"),
		create("PETREL_STATE", "KIND SMALLINT NOT NULL, OWNER_ID BIGINT NOT NULL, ITEM_ID BIGINT NOT NULL, NUM BIGINT NOT NULL, "+
			"DATA "+d.blob+", PRIMARY KEY (KIND, OWNER_ID, ITEM_ID)"),
	}
}

func script(tables []table) string {
	var text strings.Builder
	for _, t := range tables {
		text.WriteString(strings.Join(t.ddl, ";\n") + ";\n")
	}
	return text.String()
}

// DDL returns the statements that create the store's tables.
func DDL(dialect Dialect) (string, error) {
	if dialects[dialect] == nil {
		return "", fmt.Errorf("unknown SQL dialect %q: it must be %s or %s", dialect, MySQL, PostgreSQL)
	}
	return script(dialects[dialect].tables()), nil
}

// ErrForeignRows is Acquire's refusal of tables in which ActiveMQ has left messages or subscriptions.
var ErrForeignRows = errors.New("it has rows that ActiveMQ wrote, which Petrel does not serve or change: " +
	"use another database, and fill it with `petrel import --activemq` and this one's URL")

// refuseForeign looks on either side of Petrel's marks in the index, so it reads no backlog.
func (s *session) refuseForeign(ctx context.Context, table string) error {
	for _, test := range []string{"IS NULL", "< '" + sharedMark + "'", "> '" + sharedMark + "z'"} {
		if err := s.refuseRows(ctx, table, " WHERE XID "+test, ErrForeignRows); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) refuseRows(ctx context.Context, table, where string, refusal error) error {
	err := s.db.QueryRowContext(ctx, "SELECT 1 FROM "+table+where+" LIMIT 1").Scan(new(int))
	if err == nil {
		return fmt.Errorf("table %s: %w", table, refusal)
	} else if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}

// prepare checks the tables, and creates what is missing if nothing is wrong.
func (s *session) prepare(ctx context.Context) error {
	var missing []table
	var names []string
	for _, t := range s.dialect.tables() {
		_, err := s.db.ExecContext(ctx, "SELECT 1 FROM "+t.name+" WHERE 1 = 0")
		if s.dialect.classify(err) == missingTable {
			missing, names, err = append(missing, t), append(names, t.name), nil
		} else if err == nil && (t.name == "ACTIVEMQ_MSGS" || t.name == "ACTIVEMQ_ACKS") {
			err = s.refuseForeign(ctx, t.name)
		}
		if err != nil {
			return err
		}
	}
	explain := func(why error) error {
		return fmt.Errorf("the tables %s are missing, and %w. Have the database's owner run this, which `petrel store ddl %s` also prints:\n%s",
			strings.Join(names, ", "), why, s.config.Database.Dialect, script(missing))
	}
	if len(missing) > 0 && s.config.SkipCreateTables {
		return explain(errors.New("creating tables is turned off (createTablesOnStartup)"))
	}
	for _, t := range missing {
		for _, statement := range t.ddl {
			if err := s.execOnce(ctx, statement); err != nil {
				return explain(fmt.Errorf("cannot be created (%w)", err))
			}
		}
	}
	var err error
	s.traits, err = s.dialect.inspect(ctx, s.db)
	if err != nil {
		return err
	}
	s.traits.inRow = min(s.traits.inRow, partSize)
	return s.seed(ctx)
}

// seed inserts the two rows that are always there, and checks the format.
func (s *session) seed(ctx context.Context) error {
	var totals []byte
	err := s.db.QueryRowContext(ctx, "SELECT DATA FROM PETREL_STATE"+whereTotal).Scan(&totals)
	if errors.Is(err, sql.ErrNoRows) {
		err = s.refuseRows(ctx, "ACTIVEMQ_MSGS", "", errors.New("it has messages, but PETREL_STATE is empty: restore that table"))
		if err == nil {
			insert := s.statement("INSERT INTO PETREL_STATE (KIND, OWNER_ID, ITEM_ID, NUM, DATA) VALUES (", totalsRow, ", 0, 0, 0, ")
			insert.bytes(s.ledger.Encode(formatVersion)).add(")")
			err = s.execOnce(ctx, insert.String(), insert.args...)
		}
	} else if err == nil {
		err = s.ledger.Decode(totals, formatVersion)
	}
	if err != nil {
		return err
	}
	// An insert would wait for whoever holds the lock, so look first.
	err = s.db.QueryRowContext(ctx, "SELECT 1 FROM ACTIVEMQ_LOCK WHERE ID = 1").Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		err = s.execOnce(ctx, "INSERT INTO ACTIVEMQ_LOCK (ID) VALUES (1)")
	}
	return err
}

// execOnce creates something that another broker may be creating too.
func (s *session) execOnce(ctx context.Context, statement string, args ...any) error {
	if _, err := s.db.ExecContext(ctx, statement, args...); s.dialect.classify(err) != duplicate {
		return err
	}
	return nil
}
