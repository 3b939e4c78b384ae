package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
	"github.com/petrel/petrel/template"
)

const schema = `CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT, cents INTEGER, status TEXT);
CREATE TABLE IF NOT EXISTS charges (order_id TEXT, customer TEXT, cents INTEGER)`

var placed, events = jms.Queue("orders.placed"), jms.Topic("orders.events")

// Order is what a customer posts, and what other services hear of.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Cents    int64  `json:"cents"`
	Status   string `json:"status,omitempty"`
}

// Payments takes orders and charges them.
type Payments struct {
	db      *sql.DB
	approve func(context.Context, Order) (bool, error)
	box     *outbox.Outbox
}

// Place stores an order and its message together. Placing it again changes nothing.
func (p *Payments) Place(ctx context.Context, o Order) error {
	tx, err := p.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
	err = tx.QueryRowContext(ctx, "INSERT OR IGNORE INTO orders VALUES (?, ?, ?, 'placed') RETURNING status", o.ID, o.Customer, o.Cents).Scan(&o.Status)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	if err := p.box.Send(ctx, tx, placed, o, template.Group(o.Customer)); err != nil {
		return err
	}
	return tx.Commit()
}

// Charge runs under outbox.Once, so all that it does in tx commits once.
func (p *Payments) Charge(ctx context.Context, tx *sql.Tx, o Order) error {
	approved, err := p.approve(ctx, o)
	o.Status = "declined"
	if err == nil && approved {
		o.Status = "paid"
		_, err = tx.ExecContext(ctx, "INSERT INTO charges VALUES (?, ?, ?)", o.ID, o.Customer, o.Cents)
	}
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, "UPDATE orders SET status = ? WHERE id = ?", o.Status, o.ID); err != nil {
		return err
	}
	return p.box.Send(ctx, tx, events, o, template.Group(o.Customer))
}

func (p *Payments) postOrder(w http.ResponseWriter, r *http.Request) {
	var o Order
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&o); err != nil || o.ID == "" || o.Customer == "" || o.Cents <= 0 {
		http.Error(w, "an order is JSON with an id, a customer and cents above 0", http.StatusBadRequest)
	} else if err := p.Place(r.Context(), o); err != nil {
		slog.Error("could not place an order", "error", err)
		http.Error(w, "try again", http.StatusServiceUnavailable)
	} else {
		w.WriteHeader(http.StatusAccepted)
	}
}

func (p *Payments) status(ctx context.Context, id string) (status string, err error) {
	err = p.db.QueryRowContext(ctx, "SELECT status FROM orders WHERE id = ?", id).Scan(&status)
	return status, err
}
