package core

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

var smallMemory = policy.Messaging{Limits: policy.Limits{Memory: 100_000}}

func TestParkedSendsOfManyConnectionsStopAtTheMemoryLimit(t *testing.T) {
	withRig(t, smallMemory, func(t *testing.T, r *rig) {
		r.SetFaults(Faults{StoreFull: true})
		for range 9 {
			c := r.client()
			c.Send(Send{Message: c.bulky(orders, "parked", true), Token: c.token()})
			c.Lost()
		}
		c := r.client()
		require.ErrorIs(t, c.try(c.bulky(orders, "refused", true)), ErrNoSpace)
		r.SetFaults(Faults{})
		require.Len(t, r.contents(orders), 9)
		require.Zero(t, r.parked.weight)
	})
}

func TestOneWaySendsToManyQueuesHoldTheirReaderBack(t *testing.T) {
	withRig(t, smallMemory, func(t *testing.T, r *rig) {
		r.SetFaults(Faults{StoreFull: true})
		c := r.client()
		queue := func(i int) address.Address { return address.Queue(fmt.Sprint("q", i)) }
		go func() {
			for i := range 20 {
				c.Send(Send{Message: c.bulky(queue(i), "m", true)})
			}
		}()
		synctest.Wait()
		require.Equal(t, 5, r.Stats().Parked)
		r.SetFaults(Faults{})
		synctest.Wait()
		for i := range 20 {
			require.Len(t, r.contents(queue(i)), 1)
		}
	})
}

func TestRetainedMessagesLeaveMemoryForTransactions(t *testing.T) {
	withRig(t, smallMemory, func(t *testing.T, r *rig) {
		c := r.client()
		retained := func(topic, size int, properties ...any) *message.Message {
			m := c.message(address.Topic(fmt.Sprint("t", topic)), "", append(properties, retainProperty, true)...)
			m.Body = make([]byte, size)
			return m
		}
		c.put(retained(0, 45_000))
		c.put(retained(1, 10))
		require.ErrorIs(t, c.try(retained(1, 45_000)), ErrLimit, "by replacing a small one")
		c.put(retained(0, 44_000))
		c.put(c.bulky(prices, "not retained", true))

		tx, err := c.Begin()
		require.NoError(t, err)
		c.Send(Send{Message: c.bulky(orders, "a", true), Tx: tx, Token: c.token()})
		require.NoError(t, c.answer())

		for topic := range 10 {
			c.put(retained(topic+2, 45_000, "AMQ_SCHEDULED_DELAY", int64(1000)))
		}
		r.advance(2 * time.Second)
		require.LessOrEqual(t, r.retention.bytes, smallMemory.Limits.Memory, "by way of the schedule")
	})
}

func TestSelectorsCountAgainstTheMemoryLimit(t *testing.T) {
	withRig(t, smallMemory, func(t *testing.T, r *rig) {
		long := strings.Repeat("a = 1 OR ", 500) + "b"
		durable := ConsumerOptions{Destination: prices, Subscription: "s", Selector: long}
		c := r.connect(Login{ClientID: "c"})
		c.subscribe(durable).Close(SeenNone)
		r.restart()

		c = r.connect(Login{ClientID: "c"})
		_, err := c.Subscribe(ConsumerOptions{Destination: orders, Selector: long})
		require.ErrorIs(t, err, ErrLimit)
		c.consume(orders)
		c.subscribe(durable).Close(SeenNone)
		require.NoError(t, c.Unsubscribe("s"))
		c.subscribe(ConsumerOptions{Destination: orders, Selector: long})
		c.Lost()
		require.Zero(t, r.ledger.Of(memory.Filters))
	})
}
