package driver

import "strings"

// Capabilities is a set of things that a protocol can do. Every protocol has
// topics with wildcards, bytes bodies, confirmed sends and acknowledgement.
type Capabilities uint64

const (
	// Queues deliver each message to one consumer.
	Queues Capabilities = 1 << iota
	// TemporaryDestinations last as long as their connection.
	TemporaryDestinations
	// CompositeDestinations name several destinations at once.
	CompositeDestinations
	// DestinationRemoval deletes an ordinary queue or topic.
	DestinationRemoval
	// Headers are the correlation id, reply-to, type and timestamp.
	Headers
	// MessageIDs means that a consumer sees the id that the sender was given.
	MessageIDs
	// MessageProperties arrive, though perhaps as strings.
	MessageProperties
	// TypedProperties keep their types.
	TypedProperties
	// TextBodies arrive as text. Without it they arrive as UTF-8 bytes.
	TextBodies
	// StructuredBodies are maps and streams.
	StructuredBodies
	// ObjectBodies are serialized Java objects.
	ObjectBodies
	// Priorities order messages.
	Priorities
	// Expiry is a time to live.
	Expiry
	// Groups send related messages to one consumer.
	Groups
	// Delays put off one delivery.
	Delays
	// Schedules repeat by period or cron expression.
	Schedules
	// JobManagement lists and removes scheduled messages.
	JobManagement
	// Compression shrinks bodies on the wire.
	Compression
	// ProducerWindows bound one-way sends in bytes.
	ProducerWindows
	// Transactions are local to one session.
	Transactions
	// Selectors filter at the broker.
	Selectors
	// DurableSubscriptions keep a topic's messages for an absent consumer.
	DurableSubscriptions
	// NoLocalConsumers skip what their own connection sent.
	NoLocalConsumers
	// ExclusiveConsumers take all of a queue's messages.
	ExclusiveConsumers
	// ConsumerPriorities prefer one consumer to another.
	ConsumerPriorities
	// RetroactiveConsumers get a topic's recent messages.
	RetroactiveConsumers
	// PendingLimits cap the backlog of a slow subscriber.
	PendingLimits
	// Browsing reads a queue without consuming.
	Browsing
	// Pulling is prefetch 0.
	Pulling
	// PrefetchChanges resize a running consumer's window.
	PrefetchChanges
	// DeadLetters are messages that a consumer gives up on.
	DeadLetters
	// DeadLetterCauses travel with them.
	DeadLetterCauses
	// DeliveryCounts rise only for messages that a closed consumer had seen.
	DeliveryCounts
	// Advisories report the broker's events.
	Advisories
	// Statistics report its counters.
	Statistics
	// VirtualTopics copy a topic's messages to a queue for each group of consumers.
	VirtualTopics
	// QueueWildcards let one consumer take from every queue that a pattern matches.
	QueueWildcards
	// UniqueClientIDs means that a second connection with a client id is refused.
	UniqueClientIDs
	// CountedPrefetch means that the broker sends no more messages than the prefetch.
	CountedPrefetch
	// DeletionChecks refuse a send to a temporary destination that was deleted.
	DeletionChecks

	// AllCapabilities is every one of the above.
	AllCapabilities Capabilities = 1<<iota - 1
)

var capabilityNames = [...]string{
	"queues", "temporary destinations", "composite destinations", "deleting destinations",
	"headers", "message ids", "properties", "typed properties",
	"text bodies", "map and stream bodies", "object bodies",
	"priorities", "expiry", "message groups", "delays", "repeating schedules", "job management",
	"compression", "producer windows", "transactions", "selectors", "durable subscriptions",
	"no-local consumers", "exclusive consumers", "consumer priorities", "retroactive consumers",
	"pending message limits", "browsing", "prefetch 0", "changing the prefetch",
	"dead letters", "dead-letter causes", "delivery counts", "advisories", "statistics", "virtual topics",
	"queue wildcards", "unique client ids", "exact prefetch", "refusing sends after deletion",
}

// Has reports whether c holds all of want.
func (c Capabilities) Has(want Capabilities) bool { return c&want == want }

// String lists the capabilities in words.
func (c Capabilities) String() string {
	var names []string
	for bit, name := range capabilityNames {
		if c.Has(1 << bit) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// Broker is what a connection's handshake told of its peer.
type Broker struct {
	Name         string
	Capabilities Capabilities
}

// Recognizer is a [Conn] whose protocol leaves some capabilities to the broker.
type Recognizer interface {
	// Broker's answer does not change during the life of the connection.
	Broker() Broker
}
