package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log"
	mathrand "math/rand/v2"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
	"github.com/petrel/petrel/template"
)

const (
	customers = 12
	asService = "as-service"
)

type Order struct {
	ID       string `json:"id"`
	Customer int    `json:"customer"`
}

// TestMain becomes one replica of the shop if the arguments say so.
func TestMain(m *testing.M) {
	if args := os.Args[1:]; len(args) == 5 && args[0] == asService {
		log.Fatal(serve(source{args[1], args[2]}, args[3], args[4]))
	}
	os.Exit(m.Run())
}

// serve relays and charges for ever, and takes orders until the file closingTime exists.
func serve(s source, url, closingTime string) error {
	db, err := sql.Open(s.driver, s.name)
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(10)
	factory, err := jms.NewConnectionFactory(url)
	if err != nil {
		return err
	}
	box, err := outbox.New(db, factory, outbox.Lease(500*time.Millisecond))
	if err != nil {
		return err
	}
	listener, err := container.New(factory, orders, outbox.Once(box, s.charge), container.Concurrency("1-4"),
		container.Recovery(container.RecoveryPolicy{InitialDelay: 50 * time.Millisecond, MaxDelay: 500 * time.Millisecond}),
		container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 6, InitialDelay: 50 * time.Millisecond}))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(context.Background())
	group.Go(func() error { return box.Run(ctx) })
	group.Go(func() error { return listener.Run(ctx) })
	group.Go(func() error {
		for range time.Tick(20 * time.Millisecond) {
			if _, err := os.Stat(closingTime); err == nil || ctx.Err() != nil {
				break
			}
			_ = s.place(ctx, db, box) // the orders table says which of them committed
		}
		fmt.Println("closed")
		return nil
	})
	return group.Wait()
}

var orders = jms.Queue("orders")

// place takes one order, and rolls back one in five after the send.
func (s source) place(ctx context.Context, db *sql.DB, box *outbox.Outbox) error {
	o := Order{rand.Text(), mathrand.IntN(customers)}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
	// The customer's row is locked first, which gives their orders an order.
	if _, err := tx.ExecContext(ctx, s.statement("UPDATE customers SET placed = placed + 1 WHERE id = ?"), o.Customer); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, s.statement("INSERT INTO orders SELECT ?, id, placed FROM customers WHERE id = ?"), o.ID, o.Customer); err != nil {
		return err
	}
	if err := box.Send(ctx, tx, orders, o, template.Group(fmt.Sprint(o.Customer))); err != nil {
		return err
	}
	if mathrand.IntN(5) == 0 {
		return errors.New("the customer has changed their mind")
	}
	return tx.Commit()
}

func (s source) charge(ctx context.Context, tx *sql.Tx, o Order) error {
	_, err := tx.ExecContext(ctx, s.statement("INSERT INTO charges (id, customer) VALUES (?, ?)"), o.ID, o.Customer)
	return err
}
