package stomp_test

import (
	"context"
	"log"

	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
)

func Example() {
	factory, err := jms.NewConnectionFactory("stomp://localhost:61613")
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Close()

	tmpl, err := template.New(factory)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := tmpl.Send(context.Background(), jms.Queue("orders"), "hello"); err != nil {
		log.Print(err)
	}
}
