package network

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// A link has one durable subscription for each topic, however many subscribers the other broker has.
// They are stored beside it, so that it goes with the last of them and no earlier, over restarts too.

const (
	subscriberSpace = "network-durable"

	durablePrefix = wellknown.LinkSubscriptionPrefix
	// durableSyncVersion is the first of OpenWire that can list durable subscriptions.
	durableSyncVersion = 12
)

// The kinds of subscriber that are no client's. Their Name is the destination.
const (
	staticKind    = "static"
	forcedKind    = "forced"
	temporaryKind = "temporary"
)

// subscriber is a member that does not end with a consumer.
type subscriber struct {
	Kind     string `json:"kind,omitempty"`
	ClientID string `json:"clientId,omitempty"`
	Name     string `json:"name"`
}

// subscriberRecord is the stored form.
type subscriberRecord struct {
	Version int `json:"version"`
	// Link is the client id that owns the subscription.
	Link string `json:"link"`
	// Connector is the name of this broker's connector, if the link is not the other broker's.
	Connector string          `json:"connector,omitempty"`
	Topic     address.Address `json:"topic"`
	Path      []wire.BrokerID `json:"path"`
	subscriber
}

func (m member) isStored() bool { return m.subscriber != subscriber{} }

// forcedMember stands for the consumers of a topic in ForceDurable, while the link is down too.
func forcedMember(topic address.Address) member {
	return member{subscriber: subscriber{Kind: forcedKind, Name: topic.String()}}
}

func (l *link) isForcedDurable(a address.Address) bool {
	return a.Kind == address.KindTopic && !isAdvisory(a) && covers(l.settings.ForceDurable, a)
}

func (n *Network) durableName(topic address.Address) string {
	return durablePrefix + n.term.Core.Name() + "_" + topic.Name
}

func (l *link) storeSubscriber(who subscriber, s *subscription, present bool) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", l.clientID, s.destination, who))
	value := store.Value{Space: subscriberSpace, Name: fmt.Sprintf("%x", sum)}
	if present {
		record := subscriberRecord{Version: storedVersion, Link: l.clientID, Topic: s.destination, Path: s.path, subscriber: who}
		if l.dialed {
			record.Connector = l.settings.Name
		}
		value.Data, _ = json.Marshal(record) // plain fields cannot fail
	}
	if err := l.session.SetValues(value); err != nil {
		l.socket.Close(fmt.Errorf("store a subscriber of %s: %w", s.destination, err))
	}
}

func (n *Network) readSubscribers(wanted func(subscriberRecord) bool) (records []subscriberRecord, err error) {
	err = n.term.Core.Values(subscriberSpace, func(_ string, data []byte) error {
		var record subscriberRecord
		if json.Unmarshal(data, &record) != nil || record.Version != storedVersion || len(record.Path) == 0 {
			return fmt.Errorf("a link's stored subscriber is not of format version %d", storedVersion)
		}
		if wanted(record) {
			records = append(records, record)
		}
		return nil
	})
	return records, err
}

// dropAbandoned deletes the subscriptions of connectors that have been removed, which would otherwise fill
// the store. One that holds messages is left to the operator, since they were promised to a subscriber.
func (n *Network) dropAbandoned(connectors []*Connector) error {
	records, err := n.readSubscribers(func(record subscriberRecord) bool {
		return record.Connector != "" && !slices.ContainsFunc(connectors, func(c *Connector) bool { return c.settings.Name == record.Connector })
	})
	if err != nil || len(records) == 0 {
		return err
	}
	abandoned := map[subscriber]bool{}
	for _, record := range records {
		abandoned[subscriber{ClientID: record.Link, Name: n.durableName(record.Topic)}] = true
	}
	for _, s := range n.term.Core.Subscriptions() {
		if !abandoned[subscriber{ClientID: s.ClientID, Name: s.Name}] {
			continue
		}
		log := n.log.With("clientId", s.ClientID, "subscription", s.Name)
		if s.Messages > 0 {
			log.Warn("a removed network connector's subscription has messages, and goes on filling; restore the connector, or delete the subscription", "messages", s.Messages)
			continue
		}
		if err := n.term.Core.Unsubscribe(s.ClientID, s.Name); err != nil {
			return err
		}
		log.Info("a removed network connector's subscription is deleted")
	}
	return nil
}

