package console

import (
	"cmp"
	"slices"
	"sync"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

// inventory is the broker as one request of a monitoring tool sees it. Each list is
// fetched when it is first needed, so reading one queue costs the same on any broker.
type inventory struct {
	*request
	stats func() broker.Stats
	// all has every destination and connection, for the totals. The other lists have what the user may see.
	allDestinations func() []broker.DestinationStats
	allConnections  func() []broker.ConnectionStats
	destinations    func() []broker.DestinationStats
	subscribers     func() []subscriber
}

// subscriber is what ActiveMQ calls a subscription: a consumer, or a durable subscription with or without one.
type subscriber struct {
	broker.ConsumerStats
	connection string
	active     bool
	enqueued   uint64
}

func newInventory(r *request) *inventory {
	v := &inventory{request: r}
	if r.admin == nil {
		return v
	}
	v.stats = sync.OnceValue(r.admin.Stats)
	v.allDestinations = sync.OnceValue(r.admin.Destinations)
	v.allConnections = sync.OnceValue(r.admin.Connections)
	v.destinations = sync.OnceValue(func() []broker.DestinationStats {
		return slices.DeleteFunc(slices.Clone(v.allDestinations()), func(d broker.DestinationStats) bool { return !r.sees(d.Address) })
	})
	v.subscribers = sync.OnceValue(v.listSubscribers)
	return v
}

func (v *inventory) listSubscribers() (list []subscriber) {
	attached := map[Source]subscriber{}
	for _, conn := range v.visibleConnections() {
		for _, c := range conn.Consumers {
			s := subscriber{c, conn.ID, true, c.Delivered + uint64(c.Waiting)}
			if c.Subscription != "" {
				attached[Source{ClientID: c.ClientID, Subscription: c.Subscription}] = s
			} else if v.sees(c.Destination) {
				list = append(list, s)
			}
		}
	}
	for _, durable := range v.admin.Subscriptions() {
		if !v.sees(durable.Destination) {
			continue
		}
		s := attached[Source{ClientID: durable.ClientID, Subscription: durable.Name}]
		s.ClientID, s.Subscription, s.Destination = durable.ClientID, durable.Name, durable.Destination
		s.Selector, s.NoLocal, s.active = durable.Selector, durable.NoLocal, durable.Active
		s.Waiting, s.InFlight = durable.Messages-durable.InFlight, int(durable.InFlight)
		s.enqueued, s.Delivered, s.Settled = durable.Enqueued, durable.Dispatched, dequeued(durable.Counts)
		list = append(list, s)
	}
	return list
}

// dequeued counts as ActiveMQ does, where a message that is dead-lettered has been dequeued.
func dequeued(n broker.Counts) uint64 { return n.Dequeued + n.DeadLettered }

func readsFrom(subscribed, a address.Address) bool {
	return slices.ContainsFunc(subscribed.Parts(), func(part address.Address) bool { return part.Matches(a) })
}

// connectionID has ActiveMQ's word for a subscription with no consumer.
func (s subscriber) connectionID() string { return cmp.Or(s.connection, "NOTSET") }
