package config

import (
	"cmp"
	"fmt"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

func readPolicies(n *node, m *policy.Messaging) {
	purges := n.duration("schedulePeriodForDestinationPurge", 0) > 0
	policies := n.one("destinationPolicy", "policyMap")
	if policies == nil {
		return
	}
	earlier := map[address.Address]*node{}
	add := func(entry *node, match address.Address) {
		if other := earlier[match]; other != nil {
			other.mark(Unsupported, fmt.Sprintf("the entry on line %d is for the same destinations, and applies alone; merge the two", entry.Line))
		}
		earlier[match] = entry
		rules := readPolicy(entry, purges)
		rules.Match = match
		entry.check(policy.Messaging{Policies: []policy.Destination{rules}})
		m.Policies = append(m.Policies, rules)
	}
	for _, entry := range policies.all("policyEntries", "policyEntry") {
		match, _ := entry.requiredPattern()
		add(entry, match)
	}
	if entry := policies.one("defaultEntry", "policyEntry"); entry != nil {
		entry.pass(NotNeeded, "the default entry is for whatever no other matches", "queue topic")
		add(entry, address.Address{})
	}
}

func readPolicy(n *node, purges bool) policy.Destination {
	rules := policy.Destination{
		Prioritized:            n.flag("prioritizedMessages", false),
		IgnoreConsumerPriority: !n.flag("useConsumerPriority", true),
		AllConsumersExclusive:  n.flag("allConsumersExclusiveByDefault", false),
		RebalanceGroups:        n.flag("rebalanceGroups", false),
		StrictGroups:           n.flag("strictGroups", false),
		NoPrefetchExtension:    !n.flag("usePrefetchExtension", true),
		AlwaysRetroactive:      n.flag("alwaysRetroactive", false),
		FailIfNoSpace:          n.flag("sendFailIfNoSpace", false),
		FailIfNoSpaceAfter:     n.duration("sendFailIfNoSpaceAfterTimeout", 0),
		Prefetch:               readPrefetch(n, "queuePrefetch"),
		BrowserPrefetch:        readPrefetch(n, "queueBrowserPrefetch"),
		DurablePrefetch:        readPrefetch(n, "durableTopicPrefetch"),
		Advise: policy.Advisories{
			Consumed: n.flag("advisoryForConsumed", false), Delivered: n.flag("advisoryForDelivery", false),
			Discarded: n.flag("advisoryForDiscardingMessages", false), Full: n.flag("advisoryWhenFull", false),
			NoConsumers: n.flag("sendAdvisoryIfNoConsumers", false), SlowConsumers: n.flag("advisoryForSlowConsumers", false),
			Dispatched: n.flag("advisoryForDispatched", false), IncludeBody: n.flag("includeBodyForAdvisory", false),
		},
	}
	readNetworkPolicy(n, &rules)
	if rules.Advise.IncludeBody && rules.Advise.Consumed {
		n.about("includeBodyForAdvisory").mark(Different, "a Consumed advisory has no body if its consumer held so much that the body had left memory")
	}
	if prefetch := readPrefetch(n, "topicPrefetch"); prefetch != nil && !n.has("queue") {
		rules.Prefetch = prefetch
	} else if n.has("topic") {
		rules.Prefetch = nil
		n.about("queuePrefetch").mark(NotNeeded, "the entry is for topics")
	} else {
		n.about("topicPrefetch").mark(NotNeeded, "the entry is for queues")
	}
	if period := n.duration("expireMessagesPeriod", -1); period >= 0 {
		rules.ExpiryPeriod = cmp.Or(period, -1)
	}
	// The first spelling is ActiveMQ's own, which it later corrected.
	idle := n.duration("inactiveTimeoutBeforeGC", n.duration("inactiveTimoutBeforeGC", time.Minute))
	if collects := n.flag("gcInactiveDestinations", false); collects && purges {
		rules.RemoveAfterIdle = max(idle, time.Millisecond)
	} else if collects {
		n.about("gcInactiveDestinations").mark(NotNeeded, "as in ActiveMQ, it has no effect without the broker's schedulePeriodForDestinationPurge")
	}
	readMemory(n, &rules)
	if strategy := n.object("deadLetterStrategy"); strategy != nil {
		rules.DeadLetter = readDeadLetters(strategy)
	}
	if recovery := n.object("subscriptionRecoveryPolicy"); recovery != nil {
		rules.History = readHistory(recovery)
	}
	if dispatch := n.object("dispatchPolicy"); dispatch != nil {
		judgeDispatch(dispatch)
	}
	if strategy := n.object("slowConsumerStrategy"); strategy != nil {
		readSlowConsumers(strategy, &rules)
	}
	passPolicyTuning(n)
	return rules
}

func readSlowConsumers(n *node, rules *policy.Destination) {
	if !n.is("abortSlowAckConsumerStrategy", "abortSlowConsumerStrategy") {
		return
	}
	if n.kind == "abortSlowConsumerStrategy" {
		n.dismiss(Unsupported, "a consumer is not closed for having a full prefetch; abortSlowAckConsumerStrategy closes one that stops acknowledging")
		return
	}
	// ActiveMQ calls a consumer slow after the first time, and closes it after the second.
	silent, slow := n.duration("maxTimeSinceLastAck", 30*time.Second), n.duration("maxSlowDuration", 30*time.Second)
	if silent > 0 {
		rules.AbortSilentAfter = silent + slow
	}
	rules.AbortConnection = n.flag("abortConnection", false)
	n.pass(NotNeeded, tunesJava, "name checkPeriod")
	n.passIf(false, Unsupported, "a network link is never closed for being slow", "ignoreNetworkConsumers")
	n.pass(Unsupported, "only the time counts", "maxSlowCount")
	n.passIf(false, Unsupported, "a consumer that holds no message is never closed", "ignoreIdleConsumers")
}

func readPrefetch(n *node, name string) *int {
	if prefetch := n.count(name, -1); prefetch >= 0 {
		return &prefetch
	}
	return nil
}

// readMemory holds producers back only where ActiveMQ does: when a cursor keeps
// a backlog in memory, and that has a limit.
func readMemory(n *node, rules *policy.Destination) {
	rules.MemoryLimit = n.size("memoryLimit", 0)
	holdsBack := n.flag("producerFlowControl", true) && rules.MemoryLimit > 0
	for _, name := range []string{"pendingQueuePolicy", "pendingSubscriberPolicy", "pendingDurableSubscriberPolicy"} {
		switch cursor := n.object(name); {
		case cursor == nil, !cursor.is("vmQueueCursor", "vmCursor", "vmDurableCursor",
			"fileQueueCursor", "fileCursor", "fileDurableSubscriberCursor", "storeCursor", "storeDurableSubscriberCursor"):
		case holdsBack && cursor.kind[:2] == "vm":
			rules.BlockAtMemoryLimit = true
			cursor.dismiss(Applied, "producers wait while the backlog is at memoryLimit")
		default:
			cursor.dismiss(NotNeeded, "a backlog that outgrows memory waits on disk")
		}
	}
	if !rules.BlockAtMemoryLimit {
		n.about("producerFlowControl").mark(NotNeeded, "a backlog that outgrows memory waits on disk, and producers wait only at the limits of systemUsage")
	}
	switch strategy := n.object("pendingMessageLimitStrategy"); {
	case strategy == nil, !strategy.is("constantPendingMessageLimitStrategy", "prefetchRatePendingMessageLimitStrategy"):
	case strategy.kind == "constantPendingMessageLimitStrategy":
		rules.PendingLimit = max(strategy.limit("limit", 0), 0)
	default:
		strategy.dismiss(Unsupported, "a slow subscriber loses nothing; constantPendingMessageLimitStrategy sets a limit")
	}
	if eviction := n.object("messageEvictionStrategy"); eviction != nil && eviction.kind == "oldestMessageEvictionStrategy" {
		eviction.passRest(NotNeeded, tunesJava)
	} else if eviction != nil {
		eviction.dismiss(Unsupported, "a subscriber past its pending limit loses its oldest messages")
	}
}

func readDeadLetters(n *node) (rules policy.DeadLetter) {
	if !n.is("sharedDeadLetterStrategy", "individualDeadLetterStrategy", "discarding") {
		return rules
	}
	rules.DiscardExpired = !n.flag("processExpired", true)
	rules.KeepNonPersistent = n.flag("processNonPersistent", false)
	rules.Expiration = n.duration("expiration", 0)
	rules.MaxCrashes = n.count("maxCrashes", 0)
	n.pass(NotNeeded, "a message moves to its dead-letter queue in one step, and so only once", "enableAudit maxAuditDepth maxProducersToAudit")
	switch n.kind {
	case "discarding":
		rules.Discard = true
	case "sharedDeadLetterStrategy":
		if queue := n.object("deadLetterQueue"); queue != nil {
			rules.Shared = queue.destination()
		}
	default:
		rules.Individual = &policy.IndividualDeadLetters{
			QueueSuffix: n.text("queueSuffix"), TopicSuffix: n.text("topicSuffix"),
			QueuePrefix: readPrefix(n, "queuePrefix", "ActiveMQ.DLQ.Queue."), TopicPrefix: readPrefix(n, "topicPrefix", "ActiveMQ.DLQ.Topic."),
			TopicForQueues: !n.flag("useQueueForQueueMessages", true), TopicForTopics: !n.flag("useQueueForTopicMessages", true),
			PerSubscriber: n.flag("destinationPerDurableSubscriber", false),
		}
	}
	return rules
}

// readPrefix keeps the standard prefix beside a suffix, unless it is set to "", as ActiveMQ does.
func readPrefix(n *node, name, standard string) string {
	if n.has(name) {
		return n.text(name)
	}
	n.take(name)
	return standard
}

func readHistory(n *node) (history policy.History) {
	if n.kind == "retainedMessageSubscriptionRecoveryPolicy" {
		n.pass(NotNeeded, tunesJava, "broker")
		n = cmp.Or(n.object("wrapped"), n.object("constructor-arg"))
		if n == nil {
			return history
		}
	}
	switch n.kind {
	case "lastImageSubscriptionRecoveryPolicy":
		history.Count = 1
	case "fixedCountSubscriptionRecoveryPolicy":
		history.Count = n.count("maximumSize", 100)
	case "fixedSizedSubscriptionRecoveryPolicy":
		history.Bytes = n.size("maximumSize", 100*64<<10)
		n.pass(NotNeeded, "each topic has a history of its own", "useSharedBuffer buffer")
	case "timedSubscriptionRecoveryPolicy":
		history.Age = n.duration("recoverDuration", time.Minute)
	case "queryBasedSubscriptionRecoveryPolicy":
		n.dismiss(Refused, "Petrel cannot run the Java query, so subscribers would miss its messages")
	default:
		n.is("noSubscriptionRecoveryPolicy", "lastImageSubscriptionRecoveryPolicy", "fixedCountSubscriptionRecoveryPolicy",
			"fixedSizedSubscriptionRecoveryPolicy", "timedSubscriptionRecoveryPolicy")
	}
	return history
}

func judgeDispatch(n *node) {
	switch n.kind {
	case "priorityNetworkDispatchPolicy":
		n.dismiss(NotNeeded, "a topic's messages take the shortest way to each subscriber")
	case "priorityDispatchPolicy":
		n.dismiss(Unsupported, "every subscriber of a topic gets each message, whatever its priority")
	case "clientIdFilterDispatchPolicy":
		n.dismiss(Refused, "every subscriber would get the messages that are meant for one")
	default:
		if n.is("strictOrderDispatchPolicy", "roundRobinDispatchPolicy", "simpleDispatchPolicy") {
			n.dismiss(NotNeeded, "all subscribers of a topic see one order, and a queue's consumers take turns")
		}
	}
}

func passPolicyTuning(n *node) {
	n.pass(NotNeeded, "selectors, browsers and expiry see a whole backlog", "maxPageSize maxBrowsePageSize maxExpirePageSize")
	n.pass(NotNeeded, "resent messages are always recognised", "enableAudit maxAuditDepth maxProducersToAudit maxQueueAuditDepth sendDuplicateFromStoreToDLQ")
	n.pass(NotNeeded, tunesJava, `blockedProducerWarningInterval cursorMemoryHighWaterMark doOptimzeMessageStorage lazyDispatch
		messageGroupMapFactory messageGroupMapFactoryType minimumMessageSize optimizeMessageStoreInFlightLimit optimizedDispatch
		reduceMemoryFootprint useCache useTopicSubscriptionInflightStats advancedNetworkStatisticsEnabled advancedMessageStatisticsEnabled`)
	n.pass(Unsupported, "delivery starts with the first consumer", "consumersBeforeDispatchStarts timeBeforeDispatchStarts")
	n.pass(Unsupported, "the limits are for the whole broker", "maxDestinations storeUsageHighWaterMark")
	n.pass(Refused, javaGuard, "messageInterceptorStrategy")
	n.passIf(true, Unsupported, "a queue's consumers take turns; an exclusive consumer keeps the order", "strictOrderDispatch")
	n.passIf(true, Unsupported, "that advisory is not sent", "advisoryForFastProducers")
	n.pass(NotNeeded, "after a restart, a message that may have been delivered is always marked as redelivered", "persistJMSRedelivered")
}