// resumeDurables sends what was kept while the link was down, and drops what the settings no longer ask for.
func (l *link) resumeDurables(stored []subscriberRecord) {
	var outdated []member
	for _, record := range stored {
		who, topic := member{subscriber: record.subscriber}, record.Topic
		record.Path[len(record.Path)-1] = l.peer.BrokerID // ActiveMQ has a new id after a restart
		l.enrol(who, l.subscription(subscriptionKey{destination: topic, durable: true}, record.Path, nil))
		l.unheard[who] = struct{}{}
		_, exists := l.session.DurableSubscription(l.network.durableName(topic))
		if !exists || !l.settings.permits(topic) || who.Kind != "" && !l.isForcedDurable(topic) || who.Kind == staticKind && !covers(l.settings.Static, topic) {
			outdated = append(outdated, who)
		}
	}
	for _, who := range outdated {
		l.leave(who)
	}
	if !l.settings.DynamicOnly {
		for _, s := range l.subscriptions {
			s.open()
		}
	}
}

func (l *link) unsubscribe(topic address.Address) {
	err := l.session.Unsubscribe(l.network.durableName(topic))
	if err != nil && !errors.Is(err, core.ErrNoSubscription) {
		l.state.trouble(fmt.Errorf("the link's subscription to %s cannot be deleted: %w", topic, err))
	}
}

// listDurables tells the other broker of the durable subscriptions that it could have heard of by advisories.
func (l *link) listDurables() *wire.BrokerSubscriptionInfo {
	list := &wire.BrokerSubscriptionInfo{BrokerID: l.network.id, BrokerName: l.socket.Core().Name(), SubscriptionInfos: []*wire.ConsumerInfo{}}
	for i, s := range l.socket.Core().Subscriptions() {
		if strings.HasPrefix(s.Name, durablePrefix) && strings.Contains(s.ClientID, "_"+l.peer.BrokerName+"_inbound_") {
			continue // it is for that very broker
		}
		for _, topic := range s.Destination.Parts() {
			if l.settings.permits(topic) && l.session.Permit(core.Read, address.Topic(consumerAdvisories+advisorySubject(topic))) == nil {
				list.SubscriptionInfos = append(list.SubscriptionInfos, &wire.ConsumerInfo{
					ConsumerID:  wire.ConsumerID{ConnectionID: l.connection, SessionID: -1, Value: int64(i)},
					Destination: openwire.Destination(topic), ClientID: s.ClientID, SubscriptionName: s.Name, Selector: s.Selector,
				})
			}
		}
	}
	return list
}

func (l *link) syncDurables(list []*wire.ConsumerInfo) {
	l.network.routing.Lock()
	defer l.network.routing.Unlock()
	if l.active {
		l.applyList(list)
	} else {
		l.listed = &list
	}
}

// applyList adds the subscribers that came while the link was down, and drops those that went.
func (l *link) applyList(list []*wire.ConsumerInfo) {
	if l.settings.DynamicOnly {
		return
	}
	// A list does not say whom another link's subscription stands for, so that only keeps what is there.
	names := map[string]bool{}
	for _, info := range list {
		if info == nil || info.SubscriptionName == "" {
			continue
		}
		names[info.SubscriptionName] = true
		if !strings.HasPrefix(info.SubscriptionName, durablePrefix) {
			l.addConsumer(info)
		}
	}
	for who := range l.unheard {
		// ActiveMQ lists only the topics that the connector names, and may advise of a subscriber without its client id.
		listable := l.format.Extended || covers(l.settings.Included, l.members[who][0].destination)
		uncertain := names[who.Name] && (who.ClientID == "" || strings.HasPrefix(who.Name, durablePrefix))
		if who.Kind == "" && listable && !uncertain {
			l.leave(who)
		}
	}
}
