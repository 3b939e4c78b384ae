package policy

import (
	"time"

	"github.com/petrel/petrel/broker/address"
)

// Messaging is all that decides how messages move through a broker.
type Messaging struct {
	Policies []Destination
	// Destinations exist from the start.
	Destinations []address.Address
	// VirtualTopics come beside the standard one, "VirtualTopic.>" with the
	// prefix "Consumer.*.", which NoStandardVirtualTopic turns off.
	VirtualTopics          []VirtualTopic
	NoStandardVirtualTopic bool
	// SelectorCache, if set, has selector-aware virtual topics remember their consumers' selectors.
	SelectorCache *SelectorCache
	Mirrors       []Mirror
	Forwards      []Forward
	Redeliveries  []Redelivery
	Limits        Limits

	// OfflineSubscriptionTimeout deletes a durable subscription that has had no
	// consumer for this long, counted afresh after a restart. Zero keeps it.
	OfflineSubscriptionTimeout time.Duration
	// NoDurableSubscriptions refuses durable subscribers.
	NoDurableSubscriptions bool
	// NoScheduler delivers scheduled messages at once (schedulerSupport="false").
	NoScheduler bool
	// NoAdvisories silences the advisory topics, but for those of temporary
	// destinations, without which Java clients cannot reply.
	NoAdvisories bool
	// AdviseVirtualDemand reports a consumer to the network as one of each virtual topic
	// and composite that feeds it as well (useVirtualDestSubs).
	AdviseVirtualDemand bool
	// NoStatistics makes the ActiveMQ.Statistics destinations ordinary ones.
	NoStatistics bool
	// StampUser sets JMSXUserID to the sender's user name.
	StampUser bool
	// ForcePersistent, if set, overrides each message's delivery mode.
	ForcePersistent *bool
	// Restamp, if set, gives each message the broker's time.
	Restamp *Restamp
}

// SetRules replaces the settings that a running broker can change: policies, start-up
// destinations, virtual destinations and redeliveries. It writes no other field.
func (m *Messaging) SetRules(from Messaging) {
	m.Policies, m.Destinations, m.Redeliveries = from.Policies, from.Destinations, from.Redeliveries
	m.VirtualTopics, m.NoStandardVirtualTopic = from.VirtualTopics, from.NoStandardVirtualTopic
	m.Mirrors, m.Forwards = from.Mirrors, from.Forwards
}

// The client ids of an operator's commands start with these. Such a client's consumers
// create no queue, and what a purge consumes is logged as deleted.
const (
	CommandClientPrefix = "petrel-command-"
	PurgeClientPrefix   = CommandClientPrefix + "purge-"
)

// VirtualTopic copies what is sent to a topic into the queues named after it.
type VirtualTopic struct {
	// Name matches the topics. Default ">".
	Name string
	// A queue named Prefix + topic + Postfix gets a copy. Default prefix: "Consumer.*.".
	Prefix, Postfix string
	// SelectorAware copies a message only if a consumer of the queue selects it, or none is known.
	SelectorAware bool
	// Local copies no message that another broker has forwarded.
	Local bool
}

// SelectorCache is ActiveMQ's virtualSelectorCacheBrokerPlugin. A virtual topic's queue gets
// what any of its consumers has ever selected, over restarts too, until the queue is deleted.
type SelectorCache struct {
	// LatestOnly has a consumer's selector replace the earlier ones (singleSelectorPerDestination).
	LatestOnly bool
}

// Mirror copies what is sent to any queue to a topic named after it, as ActiveMQ's mirroredQueue does.
type Mirror struct {
	// The topic is Prefix + queue + Postfix. ActiveMQ's prefix is "VirtualTopic.Mirror.".
	Prefix, Postfix string
	// Temporary mirrors temporary queues as well.
	Temporary bool
}

// Forward passes what is sent to one destination on to others, as ActiveMQ's
// compositeQueue and compositeTopic do.
type Forward struct {
	From address.Address
	To   []Target
	// KeepCopy delivers to From as well (forwardOnly="false").
	KeepCopy bool
	// KeepUnmatched delivers to From what no target selects (sendWhenNotMatched).
	KeepUnmatched bool
}

// Target is where a Forward sends the messages that match Selector, or all if it is empty.
type Target struct {
	Address  address.Address
	Selector string
}

// Restamp is ActiveMQ's timeStampingBrokerPlugin: the timestamp becomes the
// broker's time and the time to live runs from there.
type Restamp struct {
	// MaxTimeToLive caps a time to live, and DefaultTimeToLive supplies a missing one.
	MaxTimeToLive, DefaultTimeToLive time.Duration
	// FutureOnly leaves a message alone if it would expire earlier.
	FutureOnly bool
	// Forwarded restamps the messages from other brokers too (processNetworkMessages).
	Forwarded bool
}
