package core

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/tests/liveheap"
)

// registryCharges is what the registry should have charged, worked out afresh from all that exists.
type registryCharges struct{ names, filters, retained, clients int64 }

// checkRegistry checks the registry's invariants, and returns what it should have
// charged. Backlogs and connections charge for some of the same uses. It takes the lock.
func checkRegistry(t require.TestingT, c *Core) registryCharges {
	c.mu.Lock()
	defer c.mu.Unlock()
	var want registryCharges
	subs := map[*subscription]int{}
	checkAudience := func(a *audience) {
		require.Positive(t, a.all.Len())
		online := 0
		for s := range a.subscriptions() {
			subs[s]++
			if s.consumer != nil {
				online++
			}
		}
		require.Equal(t, online, a.online)
		want.names += audienceBytes + a.index.Bytes()
	}

	var unused, withPast, inTree int
	var retained int64
	for a, d := range c.destinations {
		require.True(t, !d.removed && d.address == a && c.names.Get(a) == d && (d.queue == nil) != (d.topic == nil), a)
		want.names += d.weight()
		if d.topic == nil {
			continue
		}
		require.Equal(t, a.Kind == address.KindTopic && d.holdsNothing(), d.topic.unused != nil, a)
		if d.topic.unused != nil {
			unused++
		}
		if d.topic.audience != nil {
			checkAudience(d.topic.audience)
		}
		if p := d.topic.past; p != nil {
			withPast++
			require.True(t, c.retention.topics.Get(a) == d && (p.retained != nil || len(p.history) > 0), a)
			want.names += pastBytes
			retained += weightOrZero(p.retained)
			for _, m := range p.history {
				want.retained += m.Weight()
			}
		}
	}
	for kind := address.KindQueue; kind <= address.KindTempTopic; kind++ {
		all := address.Address{Kind: kind, Name: ">"}
		inTree += len(slices.Collect(c.names.Under(all)))
		withPast -= len(slices.Collect(c.retention.topics.Under(all)))
	}
	require.Equal(t, []int{len(c.destinations), c.unusedTopics.Len(), 0}, []int{inTree, unused, withPast})
	require.Equal(t, retained, c.retention.bytes)
	want.retained += retained

	for a := range c.wildcardTopics.Under(address.Topic(">")) {
		checkAudience(a)
	}
	durable := 0
	for s, audiences := range subs {
		require.True(t, audiences == len(s.patterns) && !s.backlog.destroyed && (s.backlog.durable || s.consumer != nil))
		want.names += s.weight()
		want.filters += filterWeight(s.patterns, s.selector)
		if s.backlog.durable {
			durable++
			require.True(t, c.durables[s.key()] == s)
			want.names += s.durableWeight()
		}
	}
	require.Equal(t, len(c.durables), durable)

	patterns, pairs := 0, 0
	for _, conn := range c.conns {
		for consumer := range conn.consumers {
			want.clients += consumer.ownWeight()
			want.filters += consumer.ownFilterWeight()
			patterns += len(consumer.patterns)
			if consumer.wildcard {
				pairs += len(consumer.readers)
			}
		}
		for _, p := range conn.producers {
			want.clients += p.weight()
		}
	}
	require.EqualValues(t, pairs*readerWeight, c.wildcardQueues.matched)
	require.Len(t, listed(&c.wildcardQueues.consumers, &want), patterns)

	v := &c.virtualTopics
	for _, q := range listed(&v.queues, &want) {
		require.False(t, q.removed)
	}
	listed(&v.wanted, &want)
	virtuals := listed(&v.subscriptions, &want)
	require.Len(t, virtuals, v.count)
	for _, s := range virtuals {
		want.names += s.weight()
	}
	want.names += c.names.Bytes() + c.wildcardTopics.Bytes() + c.retention.topics.Bytes()

	require.Equal(t, want.filters, c.ledger.Of(memory.Filters))
	require.Equal(t, want.retained, c.ledger.Of(memory.Retained))
	require.LessOrEqual(t, want.names, c.ledger.Of(memory.Names))
	require.LessOrEqual(t, want.clients, c.ledger.Of(memory.Clients))
	return want
}

