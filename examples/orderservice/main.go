// Orderservice takes orders over HTTP and charges each exactly once, on SQLite.
// Without -listen it places one order of its own, and then shuts down.
//
//	go run ./examples/orderservice [-url tcp://localhost:61616] [-db orders.db] [-listen localhost:8080]
package main

import (
	"cmp"
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/samber/do"
	_ "modernc.org/sqlite"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/examples/internal/demo"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
)

var (
	//go:embed petrel.yaml
	declarations []byte
	file         = flag.String("db", "", "the SQLite file (default: in memory)")
	listen       = flag.String("listen", "", "the address for POST /orders and GET /ready")
)

func open(file string) (*sql.DB, error) {
	db, err := sql.Open("sqlite", cmp.Or(file, ":memory:")+"?_busy_timeout=10000&_journal_mode=WAL&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	if file == "" {
		db.SetMaxOpenConns(1) // each connection would have a database of its own
	}
	_, err = db.Exec(schema)
	return db, err
}

// wire builds the service. The program and its tests both call it.
func wire(p *Payments, options ...wiring.Option) (*wiring.App, error) {
	injector := do.New()
	wiring.ProvideHandler(injector, "charge", func(i *do.Injector) (_ container.Handler, err error) {
		p.box, err = outbox.New(p.db, do.MustInvoke[*jms.ConnectionFactory](i))
		return outbox.Once(p.box, p.Charge), err
	})
	app, err := wiring.New(injector, append(options, wiring.YAML("petrel.yaml", declarations))...)
	if err != nil {
		return nil, err
	}
	app.StartBeforeListeners("relay", p.box) // so it stops last, and sends what the last handlers committed
	if *listen != "" {
		mux := http.NewServeMux()
		mux.HandleFunc("POST /orders", p.postOrder)
		mux.Handle("GET /ready", app.Readiness())
		app.StartAfterListeners("http", wiring.HTTPServer(&http.Server{Addr: *listen, Handler: mux, ReadTimeout: 10 * time.Second}))
	}
	return app, p.box.CreateTables(context.Background())
}

// approve stands in for a check of the customer's credit.
var approve = func(_ context.Context, o Order) (bool, error) { return o.Cents <= 1000_00, nil }

func main() { demo.Main(run) }

func run(ctx context.Context, url string, out io.Writer) error {
	db, err := open(*file)
	if err != nil {
		return err
	}
	defer db.Close()
	payments := &Payments{db: db, approve: approve}
	app, err := wire(payments, wiring.Env(map[string]string{"BROKER_URL": url}))
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if *listen == "" {
		app.StartAfterListeners("customer", wiring.RunnerFunc(func(ctx context.Context) error {
			defer stop()
			status, err := "placed", payments.Place(ctx, Order{ID: "A-1", Customer: "ann", Cents: 19_99})
			for ; err == nil && status == "placed"; time.Sleep(10 * time.Millisecond) {
				status, err = payments.status(ctx, "A-1")
			}
			_, printErr := fmt.Fprintln(out, "placed order A-1: it is", status)
			return errors.Join(err, printErr)
		}))
	}
	return app.Run(ctx)
}
