package auth_test

import (
	"context"
	"fmt"
	"log"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/store/memory"
)

func Example() {
	realm, err := auth.New(auth.Config{
		Users: []auth.User{{Name: "till", Password: "sample-tern-52", Groups: []string{"tills"}}},
		Permissions: &auth.Permissions{Rules: []auth.Rule{{
			Match: address.Queue("sales.>"),
			Grant: auth.Grant{Write: []string{"tills"}, Read: []string{"office"}, Admin: []string{"tills", "office"}},
		}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	config := broker.Config{Authenticate: realm.Authenticate}

	config.Store = memory.New()
	b, err := broker.Start(context.Background(), config)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	till, _ := realm.Authenticate(broker.Credentials{User: "till", Password: "sample-tern-52"})
	fmt.Println(till.May(broker.OperationWrite, address.Queue("sales.north")), till.May(broker.OperationRead, address.Queue("sales.north")))
	// Output: true false
}
