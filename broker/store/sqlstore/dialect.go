package sqlstore

import (
	"context"
	"database/sql"
	"time"
)

// dialect is what differs between the servers.
type dialect struct {
	// open returns a pool whose sessions the server ends after they have been
	// silent for a while, so that a broker that hangs or vanishes keeps no lock.
	open func(d Database, silence time.Duration) (*sql.DB, error)
	// inspect checks the server's settings and the tables' types.
	inspect func(ctx context.Context, db *sql.DB) (traits, error)
	// classify says what an error from the server means; other errors are unknownFault.
	classify func(error) fault

	blob, tableOptions string
	// unicodePrefix goes before a parameter whose text is not ASCII.
	unicodePrefix string
	// numbered parameters are $1, $2 and so on, and the others are question marks.
	numbered bool
	// upsert ends an insert into the state table; ignoreDuplicate one into the acks table.
	upsert, ignoreDuplicate string
	// A queue that is kept up with looks tiny to MySQL's planner, which would scan
	// the table, and so every deleted row that is not purged yet. byKey follows a
	// table's name to prevent that. DELETE takes no hint, but heeds an order with a limit.
	byKey          string
	orderedDeletes bool
	// beginWrite and beginRead start transactions; the second reads from one snapshot.
	beginWrite, beginRead string
	// lock takes the lock in a transaction, or fails at once.
	lock string
	// Where a session keeps the lock and not that transaction, heldElsewhere returns
	// a row if another session has it, and hold passes it to this one and commits.
	heldElsewhere, hold string
	// unlock gives the lock up.
	unlock string
	// withoutSnapshot ends a query in the lock's transaction. A snapshot that stayed
	// open there would keep every row that is ever deleted.
	withoutSnapshot string
	// now is the server's clock in Unix ms.
	now string
}

var dialects = map[Dialect]*dialect{MySQL: &mysqlDialect, PostgreSQL: &postgresDialect}

// traits is what inspect found.
type traits struct {
	// inRow is the most of a payload that the MSG column takes.
	inRow int64
	// asciiOnly says that the text columns may refuse other characters.
	asciiOnly bool
	// unsafe names a server setting under which a commit is not durable.
	unsafe string
}

type fault int

const (
	unknownFault fault = iota
	permanent
	// transient may pass: a restart, a failover, a deadlock.
	transient
	// busy means that someone else has the lock.
	busy
	missingTable
	duplicate
	// overflow is how the fence refuses a batch.
	overflow
	// corrupt means that the server cannot read some of the rows.
	corrupt
)
