package conformance

import (
	"github.com/petrel/petrel/jms"
)

var topicCases = []testCase{
	{"EverySubscriberGetsWhatIsSentWhileItIsThere", 0, func(f *fixture) {
		f.send(f.topic(), "too early")
		one, other := f.consumer(jms.AutoAcknowledge, f.topic()), f.consumerIn(f.session(f.connect(), jms.AutoAcknowledge), f.topic(), jms.Prefetch(3))
		f.send(f.topic(), numbers(20)...)
		f.expect(one, numbers(20)...)
		f.expect(other, numbers(20)...)
	}},
	{"WildcardsMatchSegments", 0, func(f *fixture) {
		topic := func(rest string) jms.Destination { return jms.Topic(f.name + rest) }
		oneSegment := f.consumer(jms.AutoAcknowledge, topic(".*.price"))
		theRest := f.consumerIn(f.session(f.connect(), jms.AutoAcknowledge), topic(".eu.>"))
		for _, rest := range []string{".eu.volume", ".us.price", ".eu.fr.price", ".eu.price"} {
			f.send(topic(rest), rest)
		}
		f.Equal(topic(".us.price"), f.expect(oneSegment, ".us.price", ".eu.price")[0].Destination)
		f.expect(theRest, ".eu.volume", ".eu.fr.price", ".eu.price")
	}},
	{"ASubscriberTakesASelector", jms.Selectors | jms.MessageProperties, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.topic(), f.markedOnly())
		f.send(f.topic(), "other")
		f.sendMessage(f.topic(), f.marked("mine"))
		f.expect(consumer, "mine")
	}},
	{"NoLocalSkipsTheConnectionsOwnMessages", jms.NoLocalConsumers, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.topic(), jms.NoLocal(true))
		f.sendWith(f.producer(f.conn(), f.topic()), "own")
		f.expectOnly(consumer, f.topic())
	}},
	{"NoLocalHoldsWithAClientIDAndASelector", jms.NoLocalConsumers | jms.Selectors | jms.MessageProperties, func(f *fixture) {
		conn := f.connect(jms.ClientID(f.name))
		consumer := f.consumerIn(f.session(conn, jms.AutoAcknowledge), f.topic(), jms.NoLocal(true), jms.Selector("testCase IS NOT NULL OR other = 'x'"))
		_, err := f.producer(conn, f.topic()).Send(f.ctx, f.marked("own"))
		f.NoError(err)
		f.sendMessage(f.topic(), f.marked("another's"))
		f.expect(consumer, "another's")
	}},
	{"ADurableSubscriptionKeepsMessagesUntilUnsubscribed", jms.DurableSubscriptions, func(f *fixture) {
		conn, consumer := f.subscribeDurably()
		f.send(f.topic(), "while here")
		f.expect(consumer, "while here")
		f.NoError(conn.Close())
		f.send(f.topic(), "a", "b")

		conn, consumer = f.subscribeDurably()
		f.expect(consumer, "a", "b")
		f.NoError(consumer.Close())
		f.send(f.topic(), "dropped")
		f.NoError(conn.Unsubscribe(f.ctx, "subscription"))
		f.NoError(conn.Close())

		_, consumer = f.subscribeDurably()
		f.expectOnly(consumer, f.topic())
	}},
	{"ChangingADurableSubscriptionStartsItAfresh", jms.DurableSubscriptions | jms.Selectors | jms.MessageProperties, func(f *fixture) {
		conn, _ := f.subscribeDurably()
		f.NoError(conn.Close())
		f.sendMessage(f.topic(), f.marked("old"))
		_, consumer := f.subscribeDurably(f.markedOnly())
		f.sendMessage(f.topic(), f.marked("new"))
		f.expect(consumer, "new")
	}},
	{"ADurableSubscriptionNeedsAClientID", jms.DurableSubscriptions, func(f *fixture) {
		_, err := f.session(f.conn(), jms.AutoAcknowledge).NewConsumer(f.ctx, f.topic(), jms.Durable("d"))
		f.ErrorIs(err, jms.ErrInvalidOption)
		f.ErrorContains(err, "ClientID")
	}},
	{"ARetroactiveConsumerGetsWhatWasKept", jms.RetroactiveConsumers, func(f *fixture) {
		topic := jms.Topic(f.configured(RetainingTopics))
		f.send(topic, "older", "latest")
		ordinary := f.consumer(jms.AutoAcknowledge, topic)
		f.expectOnly(f.consumer(jms.AutoAcknowledge, topic, jms.Retroactive(true)), topic, "latest")
		f.expect(ordinary, "end")
	}},
	{"ASlowSubscriberLosesWhatIsPastItsPendingLimit", jms.PendingLimits, func(f *fixture) {
		const count = 20
		topic := jms.Topic(f.configured(RetainingTopics))
		consumer := f.consumer(jms.AutoAcknowledge, topic, jms.Prefetch(1), jms.PendingLimit(2))
		f.send(topic, numbers(count)...)
		received := 1
		for f.text(f.receive(consumer)) != numbers(count)[count-1] {
			received++
		}
		f.Less(received, count/2)
	}},
	{"AVirtualTopicFeedsEachGroupsQueue", jms.Queues | jms.VirtualTopics, func(f *fixture) {
		billing := f.consumer(jms.AutoAcknowledge, jms.VirtualTopicQueue("billing", f.name))
		f.NoError(f.consumer(jms.AutoAcknowledge, jms.VirtualTopicQueue("audit", f.name)).Close())
		f.send(jms.VirtualTopic(f.name), "a", "b")
		f.expect(billing, "a", "b")
		f.expectLeft(jms.VirtualTopicQueue("audit", f.name), "a", "b")
	}},
	{"ATemporaryTopicDelivers", jms.TemporaryDestinations, func(f *fixture) {
		topic, err := f.conn().NewTemporaryTopic(f.ctx)
		f.NoError(err)
		f.True(topic.IsTemporary() && topic.IsTopic())
		consumer := f.consumer(jms.AutoAcknowledge, topic)
		f.sendWith(f.producer(f.conn(), topic), "x")
		f.True(f.expect(consumer, "x")[0].Destination.IsTemporary())
	}},
}

// subscribeDurably waits, as a standby would, for the broker to free the client id.
func (f *fixture) subscribeDurably(opts ...jms.ConsumerOption) (*jms.Connection, *jms.Consumer) {
	f.Helper()
	factory := f.factory(f.target.URL, jms.ClientID(f.name))
	var conn *jms.Connection
	var err error
	f.until("the client id is free", func() bool {
		conn, err = factory.Connect(f.ctx)
		return !jms.Retryable(err)
	})
	f.NoError(err)
	return conn, f.consumerIn(f.session(conn, jms.AutoAcknowledge), f.topic(), append(opts, jms.Durable("subscription"))...)
}
