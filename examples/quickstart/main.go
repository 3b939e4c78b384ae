// Quickstart sends an order and handles it, on a broker inside the program.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

type Order struct{ ID int }

func main() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	ship := func(_ context.Context, o Order) error {
		fmt.Println("shipping order", o.ID)
		stop()
		return nil
	}

	// With a broker of your own, leave this out and use "tcp://localhost:61616".
	b, err := broker.Start(ctx, broker.Config{Store: memory.New(), Connectors: []broker.Connector{{URI: "vm://"}}})
	check(err)
	defer b.Close()

	factory, err := jms.NewConnectionFactory(b.URL("vm"))
	check(err)
	defer factory.Close()

	tmpl, err := template.New(factory)
	check(err)
	_, err = tmpl.Send(ctx, jms.Queue("orders"), Order{ID: 7}) // as JSON; returns once it is stored
	check(err)

	listener, err := container.New(factory, jms.Queue("orders"),
		container.Handle(func(ctx context.Context, o Order) error {
			return ship(ctx, o) // nil acknowledges; an error retries, and at last dead-letters
		}),
		container.Concurrency("1-10")) // workers come and go with the load
	if err != nil {
		log.Fatal(err)
	}
	if err := listener.Run(ctx); err != nil { // until ctx ends and the handlers have finished
		log.Fatal(err)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
