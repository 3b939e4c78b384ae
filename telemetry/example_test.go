package telemetry_test

import (
	"context"
	"log"

	"github.com/samber/do"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/telemetry"
)

func Example() {
	injector := do.New()

	tel, err := telemetry.New() // on OpenTelemetry's global providers
	if err != nil {
		log.Fatal(err)
	}
	app, err := wiring.New(injector, wiring.File("petrel.yaml"),
		wiring.TemplateOptions(tel.TemplateOptions()...),
		wiring.ListenerOptions(container.Use(tel.Middleware)))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := tel.Observe(app.Listeners()...); err != nil {
		log.Fatal(err)
	}

	log.Print(app.Run(context.Background()))
}
