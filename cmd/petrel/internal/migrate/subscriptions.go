package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

var errClientConnected = obstacle{errors.New("its client is connected; stop it, and migrate again")}

func (m *migration) moveSubscriptions(ctx context.Context, found survey) error {
	all, err := durableSubscriptions(ctx, m.From)
	if err != nil && (found.hasTopics || ctx.Err() != nil) { // without a topic, no subscription has a backlog
		m.leave(subscriptionKind, "any", unlisted(err).Error())
		return ctx.Err()
	}
	slices.SortFunc(all, func(a, b *wire.ConsumerInfo) int {
		return cmp.Or(cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(a.SubscriptionName, b.SubscriptionName))
	})
	for _, s := range all {
		name := s.ClientID + ":" + s.SubscriptionName
		var err error
		switch {
		case m.DryRun && isOfLink(s):
		case !m.target.isPetrel && !isOfLink(s):
			err = errNotPetrel
		case !m.DryRun:
			err = m.moveSubscription(ctx, name, s)
		case slices.Contains(found.clientIDs, s.ClientID):
			err = errClientConnected
		default:
			m.count(subscriptionKind, name, 0)
		}
		if err := m.leaveIfBlocked(subscriptionKind, name, err); err != nil {
			return err
		}
	}
	return nil
}

// isOfLink is true of a subscription that nobody would read at the target: a link that needs one makes it.
func isOfLink(s *wire.ConsumerInfo) bool {
	return strings.HasPrefix(s.SubscriptionName, wellknown.LinkSubscriptionPrefix)
}

// moveSubscription drains a subscription in its client's name. The subscription itself stays, as an emptied queue does.
func (m *migration) moveSubscription(ctx context.Context, name string, s *wire.ConsumerInfo) error {
	client, err := connect(ctx, m.From, s.ClientID)
	if isClientIDInUse(err) {
		return errClientConnected
	} else if err != nil {
		return err
	}
	defer client.close()
	b := &backlog{
		kind: subscriptionKind, name: name, link: client,
		// With any other topic, selector or no-local, the source would delete the backlog.
		consumer: wire.ConsumerInfo{Destination: s.Destination, ClientID: s.ClientID, SubscriptionName: s.SubscriptionName, Selector: s.Selector, NoLocal: s.NoLocal},
		placement: wire.Placement{Subscription: &wire.SubscriptionInfo{
			Destination: s.Destination, ClientID: s.ClientID, SubscriptionName: s.SubscriptionName, Selector: s.Selector, NoLocal: s.NoLocal,
		}},
	}
	b.peek = func() (*wire.Message, error) { return client.pull(b.consumer) }
	if isOfLink(s) {
		if first, err := b.peek(); first == nil || err != nil {
			return err
		}
		return obstacle{errors.New("it is a network link's, and has a backlog; let the link forward that")}
	}
	creator := &wire.ProducerInfo{ProducerID: m.target.newProducerID(), Placement: &b.placement}
	if err := m.target.call(creator, &wire.RemoveInfo{ObjectID: creator.ProducerID}); err != nil {
		return fmt.Errorf("at the target: %w", err)
	}
	m.count(subscriptionKind, name, 0)
	return m.drain(b)
}

// durableSubscriptions asks ActiveMQ as one broker of a network asks another, since
// nothing else in its protocol tells of a subscriber that is offline.
func durableSubscriptions(ctx context.Context, source Broker) ([]*wire.ConsumerInfo, error) {
	l, err := connect(ctx, source, "")
	if err != nil {
		return nil, err
	}
	defer l.close()
	var question wire.Command = &wire.BrokerInfo{
		BrokerID: wire.BrokerID(l.id), BrokerName: ownClientID, NetworkConnection: true,
		NetworkProperties: "syncDurableSubs=true\ndynamicallyIncludedDestinations=[topic://>]",
	}
	if l.isPetrel {
		question = new(wire.BrokerSubscriptionInfo)
	}
	if err := l.call(question); err != nil {
		return nil, err
	}
	select {
	case list := <-l.durables:
		return list.SubscriptionInfos, nil
	case <-time.After(quiet): // the list precedes the answer
		return nil, errors.New("it needs ActiveMQ 5.14 or later")
	}
}