// listed returns all the values of a tree, and adds the tree's memory to want.
func listed[T any](tree *listTree[T], want *registryCharges) (values []T) {
	want.names += tree.Bytes()
	for _, all := range []address.Address{address.Queue(">"), address.Topic(">")} {
		for list := range tree.Under(all) {
			want.names += nameListBytes + int64(list.Len())*filedBytes
			values = slices.AppendSeq(values, list.All())
		}
	}
	return values
}

func TestRegistryGivesBackAllThatItCharged(t *testing.T) {
	settings := withPolicy(policy.Destination{Match: address.Topic("a.*"), History: policy.History{Count: 2}})
	names := words("a a.b a.c a.> *.b a.b,a.* VirtualTopic.t Consumer.x.VirtualTopic.t Consumer.y.VirtualTopic.> ActiveMQ.Advisory.>")
	selectors := []string{"", "n = 1", "n IN ('1', '2') AND m = 2", "n > 1"}
	for seed := range uint64(20) {
		withRig(t, settings, func(t *testing.T, r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			c := r.connect(Login{ClientID: "c"})
			var consumers []*Consumer
			// Many of these requests are refused, which must leave no trace either.
			for i := range 150 {
				a := address.Address{Kind: address.Kind(1 + random.IntN(2)), Name: names[random.IntN(len(names))]}
				durable := []string{"", "", "s", "t"}[random.IntN(4)]
				switch random.IntN(12) {
				case 0, 1, 2:
					options := ConsumerOptions{Destination: a, Selector: selectors[random.IntN(4)], Subscription: durable, Retroactive: i%2 == 0}
					if consumer, err := c.Subscribe(options); err == nil {
						consumers = append(consumers, consumer)
					}
				case 3, 4:
					if len(consumers) > 0 {
						consumers[random.IntN(len(consumers))].Close(SeenNone)
					}
				case 5, 6:
					_ = c.try(c.message(a, []string{"", "x"}[i%2], retainProperty, i%3 == 0))
				case 7:
					_ = c.AddProducer(message.ProducerID{Value: int64(i % 3)}, a)
					c.RemoveProducer(message.ProducerID{Value: int64(i % 4)})
				case 8:
					_ = c.RemoveDestination(a)
				case 9:
					_ = r.RemoveDestination(a)
				case 10:
					_ = c.Unsubscribe(durable)
				case 11:
					if i%3 == 0 {
						r.restart()
						c, consumers = r.connect(Login{ClientID: "c"}), nil
					}
				}
				checkRegistry(t, r.Core)
			}
			c.Close(SeenNone)
			for _, s := range r.Subscriptions() {
				require.NoError(t, r.Unsubscribe(s.ClientID, s.Name))
			}
			for _, d := range r.Destinations() {
				require.NoError(t, r.RemoveDestination(d.Address))
			}
			r.settle()
			require.Equal(t, registryCharges{}, checkRegistry(t, r.Core))
			require.Zero(t, r.ledger.Of(memory.Names))
		})
	}
}

// registryShapes each add the i-th of many things to a broker.
var registryShapes = map[string]func(c *client, i int) error{
	"topics": func(c *client, i int) error {
		return c.CreateDestination(address.Topic(fmt.Sprintf("dev.%d.status", i)))
	},
	"queues": func(c *client, i int) error {
		return c.CreateDestination(address.Address{Kind: address.KindTempQueue, Name: fmt.Sprint("ID:client-1:", i)})
	},
	"wildcards": func(c *client, i int) error {
		_, err := c.Subscribe(ConsumerOptions{Destination: address.Topic(fmt.Sprintf("dev.%d.cmd.>", i))})
		return err
	},
	"selectors": func(c *client, i int) error {
		_, err := c.Subscribe(ConsumerOptions{Destination: prices, Selector: fmt.Sprint("tenant = ", i)})
		return err
	},
	"producers": func(c *client, i int) error { return c.AddProducer(message.ProducerID{Value: int64(i)}, prices) },
}

