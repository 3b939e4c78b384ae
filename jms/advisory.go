package jms

import (
	"slices"

	"github.com/petrel/petrel/internal/wellknown"
)

// Advisory is the event that a message on an advisory topic reports.
type Advisory struct {
	// Removed is set when the subject went away rather than appeared.
	Removed bool
	// ID is that of the connection, consumer, producer or message concerned.
	ID string
	// ClientID is set for a connection that appears.
	ClientID string
	// Destination is the subject, or where the subject is.
	Destination Destination
	// Selector is set for a consumer that appears.
	Selector string
	// Count is how many consumers or producers the destination now has.
	Count int
}

// Advisory returns the event, if m came from an advisory topic.
func (m *Message) Advisory() (Advisory, bool) {
	if m.arrived == nil || m.arrived.rare == nil || m.arrived.rare.advisory == nil {
		return Advisory{}, false
	}
	a := m.arrived.rare.advisory
	count, ok := m.Properties.Int("consumerCount")
	if !ok {
		count, _ = m.Properties.Int("producerCount")
	}
	return Advisory{
		Removed: a.Removed, ID: a.ID, ClientID: a.ClientID,
		Destination: destinationFrom(a.Destination), Selector: a.Selector, Count: int(count),
	}, true
}

// ConnectionAdvisories is the topic that reports connections as they come and
// go, starting with those that exist.
func ConnectionAdvisories() Destination { return Topic(wellknown.AdvisoryPrefix + "Connection") }

// QueueAdvisories is the topic that reports queues, starting with those that exist.
func QueueAdvisories() Destination { return Topic(wellknown.AdvisoryPrefix + "Queue") }

// TopicAdvisories is the topic that reports topics, starting with those that exist.
func TopicAdvisories() Destination { return Topic(wellknown.AdvisoryPrefix + "Topic") }

// ConsumerAdvisories is the topic that reports d's consumers, starting with those that exist.
func ConsumerAdvisories(d Destination) Destination { return advisories("Consumer", d) }

// ProducerAdvisories is the topic that reports d's producers, starting with those that exist.
func ProducerAdvisories(d Destination) Destination { return advisories("Producer", d) }

// ExpiryAdvisories is the topic that reports messages which expire on d.
func ExpiryAdvisories(d Destination) Destination { return advisories("Expired", d) }

// DeadLetterAdvisories is the topic that reports messages which are dead-lettered from d.
func DeadLetterAdvisories(d Destination) Destination { return advisories("MessageDLQd", d) }

// SlowConsumerAdvisories is the topic that reports d's slow consumers, if its policy asks.
func SlowConsumerAdvisories(d Destination) Destination { return advisories("SlowConsumer", d) }

// FullAdvisories is the topic that reports that d is full, if its policy asks.
func FullAdvisories(d Destination) Destination { return advisories("FULL", d) }

// ConsumedAdvisories is the topic that reports messages consumed from d, if its policy asks.
func ConsumedAdvisories(d Destination) Destination { return advisories("MessageConsumed", d) }

// NoConsumerAdvisories is the topic that gets the non-persistent messages which
// d had no consumer for, if its policy asks.
func NoConsumerAdvisories(d Destination) Destination { return advisories("NoConsumer", d) }

func advisories(event string, d Destination) Destination {
	kind := ".Topic."
	if d.IsQueue() {
		kind = ".Queue."
	}
	if d.IsTemporary() && !slices.Contains([]string{"Consumer", "Producer", "Expired", "NoConsumer"}, event) {
		kind = ".Temp" + kind[1:]
	}
	return Topic(wellknown.AdvisoryPrefix + event + kind + d.Name())
}
