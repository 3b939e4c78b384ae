// Package policy holds the settings that say how the broker treats
// destinations and messages. Every zero value is a safe default.
package policy

import (
	"time"

	"github.com/petrel/petrel/broker/address"
)

// Destination is the policy for the destinations that Match, as ActiveMQ's
// policyEntry is. The narrowest match applies alone, and the last of equals.
type Destination struct {
	// Match is a name, a wildcard or a composite. The zero Address matches
	// whatever no other policy does.
	Match address.Address

	// Prioritized delivers messages of higher JMSPriority first.
	Prioritized bool
	// IgnoreConsumerPriority shares work among consumers whatever their priority.
	IgnoreConsumerPriority bool
	// AllConsumersExclusive treats each consumer of a queue as exclusive.
	AllConsumersExclusive bool
	// RebalanceGroups frees the message groups that have nothing in flight whenever
	// a consumer joins a queue, so that it gets its share of them.
	RebalanceGroups bool
	// StrictGroups has a queue deliver a group's messages one at a time. If one becomes
	// a dead letter, the rest wait until that is retried and handled, or is removed.
	StrictGroups bool
	// ReplayWhenNoConsumers lets a queue's messages go back to a broker that they came from, once
	// the queue has had consumers only on other brokers for ReplayDelay.
	ReplayWhenNoConsumers bool
	ReplayDelay           time.Duration

	// Prefetch, BrowserPrefetch and DurablePrefetch replace the prefetch of a
	// consumer that left its client's default. Nil keeps it.
	Prefetch, BrowserPrefetch, DurablePrefetch *int
	// NoPrefetchExtension counts messages against the prefetch until they are
	// acknowledged, even once the client has reported them as delivered.
	NoPrefetchExtension bool

	// MemoryLimit caps the bytes of waiting messages that a queue or a
	// subscription keeps in memory; the rest waits on disk. Default and maximum: 16 MiB.
	MemoryLimit int64
	// BlockAtMemoryLimit holds producers back while a queue or subscription has
	// MemoryLimit bytes in all, as ActiveMQ's vmCursor does.
	BlockAtMemoryLimit bool
	// FailIfNoSpace and FailIfNoSpaceAfter are as in Limits, for these destinations alone.
	FailIfNoSpace      bool
	FailIfNoSpaceAfter time.Duration
	// AbortSilentAfter closes a consumer that holds messages and acknowledges
	// none for this long, and AbortConnection its whole connection.
	AbortSilentAfter time.Duration
	AbortConnection  bool
	// PendingLimit makes a non-durable subscriber that is this many messages
	// behind its prefetch lose the oldest. Zero loses none.
	PendingLimit int

	// ExpiryPeriod is the least time between two searches for expired messages.
	// The default is a second. A negative
	// period leaves expiry to the moment of delivery.
	ExpiryPeriod time.Duration
	// RemoveAfterIdle removes a destination that has had no message, producer
	// or consumer for this long. Zero keeps it.
	RemoveAfterIdle time.Duration

	// AlwaysRetroactive treats each new subscriber of a topic as retroactive.
	AlwaysRetroactive bool
	// History is what a topic keeps for retroactive consumers.
	History    History
	DeadLetter DeadLetter
	Advise     Advisories
}

// History bounds a topic's recent messages, which are kept in memory. With no
// bound set, a retroactive consumer gets only the retained message.
type History struct {
	Count int
	// Bytes is at most 16 MiB, which is also its default.
	Bytes int64
	Age   time.Duration
}

// Advisories turns on the advisory topics that are off by default.
type Advisories struct {
	// Delivered reports a message that arrives at the destination, and Dispatched one that goes to a consumer.
	Consumed, Delivered, Dispatched, Discarded, Full, NoConsumers, SlowConsumers bool
	// IncludeBody leaves the body in the message that an advisory reports.
	IncludeBody bool
}

// For returns the policy that applies to a destination.
func For(policies []Destination, a address.Address) Destination {
	var chosen Destination
	var pattern address.Address
	for _, p := range policies {
		if p.Match.IsZero() && pattern.IsZero() {
			chosen = p
		}
		for _, part := range p.Match.Parts() {
			if part.Matches(a) && (pattern.IsZero() || !pattern.Narrower(part)) {
				chosen, pattern = p, part
			}
		}
	}
	return chosen
}