func TestRegistryChargesAreNearTheHeap(t *testing.T) {
	for name, add := range registryShapes {
		withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
			c := r.client()
			heap, charged := liveheap.Bytes(), r.Stats().Memory.Used
			for i := range 5000 {
				require.NoError(t, add(c, i))
			}
			r.settle()
			heap, charged = liveheap.Bytes()-heap, r.Stats().Memory.Used-charged
			t.Logf("%s: each takes %d bytes and is charged %d", name, heap/5000, charged/5000)
			require.InEpsilon(t, heap, charged, 0.3, name)
		})
	}
}

func TestDestinationsAndSubscriptionsStopAtTheMemoryLimit(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Memory: minRegistryLimit}}, func(t *testing.T, r *rig) {
		c, deep := r.client(), strings.Repeat(".a", 1000)
		c.send(orders, "a")
		var err error
		for i := 0; err == nil; i++ {
			_, err = c.Subscribe(ConsumerOptions{Destination: address.Topic(fmt.Sprint(i, deep, ".>"))})
		}
		require.ErrorContains(t, err, "fill the memory limit")
		require.InEpsilon(t, minRegistryLimit, r.ledger.Of(memory.Names), 0.01)
		require.ErrorIs(t, c.CreateDestination(address.Queue("new")), ErrLimit)
		c.consume(address.Topic(advisoryPrefix + "TempQueue," + advisoryPrefix + "TempTopic"))
		c.consume(orders)
		require.Equal(t, words("a"), c.received(), "a Java client can still come and drain a queue")
	})
}

// betweenSlices runs job, and calls interrupt with the lock each time that job lets go of it. It returns how often that was.
func betweenSlices(r *rig, job, interrupt func()) (releases int) {
	running := true
	var probe *Conn
	arm := func() { r.toWake = append(r.toWake, probe) }
	// The Core wakes a connection just after it releases the lock, on the same goroutine.
	probe = r.Open(func() {
		if !running {
			return
		}
		releases++
		running = false
		interrupt()
		r.mu.Lock()
		running = true
		arm()
		r.mu.Unlock()
	})
	r.settle()
	r.mu.Lock()
	arm()
	r.mu.Unlock()
	job()
	running = false
	return releases
}

func TestListingsAndReplaysWorkInSlices(t *testing.T) {
	const n = 8 * sliceSteps
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		for i := range n {
			c := r.connect(Login{ClientID: fmt.Sprint(i)})
			require.NoError(t, c.CreateDestination(address.Address{Kind: address.KindTempQueue, Name: fmt.Sprint(i)}))
			require.NoError(t, c.CreateDestination(address.Queue(fmt.Sprint("q.", i))))
			c.subscribe(ConsumerOptions{Destination: prices, Subscription: "s"})
			c.Send(Send{Message: c.message(address.Topic(fmt.Sprint("t.", i)), "x", retainProperty, true)})
		}
		c, replies := r.client(), address.Topic("replies")
		c.consume(replies)
		subscribe := func(to address.Address) func() {
			return func() { c.subscribe(ConsumerOptions{Destination: to, Retroactive: true}) }
		}
		for name, job := range map[string]func(){
			"destinations":  func() { r.Destinations() },
			"one topic":     func() { r.Destination(prices) },
			"subscriptions": func() { r.Subscriptions() },
			"connections":   func() { r.Connections() },
			"statistics": func() {
				request := c.message(address.Queue(brokerStatistics), "")
				request.ReplyTo = replies
				c.Send(Send{Message: request})
			},
			"retained":      subscribe(address.Topic("t.>")),
			"queues":        subscribe(address.Queue("q.>")),
			"temporaries":   subscribe(address.Topic(advisoryPrefix + "TempQueue")),
			"consumers":     subscribe(address.Topic(advisoryPrefix + "Consumer.Topic.prices")),
			"all consumers": subscribe(address.Topic(advisoryPrefix + "Consumer.>")),
		} {
			require.GreaterOrEqual(t, betweenSlices(r, job, func() {}), n/sliceSteps, name)
		}
		require.Equal(t, 1, betweenSlices(r, subscribe(address.Topic(advisoryPrefix+"Consumer.Queue.q.7")), func() {}), "one queue's consumers are found by its name")
		require.Equal(t, 1, betweenSlices(r, subscribe(address.Topic("t.7.>")), func() {}), "and so is one device's retained message")
	})
}

