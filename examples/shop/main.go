// Shop is the service that the guide builds. It places one order, and ships
// orders until it is interrupted. It needs a broker on localhost:
//
//	go run ./examples/shop
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
	"github.com/petrel/petrel/template"
)

type Order struct{ ID, Customer string }

var orders = jms.Queue("orders")

type Shop struct {
	db       *sql.DB
	box      *outbox.Outbox
	listener *container.Container
}

func ship(ctx context.Context, tx *sql.Tx, o Order) error {
	log.Println("shipping order", o.ID)
	_, err := tx.ExecContext(ctx, "UPDATE orders SET parcels = parcels + 1 WHERE id = ?", o.ID)
	return err
}

func open(ctx context.Context, file string, factory *jms.ConnectionFactory) (*Shop, error) {
	db, err := sql.Open("sqlite", file+"?_busy_timeout=10000&_journal_mode=WAL&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS orders (id TEXT, parcels INTEGER)"); err != nil {
		return nil, err
	}
	box, err := outbox.New(db, factory)
	if err != nil {
		return nil, err
	}
	listener, err := container.New(factory, orders, outbox.Once(box, ship), container.Concurrency("1-10"))
	if err != nil {
		return nil, err
	}
	return &Shop{db, box, listener}, box.CreateTables(ctx)
}

func (s *Shop) Place(ctx context.Context, o Order) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?, 0)", o.ID); err != nil {
		return err
	}
	if err := s.box.Send(ctx, tx, orders, o, template.Group(o.Customer)); err != nil {
		return err
	}
	return tx.Commit()
}

func run(ctx context.Context) error {
	factory, err := jms.NewConnectionFactory("failover:(tcp://localhost:61616)")
	if err != nil {
		return err
	}
	defer factory.Close()
	shop, err := open(ctx, "shop.db", factory)
	if err != nil {
		return err
	}
	defer shop.db.Close()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return shop.box.Run(ctx) })
	group.Go(func() error { return shop.listener.Run(ctx) })
	group.Go(func() error { return shop.Place(ctx, Order{ID: rand.Text(), Customer: "ann"}) })
	return group.Wait()
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}
