package wiring_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/samber/do"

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
	_, err := w.tmpl.Send(ctx, jms.Topic("shipped"), o)
	return err
}

func Example() {
	injector := do.New()
	do.Provide(injector, NewWarehouse)
	wiring.Handle(injector, "ship", (*Warehouse).Ship)

	app, err := wiring.New(injector, wiring.File("petrel.yaml"))
	if err != nil {
		log.Fatal(err) // every mistake, a line each
	}
	http.Handle("/ready", app.Readiness())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := app.Run(ctx); err != nil {
		log.Print(err)
	}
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
	app, err := wiring.New(do.New(), wiring.File("petrel.yaml"))
	if err != nil {
		log.Fatal(err)
	}
	app.StartBeforeListeners("cache", wiring.RunnerFunc(func(ctx context.Context) error {
		<-ctx.Done() // it stops after the handlers have
		return nil
	}))
	app.StartAfterListeners("http", wiring.HTTPServer(&http.Server{Addr: ":8080", Handler: app.Readiness()}))
}
