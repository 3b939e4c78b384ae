package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"

	"github.com/petrel/petrel/broker/store"
)

// The lock only decides who is master. What keeps a former master from writing
// is the fence, a number in the totals' row. A batch's first write locks that
// row, and fails unless the number is the one that this broker put there.
//
// A batch travels with its COMMIT, so one that was given up for lost may still
// reach the server after later ones. So the fence also moves with each retry:
// its high half counts masters, and its low half this master's retries.
const fencesPerTerm int64 = 1 << 32

var errDeposed = fmt.Errorf("%w: another broker has become master", store.ErrLockLost)

// fencedNum is NUM's new value in an upsert. Plain SQL cannot raise an error, so
// at a wrong fence it overflows, which stops the statements sent with it.
func fencedNum(proposed string) string {
	return fmt.Sprintf("CASE WHEN PETREL_STATE.KIND = %d AND PETREL_STATE.NUM <> %s THEN PETREL_STATE.KIND + %d ELSE %[2]s END",
		totalsRow, proposed, int64(math.MaxInt64))
}

// fenceOffMasters begins a term.
func (t *transaction) fenceOffMasters() {
	t.exec(t.statement("UPDATE PETREL_STATE SET NUM = NUM - NUM % ", fencesPerTerm, " + ", fencesPerTerm, whereTotal))
	t.query(t.statement("SELECT NUM FROM PETREL_STATE", whereTotal), func() error { return nil }, &t.firstFence)
	t.fence = t.firstFence
}

// fenceOffAttempts waits for any earlier attempt that the server is working on,
// and shuts out those that have not reached it.
func (t *transaction) fenceOffAttempts() error {
	t.fence++
	t.exec(t.statement("UPDATE PETREL_STATE SET NUM = ", t.fence, whereTotal, " AND NUM >= ", t.firstFence, " AND NUM < ", t.fence))
	if t.send() == 0 && t.err == nil {
		return errDeposed
	}
	return t.err
}

// termOfFence selects the first fence of the term that the database is in.
var termOfFence = fmt.Sprint("SELECT NUM - NUM % ", fencesPerTerm, " FROM PETREL_STATE", whereTotal)

// checkTerm returns errDeposed if another broker has become master.
func (s *session) checkTerm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.config.OutageLimit)
	defer cancel()
	var current int64
	err := s.db.QueryRowContext(ctx, termOfFence).Scan(&current)
	if errors.Is(err, sql.ErrNoRows) || err == nil && current != s.firstFence {
		return errDeposed
	}
	return err
}
