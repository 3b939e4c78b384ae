package core

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/tests/liveheap"
)

// floodOffline sends messages, half of them persistent, to numbered durable subscriptions that have no consumer.
func floodOffline(r *rig, subscriptions, messages int) *client {
	c := r.connect(Login{ClientID: "c"})
	for i := range subscriptions {
		c.subscribe(ConsumerOptions{Destination: prices, Subscription: strconv.Itoa(i)}).Close(SeenNone)
	}
	c.flood(prices, messages, func(i int, m *message.Message) { m.Persistent = i%2 == 0 })
	return c
}

func TestAnOfflineSubscriptionKeepsNothingForEachMessage(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := floodOffline(r, 50, 200)
		require.Zero(t, r.charged(memory.Cache, memory.Entries))

		options := ConsumerOptions{Destination: prices, Subscription: "7", Prefetch: 50}
		c.subscribe(options)
		require.Len(t, c.received(), 50)
		c.Lost()
		require.Zero(t, r.charged(memory.Cache, memory.Entries), "nor for those that come back")

		c = r.connect(Login{ClientID: "c"})
		c.subscribe(options)
		got := c.drain()
		require.Len(t, got, 200)
		require.Equal(t, []int32{1, 0}, []int32{got[49].Redeliveries, got[50].Redeliveries})
	})
}

func TestSubscribersThatCatchUpShareWhatTheyRead(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := floodOffline(r, 50, 20)
		r.settle()
		for i := range 50 {
			c.subscribe(ConsumerOptions{Destination: prices, Subscription: strconv.Itoa(i), Prefetch: 20})
		}
		deliveries, copies := c.pick(Delivery), map[*message.Message]bool{}
		for _, e := range deliveries {
			copies[e.Message] = true
		}
		require.Len(t, deliveries, 50*20)
		require.Len(t, copies, 20)
		c.Lost()
		require.Zero(t, r.charged(memory.Cache, memory.Entries))
	})
}

func TestStalledSubscribersShareTheCache(t *testing.T) {
	withReads(t, 2<<20, func(t *testing.T, r *rig, _ *reads) {
		for range 30 {
			r.client().subscribe(ConsumerOptions{Destination: prices, Prefetch: 1})
		}
		r.client().flood(prices, 1500, func(_ int, m *message.Message) { m.Persistent = false })
		require.LessOrEqual(t, r.charged(memory.Cache, memory.Entries), int64(1<<20))
	})
}

func TestManyBackloggedQueuesShareTheCacheAndAFewReaders(t *testing.T) {
	withReads(t, 4<<20, func(t *testing.T, r *rig, counted *reads) {
		c, body := r.client(), make([]byte, 8192)
		for i := range 200 {
			c.flood(queueNumber(i), 10, func(_ int, m *message.Message) { m.Body = body })
		}
		r.restart()
		c = r.client()
		for i := range 200 {
			c.subscribe(ConsumerOptions{Destination: queueNumber(i), Prefetch: 1})
		}
		c.read()
		require.LessOrEqual(t, r.charged(memory.Cache), int64(2<<20))
		require.Len(t, c.drain(), 2000)
		require.LessOrEqual(t, counted.mostAtOnce.Load(), int64(pageReaders))
		require.Less(t, counted.records.Load(), int64(3*2000))
	})
}

func TestAConsumerThatHoldsMuchLeavesOtherQueuesInMemory(t *testing.T) {
	withReads(t, 8<<20, func(t *testing.T, r *rig, counted *reads) {
		holder, c := r.client(), r.client()
		holder.subscribe(ConsumerOptions{Destination: queueNumber(0), Prefetch: 20_000})
		c.flood(queueNumber(0), 20_000, nil)
		require.Len(t, holder.received(), 20_000)

		counted.reset()
		c.consume(orders)
		for range 10 {
			c.flood(orders, 20, nil)
			require.Len(t, c.drain(), 20)
		}
		require.Zero(t, counted.scans.Load())
	})
}

func TestMessagesThatComeBackAreReadAPageAtATime(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, counted *reads) {
		c := r.client()
		for i := range 2000 { // other lists take most of the seqs
			c.flood(orders, 1, func(_ int, m *message.Message) { m.CorrelationID = strconv.Itoa(i) })
			r.lock()
			r.lastSeq += 100
			r.dispatchAndUnlock()
		}
		consumer := c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 2000})
		first := c.received()
		r.lock()
		r.destinations[orders].queue.giveWay()
		r.dispatchAndUnlock()
		counted.reset()
		consumer.Close(SeenAll)
		c.consume(orders)
		require.Equal(t, first, labels(c.drain()))
		require.Less(t, counted.scans.Load(), int64(10))
	})
}

func TestTheLedgerIsCloseToTheHeap(t *testing.T) {
	transient := func(i int, m *message.Message) { m.Persistent, m.Body = false, make([]byte, 200) }
	for name, load := range map[string]func(*rig, *client){
		"ready messages": func(_ *rig, c *client) {
			c.subscribe(ConsumerOptions{Destination: orders})
			c.flood(orders, 15_000, transient)
		},
		"queues with consumers": func(_ *rig, c *client) {
			for i := range 4000 {
				c.consume(queueNumber(i))
				c.flood(queueNumber(i), 1, transient)
			}
			c.drain()
		},
		"groups": func(_ *rig, c *client) {
			c.consume(orders)
			for round := range 100 {
				c.flood(orders, 1000, func(i int, m *message.Message) { m.Persistent, m.GroupID = false, strconv.Itoa(1000*round+i) })
				c.drain()
			}
		},
	} {
		withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
			c := r.client()
			before, charged := liveheap.Bytes(), r.Stats().Memory.Used
			load(r, c)
			c.read()
			c.Trim()
			require.InEpsilon(t, liveheap.Bytes()-before, r.Stats().Memory.Used-charged, 0.3, name)
			runtime.KeepAlive(c)
		})
	}
}

func TestAWildcardOverMoreQueuesThanTheCacheHoldsReadsEachMessageAboutOnce(t *testing.T) {
	withReads(t, 4<<20, func(t *testing.T, r *rig, counted *reads) {
		const queues, each = 300, 24
		c, body := r.client(), make([]byte, 2048)
		c.flood(orders, queues*each, func(i int, m *message.Message) { m.Destination, m.Body = queueNumber(i%queues), body })
		c.subscribe(ConsumerOptions{Destination: address.Queue("tenant.>"), Prefetch: 50})
		require.Len(t, c.drain(), queues*each)
		require.Less(t, counted.records.Load(), int64(2*queues*each))
	})
}

func TestTheWritersOfAWideFanOutAreWokenAfterOthers(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		var crowd atomic.Int32
		narrow := make(chan struct{})
		listen := func(to address.Address, wake func()) {
			conn := r.Open(wake)
			require.NoError(t, conn.Login(Login{}))
			_, err := conn.Subscribe(ConsumerOptions{Destination: to, Prefetch: 1})
			require.NoError(t, err)
		}
		for range 200 {
			listen(prices, func() {
				<-narrow // a deadlock, if that one waits for these
				crowd.Add(1)
			})
		}
		listen(orders, sync.OnceFunc(func() { close(narrow) }))
		c := r.client()
		c.Send(Send{Message: c.bulky(prices, "wide", false)}, Send{Message: c.bulky(orders, "narrow", false)})
		r.settle()
		require.EqualValues(t, 200, crowd.Load())
	})
}
