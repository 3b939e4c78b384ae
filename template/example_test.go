package template_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

type (
	Order struct{ ID int }
	Query struct{ SKU string }
	Quote struct{ Cents int }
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

func Example() {
	ctx := context.Background()
	factory, stop := start()
	defer stop()

	tmpl, err := template.New(factory)
	check(err)
	_, err = tmpl.Send(ctx, jms.Queue("orders"), Order{ID: 7}) // as JSON; returns once it is stored
	check(err)
	order, err := template.Receive[Order](ctx, tmpl, jms.Queue("orders"))
	check(err)
	fmt.Println("order", order.ID)
	// Output: order 7
}

// newTemplate returns a template whose queue "orders" has these orders.
func newTemplate(waiting ...Order) (ctx context.Context, tmpl *template.Template, stop func()) {
	ctx = context.Background()
	factory, stop := start()
	tmpl, err := template.New(factory)
	check(err)
	for _, order := range waiting {
		_, err := tmpl.Send(ctx, jms.Queue("orders"), order)
		check(err)
	}
	return ctx, tmpl, stop
}

func ExampleTemplate_Send() {
	ctx, tmpl, stop := newTemplate()
	defer stop()

	sent, err := tmpl.Send(ctx, jms.Queue("orders"), Order{ID: 7},
		template.Group("customer-42"),
		template.Property("region", "eu"),
		template.Delay(time.Minute))
	check(err)
	fmt.Println(sent.Destination, sent.Message.Body)
	// Output: queue://orders {"ID":7}
}

func ExampleTemplate_SendAsync() {
	ctx, tmpl, stop := newTemplate()
	defer stop()

	for id := range 3 {
		check(tmpl.SendAsync(ctx, jms.Queue("orders"), Order{ID: id}, func(_ jms.SendResult, err error) {
			fmt.Println("order", id, "is stored:", err == nil)
		}))
	}
	check(tmpl.Flush(ctx)) // waits for the callbacks
	// Output:
	// order 0 is stored: true
	// order 1 is stored: true
	// order 2 is stored: true
}

func ExampleSendBatch() {
	ctx, tmpl, stop := newTemplate()
	defer stop()

	sent, err := template.SendBatch(ctx, tmpl, jms.Queue("orders"), []Order{{ID: 1}, {ID: 2}})
	fmt.Println(len(sent), err)
	// Output: 2 <nil>
}

func ExampleTemplate_Transact() {
	ctx, tmpl, stop := newTemplate(Order{ID: 7})
	defer stop()

	err := tmpl.Transact(ctx, func(ctx context.Context) error {
		order, err := template.Receive[Order](ctx, tmpl, jms.Queue("orders"))
		if err != nil {
			return err
		}
		_, err = tmpl.Send(ctx, jms.Queue("invoices"), order)
		return err
	})
	check(err)
	fmt.Println(template.Receive[Order](ctx, tmpl, jms.Queue("invoices")))
	// Output: {7} <nil>
}

func ExampleReceive() {
	ctx, tmpl, stop := newTemplate(Order{ID: 1})
	defer stop()
	_, err := tmpl.Send(ctx, jms.Queue("orders"), Order{ID: 2}, template.Property("region", "eu"))
	check(err)

	order, err := template.Receive[Order](ctx, tmpl, jms.Queue("orders"), template.Selector("region = 'eu'"))
	fmt.Println(order.ID, err)
	// Output: 2 <nil>
}

func ExampleBrowse() {
	ctx, tmpl, stop := newTemplate(Order{ID: 1}, Order{ID: 2})
	defer stop()

	for order, err := range template.Browse[Order](ctx, tmpl, jms.Queue("orders")) {
		check(err)
		fmt.Println("order", order.ID, "waits")
	}
	// Output:
	// order 1 waits
	// order 2 waits
}

func ExampleRequest() {
	ctx, tmpl, stop := newTemplate()
	defer stop()
	ctx, done := context.WithCancel(ctx)
	responder, err := container.New(tmpl.Factory(), jms.Queue("quotes"),
		container.Reply(func(context.Context, Query) (Quote, error) { return Quote{Cents: 1999}, nil }))
	check(err)

	go func() {
		defer done()
		quote, err := template.Request[Quote](ctx, tmpl, jms.Queue("quotes"), Query{SKU: "lamp"})
		fmt.Println(quote.Cents, err)
	}()
	check(responder.Run(ctx))
	// Output: 1999 <nil>
}

func ExampleDeduplicationKey() {
	ctx, tmpl, stop := newTemplate()
	defer stop()

	for range 2 { // the button was pressed twice
		_, err := tmpl.Send(ctx, jms.Queue("orders"), Order{ID: 7}, template.DeduplicationKey("order-7"))
		check(err)
	}
	for order, err := range template.Browse[Order](ctx, tmpl, jms.Queue("orders")) {
		fmt.Println(order.ID, err)
	}
	// Output: 7 <nil>
}
