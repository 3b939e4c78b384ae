package outbox

import (
	"context"
	"time"
)

// lease lets one relay send while the others stand by. It only spares
// duplicates: two relays at once still lose nothing and keep each group's
// order, because each sends a row only when the one before it is confirmed.
//
// A standby times the holder's silence itself, so clocks need not agree.
type lease struct {
	box *Outbox
	// self names this relay.
	self string
	// seen is the count of renewals that was last read, and seenAt is when it first was.
	seen   int64
	seenAt time.Time
}

// renewalsPerLease is how many renewals in a row may be missed.
const renewalsPerLease = 5

func (l *lease) interval() time.Duration { return l.box.lease / renewalsPerLease }

// take reports whether this relay now holds the lease.
func (l *lease) take(ctx context.Context) (bool, error) {
	var holder string
	var renewals int64
	err := l.box.db.QueryRowContext(ctx, l.box.sql.write("SELECT relay, renewals FROM @outbox_state")).Scan(&holder, &renewals)
	if err != nil {
		return false, err
	}
	if renewals != l.seen || l.seenAt.IsZero() {
		l.seen, l.seenAt = renewals, time.Now()
	}
	if holder != "" && holder != l.self && time.Since(l.seenAt) < l.box.lease {
		return false, nil
	}
	return l.update(ctx, l.self, "renewals = ?", renewals)
}

// renew reports whether this relay still holds the lease.
func (l *lease) renew(ctx context.Context) (bool, error) {
	return l.update(ctx, l.self, "relay = ?", l.self)
}

func (l *lease) release(ctx context.Context) error {
	_, err := l.update(ctx, "", "relay = ?", l.self)
	return err
}

func (l *lease) update(ctx context.Context, holder, condition string, value any) (bool, error) {
	statement := l.box.sql.write("UPDATE @outbox_state SET relay = ?, renewals = renewals + 1 WHERE id = 1 AND " + condition)
	rows, err := rowsAffected(l.box.db.ExecContext(ctx, statement, holder, value))
	return rows == 1, err
}
