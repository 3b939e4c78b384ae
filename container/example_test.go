package container_test

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
)

type (
	Order struct {
		ID       int
		Customer string
	}
	Invoice struct{ Order int }
)

var errRateLimited = errors.New("the carrier is busy")

func ship(context.Context, Order) error      { return nil }
func cancel(context.Context, Order) error    { return nil }
func archive(context.Context, []Order) error { return nil }

// The examples after the first take these as made.
var (
	ctx     context.Context
	factory *jms.ConnectionFactory
)

func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	factory, err := jms.NewConnectionFactory("failover:(tcp://a:61616,tcp://b:61616)")
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Close()

	listener, err := container.New(factory, jms.Queue("orders"),
		container.Handle(func(ctx context.Context, o Order) error { return ship(ctx, o) }),
		container.ConcurrentConsumers(3), container.MaxConcurrentConsumers(10))
	if err != nil {
		log.Fatal(err)
	}
	if err := listener.Run(ctx); err != nil { // returns once ctx has ended and handlers have drained
		log.Print(err)
	}
}

func ExamplePermanent() {
	handler := container.Handle(func(ctx context.Context, o Order) error {
		if o.ID == 0 {
			return container.Permanent(errors.New("the order has no id"))
		}
		err := ship(ctx, o)
		if errors.Is(err, errRateLimited) {
			return container.RetryAfter(time.Minute, err)
		}
		return err
	})
	run(container.New(factory, jms.Queue("orders"), handler))
}

func ExampleDeliveryFrom() {
	handler := container.Handle(func(ctx context.Context, o Order) error {
		m := container.DeliveryFrom(ctx).Message
		log.Printf("delivery %d of %s, from %v", m.DeliveryCount, m.ID, m.Properties["region"])
		return ship(ctx, o)
	})
	run(container.New(factory, jms.Queue("orders"), handler))
}

func ExampleReply() {
	listener, err := container.New(factory, jms.Queue("orders"),
		container.Reply(func(ctx context.Context, o Order) (Invoice, error) {
			return Invoice{Order: o.ID}, nil
		}),
		container.SendTo(jms.Queue("invoices")), container.Transacted(true))
	run(listener, err)
}

func ExampleHandleBatch() {
	run(container.New(factory, jms.Queue("orders.done"), container.HandleBatch(archive),
		container.BatchSize(500), container.BatchWait(time.Second)))
}

func ExampleRoute() {
	run(container.New(factory, jms.Queue("orders"), container.Route(map[string]container.Handler{
		"placed":    container.Handle(ship),
		"cancelled": container.Handle(cancel),
	})))
}

func ExampleOrderBy() {
	listener, err := container.New(factory, jms.Queue("orders"), container.Handle(ship),
		container.Concurrency("1-20"), container.OrderBy(func(o Order) string { return o.Customer }))
	run(listener, err)
}

func ExampleUse() {
	timed := func(next container.Handler) container.Handler {
		return container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
			start := time.Now()
			err := next.Handle(ctx, d)
			log.Printf("%s took %v: %v", d.Listener(), time.Since(start), err)
			return err
		})
	}
	run(container.New(factory, jms.Queue("orders"), container.Handle(ship), container.Use(timed)))
}

func ExampleNewExecutor() {
	database := container.TaskExecutor(container.NewExecutor(16))
	go run(container.New(factory, jms.Queue("orders"), container.Handle(ship), container.Concurrency("16"), database))
	run(container.New(factory, jms.Queue("cancellations"), container.Handle(cancel), container.Concurrency("16"), database))
}

func ExampleReadiness() {
	listener, err := container.New(factory, jms.Queue("orders"), container.Handle(ship))
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/ready", container.Readiness(listener))
}

func run(listener *container.Container, err error) {
	if err == nil {
		err = listener.Run(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}
