package conformance

import (
	"errors"
	"time"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// promises say how a broker behaves. No call asks for one, so only
// [jms.ConnectionFactory.Require] can refuse it.
const promises = jms.MessageIDs | jms.TypedProperties | jms.TextBodies | jms.DeadLetterCauses |
	jms.DeliveryCounts | driver.UniqueClientIDs | driver.CountedPrefetch | driver.DeletionChecks

// refusals checks every capability that the protocol does not claim.
func refusals(f *fixture) {
	producer := f.producer(f.conn(), jms.Destination{})
	send := func(m *jms.Message, opts ...jms.SendOption) func() error {
		return func() error { _, err := producer.SendTo(f.ctx, f.topic(), m, opts...); return err }
	}
	subscribe := func(d jms.Destination, opts ...jms.ConsumerOption) func() error {
		return func() error {
			_, err := f.session(f.conn(), jms.AutoAcknowledge).NewConsumer(f.ctx, d, opts...)
			return err
		}
	}
	attempts := map[jms.Capabilities]func() error{
		jms.Queues:                subscribe(f.queue()),
		jms.CompositeDestinations: subscribe(jms.Composite(f.topic(), jms.Topic("other"))),
		jms.VirtualTopics:         subscribe(jms.VirtualTopicQueue("group", f.name)),
		jms.QueueWildcards:        subscribe(jms.Queue(f.name + ".*")),
		jms.Advisories:            subscribe(jms.QueueAdvisories()),
		jms.Selectors:             subscribe(f.topic(), jms.Selector("a = 1")),
		jms.DurableSubscriptions:  subscribe(f.topic(), jms.Durable("d")),
		jms.NoLocalConsumers:      subscribe(f.topic(), jms.NoLocal(true)),
		jms.ExclusiveConsumers:    subscribe(f.queue(), jms.Exclusive(true)),
		jms.ConsumerPriorities:    subscribe(f.queue(), jms.ConsumerPriority(1)),
		jms.RetroactiveConsumers:  subscribe(f.topic(), jms.Retroactive(true)),
		jms.PendingLimits:         subscribe(f.topic(), jms.PendingLimit(1)),
		jms.Pulling:               subscribe(f.topic(), jms.Prefetch(0)),
		jms.Headers:               send(&jms.Message{CorrelationID: "c"}),
		jms.MessageProperties:     send(f.marked("x")),
		jms.StructuredBodies:      send(jms.NewMapMessage(nil)),
		jms.ObjectBodies:          send(&jms.Message{Body: jms.Object(nil)}),
		jms.Groups:                send(&jms.Message{GroupID: "g"}),
		jms.Priorities:            send(&jms.Message{}, jms.Priority(9)),
		jms.Expiry:                send(&jms.Message{}, jms.TimeToLive(time.Hour)),
		jms.Delays:                send(&jms.Message{}, jms.Delay(time.Hour)),
		jms.Schedules:             send(&jms.Message{}, jms.Repeat(time.Hour, 1)),
		jms.Compression:           send(&jms.Message{}, jms.Compress(true)),
		jms.Transactions:          func() error { _, err := f.conn().NewSession(jms.Transacted); return err },
		jms.TemporaryDestinations: func() error { _, err := f.conn().NewTemporaryTopic(f.ctx); return err },
		jms.DestinationRemoval:    func() error { return f.conn().DeleteDestination(f.ctx, f.topic()) },
		jms.JobManagement:         func() error { return f.conn().RemoveJob(f.ctx, "none") },
		jms.Statistics:            func() error { _, err := f.conn().BrokerStatistics(f.ctx); return err },
		jms.Browsing:              func() error { _, err := f.session(f.conn(), 0).NewBrowser(f.queue()); return err },
		jms.PrefetchChanges:       func() error { return framework.SetPrefetch(f.consumer(jms.AutoAcknowledge, f.topic()), 5) },
		jms.ProducerWindows: func() error {
			_, err := f.session(f.conn(), jms.AutoAcknowledge).NewProducer(f.ctx, f.topic(), jms.ProducerWindow(1<<10))
			return err
		},
		jms.DeadLetters: func() error {
			consumer := f.consumer(jms.IndividualAcknowledge, f.destination())
			f.send(f.destination(), "x")
			return f.receive(consumer).DeadLetter(errors.New("bad"))
		},
	}
	lacking := driver.AllCapabilities &^ f.able &^ promises
	if !f.able.Has(jms.Queues) {
		// The first two are refused for being queues, and MQTT does not know its broker.
		lacking &^= jms.VirtualTopics | jms.QueueWildcards | jms.Advisories
	}
	if f.able.Has(jms.VirtualTopics) {
		lacking &^= jms.Advisories // ActiveMQ and Petrel send them to every protocol, as plain messages
	}
	for capability, attempt := range attempts {
		if lacking.Has(capability) {
			err := attempt()
			f.ErrorIs(err, jms.ErrUnsupported, capability)
			f.ErrorContains(err, capability.String())
			lacking &^= capability
		}
	}
	f.Empty(lacking.String(), "no call was tried for these")
}
