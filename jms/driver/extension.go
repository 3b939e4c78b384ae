package driver

import "time"

// Extended reports whether c's peer is a Petrel broker that has agreed to the
// extensions in this file. If so, every Consumer of c is an [ExtendedConsumer],
// and the fields marked "extension" have their effect. If not, they are ignored
// or zero. The answer does not change during the life of c.
func Extended(c Conn) bool {
	extended, ok := c.(interface{ Extended() bool })
	return ok && extended.Extended()
}

// ExtendedConsumer is a consumer on a connection that is [Extended]. Its calls
// are on the terms of [Consumer.Ack], and are never part of a transaction.
//
// A receipt may be nil. It is confirmed once the broker has stored the change,
// in order with the deliveries: those that the broker sent before it acted reach
// the Sink first, and the rest afterwards.
type ExtendedConsumer interface {
	Consumer
	// Retry has the broker store a delivery's failure count and due time.
	Retry(tag Tag, retry Retry, receipt Receipt) error
	// Replay has the broker return a dead letter, in one step, to the queue or
	// the durable subscription where it failed. That settles the delivery. After
	// a refusal, which the receipt explains, the consumer still holds it.
	Replay(tag Tag, receipt Receipt) error
	// SetWindowBytes replaces ConsumerSpec.WindowBytes.
	SetWindowBytes(bytes int64) error
}

// Retry says that a delivery failed, and when it may be tried again.
type Retry struct {
	// Failures counts all of the message's failed tries, including this one.
	Failures int
	Delay    time.Duration
	Mode     RetryMode
}

// RetryMode says where a message waits for its next try.
type RetryMode uint8

const (
	// RetryKeep leaves the delivery with the consumer, unsettled.
	RetryKeep RetryMode = iota
	// RetryWithGroup settles the delivery: the message waits at the broker, with
	// its group behind it. The broker also takes back each later delivery of that
	// group to this consumer, up to the receipt. Package jms reports each of
	// those as [Withdrawn], and in no other way.
	RetryWithGroup
	// RetryAlone settles the delivery: the message waits at the broker, and
	// holds up no other.
	RetryAlone
)
