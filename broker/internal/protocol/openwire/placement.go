package openwire

import (
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// placementOf converts a producer's placement, and creates the subscription that it names.
func (c *connection) placementOf(info *wire.ProducerInfo) (*core.Placement, error) {
	if info.Placement == nil {
		return nil, nil
	}
	c.places = true
	placement, s := &core.Placement{Due: info.Placement.Due}, info.Placement.Subscription
	if s == nil {
		return placement, nil
	}
	placement.ClientID, placement.Subscription = s.ClientID, s.SubscriptionName
	durable, err := new(Restorer).Durable(s)
	if err != nil {
		return nil, err
	}
	return placement, c.core.AddDurable(durable)
}

// placementFor returns that of a message's producer, if it has one.
func (c *connection) placementFor(m *wire.Message) *core.Placement {
	if !c.places {
		return nil
	}
	if p := c.producer(m.ProducerID); p != nil {
		return p.placement
	}
	return nil
}

// listDurables answers an extended client that has sent an empty list.
func (c *connection) listDurables() error {
	if err := c.core.Permit(core.Read, address.Topic(">")); err != nil {
		return err
	}
	list := new(wire.BrokerSubscriptionInfo)
	for _, s := range c.socket.Core().Subscriptions() {
		list.SubscriptionInfos = append(list.SubscriptionInfos, &wire.ConsumerInfo{
			Destination: fromAddress(s.Destination), ClientID: s.ClientID, SubscriptionName: s.Name, Selector: s.Selector, NoLocal: s.NoLocal,
		})
	}
	c.post(list)
	return nil
}
