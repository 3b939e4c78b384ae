package outbox

import (
	"context"
	"time"
)

const cleanUpInterval = time.Minute

// cleanUp deletes one batch of Once's old records, if that is due. Both the
// relay and the handlers call it, so the table stays bounded in a program that
// has only one of them. After a full batch the next is due at once.
func (b *Outbox) cleanUp(ctx context.Context) {
	now, due := b.now(), b.nextCleanUp.Load()
	if now.UnixMilli() < due || !b.nextCleanUp.CompareAndSwap(due, now.Add(cleanUpInterval).UnixMilli()) {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	cutoff := now.Add(-b.retention).UnixMilli()
	ids, err := b.recordsBefore(bounded, cutoff)
	if err == nil && len(ids) > 0 {
		statement, args := deleteByKeys(b.sql, "@inbox", "id", "BINARY(32)", ids)
		_, err = b.db.ExecContext(bounded, b.sql.write(statement+" AND handled_at < ?"), append(args, cutoff)...)
	}
	if err != nil && ctx.Err() == nil {
		b.log.Warn("could not delete old records", "error", err)
	}
	if err == nil && len(ids) == batchRows {
		b.nextCleanUp.Store(0)
	}
}

func (b *Outbox) recordsBefore(ctx context.Context, cutoff int64) (ids [][]byte, err error) {
	rows, err := b.db.QueryContext(ctx, b.sql.write("SELECT id FROM @inbox WHERE handled_at < ? ORDER BY handled_at LIMIT ?"), cutoff, batchRows)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id []byte
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}
