// Orderservice is a click-and-collect service whose listeners are declared in
// petrel.yaml. It serves a few customers of its own, and then shuts down.
//
//	go run ./examples/orderservice [-url tcp://localhost:61616]
package main

import (
	"context"
	_ "embed"
	"fmt"
	"io"

	"github.com/samber/do"
	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/examples/internal/demo"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

//go:embed petrel.yaml
var declarations []byte

// wire builds the service. The program and its tests both call it.
func wire(payments Payments, options ...wiring.Option) (*wiring.App, error) {
	injector := do.New()
	do.ProvideValue(injector, newLedger())
	do.Provide(injector, func(i *do.Injector) (*Orders, error) {
		return &Orders{do.MustInvoke[*Ledger](i), payments, do.MustInvoke[*template.Template](i)}, nil
	})
	wiring.Handle(injector, "place-order", (*Orders).Place)
	wiring.Handle(injector, "collect-order", (*Orders).Collect)
	wiring.Handle(injector, "expire-order", (*Orders).Expire)
	wiring.Reply(injector, "order-status", (*Orders).Status)
	return wiring.New(injector, append(options, wiring.YAML("petrel.yaml", declarations))...)
}

func main() { demo.Main(run) }

func run(ctx context.Context, url string, out io.Writer) error {
	app, err := wire(newSandbox(), wiring.Env(map[string]string{"BROKER_URL": url}))
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return app.Run(ctx) })
	group.Go(func() error {
		defer stop()
		return shop(ctx, url, out)
	})
	return group.Wait()
}

// shop plays the front end: it places orders and prints the events that follow.
func shop(ctx context.Context, url string, out io.Writer) error {
	factory, err := jms.NewConnectionFactory(url)
	if err != nil {
		return err
	}
	defer factory.Close()
	tmpl, err := template.New(factory)
	if err != nil {
		return err
	}
	connection, err := factory.Connect(ctx)
	if err != nil {
		return err
	}
	session, err := connection.NewSession(jms.AutoAcknowledge)
	if err != nil {
		return err
	}
	subscriber, err := session.NewConsumer(ctx, events)
	if err != nil {
		return err
	}
	for _, order := range []Order{{"A-1", 19_99}, {"A-2", 2500_00}} {
		if _, err := tmpl.Send(ctx, placed, order); err != nil {
			return err
		}
		event, err := subscriber.Receive(ctx)
		if err != nil {
			return err
		}
		text, err := event.Body.Text()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "placed %s for %d cents; event: %s\n", order.ID, order.Cents, text)
	}
	answer, err := template.Request[Event](ctx, tmpl, questions, OrderRef{"A-1"})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "asked about %s: it is %s\n", answer.ID, answer.Status)
	return nil
}
