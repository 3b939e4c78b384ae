package policy

import "github.com/petrel/petrel/broker/address"

// NetworkConnector forwards messages to other brokers, Petrel or ActiveMQ, that have
// consumers for them. The names in brackets are those of ActiveMQ's networkConnector.
type NetworkConnector struct {
	// Name tells two connectors apart, and is part of the names of their durable subscriptions. Default "NC".
	Name string
	// URI is static:(tcp://a:61616,tcp://b:61616) for a link to each address,
	// or masterslave:(…) for one link to the first that answers.
	URI string
	// User and Password log in on both brokers, and the link may do only what that user may.
	// RemoteUser and RemotePassword, if set, replace them on the other broker.
	User, Password, RemoteUser, RemotePassword string
	// Duplex has the other broker forward to this one too, over the same socket and with these settings.
	Duplex bool

	// Included limits the destinations that are forwarded on demand (dynamicallyIncludedDestinations).
	// Static ones are forwarded with or without consumers, and Excluded ones never. All may be wildcards.
	Included, Static, Excluded []address.Address
	// ForceDurable is the topics that are kept for the other broker while the link is down,
	// although none of its subscribers is durable.
	ForceDurable []address.Address
	// StaticOnly ignores the other broker's consumers (staticBridge).
	StaticOnly bool
	// NoTemporary forwards no replies to temporary destinations (bridgeTempDestinations="false").
	NoTemporary bool
	// VirtualDemand also forwards a virtual topic or a composite to a broker that has consumers
	// of its queues, if that broker has Messaging.AdviseVirtualDemand (useVirtualDestSubs).
	VirtualDemand bool
	// AdvisoryTopics replaces the topics that tell of the other broker's consumers (destinationFilter).
	AdvisoryTopics string

	// MessageTTL is how many links a message may cross, and ConsumerTTL how many the news
	// of a consumer may. Default 1; -1 is any number.
	MessageTTL, ConsumerTTL int
	// Prefetch is how many messages of one destination may be unconfirmed. Default 1,000.
	Prefetch int

	// NoConduit gives each remote consumer a share of its own and applies its selector (conduitSubscriptions="false").
	NoConduit bool
	// ConduitNetworkQueues gives one share to all consumers of a queue that are further away, too.
	ConduitNetworkQueues bool
	// Priority is that of a remote consumer one link away, and falls with the distance. Default -5, below local ones.
	Priority *int
	// KeepPriority uses the remote consumer's own instead (decreaseNetworkConsumerPriority="false").
	KeepPriority bool
	// ShortestQueueRoute uses only the shortest of several ways to a queue's consumer (suppressDuplicateQueueSubscriptions).
	// EveryTopicRoute uses all the ways to a topic's (suppressDuplicateTopicSubscriptions="false").
	ShortestQueueRoute, EveryTopicRoute bool

	// DynamicOnly leaves a durable subscription's backlog until its subscriber is online.
	DynamicOnly bool
	// SyncDurable asks at each connect for the other broker's durable subscriptions, offline ones too (syncDurableSubs).
	SyncDurable bool
}