func TestWhatChangesDuringAReplayIsSeenOnceAndInOrder(t *testing.T) {
	const n = 3 * sliceSteps
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		sender, c := r.client(), r.client()
		send := func(to address.Address, label string) {
			m := sender.message(to, label, retainProperty, true)
			m.Persistent = false
			sender.Send(Send{Message: m})
		}
		topic := func(i int) address.Address { return address.Topic(fmt.Sprint("t.", i)) }
		for i := range n {
			send(topic(i), "old")
			require.NoError(t, sender.CreateDestination(address.Queue(fmt.Sprint("q.", i))))
		}
		// With no credit and no other client, nothing but the job releases the lock.
		var consumer *Consumer
		changed := 0
		betweenSlices(r, func() { consumer = c.subscribe(ConsumerOptions{Destination: address.Topic("t.>"), Retroactive: true}) }, func() {
			changed++
			m := sender.message(topic(n-changed), "new")
			m.Persistent = false
			sender.Send(Send{Message: m})
		})
		consumer.SetPrefetch(2 * n)
		got := map[address.Address][]string{}
		for _, e := range c.pick(Delivery) {
			got[e.Message.Destination] = append(got[e.Message.Destination], e.Message.CorrelationID)
		}
		require.Greater(t, changed, 3)
		for i := range n {
			want := words("old")
			if i >= n-changed {
				want = words("old new")
			}
			require.Equal(t, want, got[topic(i)], i)
		}

		added := 0
		betweenSlices(r, func() { consumer = c.consume(address.Queue("q.>")) }, func() {
			added++
			require.NoError(t, sender.CreateDestination(address.Queue(fmt.Sprint("q.new", added))))
		})
		require.Len(t, consumer.readers, n+added)
	})
}

// BenchmarkRegistry times one operation beside a usual and a tenfold number of its like.
func BenchmarkRegistry(b *testing.B) {
	subscribe := func(c *client, options ConsumerOptions) { c.subscribe(options).Close(SeenNone) }
	publish := func(c *client, m *message.Message) {
		m.Persistent = false
		c.Send(Send{Message: m})
	}
	for _, bench := range []struct {
		name, shape string
		operation   func(c *client)
	}{
		{"wildcard-subscribe", "topics", func(c *client) { subscribe(c, ConsumerOptions{Destination: address.Topic("dev.*.status")}) }},
		{"new-topic", "wildcards", func(c *client) {
			require.NoError(b, cmp.Or(c.CreateDestination(address.Topic("dev.7.cmd")), c.RemoveDestination(address.Topic("dev.7.cmd"))))
		}},
		{"publish-to-wildcards", "wildcards", func(c *client) { publish(c, c.message(address.Topic("dev.7.other"), "x")) }},
		{"subscribe-among-many", "selectors", func(c *client) { subscribe(c, ConsumerOptions{Destination: prices, Selector: "tenant = -1"}) }},
		{"publish-to-selectors", "selectors", func(c *client) { publish(c, c.message(prices, "x", "tenant", int32(-1))) }},
	} {
		for _, n := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(bench.name, "/", n), func(b *testing.B) {
				r := newRig(b, Config{Messaging: policy.Messaging{Limits: policy.Limits{Consumers: 2 * n, Destinations: 2 * n}}})
				defer r.stop()
				c := r.client()
				for i := range n {
					require.NoError(b, registryShapes[bench.shape](c, i))
				}
				for b.Loop() {
					bench.operation(c)
				}
			})
		}
	}
}
