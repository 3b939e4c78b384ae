package openwire

// Only brokers in a network send the types in this file.

// SubscriptionInfo describes a durable subscription.
type SubscriptionInfo struct {
	ClientID              string
	Destination           Destination
	Selector              string
	SubscriptionName      string
	SubscribedDestination Destination
	NoLocal               bool
}

// Code implements [DataStructure].
func (*SubscriptionInfo) Code() Code { return CodeSubscriptionInfo }

func (s *SubscriptionInfo) fields(c *codec) {
	c.string(&s.ClientID)
	c.cachedDestination(&s.Destination)
	c.string(&s.Selector)
	c.string(&s.SubscriptionName)
	if c.version >= 3 {
		c.destination(&s.SubscribedDestination)
	}
	if c.version >= 11 {
		c.bool(&s.NoLocal)
	}
}

// MessageDispatchNotification tells another broker of a dispatch.
type MessageDispatchNotification struct {
	Header
	ConsumerID         ConsumerID
	Destination        Destination
	DeliverySequenceID int64
	MessageID          MessageID
}

// Code implements [DataStructure].
func (*MessageDispatchNotification) Code() Code { return CodeMessageDispatchNotification }

func (m *MessageDispatchNotification) fields(c *codec) {
	m.Header.fields(c)
	c.cachedConsumerID(&m.ConsumerID)
	c.cachedDestination(&m.Destination)
	c.long(&m.DeliverySequenceID)
	c.messageID(&m.MessageID)
}

// BrokerSubscriptionInfo lists a broker's durable subscriptions.
type BrokerSubscriptionInfo struct {
	Header
	BrokerID          BrokerID
	BrokerName        string
	SubscriptionInfos []*ConsumerInfo
}

// Code implements [DataStructure].
func (*BrokerSubscriptionInfo) Code() Code { return CodeBrokerSubscriptionInfo }

func (b *BrokerSubscriptionInfo) fields(c *codec) {
	b.Header.fields(c)
	c.brokerID(&b.BrokerID)
	c.string(&b.BrokerName)
	array(c, &b.SubscriptionInfos)
}

// NetworkBridgeFilter limits how far messages and consumers travel.
type NetworkBridgeFilter struct {
	NetworkBrokerID BrokerID
	MessageTTL      int32
	ConsumerTTL     int32
}

// Code implements [DataStructure].
func (*NetworkBridgeFilter) Code() Code { return CodeNetworkBridgeFilter }

func (n *NetworkBridgeFilter) fields(c *codec) {
	if c.version < 10 {
		c.int32(&n.MessageTTL)
		c.cachedBrokerID(&n.NetworkBrokerID)
		return
	}
	c.cachedBrokerID(&n.NetworkBrokerID)
	c.int32(&n.MessageTTL)
	c.int32(&n.ConsumerTTL)
}
