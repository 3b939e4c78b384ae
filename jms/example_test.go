package jms_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/jms"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func checked[T any](value T, err error) T {
	check(err)
	return value
}

// embeddedBroker stands in for a URL such as "tcp://127.0.0.1:61616".
func embeddedBroker() (url string, stop func()) {
	b, err := broker.Start(context.Background(), broker.Config{
		Store: memory.New(), Connectors: []broker.Connector{{URI: "vm://"}},
	})
	check(err)
	return b.URL("vm"), func() { check(b.Close()) }
}

// exampleSession returns a session whose broker has these texts in the queue "orders".
func exampleSession(mode jms.AckMode, texts ...string) (ctx context.Context, session *jms.Session, stop func()) {
	ctx = context.Background()
	url, stopBroker := embeddedBroker()
	factory := checked(jms.NewConnectionFactory(url, jms.ClientID("shop")))
	conn := checked(factory.Connect(ctx))
	producer := checked(checked(conn.NewSession(jms.AutoAcknowledge)).NewProducer(ctx, jms.Queue("orders")))
	for _, text := range texts {
		checked(producer.Send(ctx, jms.NewTextMessage(text)))
	}
	return ctx, checked(conn.NewSession(mode)), func() {
		check(factory.Close())
		stopBroker()
	}
}

func Example() {
	ctx := context.Background()
	url, stop := embeddedBroker()
	defer stop()

	factory, err := jms.NewConnectionFactory(url)
	check(err)
	defer factory.Close()
	conn, err := factory.Connect(ctx)
	check(err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	check(err)

	producer, err := session.NewProducer(ctx, jms.Queue("orders"))
	check(err)
	order := &jms.Message{Body: jms.Text("7 lamps"), Properties: jms.Properties{"region": "EU"}}
	_, err = producer.Send(ctx, order, jms.Priority(7), jms.TimeToLive(time.Hour))
	check(err)

	consumer, err := session.NewConsumer(ctx, jms.Queue("orders"), jms.Selector("region = 'EU'"))
	check(err)
	m, err := consumer.Receive(ctx)
	check(err)
	fmt.Println(m.Body, m.Priority)
	// Output: 7 lamps 7
}

func ExampleProducer_SendAsync() {
	ctx, session, stop := exampleSession(jms.AutoAcknowledge)
	defer stop()
	producer := checked(session.NewProducer(ctx, jms.Queue("orders")))

	err := producer.SendAsync(ctx, jms.NewTextMessage("7 lamps"), func(sent jms.SendResult, err error) {
		if errors.Is(err, jms.ErrOutcomeUnknown) {
			_, err = producer.Resend(ctx, sent) // under the same id
		}
		fmt.Println(sent.Message.Body, err)
	})
	check(err)
	check(producer.Flush(ctx))
	// Output: 7 lamps <nil>
}

func ExampleConsumer_Listen() {
	ctx, session, stop := exampleSession(jms.AutoAcknowledge, "7 lamps")
	defer stop()
	ctx, done := context.WithCancel(ctx)
	defer done()

	policy := jms.RedeliveryPolicy{MaxRedeliveries: 3, InitialDelay: time.Millisecond, Multiplier: 2}
	consumer := checked(session.NewConsumer(ctx, jms.Queue("orders"), jms.Redelivery(policy)))
	check(consumer.Listen(ctx, func(_ context.Context, m *jms.Message) error {
		fmt.Println(m.Body, "delivery", m.DeliveryCount)
		if !m.Redelivered() {
			return errors.New("the warehouse is busy")
		}
		done()
		return nil
	}))
	// Output:
	// 7 lamps delivery 1
	// 7 lamps delivery 2
}

func ExampleSession_Commit() {
	ctx, session, stop := exampleSession(jms.Transacted, "7 lamps")
	defer stop()
	consumer := checked(session.NewConsumer(ctx, jms.Queue("orders")))
	invoices := checked(session.NewProducer(ctx, jms.Queue("invoices")))

	order, err := consumer.Receive(ctx)
	check(err)
	_, err = invoices.Send(ctx, jms.NewTextMessage("pay for "+order.Body.String()))
	check(err)
	switch err := session.Commit(ctx); {
	case errors.Is(err, jms.ErrRolledBack):
		fmt.Println("nothing happened, and the order will come again")
	case errors.Is(err, jms.ErrOutcomeUnknown):
		fmt.Println("both happened, or neither")
	case err == nil:
		fmt.Println("committed")
	}
	// Output: committed
}

func ExampleConnection_Browse() {
	ctx, session, stop := exampleSession(jms.AutoAcknowledge, "7 lamps", "2 desks")
	defer stop()
	conn := session.Connection()

	for m, err := range conn.Browse(ctx, jms.Queue("orders")) {
		check(err)
		fmt.Println(m.Body)
	}
	// Output:
	// 7 lamps
	// 2 desks
}

func ExampleDurable() {
	ctx, session, stop := exampleSession(jms.AutoAcknowledge) // Its connection has a ClientID.
	defer stop()
	prices := jms.Topic("prices")

	check(checked(session.NewConsumer(ctx, prices, jms.Durable("audit"))).Close())
	checked(checked(session.NewProducer(ctx, prices)).Send(ctx, jms.NewTextMessage("sent while away")))

	consumer := checked(session.NewConsumer(ctx, prices, jms.Durable("audit")))
	fmt.Println(checked(consumer.Receive(ctx)).Body)
	// Output: sent while away
}

func ExampleConnection_ScheduledJobs() {
	ctx, session, stop := exampleSession(jms.AutoAcknowledge)
	defer stop()
	conn, producer := session.Connection(), checked(session.NewProducer(ctx, jms.Queue("reminders")))

	_, err := producer.Send(ctx, jms.NewTextMessage("pay"), jms.Delay(24*time.Hour), jms.Repeat(time.Hour, 7))
	check(err)
	for job, err := range conn.ScheduledJobs(ctx) {
		check(err)
		fmt.Println(job.Destination, job.Delay, job.Period, job.Repeat)
		check(conn.RemoveJob(ctx, job.ID))
	}
	// Output: queue://reminders 24h0m0s 1h0m0s 7
}

func ExampleMessage_Advisory() {
	ctx, session, stop := exampleSession(jms.AutoAcknowledge)
	defer stop()

	advisories := checked(session.NewConsumer(ctx, jms.ConsumerAdvisories(jms.Queue("orders"))))
	checked(session.NewConsumer(ctx, jms.Queue("orders")))
	if event, ok := checked(advisories.Receive(ctx)).Advisory(); ok {
		fmt.Println(event.Destination, "has", event.Count, "consumer")
	}
	// Output: queue://orders has 1 consumer
}
