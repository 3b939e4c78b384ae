package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
	"github.com/petrel/petrel/template"
)

func Example() {
	type Order struct{ ID, Customer string }
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	embedded, err := broker.Start(ctx, broker.Config{Store: memory.New(), Connectors: []broker.Connector{{URI: "vm://"}}})
	check(err)
	defer embedded.Close()
	factory, err := jms.NewConnectionFactory(embedded.URL("vm"))
	check(err)
	defer factory.Close()
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_busy_timeout=10000&_journal_mode=WAL&_txlock=immediate")
	check(err)
	defer db.Close()
	charge := func(_ context.Context, _ *sql.Tx, o Order) error {
		fmt.Println("charging", o.ID)
		stop()
		return nil
	}
	order := Order{ID: "A-1", Customer: "ann"}

	box, err := outbox.New(db, factory)
	check(err)
	check(box.CreateTables(ctx))
	go func() { check(box.Run(ctx)) }() // the relay; every replica may run one

	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(box.Send(ctx, tx, jms.Queue("orders"), order, template.Group(order.Customer)))
	check(tx.Commit()) // the message leaves if, and only if, this succeeds

	listener, err := container.New(factory, jms.Queue("orders"),
		outbox.Once(box, func(ctx context.Context, tx *sql.Tx, o Order) error {
			return charge(ctx, tx, o) // commits once, however often the message comes
		}), container.Concurrency("1-20"))
	check(err)
	check(listener.Run(ctx))
	// Output: charging A-1
}
