package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// Stats is a snapshot of the tables, which all replicas share.
type Stats struct {
	// Depth counts the committed messages that the broker has yet to confirm.
	Depth int64
	// Age is how long the oldest of them has waited, or 0.
	Age time.Duration
	// Refused counts the messages that were set aside.
	Refused int64
	// Relaying means that this outbox's relay is the one that sends.
	Relaying bool
}

// Stats asks the database. It counts rows, so it is for a scrape and not for each request.
func (b *Outbox) Stats(ctx context.Context) (Stats, error) {
	stats := Stats{Relaying: b.relaying.Load()}
	var oldest sql.NullInt64
	query := b.sql.write("SELECT COUNT(*), MIN(created_at), (SELECT COUNT(*) FROM @outbox_refused) FROM @outbox")
	if err := b.db.QueryRowContext(ctx, query).Scan(&stats.Depth, &oldest, &stats.Refused); err != nil {
		return Stats{}, fmt.Errorf("outbox: count the messages: %w", err)
	}
	if oldest.Valid {
		stats.Age = max(b.now().Sub(time.UnixMilli(oldest.Int64)), 0)
	}
	return stats, nil
}

// Empty reports whether every committed message has been confirmed by the broker
// or set aside. Unlike Stats it counts no rows.
func (b *Outbox) Empty(ctx context.Context) (bool, error) {
	var seq int64
	err := b.db.QueryRowContext(ctx, b.sql.write("SELECT seq FROM @outbox LIMIT 1")).Scan(&seq)
	if errors.Is(err, sql.ErrNoRows) {
		return true, nil
	}
	if err != nil {
		return false, fmt.Errorf("outbox: look for messages: %w", err)
	}
	return false, nil
}
