package core

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	memstore "github.com/petrel/petrel/broker/store/memory"
)

// benchClient sends and consumes small persistent messages.
type benchClient struct {
	*client
	woken  chan struct{}
	events []Event
	body   []byte
}

func newBenchClient(b *testing.B) *benchClient { return newBenchClientOn(b, memstore.New()) }

func newBenchClientOn(b *testing.B, engine store.Engine) *benchClient {
	r := newRigOn(b, engine, Config{})
	b.Cleanup(r.stop)
	c := &benchClient{woken: make(chan struct{}, 1), body: make([]byte, 100)}
	c.client = &client{rig: r, Conn: r.Open(func() {
		select {
		case c.woken <- struct{}{}:
		default:
		}
	})}
	require.NoError(b, c.Login(Login{}))
	return c
}

func (c *benchClient) fill(to address.Address, count int, properties []byte) {
	var sends [SendsPerLock]Send
	for ; count > 0; count -= len(sends) {
		batch := sends[:min(count, len(sends))]
		for i := range batch {
			batch[i].Message = &message.Message{ID: c.NewMessageID(), Destination: to, Persistent: true, Body: c.body, Properties: properties}
		}
		c.Send(batch...)
	}
}

// cycle times one message sent, and one delivered and acknowledged.
func (c *benchClient) cycle(b *testing.B, properties []byte) {
	const round = 500
	consumer := c.subscribe(ConsumerOptions{Destination: orders})
	c.rig.settle()
	b.ReportAllocs()
	b.ResetTimer()
	for done := 0; done < b.N; {
		n := min(round, b.N-done)
		c.fill(orders, n, properties)
		done += n
		consumer.Allow(uint64(done), false)
		for n > 0 {
			<-c.woken
			c.events = c.Take(c.events)
			if len(c.events) > 0 {
				n -= len(c.events)
				require.NoError(b, consumer.Settle(Settlement{Last: Ref{Seq: c.events[len(c.events)-1].Seq}}))
			}
		}
	}
}

func BenchmarkDispatch(b *testing.B) {
	// From 100,000 on, each message is paged in from the store.
	for _, backlog := range []int{0, 10_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprintf("backlog=%d", backlog), func(b *testing.B) {
			c := newBenchClient(b)
			c.fill(orders, backlog, nil)
			c.cycle(b, nil)
		})
	}
	for _, destinations := range []int{10, 10_000} {
		b.Run(fmt.Sprintf("destinations=%d", destinations), func(b *testing.B) {
			c := newBenchClient(b)
			for i := range destinations {
				c.consume(address.Queue(fmt.Sprint("other.", i)))
			}
			c.cycle(b, nil)
		})
	}
	for _, jobs := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprintf("jobs=%d", jobs), func(b *testing.B) {
			c := newBenchClient(b)
			c.fill(orders, jobs, c.message(orders, "", delayProperty, int64(86_400_000)).Properties)
			// The measured messages go through the schedule too.
			c.cycle(b, c.message(orders, "", delayProperty, int64(0)).Properties)
		})
	}
}

// BenchmarkJournal sends 1 KiB messages to a queue's tail while it consumes the head.
func BenchmarkJournal(b *testing.B) {
	for _, backlog := range []int{0, 500_000} {
		b.Run(fmt.Sprintf("backlog=%d", backlog), func(b *testing.B) {
			c := newBenchClientOn(b, journal.New(journal.Config{Dir: b.TempDir()}))
			c.body = make([]byte, 1024)
			c.fill(orders, backlog, nil)
			c.cycle(b, nil)
		})
	}
}
