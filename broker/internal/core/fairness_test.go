package core

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
)

// sendOutboxfuls sends messages of which each fills an outbox.
func (c *client) sendOutboxfuls(to address.Address, labels ...string) {
	for _, label := range labels {
		m := c.message(to, label)
		m.Body = make([]byte, outboxBytes)
		c.put(m)
	}
}

func TestConsumersOfASlowConnectionTakeTurns(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		sender, c, other := r.client(), r.client(), address.Queue("other")
		c.consume(orders)
		c.consume(other)
		sender.sendOutboxfuls(orders, "a1", "a2", "a3", "a4")
		sender.sendOutboxfuls(other, "b1", "b2")
		require.Equal(t, words("a1 b1 a2 b2 a3 a4"), c.received())
	})
}

func TestNewsOfAReplyQueuePrecedesItsRequestOnASlowConnection(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		caller, service, other := r.client(), r.client(), address.Queue("other")
		news := service.consume(address.Topic(advisoryPrefix + "TempQueue"))
		service.consume(orders)
		service.consume(other)
		caller.sendOutboxfuls(orders, "earlier")
		caller.send(orders, "waiting")
		caller.send(other, "waiting")
		require.NoError(t, caller.CreateDestination(address.Address{Kind: address.KindTempQueue, Name: "replies"}))
		caller.send(orders, "request")

		got := service.pick(Delivery)
		require.Less(t, slices.IndexFunc(got, func(e Event) bool { return e.Consumer == news }), slices.Index(labels(got), "request"))
	})
}

func TestParkedProducersTakeTurnsAndAreLoggedOnce(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{MemoryLimit: 5000, BlockAtMemoryLimit: true}), func(t *testing.T, r *rig) {
		var log bytes.Buffer
		r.log = slog.New(slog.NewTextHandler(&log, nil))
		flood, polite, c := r.client(), r.client(), r.client()
		for _, label := range words("a1 a2 a3 a4") {
			flood.Send(Send{Message: flood.bulky(orders, label, true)})
		}
		polite.Send(Send{Message: polite.bulky(orders, "b", true)})
		c.consume(orders)
		for _, want := range words("a1 a2 b a3 a4") {
			got := c.pick(Delivery)
			require.Equal(t, words(want), labels(got))
			c.settle(got[0], Consumed)
		}
		require.Equal(t, 1, strings.Count(log.String(), "producers must wait"))
	})
}

func TestSelectorDoesNotStartOverWhenAnotherConsumerLeaves(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.send(orders, "taken", "stale")
		waiting := c.subscribe(ConsumerOptions{Destination: orders, Selector: "JMSCorrelationID = 'mine'", Prefetch: 1})
		leaving := c.subscribe(ConsumerOptions{Destination: orders, Selector: "JMSCorrelationID = 'taken'", Prefetch: 1})
		require.Equal(t, words("taken"), c.received())

		r.lock()
		defer r.dispatchAndUnlock()
		before := waiting.readers[0].positions[defaultBand].passed
		leaving.close(SeenNone, false)
		require.Equal(t, before, waiting.readers[0].positions[defaultBand].passed)
	})
}

// slowScans is a store that takes a minute over each scan.
type slowScans struct{ store.Store }

func (s slowScans) Scan(query store.Query) ([]store.Entry, error) {
	<-time.After(time.Minute)
	return s.Store.Scan(query)
}

func TestTimedWorkDoesNotPileUpBehindASlowStore(t *testing.T) {
	for name, prepare := range map[string]func(*client) *message.Message{
		"expiry": func(c *client) *message.Message {
			m := c.bulky(orders, "x", true)
			m.Expiration = time.Now().Add(time.Second).UnixMilli()
			return m
		},
		"schedule": func(c *client) *message.Message { return c.message(orders, "x", delayProperty, int64(1000)) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, paged, func(t *testing.T, r *rig) {
				r.Close()
				r.config.Store, r.config.Spill = slowScans{r.config.Store}, memory.New()
				var err error
				r.Core, err = New(r.config)
				require.NoError(t, err)
				c := r.client()
				for range 5 {
					c.Send(Send{Message: prepare(c)})
					<-time.After(2 * time.Second)
				}
				r.lock()
				atWork := r.busy
				r.dispatchAndUnlock()
				require.Equal(t, 1, atWork)

				r.advance(time.Hour)
				require.Len(t, append(r.contents(orders), r.contents(dlq)...), 5)
				require.Zero(t, r.Stats().Scheduled)
				require.Equal(t, name == "expiry", len(r.contents(orders)) == 0)
			})
		})
	}
}

func TestProducersOfAStuckQueueCostOtherTrafficOneRetry(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{Match: orders, MemoryLimit: 5000, BlockAtMemoryLimit: true}), func(t *testing.T, r *rig) {
		for range 20 {
			stuck := r.client()
			stuck.Send(Send{Message: stuck.bulky(orders, "x", true)})
		}
		c, other, retries := r.client(), address.Queue("other"), 0
		c.send(other, "a")
		c.consume(other)
		got := c.pick(Delivery)
		r.SetFaults(Faults{BeforeSend: func(*message.Message) error { retries++; return nil }})

		retries = 0
		c.settle(got[0], Consumed)
		r.lock()
		defer r.dispatchAndUnlock()
		require.Equal(t, 1, retries)
	})
}
