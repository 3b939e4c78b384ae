package wiring_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/samber/do"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

type Order struct{ ID, Customer string }

type Warehouse struct{ tmpl *template.Template }

func NewWarehouse(i *do.Injector) (*Warehouse, error) {
	return &Warehouse{tmpl: do.MustInvoke[*template.Template](i)}, nil
}

func (w *Warehouse) Ship(ctx context.Context, o Order) error {
	_, err := w.tmpl.Send(ctx, jms.Queue("shipped"), o)
	return err
}

// The file petrel.yaml is:
//
//	connections:
//	  default: {url: "vm://warehouse"}
//	listeners:
//	  ship: {destination: orders, concurrency: 3-10}
func Example() {
	ctx, stop := context.WithCancel(context.Background()) // in a service, signal.NotifyContext
	defer stop()
	b, err := broker.Start(ctx, broker.Config{Store: memory.New(), Connectors: []broker.Connector{{URI: "vm://warehouse"}}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	injector := do.New()
	do.Provide(injector, NewWarehouse)
	wiring.Handle(injector, "ship", (*Warehouse).Ship)

	app, err := wiring.New(injector, wiring.File("petrel.yaml"))
	if err != nil {
		log.Fatal(err) // every mistake, a line each
	}
	app.StartAfterListeners("customer", wiring.RunnerFunc(func(ctx context.Context) error {
		defer stop()
		tmpl := do.MustInvoke[*template.Template](injector)
		if _, err := tmpl.Send(ctx, jms.Queue("orders"), Order{ID: "A-1"}); err != nil {
			return err
		}
		shipped, err := template.Receive[Order](ctx, tmpl, jms.Queue("shipped"))
		fmt.Println("shipped", shipped.ID)
		return err
	}))
	if err := app.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: shipped A-1
}

func ExampleListener() {
	injector := do.New()
	do.Provide(injector, NewWarehouse)
	wiring.Handle(injector, "ship", (*Warehouse).Ship, container.OrderBy(func(o Order) string { return o.Customer }))

	app, err := wiring.New(injector,
		wiring.Connection{URL: "tcp://localhost:61616"},
		wiring.Listener{Name: "ship", Destination: jms.Queue("orders"), Options: []container.Option{container.Concurrency("3-10")}},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(app.Listener("ship").Stats().State)
	// Output: not running
}

func ExampleNew_mistakes() {
	injector := do.New()
	wiring.Handle(injector, "ship", (*Warehouse).Ship)

	_, err := wiring.New(injector, wiring.YAML("petrel.yaml", []byte(`
connections:
  default: {url: "tcp://localhost:61616"}
listeners:
  shp:
    destination: orders
    prefech: 10
    idleTimeout: 5000
`)))
	fmt.Println(err)
	// Output:
	// petrel.yaml:5: no handler is registered as "shp" (did you mean "ship"?)
	// petrel.yaml:7: unknown setting "prefech" (did you mean "prefetch"?)
	// petrel.yaml:8: idleTimeout: 5000 needs a unit, as in 5000ms or 5000s
}

func ExampleApp_StartAfterListeners() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	app, err := wiring.New(do.New())
	if err != nil {
		log.Fatal(err)
	}
	app.StartBeforeListeners("cache", wiring.RunnerFunc(func(ctx context.Context) error {
		<-ctx.Done()
		fmt.Println("the cache stops after the handlers have")
		return nil
	}))
	app.StartAfterListeners("http", wiring.HTTPServer(&http.Server{Addr: "127.0.0.1:0", Handler: app.Readiness()}))
	app.StartAfterListeners("poller", wiring.RunnerFunc(func(ctx context.Context) error {
		stop()
		<-ctx.Done()
		fmt.Println("the poller stops first")
		return nil
	}))
	if err := app.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// the poller stops first
	// the cache stops after the handlers have
}
