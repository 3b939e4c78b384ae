package mqtt_test

import (
	"context"
	"log"

	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/mqtt"
	"github.com/petrel/petrel/template"
)

func Example() {
	factory, err := jms.NewConnectionFactory("mqtt://localhost:1883")
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Close()

	tmpl, err := template.New(factory)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := tmpl.Send(context.Background(), jms.Topic("sensors.kitchen.temperature"), "21.5"); err != nil {
		log.Print(err)
	}
}
