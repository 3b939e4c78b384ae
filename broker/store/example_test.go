package store_test

import (
	"context"
	"log"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/sqlstore"
)

// A broker takes any engine. This one is the slave or the master of a pair that shares a database.
func Example() {
	ctx := context.Background()
	database, _, err := sqlstore.ParseURL("jdbc:postgresql://db/mq?user=petrel")
	if err != nil {
		log.Fatal(err)
	}
	engine := sqlstore.New(sqlstore.Config{Database: database, Standby: true})
	defer engine.Close()
	b, err := broker.New(broker.Config{Store: engine, Connectors: broker.DefaultConnectors()})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(b.Run(ctx))
}
