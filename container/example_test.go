package container_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

type (
	Order struct {
		ID       int
		Customer string
	}
	Invoice struct{ Order int }
)

// start returns a factory on a broker inside the program. With a broker of your
// own, give NewConnectionFactory its URL, such as "tcp://localhost:61616".
func start() (factory *jms.ConnectionFactory, stop func()) {
	b, err := broker.Start(context.Background(), broker.Config{Store: memory.New(), Connectors: []broker.Connector{{URI: "vm://"}}})
	check(err)
	factory, err = jms.NewConnectionFactory(b.URL("vm"))
	check(err)
	return factory, func() { check(errors.Join(factory.Close(), b.Close())) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func publish(factory *jms.ConnectionFactory, queue string, order Order, opts ...template.SendOption) {
	tmpl, err := template.New(factory)
	check(err)
	_, err = tmpl.Send(context.Background(), jms.Queue(queue), order, opts...)
	check(err)
}

func Example() {
	factory, stop := start()
	defer stop()
	publish(factory, "orders", Order{ID: 7})
	ctx, done := context.WithCancel(context.Background()) // in a service, signal.NotifyContext
	defer done()

	listener, err := container.New(factory, jms.Queue("orders"),
		container.Handle(func(_ context.Context, o Order) error {
			fmt.Println("shipping order", o.ID)
			done()
			return nil // acknowledges; an error retries, and at last dead-letters
		}),
		container.Concurrency("3-10"))
	check(err)
	check(listener.Run(ctx)) // returns once ctx has ended and the handlers have finished
	// Output: shipping order 7
}

func ExamplePermanent() {
	factory, stop := start()
	defer stop()
	publish(factory, "orders", Order{})
	ctx, done := context.WithCancel(context.Background())
	defer done()

	listener, err := container.New(factory, jms.Queue("orders"),
		container.Handle(func(_ context.Context, o Order) error {
			if o.ID == 0 {
				return container.Permanent(errors.New("the order has no id"))
			}
			return nil
		}),
		container.ErrorHandler(func(f container.Failure) {
			fmt.Printf("attempt %d, final %t: %v\n", f.Attempt, f.Final, f.Err)
			done()
		}))
	check(err)
	check(listener.Run(ctx))
	// Output: attempt 1, final true: the order has no id
}

func ExampleRetryAfter() {
	factory, stop := start()
	defer stop()
	publish(factory, "orders", Order{ID: 7})
	ctx, done := context.WithCancel(context.Background())
	defer done()

	listener, err := container.New(factory, jms.Queue("orders"), container.Handle(func(ctx context.Context, o Order) error {
		if !container.DeliveryFrom(ctx).Message.Redelivered() {
			return container.RetryAfter(10*time.Millisecond, errors.New("the carrier is busy"))
		}
		fmt.Println("shipping order", o.ID, "at the second try")
		done()
		return nil
	}))
	check(err)
	check(listener.Run(ctx))
	// Output: shipping order 7 at the second try
}

func ExampleDeliveryFrom() {
	factory, stop := start()
	defer stop()
	publish(factory, "orders", Order{ID: 7}, template.Property("region", "eu"))
	ctx, done := context.WithCancel(context.Background())
	defer done()

	listener, err := container.New(factory, jms.Queue("orders"), container.Handle(func(ctx context.Context, o Order) error {
		m := container.DeliveryFrom(ctx).Message
		fmt.Printf("delivery %d of order %d, from %v\n", m.DeliveryCount, o.ID, m.Properties["region"])
		done()
		return nil
	}))
	check(err)
	check(listener.Run(ctx))
	// Output: delivery 1 of order 7, from eu
}

func ExampleReply() {
	factory, stop := start()
	defer stop()
	publish(factory, "orders", Order{ID: 7})
	ctx, done := context.WithCancel(context.Background())
	tmpl, err := template.New(factory)
	check(err)
	go func() {
		defer done()
		fmt.Println(template.Receive[Invoice](ctx, tmpl, jms.Queue("invoices")))
	}()

	listener, err := container.New(factory, jms.Queue("orders"),
		container.Reply(func(ctx context.Context, o Order) (Invoice, error) {
			return Invoice{Order: o.ID}, nil
		}),
		container.SendTo(jms.Queue("invoices")), container.Transacted(true))
	check(err)
	check(listener.Run(ctx))
	// Output: {7} <nil>
}

func ExampleHandleBatch() {
	factory, stop := start()
	defer stop()
	for id := range 3 {
		publish(factory, "orders.done", Order{ID: id})
	}
	ctx, done := context.WithCancel(context.Background())
	defer done()
	archive := func(_ context.Context, batch []Order) error {
		fmt.Println("archiving", len(batch), "orders")
		done()
		return nil
	}

	listener, err := container.New(factory, jms.Queue("orders.done"), container.HandleBatch(archive),
		container.BatchSize(3), container.BatchWait(time.Minute))
	check(err)
	check(listener.Run(ctx))
	// Output: archiving 3 orders
}

func ExampleRoute() {
	factory, stop := start()
	defer stop()
	publish(factory, "orders", Order{ID: 7}, template.Type("placed"))
	publish(factory, "orders", Order{ID: 7}, template.Type("cancelled"))
	ctx, done := context.WithCancel(context.Background())
	defer done()
	ship := func(_ context.Context, o Order) error {
		fmt.Println("shipping order", o.ID)
		return nil
	}
	cancel := func(_ context.Context, o Order) error {
		fmt.Println("cancelling order", o.ID)
		done()
		return nil
	}

	listener, err := container.New(factory, jms.Queue("orders"), container.Route(map[string]container.Handler{
		"placed":    container.Handle(ship),
		"cancelled": container.Handle(cancel),
	}))
	check(err)
	check(listener.Run(ctx))
	// Output:
	// shipping order 7
	// cancelling order 7
}

func ExampleOrderBy() {
	factory, stop := start()
	defer stop()
	publish(factory, "orders", Order{ID: 1, Customer: "ann"})
	publish(factory, "orders", Order{ID: 2, Customer: "ann"})
	ctx, done := context.WithCancel(context.Background())
	defer done()
	ship := func(_ context.Context, o Order) error {
		fmt.Println("shipping order", o.ID, "to", o.Customer)
		if o.ID == 2 {
			done()
		}
		return nil
	}

	listener, err := container.New(factory, jms.Queue("orders"), container.Handle(ship),
		container.Concurrency("1-20"), container.OrderBy(func(o Order) string { return o.Customer }))
	check(err)
	check(listener.Run(ctx))
	// Output:
	// shipping order 1 to ann
	// shipping order 2 to ann
}

func ExampleUse() {
	factory, stop := start()
	defer stop()
	publish(factory, "orders", Order{ID: 7})
	ctx, done := context.WithCancel(context.Background())
	defer done()
	ship := func(context.Context, Order) error {
		done()
		return nil
	}

	logged := func(next container.Handler) container.Handler {
		return container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
			err := next.Handle(ctx, d)
			fmt.Println(d.Listener(), "returned", err)
			return err
		})
	}
	listener, err := container.New(factory, jms.Queue("orders"), container.Handle(ship), container.Use(logged))
	check(err)
	check(listener.Run(ctx))
	// Output: queue://orders returned <nil>
}

