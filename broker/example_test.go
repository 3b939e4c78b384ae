package broker_test

import (
	"context"
	"fmt"
	"log"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
)

func ExampleStart() {
	ctx := context.Background()
	b, err := broker.Start(ctx, broker.Config{
		Store: memory.New(), // leave it out for a journal in ./data
		Connectors: []broker.Connector{
			{URI: "vm://shop"},
			{URI: "auto://127.0.0.1:0?maximumConnections=1000"},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	fmt.Println(b.URL("vm"))
	// Output: vm://shop
}
