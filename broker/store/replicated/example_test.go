package replicated_test

import (
	"context"
	"log"
	"os"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/replicated"
)

func Example() {
	node := replicated.New(replicated.Config{
		Dir:           "/var/lib/petrel/replicated",
		Bind:          "mq1:61619",
		Peers:         []string{"mq1:61619", "mq2:61619", "mq3:61619"},
		SecurityToken: os.Getenv("PETREL_CLUSTER_TOKEN"),
	})
	defer node.Close()
	b, err := broker.New(broker.Config{Store: node, Connectors: broker.DefaultConnectors()})
	if err == nil {
		err = b.Run(context.Background())
	}
	log.Print(err)
}
