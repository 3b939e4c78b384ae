package config_test

import (
	"fmt"
	"log"
	"os"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/store/journal"
)

func ExampleLoad() {
	dir := os.TempDir()

	file, err := config.Load("testdata/policies.xml", config.Options{DataDir: dir})
	if err != nil {
		log.Fatal(err) // every refused setting, with its line
	}
	engine := journal.New(file.Store.Journal)
	defer engine.Close()
	file.Broker.Store = engine

	b, err := broker.New(file.Broker) // b.Run would serve it
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Broker.Name, file.Store.Kind, b.URL("openwire"))
	// Output: shop journal tcp://127.0.0.1:61616
}
