package core

import (
	"bytes"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/wire/primitive"
)

func TestDurableSubscriptionsShareOneStoredBody(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.connect(Login{ClientID: "app"})
		for _, name := range words("a b c") {
			c.subscribe(ConsumerOptions{Destination: address.Topic("prices.>"), Subscription: name}).Close(SeenNone)
		}
		m := c.message(address.Topic("prices.gold"), "big")
		m.Body = make([]byte, 100_000)
		c.put(m)
		require.Less(t, r.Stats().Store.Used, int64(101_000))

		r.restart()
		c = r.connect(Login{ClientID: "app"})
		c.subscribe(ConsumerOptions{Destination: address.Topic("prices.>"), Subscription: "a", Prefetch: 1})
		require.Equal(t, words("big"), c.received())
		require.ErrorIs(t, c.Unsubscribe("a"), ErrInUse)
		require.NoError(t, c.Unsubscribe("b"))
		require.ErrorIs(t, c.Unsubscribe("b"), ErrNoSubscription)
		c.subscribe(ConsumerOptions{Destination: address.Topic("prices.>"), Subscription: "c", Selector: "1 = 1", Prefetch: 1})
		require.Empty(t, c.received(), "a changed selector starts afresh")
	})
}

func TestStalledSubscriberSpillsAndLosesNothing(t *testing.T) {
	withRig(t, paged, func(t *testing.T, r *rig) {
		stalled, live := r.client(), r.client()
		consumer := stalled.subscribe(ConsumerOptions{Destination: prices, Prefetch: 1})
		live.consume(prices)
		var sent []string
		for i := range 200 {
			sent = append(sent, strconv.Itoa(i))
		}
		live.send(prices, sent...)
		require.Equal(t, sent, live.received())
		require.Positive(t, r.Stats().Temp.Used)
		consumer.SetPrefetch(1000)
		require.Equal(t, sent, stalled.received())
	})
}

func TestPendingLimitDropsTheOldestAndCountsThem(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{PendingLimit: 2}), func(t *testing.T, r *rig) {
		c := r.client()
		consumer := c.subscribe(ConsumerOptions{Destination: prices, Prefetch: 1})
		c.send(prices, words("a b c d e")...)
		consumer.SetPrefetch(10)
		require.Equal(t, words("a d e"), c.received())
		require.EqualValues(t, 2, r.Stats().Totals.Dropped)
	})
}

func TestRetroactiveConsumerGetsHistoryOrTheRetainedMessage(t *testing.T) {
	settings := withPolicy(policy.Destination{Match: prices, History: policy.History{Count: 2, Age: time.Hour}})
	withRig(t, settings, func(t *testing.T, r *rig) {
		c, news := r.client(), address.Topic("news")
		c.send(prices, "a", "b", "c")
		c.put(c.message(news, "kept", retainProperty, true))
		c.subscribe(ConsumerOptions{Destination: prices, Retroactive: true, Prefetch: 9})
		c.consume(news)
		require.Equal(t, words("b c"), c.received())
		r.advance(2 * time.Hour)
		c.subscribe(ConsumerOptions{Destination: prices, Retroactive: true, Prefetch: 9})
		require.Empty(t, c.received())

		r.restart()
		c = r.client()
		c.subscribe(ConsumerOptions{Destination: address.Topic("*"), Retroactive: true, Prefetch: 9})
		got := c.pick(Delivery)
		require.Equal(t, words("kept"), labels(got))
		require.Equal(t, true, got[0].Message.Property(RetainedProperty))
	})
}

func TestVirtualTopicFeedsItsQueues(t *testing.T) {
	settings := policy.Messaging{VirtualTopics: []policy.VirtualTopic{{Name: "Events.>", Prefix: "Team.*.", SelectorAware: true}}}
	withRig(t, settings, func(t *testing.T, r *rig) {
		c, audit := r.client(), address.Queue("Consumer.audit.VirtualTopic.T")
		c.consume(audit).Close(SeenNone)
		r.restart()
		c = r.client()
		c.consume(address.Queue("Consumer.all.VirtualTopic.>"))
		c.send(address.Topic("VirtualTopic.T"), "a")
		require.Equal(t, words("a"), c.received())
		require.Equal(t, words("a"), r.contents(audit))

		c.subscribe(ConsumerOptions{Destination: address.Queue("Team.x.Events.sale"), Selector: "JMSCorrelationID = 'yes'"})
		c.send(address.Topic("Events.sale"), "no", "yes")
		require.Equal(t, words("yes"), r.contents(address.Queue("Team.x.Events.sale")))
	})
}

func TestVirtualTopicDeliversOneMessageFromAllItsQueues(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		topic, first, second := address.Topic("VirtualTopic.T"), address.Queue("Consumer.a.VirtualTopic.T"), address.Queue("Consumer.b.VirtualTopic.T")
		sender, sharing, plain := r.client(), r.client(), r.client()
		sharing.ShowsQueues()
		sharing.consume(first)
		plain.consume(second)
		m := sender.message(topic, "a")
		m.Body = make([]byte, 100<<10)
		sender.put(m)
		require.Less(t, r.outboxMemory(), 2*m.Weight(), "the body is charged once")

		shared, copied := sharing.pick(Delivery)[0], plain.pick(Delivery)[0]
		require.Same(t, m, shared.Message)
		require.Equal(t, &first, shared.Queue)
		require.Nil(t, copied.Queue)
		require.Equal(t, [2]address.Address{second, topic}, [2]address.Address{copied.Message.Destination, copied.Message.OriginalDestination})
	})
}

