package conformance

import (
	"time"

	"github.com/petrel/petrel/jms"
)

var queueCases = []testCase{
	{"AQueueKeepsMessagesInOrderForALateConsumer", jms.Queues, func(f *fixture) {
		f.send(f.queue(), numbers(30)...)
		f.expectLeft(f.queue(), numbers(30)...)
	}},
	{"ASelectorLeavesOtherMessages", jms.Queues | jms.Selectors | jms.MessageProperties, func(f *fixture) {
		for _, region := range []string{"US", "EU", "US", "EU"} {
			f.sendMessage(f.queue(), &jms.Message{Body: jms.Text(region), Properties: jms.Properties{"region": region}})
		}
		consumer := f.consumer(jms.AutoAcknowledge, f.queue(), jms.Selector("region LIKE 'E%' AND missing IS NULL"))
		f.expect(consumer, "EU", "EU")
		f.NoError(consumer.Close())
		f.expectLeft(f.queue(), "US", "US")
	}},
	{"AnInvalidSelectorIsRefused", jms.Selectors, func(f *fixture) {
		_, err := f.session(f.connect(expectErrors), jms.AutoAcknowledge).NewConsumer(f.ctx, f.destination(), jms.Selector("a = = 1"))
		f.ErrorIs(err, jms.ErrInvalidSelector)
		f.False(jms.Retryable(err))
	}},
	{"DestinationOptionsApply", jms.Queues | jms.Selectors | jms.MessageProperties, func(f *fixture) {
		f.send(f.queue(), "other")
		f.sendMessage(f.queue(), f.marked("mine"))
		consumer := f.consumer(jms.AutoAcknowledge, jms.Queue(f.name+"?consumer.prefetchSize=7&consumer.selector=testCase%20IS%20NOT%20NULL"))
		f.Equal(7, consumer.Prefetch())
		f.expect(consumer, "mine")
	}},
	{"BrowsingConsumesNothing", jms.Queues | jms.Browsing, func(f *fixture) {
		browse := func(limit int, opts ...jms.ConsumerOption) (texts []string) {
			for m, err := range f.conn().Browse(f.ctx, f.queue(), opts...) {
				f.NoError(err)
				texts = append(texts, f.text(m))
				if len(texts) == limit {
					break
				}
			}
			return texts
		}
		f.Empty(browse(-1))
		f.send(f.queue(), numbers(12)...)
		f.Equal(numbers(12), browse(-1, jms.Prefetch(5)))
		f.Equal(numbers(2), browse(2))
		f.False(f.expectLeft(f.queue(), numbers(12)...)[0].Redelivered())
	}},
	{"ABrowserTakesASelector", jms.Queues | jms.Browsing | jms.Selectors | jms.MessageProperties, func(f *fixture) {
		f.send(f.queue(), "other")
		f.sendMessage(f.queue(), f.marked("mine"))
		browser, err := f.session(f.conn(), jms.AutoAcknowledge).NewBrowser(f.queue(), f.markedOnly())
		f.NoError(err)
		var texts []string
		for m, err := range browser.Messages(f.ctx) {
			f.NoError(err)
			texts = append(texts, f.text(m))
		}
		f.Equal([]string{"mine"}, texts)
	}},
	{"AnExclusiveConsumerGetsAllUntilItLeaves", jms.Queues | jms.ExclusiveConsumers, func(f *fixture) {
		active := f.consumer(jms.AutoAcknowledge, f.queue(), jms.Exclusive(true))
		standby := f.consumer(jms.AutoAcknowledge, f.queue(), jms.Exclusive(true))
		f.send(f.queue(), numbers(6)...)
		f.expect(active, numbers(6)...)
		f.NoError(active.Close())
		f.expectOnly(standby, f.queue())
	}},
	{"AHigherPriorityConsumerIsPreferred", jms.Queues | jms.ConsumerPriorities, func(f *fixture) {
		f.consumer(jms.AutoAcknowledge, f.queue())
		preferred := f.consumer(jms.AutoAcknowledge, f.queue(), jms.ConsumerPriority(5))
		f.send(f.queue(), numbers(6)...)
		f.expect(preferred, numbers(6)...)
	}},
	{"AGroupStaysWithOneConsumer", jms.Queues | jms.Groups, func(f *fixture) {
		consumers := []*jms.Consumer{f.consumer(jms.AutoAcknowledge, f.queue()), f.consumer(jms.AutoAcknowledge, f.queue())}
		for i, text := range numbers(6) {
			f.sendMessage(f.queue(), &jms.Message{Body: jms.Text(text), GroupID: "g", GroupSequence: i + 1})
		}
		f.until("one has the first", func() bool { return consumers[0].Stats().Buffered+consumers[1].Stats().Buffered > 0 })
		owner := consumers[0]
		if owner.Stats().Buffered == 0 {
			owner = consumers[1]
		}
		last := f.expect(owner, numbers(6)...)[5]
		f.Equal("g", last.GroupID)
		f.Equal(6, last.GroupSequence)
	}},
	{"APrioritizedQueueReorders", jms.Queues | jms.Priorities, func(f *fixture) {
		queue := jms.Queue(f.configured(PriorityQueues))
		f.sendMessage(queue, jms.NewTextMessage("low"), jms.Priority(1))
		f.sendMessage(queue, jms.NewTextMessage("usual"))
		f.sendMessage(queue, jms.NewTextMessage("high"), jms.Priority(9))
		f.expectLeft(queue, "high", "usual", "low")
	}},
	{"TheClientCanSortWhatItPrefetched", jms.Queues | jms.Priorities, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.queue(), jms.SortByPriority(true))
		for i, priority := range []int{0, 9, 4, 9} {
			f.sendMessage(f.queue(), jms.NewTextMessage(numbers(4)[i]), jms.Priority(priority))
		}
		f.untilBuffered(consumer, 4)
		f.expect(consumer, "1", "3", "2", "0")
		f.NoError(consumer.Close())
		f.expectLeft(f.queue())
	}},
	{"AnExpiredMessageIsNotDelivered", jms.Expiry, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		brief := f.sendMessage(f.destination(), jms.NewTextMessage("brief"), jms.TimeToLive(50*time.Millisecond))
		lasting := f.sendMessage(f.destination(), jms.NewTextMessage("lasting"), jms.TimeToLive(time.Hour))
		f.until("the first has expired", func() bool { return time.Since(brief.Timestamp) > 60*time.Millisecond })
		f.WithinDuration(lasting.Timestamp.Add(time.Hour), f.expect(consumer, "lasting")[0].Expiration, time.Minute)
	}},
	{"AnExpiredMessageIsDeadLettered", deadLettering | jms.Expiry | jms.DeadLetterCauses, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.queue())
		sent := f.sendMessage(f.queue(), f.marked("brief"), jms.TimeToLive(500*time.Millisecond))
		f.until("it has expired", func() bool { return time.Since(sent.Timestamp) > 510*time.Millisecond })
		f.expectOnly(consumer, f.queue())
		dead := f.expect(f.deadLetters(), "brief")[0]
		f.Zero(dead.Expiration)
		f.Equal(f.queue(), dead.OriginalDestination)
	}},
	{"ACompositeSendReachesEachPart", jms.Queues | jms.CompositeDestinations, func(f *fixture) {
		f.sendToTwoQueuesAnd(jms.Topic(f.name + "-topic"))
	}},
	{"AQueueAndATopicMayShareAName", jms.Queues | jms.CompositeDestinations, func(f *fixture) {
		f.sendToTwoQueuesAnd(f.topic())
	}},
	{"OneConsumerReadsSeveralQueues", jms.Queues | jms.CompositeDestinations, func(f *fixture) {
		a, b := jms.Queue(f.name+".a"), jms.Queue(f.name+".b")
		f.readThrough(jms.Composite(a, b), a, b)
	}},
	{"OneConsumerReadsTheQueuesThatAPatternMatches", jms.Queues | jms.QueueWildcards, func(f *fixture) {
		f.readThrough(jms.Queue(f.name+".*"), jms.Queue(f.name+".a"), jms.Queue(f.name+".b"))
	}},
	{"DeletingAQueueDropsItsMessages", jms.Queues | jms.DestinationRemoval, func(f *fixture) {
		f.send(f.queue(), "x")
		f.NoError(f.conn().DeleteDestination(f.ctx, f.queue()))
		f.expectLeft(f.queue())
	}},
}

func (f *fixture) sendToTwoQueuesAnd(topic jms.Destination) {
	second := jms.Queue(f.name + "-second")
	subscriber := f.consumer(jms.AutoAcknowledge, topic)
	f.send(jms.Composite(f.queue(), second, topic), "x")
	f.expect(subscriber, "x")
	f.expectLeft(f.queue(), "x")
	f.expectLeft(second, "x")
}

// readThrough shows that a consumer of both takes the messages of a and of b.
func (f *fixture) readThrough(both, a, b jms.Destination) {
	consumer := f.consumer(jms.ClientAcknowledge, both)
	var last *jms.Message
	for _, queue := range []jms.Destination{a, b, b, a} {
		f.send(queue, "x")
		last = f.receive(consumer)
		f.Equal(queue, last.Destination)
	}
	f.NoError(last.Acknowledge())
	f.NoError(consumer.Close())
	f.expectLeft(a)
	f.expectLeft(b)
}
