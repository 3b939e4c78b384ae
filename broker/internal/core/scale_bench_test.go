package core

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
)

// atTwoSizes runs a benchmark at a usual size and at ten times that.
func atTwoSizes(b *testing.B, name string, usual int, run func(b *testing.B, c *benchClient, size int)) {
	for _, size := range []int{usual, 10 * usual} {
		b.Run(fmt.Sprintf("%s=%d", name, size), func(b *testing.B) {
			b.ReportAllocs()
			run(b, newBenchClient(b), size)
		})
	}
}

// next waits for deliveries.
func (c *benchClient) next() []Event {
	for {
		c.events = slices.DeleteFunc(c.Take(c.events), func(e Event) bool { return e.Kind != Delivery })
		if len(c.events) > 0 {
			return c.events
		}
		<-c.woken
	}
}

// roundTrip sends a non-persistent message, and acknowledges its delivery.
func (c *benchClient) roundTrip(m message.Message) {
	m.ID = c.NewMessageID()
	c.Send(Send{Message: &m})
	c.settle(c.next()[0], Consumed)
}

// BenchmarkBacklog times one operation beside more and more of what it should not depend on.
func BenchmarkBacklog(b *testing.B) {
	atTwoSizes(b, "selector for each request/stale", 20_000, func(b *testing.B, c *benchClient, size int) {
		c.flood(orders, size, nil)
		request := func(id string) {
			consumer := c.subscribe(ConsumerOptions{Destination: orders, Selector: "JMSCorrelationID = '" + id + "'", Prefetch: 1})
			c.roundTrip(message.Message{Destination: orders, CorrelationID: id})
			consumer.Close(SeenNone)
		}
		request("builds the index")
		for i := 0; b.Loop(); i++ {
			request(fmt.Sprint("request-", i))
		}
	})
	atTwoSizes(b, "keyed consumers", 1000, func(b *testing.B, c *benchClient, size int) {
		for i := range size {
			c.subscribe(ConsumerOptions{Destination: orders, Selector: fmt.Sprintf("JMSCorrelationID = '%d'", i), Prefetch: 1})
		}
		for i := 0; b.Loop(); i++ {
			c.roundTrip(message.Message{Destination: orders, CorrelationID: strconv.Itoa(i % size)})
		}
	})
	atTwoSizes(b, "consumers", 1000, func(b *testing.B, c *benchClient, size int) {
		for range size {
			c.consume(orders)
		}
		for b.Loop() {
			c.roundTrip(message.Message{Destination: orders})
		}
	})
	atTwoSizes(b, "queues of a wildcard", 1000, func(b *testing.B, c *benchClient, size int) {
		for i := range size {
			require.NoError(b, c.CreateDestination(queueNumber(i)))
		}
		c.consume(address.Queue("tenant.>"))
		for i := 0; b.Loop(); i++ {
			c.roundTrip(message.Message{Destination: queueNumber(i % size)})
		}
	})
	atTwoSizes(b, "closing a group/groups", 15_000, func(b *testing.B, c *benchClient, size int) {
		c.consume(orders)
		c.consume(orders)
		for i := range size {
			c.roundTrip(message.Message{Destination: orders, GroupID: strconv.Itoa(i)})
		}
		for i := 0; b.Loop(); i++ {
			c.roundTrip(message.Message{Destination: orders, GroupID: strconv.Itoa(i % size), GroupSequence: -1})
			c.roundTrip(message.Message{Destination: orders, GroupID: strconv.Itoa(i % size)})
		}
	})
	atTwoSizes(b, "beside a stuck group/messages", 10_000, func(b *testing.B, c *benchClient, size int) {
		c.rig.client().subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
		c.flood(orders, size, func(_ int, m *message.Message) { m.GroupID = "stuck" })
		c.consume(orders)
		c.rig.settle()
		for b.Loop() {
			c.roundTrip(message.Message{Destination: orders})
		}
	})
	atTwoSizes(b, "acks out of order/held", 30_000, func(b *testing.B, c *benchClient, size int) {
		c.subscribe(ConsumerOptions{Destination: orders, Prefetch: size})
		c.flood(orders, size, nil)
		held, random := c.pick(Delivery), rand.New(rand.NewPCG(1, 2))
		for b.Loop() {
			i := random.IntN(size)
			c.settle(held[i], Consumed)
			c.Send(Send{Message: &message.Message{ID: c.NewMessageID(), Destination: orders}})
			held[i] = c.next()[0]
		}
	})
	atTwoSizes(b, "beside waiting retries", 10_000, func(b *testing.B, c *benchClient, size int) {
		c.subscribe(ConsumerOptions{Destination: orders, Prefetch: size})
		c.flood(orders, size, nil)
		for _, e := range c.pick(Delivery) {
			e.Consumer.Retry(Ref{Seq: e.Seq}, Retry{Failures: 1, Delay: time.Hour, Mode: RetryAlone}, Token{})
		}
		for b.Loop() {
			c.roundTrip(message.Message{Destination: orders})
		}
	})
	atTwoSizes(b, "expiry/backlog", 30_000, func(b *testing.B, c *benchClient, size int) {
		for b.Loop() {
			want := c.rig.Stats().Totals.Expired + uint64(size)
			c.flood(orders, size, func(_ int, m *message.Message) { m.Expiration = 1 })
			for changed := c.rig.Changed(); c.rig.Stats().Totals.Expired < want; changed = c.rig.Changed() {
				<-changed
			}
		}
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/message")
	})
}