func TestForwardFiltersAndSurvivesACycle(t *testing.T) {
	in, review := address.Queue("in"), address.Queue("review")
	settings := policy.Messaging{Forwards: []policy.Forward{
		{From: in, To: []policy.Target{{Address: orders}, {Address: review, Selector: "total > 500"}}},
		{From: review, To: []policy.Target{{Address: in}}, KeepCopy: true},
	}}
	withRig(t, settings, func(t *testing.T, r *rig) {
		c := r.client()
		c.put(c.message(in, "small", "total", int32(5)))
		c.put(c.message(in, "large", "total", int32(900)))
		require.Equal(t, words("small large"), r.contents(orders))
		require.Equal(t, words("large"), r.contents(review))
	})
}

func TestAdvisoriesReplayWhatExistsAndThenFollowChanges(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		worker, watcher := r.client(), r.client()
		consumer := worker.consume(orders)
		watcher.consume(address.Topic("ActiveMQ.Advisory.Consumer.Queue.>"))
		consumer.Close(SeenNone)
		got := watcher.pick(Delivery)
		require.Len(t, got, 2)
		for i, count := range []int32{1, 0} {
			require.Equal(t, count, got[i].Message.Property("consumerCount"))
			require.Equal(t, orders, AdvisoryOf(got[i].Message).Consumer.Destination)
			require.Equal(t, count == 0, AdvisoryOf(got[i].Message).Removed)
		}
	})
}

func TestPolicyAdvisoriesAreSent(t *testing.T) {
	all := policy.Advisories{Consumed: true, Delivered: true, Dispatched: true, Discarded: true, NoConsumers: true, SlowConsumers: true}
	withRig(t, withPolicy(policy.Destination{Match: orders, Advise: all}), func(t *testing.T, r *rig) {
		c, watcher := r.client(), r.client()
		watcher.consume(address.Topic("ActiveMQ.Advisory.*.Queue.orders"))
		m := c.message(orders, "unheard")
		m.Persistent = false
		c.put(m)
		c.send(orders, "b")
		c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
		c.settle(c.pick(Delivery)[0], Poisoned)
		c.settle(c.pick(Delivery)[0], Consumed)
		var topics []string
		for _, e := range watcher.pick(Delivery) {
			topics = append(topics, e.Message.Destination.Name[len(advisoryPrefix):len(e.Message.Destination.Name)-len(".Queue.orders")])
		}
		require.Equal(t, words("MessageDelivered NoConsumer MessageDelivered Consumer MessageDispatched SlowConsumer MessageDiscarded MessageDispatched MessageConsumed"), topics)
	})
}

func TestStatisticsAnswerForEachMatch(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c, replies := r.client(), address.Topic("replies")
		c.send(orders, "a", "b")
		c.consume(replies)
		request := c.message(address.Queue("ActiveMQ.Statistics.Destination.>"), "ask")
		request.ReplyTo = replies
		c.Send(Send{Message: request, Token: c.token()})
		c.read()
		require.Equal(t, []EventKind{Delivery, Receipt}, []EventKind{c.events[0].Kind, c.events[1].Kind}, "clients stop listening at the receipt")
		got := c.pick(Delivery)
		require.Equal(t, words("ask"), labels(got))
		values, err := primitive.DecodeMap(got[0].Message.Body)
		require.NoError(t, err)
		require.Equal(t, "queue://orders", values["destinationName"])
		require.Equal(t, int64(2), values["size"])
	})
}

func TestOfflineSubscriptionMayDeclineNonPersistentMessages(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.connect(Login{ClientID: "device"})
		options := ConsumerOptions{Destination: prices, Subscription: "s", PersistentOnlyOffline: true, Prefetch: 9}
		c.subscribe(options).Close(SeenNone)
		c.put(c.bulky(prices, "missed", false))
		c.send(prices, "kept")
		c.subscribe(options)
		c.put(c.bulky(prices, "live", false))
		require.Equal(t, words("kept live"), c.received())
	})
}

func TestOnlyARealChangeResetsADurableSubscription(t *testing.T) {
	var log bytes.Buffer
	withConfig(t, Config{Log: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, r *rig) {
		backlog := func(topics, filter string) []string {
			c := r.connect(Login{ClientID: "c"})
			defer c.Close(SeenNone)
			c.subscribe(ConsumerOptions{Destination: address.Topic(topics), Subscription: "s", Selector: filter, Prefetch: 9})
			return c.received()
		}
		backlog("a,b.>", "region = 'EU' AND n > 1")
		c := r.client()
		c.put(c.message(address.Topic("a"), "kept", "region", "EU", "n", int32(2)))
		r.restart()
		require.Equal(t, words("kept"), backlog("b.>, topic://a", "(region='EU') and n>1"))
		require.Zero(t, r.Stats().Totals.SubscriptionResets)

		require.Empty(t, backlog("a,b.>", "region = 'EU' AND n > 0"))
		require.Equal(t, Totals{Dropped: 1, SubscriptionResets: 1, Connections: 2}, r.Stats().Totals)
	})
	require.Regexp(t, `starts afresh.* client=c name=s .*n > 0.* messages=1`, log.String())
}
