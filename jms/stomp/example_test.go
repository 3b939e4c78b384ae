package stomp_test

import (
	"context"
	"fmt"
	"log"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
)

func Example() {
	ctx := context.Background()
	// With a broker of your own, leave this out and use "stomp://localhost:61613".
	b, err := broker.Start(ctx, broker.Config{Store: memory.New(), Connectors: []broker.Connector{{URI: "stomp://127.0.0.1:0"}}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	factory, err := jms.NewConnectionFactory(b.URL("stomp"))
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Close()

	tmpl, err := template.New(factory)
	if err != nil {
		log.Fatal(err)
	}
	sent, err := tmpl.Send(ctx, jms.Queue("orders"), "hello")
	fmt.Println(sent.Destination, err)
	// Output: queue://orders <nil>
}
