package policy

import (
	"time"

	"github.com/petrel/petrel/broker/address"
)

// DefaultDeadLetterQueue is where dead letters go unless a policy says otherwise.
const DefaultDeadLetterQueue = "ActiveMQ.DLQ"

// DeadLetter says what becomes of a message that is rejected or expires.
type DeadLetter struct {
	// Shared is the destination for dead letters. Default: the queue ActiveMQ.DLQ.
	Shared address.Address
	// Individual, if set, gives each destination its own instead.
	Individual *IndividualDeadLetters
	// Discard drops dead letters. They are still counted.
	Discard bool
	// DiscardExpired drops expired messages (processExpired="false").
	DiscardExpired bool
	// KeepNonPersistent dead-letters non-persistent messages too (processNonPersistent="true").
	KeepNonPersistent bool
	// Expiration is how long a dead letter lives. Zero is for ever.
	Expiration time.Duration
	// MaxCrashes is how many consumers may lose their connection while they hold
	// a message before it is a dead letter. By default there is no limit, since
	// a lost connection is rarely the message's fault.
	MaxCrashes int
}

// IndividualDeadLetters names a dead-letter queue after the message's destination.
type IndividualDeadLetters struct {
	// The defaults are "ActiveMQ.DLQ.Queue." and "ActiveMQ.DLQ.Topic.", unless a suffix is set.
	QueuePrefix, TopicPrefix string
	QueueSuffix, TopicSuffix string
	// TopicForQueues and TopicForTopics publish dead letters to a topic instead.
	TopicForQueues, TopicForTopics bool
	// PerSubscriber adds ".clientID:name" for a durable subscription.
	PerSubscriber bool
}

// Redelivery has the broker schedule a queue's rejected message again before it
// becomes a dead letter, as ActiveMQ's redeliveryPlugin does.
type Redelivery struct {
	// Match chooses the queues as Destination.Match does.
	Match address.Address
	// Max is the number of redeliveries; negative is no limit.
	Max int
	// InitialDelay comes before the first redelivery, and Delay before later ones.
	InitialDelay, Delay time.Duration
	// Multiplier, if above 1, makes each delay that many times the last, up to MaxDelay if set.
	Multiplier float64
	MaxDelay   time.Duration
	// Jitter spreads each delay by up to this fraction either way.
	Jitter float64
	// Discard drops a message whose redeliveries are spent.
	Discard bool
}
