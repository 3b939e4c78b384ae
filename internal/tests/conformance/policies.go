package conformance

import (
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

// PetrelPolicies make Petrel's broker a [Target] that is Configured.
func PetrelPolicies() []policy.Destination {
	return []policy.Destination{
		{Match: address.Queue(PriorityQueues), Prioritized: true},
		{Match: address.Queue(SmallQueues), MemoryLimit: 64 << 10, BlockAtMemoryLimit: true},
		{Match: address.Topic(RetainingTopics), History: policy.History{Count: 1}},
	}
}

// ActiveMQElements, inside its <broker>, make ActiveMQ a [Target] that is Configured.
const ActiveMQElements = `
<destinationPolicy><policyMap><policyEntries>
  <policyEntry queue="` + PriorityQueues + `" prioritizedMessages="true"/>
  <policyEntry queue="` + SmallQueues + `" memoryLimit="64kb">
    <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
  </policyEntry>
  <policyEntry topic="` + RetainingTopics + `">
    <subscriptionRecoveryPolicy><lastImageSubscriptionRecoveryPolicy/></subscriptionRecoveryPolicy>
    <pendingMessageLimitStrategy><constantPendingMessageLimitStrategy limit="1000"/></pendingMessageLimitStrategy>
  </policyEntry>
</policyEntries></policyMap></destinationPolicy>
<plugins><statisticsBrokerPlugin/></plugins>`
