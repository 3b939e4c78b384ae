package telemetry_test

import (
	"context"
	"fmt"
	"log"

	"github.com/samber/do"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/telemetry"
	"github.com/petrel/petrel/template"
)

// The file petrel.yaml is:
//
//	connections:
//	  default: {url: "vm://traced"}
//	listeners:
//	  ship: {destination: orders}
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	b, err := broker.Start(ctx, broker.Config{Store: memory.New(), Connectors: []broker.Connector{{URI: "vm://traced"}}})
	check(err)
	defer b.Close()
	injector := do.New()
	wiring.ProvideHandler(injector, "ship", func(*do.Injector) (container.Handler, error) {
		return container.Handle(func(context.Context, string) error { stop(); return nil }), nil
	})

	spans := tracetest.NewSpanRecorder()
	// With no option, it uses OpenTelemetry's global providers.
	tel, err := telemetry.New(telemetry.TracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	check(err)
	app, err := wiring.New(injector, wiring.File("petrel.yaml"),
		wiring.TemplateOptions(tel.TemplateOptions()...),
		wiring.ListenerOptions(container.Use(tel.Middleware)))
	check(err)
	_, err = tel.Observe(app.Listeners()...)
	check(err)

	_, err = do.MustInvoke[*template.Template](injector).Send(ctx, jms.Queue("orders"), "7 lamps")
	check(err)
	check(app.Run(ctx))

	send, process := spans.Ended()[0], spans.Ended()[1]
	fmt.Printf("%q is a child of %q: %t\n", process.Name(), send.Name(), process.Parent().SpanID() == send.SpanContext().SpanID())
	// Output: "process orders" is a child of "send orders": true
}