func ExampleNewExecutor() {
	factory, stop := start()
	defer stop()

	database := container.TaskExecutor(container.NewExecutor(16)) // for both listeners together
	var listeners sync.WaitGroup
	for _, queue := range []string{"orders", "returns"} {
		publish(factory, queue, Order{ID: 7})
		ctx, done := context.WithCancel(context.Background())
		defer done()
		listener, err := container.New(factory, jms.Queue(queue), container.Handle(func(_ context.Context, o Order) error {
			fmt.Println(queue, o.ID)
			done()
			return nil
		}), container.Concurrency("16"), database)
		check(err)
		listeners.Go(func() { check(listener.Run(ctx)) })
	}
	listeners.Wait()
	// Unordered output:
	// orders 7
	// returns 7
}

func ExampleReadiness() {
	factory, stop := start()
	defer stop()
	listener, err := container.New(factory, jms.Queue("orders"), container.Handle(func(context.Context, Order) error { return nil }))
	check(err)

	mux := http.NewServeMux()
	mux.Handle("/ready", container.Readiness(listener))

	probe := httptest.NewRecorder()
	mux.ServeHTTP(probe, httptest.NewRequest(http.MethodGet, "/ready", nil))
	fmt.Println(probe.Code, probe.Body)
	// Output: 503 queue://orders: not running
}
