// Hello sends three messages and receives them, with the JMS layer alone.
//
//	go run ./examples/hello [-url tcp://localhost:61616]
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/petrel/petrel/examples/internal/demo"
	"github.com/petrel/petrel/jms"
)

func main() { demo.Main(run) }

func run(ctx context.Context, url string, out io.Writer) error {
	factory, err := jms.NewConnectionFactory(url)
	if err != nil {
		return err
	}
	defer factory.Close()
	connection, err := factory.Connect(ctx)
	if err != nil {
		return err
	}
	session, err := connection.NewSession(jms.AutoAcknowledge)
	if err != nil {
		return err
	}
	greetings := jms.Queue("example.greetings")
	names := []string{"Ada", "Grace", "Linus"}

	producer, err := session.NewProducer(ctx, greetings)
	if err != nil {
		return err
	}
	for _, name := range names {
		message := jms.NewTextMessage("Hello, " + name)
		if _, err := producer.Send(ctx, message); err != nil {
			return err
		}
		fmt.Fprintln(out, "sent:    ", "Hello, "+name)
	}

	consumer, err := session.NewConsumer(ctx, greetings)
	if err != nil {
		return err
	}
	for range names {
		message, err := consumer.Receive(ctx)
		if err != nil {
			return err
		}
		text, err := message.Body.Text()
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "received:", text)
	}
	return nil
}
