package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

// ErrNotRefused means that no message that was set aside has the id.
var ErrNotRefused = errors.New("no refused message has that id")

// Refusal is a message that the relay has set aside, because the broker refused
// it or its row could not be read. Later messages of its group go on without it.
type Refusal struct {
	// ID is the OriginalID that the message would have arrived with.
	ID string
	// Destination is in a form such as "queue://orders".
	Destination string
	// CreatedAt is when the program sent it.
	CreatedAt time.Time
	Cause     string
}

type refusedRow struct {
	*row
	cause error
}

// setAside moves a row to the table of refused messages, and reports it.
func (b *Outbox) setAside(ctx context.Context, r refusedRow) error {
	// The broker's words must fit a text column of any database.
	cause := strings.ReplaceAll(strings.ToValidUTF8(fmt.Sprintf("%.2000s", r.cause), "?"), "\x00", "?")
	var moved int64
	err := b.transact(ctx, func(tx *sql.Tx) (err error) {
		moved, err = rowsAffected(tx.ExecContext(ctx, b.sql.write("DELETE FROM @outbox WHERE seq = ?"), r.seq))
		if err != nil || moved == 0 { // another relay has dealt with it
			return err
		}
		insert := b.sql.write("INSERT INTO @outbox_refused (id, destination, created_at, message, cause) VALUES (?, ?, ?, ?, ?)")
		_, err = tx.ExecContext(ctx, insert, r.id, r.destination, r.createdAt, append([]byte{}, r.message...), cause)
		return err
	})
	if err != nil || moved == 0 {
		return err
	}
	b.log.Error("set a message aside, because it cannot be sent", "id", r.id, "destination", r.destination, "error", r.cause)
	if b.onRefused != nil {
		b.onRefused(Refusal{r.id, r.destination, time.UnixMilli(r.createdAt), cause})
	}
	return nil
}

// Refused returns up to limit of the messages that were set aside, oldest first.
func (b *Outbox) Refused(ctx context.Context, limit int) (refusals []Refusal, err error) {
	query := b.sql.write("SELECT id, destination, created_at, cause FROM @outbox_refused ORDER BY created_at, id LIMIT ?")
	rows, err := b.db.QueryContext(ctx, query, max(limit, 0))
	if err != nil {
		return nil, fmt.Errorf("outbox: list refused messages: %w", err)
	}
	defer rows.Close()
	for rows.Next() {
		var r Refusal
		var createdAt int64
		if err := rows.Scan(&r.ID, &r.Destination, &createdAt, &r.Cause); err != nil {
			return nil, err
		}
		r.CreatedAt = time.UnixMilli(createdAt)
		refusals = append(refusals, r)
	}
	return refusals, rows.Err()
}

// Retry puts a refused message back, at the end of the outbox and with the same id.
func (b *Outbox) Retry(ctx context.Context, id string) error {
	defer b.wakeRelay()
	const columns = "id, destination, created_at, message"
	return b.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, b.sql.write("INSERT INTO @outbox ("+columns+") SELECT "+columns+" FROM @outbox_refused WHERE id = ?"), id); err != nil {
			return err
		}
		return b.deleteRefused(ctx, tx, id)
	})
}

// Discard deletes a refused message for good.
func (b *Outbox) Discard(ctx context.Context, id string) error {
	return b.transact(ctx, func(tx *sql.Tx) error { return b.deleteRefused(ctx, tx, id) })
}

func (b *Outbox) deleteRefused(ctx context.Context, tx *sql.Tx, id string) error {
	rows, err := rowsAffected(tx.ExecContext(ctx, b.sql.write("DELETE FROM @outbox_refused WHERE id = ?"), id))
	if err == nil && rows == 0 {
		return fmt.Errorf("outbox: %w: %q", ErrNotRefused, id)
	}
	return err
}
