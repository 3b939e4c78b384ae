package openwire

import (
	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// advisoryPayload is the command that ActiveMQ would attach to the advisory.
func advisoryPayload(a *core.Advisory) wire.DataStructure {
	switch {
	case a == nil:
	case a.Connection != nil:
		id := wire.ConnectionID(a.Connection.ID)
		if a.Removed {
			return removal(id)
		}
		return &wire.ConnectionInfo{
			ConnectionID: id, ClientID: a.Connection.ClientID, UserName: a.Connection.User, ClientIP: "tcp://" + a.Connection.RemoteAddress,
		}
	case a.Consumer != nil:
		id := wire.ConsumerID(fromProducerID(a.Consumer.ID))
		if a.Removed {
			return removal(id)
		}
		info := consumerInfo(id, a.Consumer)
		info.BrokerPath, info.NetworkSubscription = brokerPath(a.Path), a.Path != nil
		for _, origin := range a.Origins {
			info.NetworkConsumerPath = append(info.NetworkConsumerPath, wire.ConsumerID(fromProducerID(origin)))
		}
		return info
	case a.Unsubscribed != nil:
		return &wire.RemoveSubscriptionInfo{ClientID: a.Unsubscribed.ClientID, SubscriptionName: a.Unsubscribed.Subscription}
	case a.Producer != nil:
		id := fromProducerID(a.Producer.ID)
		if a.Removed {
			return removal(id)
		}
		return &wire.ProducerInfo{ProducerID: id, Destination: fromAddress(a.Producer.Destination)}
	case a.Message != nil:
		m := new(wire.Message)
		fromMessage(m, a.Message)
		return m
	case !a.Destination.IsZero():
		info := &wire.DestinationInfo{ConnectionID: wire.ConnectionID(a.Owner), Destination: fromAddress(a.Destination), BrokerPath: brokerPath(a.Path)}
		if a.Removed {
			info.OperationType = wire.DestinationRemove
		}
		return info
	}
	return nil
}

func removal(id wire.DataStructure) *wire.RemoveInfo {
	return &wire.RemoveInfo{ObjectID: id, LastDeliveredSequenceID: wire.UnknownDelivered}
}

func consumerInfo(id wire.ConsumerID, facts *core.ConsumerFacts) *wire.ConsumerInfo {
	return &wire.ConsumerInfo{
		ConsumerID: id, ClientID: facts.ClientID, Destination: fromAddress(facts.Destination),
		Selector: facts.Selector, SubscriptionName: facts.Subscription,
		PrefetchSize: int32(facts.Prefetch), Priority: int8(facts.Priority), DispatchAsync: true,
		Browser: facts.Browse, NoLocal: facts.NoLocal, Exclusive: facts.Exclusive, Retroactive: facts.Retroactive,
	}
}
