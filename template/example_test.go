package template_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

type (
	Order struct{ ID int }
	Query struct{ SKU string }
	Quote struct{ Cents int }
)

// The examples after the first take these as made.
var (
	ctx  context.Context
	tmpl *template.Template
)

func Example() {
	factory, err := jms.NewConnectionFactory("tcp://localhost:61616")
	if err != nil {
		log.Fatal(err)
	}
	defer factory.Close()

	tmpl, err := template.New(factory)
	if err != nil {
		log.Fatal(err)
	}
	sent, err := tmpl.Send(context.Background(), jms.Queue("orders"), Order{ID: 7})
	fmt.Println(sent.MessageID, err)
}

func ExampleTemplate_Send() {
	sent, err := tmpl.Send(ctx, jms.Queue("orders"), Order{ID: 7},
		template.Group("customer-42"),
		template.Property("region", "eu"),
		template.Delay(time.Minute))
	fmt.Println(sent.MessageID, err)
}

func ExampleTemplate_SendAsync() {
	for id := range 1000 {
		err := tmpl.SendAsync(ctx, jms.Queue("orders"), Order{ID: id}, func(sent jms.SendResult, err error) {
			if err != nil {
				log.Printf("order %d (%s): %v", id, sent.MessageID, err)
			}
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	if err := tmpl.Flush(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleSendBatch() {
	sent, err := template.SendBatch(ctx, tmpl, jms.Queue("orders"), []Order{{ID: 1}, {ID: 2}})
	fmt.Println(len(sent), err)
}

func ExampleTemplate_Transact() {
	err := tmpl.Transact(ctx, func(ctx context.Context) error {
		order, err := template.Receive[Order](ctx, tmpl, jms.Queue("orders"))
		if err != nil {
			return err
		}
		_, err = tmpl.Send(ctx, jms.Queue("invoices"), order)
		return err
	})
	fmt.Println(err)
}

func ExampleReceive() {
	order, err := template.Receive[Order](ctx, tmpl, jms.Queue("orders"), template.Selector("region = 'eu'"))
	fmt.Println(order, err)
}

func ExampleBrowse() {
	for m, err := range template.Browse[*jms.Message](ctx, tmpl, jms.DeadLetterQueue) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(m.ID, m.DeadLetterCause())
	}
}

func ExampleRequest() {
	quote, err := template.Request[Quote](ctx, tmpl, jms.Queue("quotes"), Query{SKU: "x"})
	fmt.Println(quote.Cents, err)
}

func ExampleDeduplicationKey() {
	sent, err := tmpl.Send(ctx, jms.Queue("orders"), Order{ID: 7}, template.DeduplicationKey("order-7"))
	fmt.Println(sent.MessageID, err)
}
