package network

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// mendPause is the wait before a refused message or subscription is tried again.
	mendPause = time.Second
	// maxMembers bounds the consumers and subscribers that one link keeps track of.
	maxMembers = 200_000
)

// demand is what the other broker wants. Network.routing guards it.
type demand struct {
	subscriptions map[subscriptionKey]*subscription
	members       map[member][]*subscription
	// failed is the subscriptions that the core has refused or closed.
	failed map[*subscription]struct{}
	// unheard is the stored subscribers that the other broker has not named on this socket.
	unheard map[member]struct{}
	// listed is a list of durable subscriptions that came before the link was up.
	listed *[]*wire.ConsumerInfo
	active bool

	mending atomic.Bool
}

func newDemand() demand {
	return demand{
		subscriptions: map[subscriptionKey]*subscription{}, members: map[member][]*subscription{},
		failed: map[*subscription]struct{}{}, unheard: map[member]struct{}{},
	}
}

// member is one reason to forward a destination: a consumer, or a subscriber.
type member struct {
	consumer wire.ConsumerID
	subscriber
}

// subscriptionKey is what the members of a subscription have in common.
type subscriptionKey struct {
	destination address.Address
	// route is the path as text.
	route string
	// only and selector are set for a consumer that shares with no other.
	only     wire.ConsumerID
	selector string
	// static is for a destination that is forwarded whoever wants it.
	static, durable, exclusive bool
}

// subscription is this broker's stand-in for some consumers of others.
type subscription struct {
	subscriptionKey
	link *link
	// path is the brokers that lead to the consumers: theirs first, and the link's peer last.
	path     []wire.BrokerID
	origins  []message.ConsumerID
	priority int

	members, consumers int
	// feed is nil while the subscription is closed.
	feed *feed
	// neighbours is the brokers that are known to have a link of their own to these consumers. The writer reads it.
	neighbours atomic.Pointer[[]wire.BrokerID]
}

// routeKey is the same for the subscriptions that are different ways to one broker's consumers.
type routeKey struct {
	home        wire.BrokerID
	destination address.Address
	selector    string
}

// startDemand subscribes to all that does not wait for a consumer.
func (l *link) startDemand() error {
	if err := l.recallPeer(); err != nil {
		return err
	}
	stored, err := l.network.readSubscribers(func(record subscriberRecord) bool { return record.Link == l.clientID })
	if err != nil {
		return err
	}
	n := l.network
	n.routing.Lock()
	defer n.routing.Unlock()
	n.links[l], l.active = struct{}{}, true
	l.resumeDurables(stored)
	for _, a := range l.settings.Static {
		if l.settings.permits(a) {
			key := subscriptionKey{destination: a, static: true}
			if l.isForcedDurable(a) {
				key = subscriptionKey{destination: a, durable: true}
			}
			l.join(member{subscriber: subscriber{Kind: staticKind, Name: a.String()}}, l.subscription(key, nil, nil))
		}
	}
	if l.listed != nil {
		l.applyList(*l.listed)
		l.listed = nil
	}
	return nil
}

// dropDemand forgets a link that has ended. Its consumers end with its connection.
func (l *link) dropDemand() {
	n := l.network
	n.routing.Lock()
	defer n.routing.Unlock()
	delete(n.links, l)
	l.active = false
	for _, s := range l.subscriptions {
		l.forget(s)
	}
}

// advised acts on an advisory from the other broker.
func (l *link) advised(m *wire.Message) error {
	if m == nil || !l.forwards {
		return nil
	}
	l.post(&wire.MessageAck{
		ConsumerID: wire.ConsumerID(l.producerID()), Destination: m.Destination,
		AckType: wire.AckStandard, LastMessageID: m.MessageID, MessageCount: 1,
	})
	l.network.routing.Lock()
	defer l.network.routing.Unlock()
	switch news := m.DataStructure.(type) {
	case *wire.ConsumerInfo:
		l.addConsumer(news)
	case *wire.RemoveInfo:
		if id, ok := news.ObjectID.(wire.ConsumerID); ok {
			l.leave(member{consumer: id})
		}
	case *wire.RemoveSubscriptionInfo:
		l.leave(member{subscriber: subscriber{ClientID: news.ClientID, Name: news.SubscriptionName}})
	case *wire.DestinationInfo:
		l.followTemporary(news)
	}
	if len(l.members) > maxMembers {
		return fmt.Errorf("%w: a link may stand for %d consumers", core.ErrLimit, maxMembers)
	}
	return nil
}

// pathTo returns the way to something that the other broker has told of, or nil if it is this broker's or too far.
func (l *link) pathTo(told []wire.BrokerID) []wire.BrokerID {
	if slices.Contains(told, l.network.id) || !within(l.settings.ConsumerTTL, len(told)+1) {
		return nil
	}
	return append(slices.Clip(told), l.peer.BrokerID)
}

func (l *link) addConsumer(info *wire.ConsumerInfo) {
	path, s := l.pathTo(info.BrokerPath), l.settings
	if path == nil || info.Browser {
		return
	}
	for _, a := range openwire.Address(info.Destination).Parts() {
		if a.Name == "" || a.IsTemporary() || isAdvisory(a) || !s.permits(a) {
			continue
		}
		who, key := member{consumer: info.ConsumerID}, subscriptionKey{destination: a, durable: true}
		switch {
		case info.SubscriptionName != "" && !a.IsQueue():
			who = member{subscriber: subscriber{ClientID: info.ClientID, Name: info.SubscriptionName}}
		case l.isForcedDurable(a):
			l.join(forcedMember(a), l.subscription(key, path, info))
		default:
			key = subscriptionKey{destination: a, route: fmt.Sprintf("%q", path), exclusive: info.Exclusive}
			if s.NoConduit || a.IsQueue() && len(path) > 1 && !s.ConduitNetworkQueues {
				key.only = info.ConsumerID
			}
			if s.NoConduit {
				key.selector = info.Selector
			}
		}
		l.join(who, l.subscription(key, path, info))
	}
}

// followTemporary keeps a stand-in for each of the other broker's temporary destinations, and forwards what it is sent.
func (l *link) followTemporary(info *wire.DestinationInfo) {
	a, path := openwire.Address(info.Destination), l.pathTo(info.BrokerPath)
	who := member{subscriber: subscriber{Kind: temporaryKind, Name: a.String()}}
	switch {
	case path == nil || !a.IsTemporary() || l.settings.NoTemporary:
	case info.OperationType == wire.DestinationAdd:
		err := l.session.CreateRemoteTemporary(a, pathText(path))
		if err == nil {
			l.join(who, l.subscription(subscriptionKey{destination: a, static: true}, path, nil))
		} else if !errors.Is(err, core.ErrInUse) { // another link has it
			l.state.trouble(fmt.Errorf("replies to %s cannot be forwarded: %w", a, err))
		}
	case l.members[who] != nil:
		l.leave(who)
		_ = l.session.RemoveDestination(a) // at worst it goes with the link
	}
}

// subscription returns the one with a key, and makes it if there is none. The consumer may be nil.
func (l *link) subscription(key subscriptionKey, path []wire.BrokerID, consumer *wire.ConsumerInfo) *subscription {
	if s := l.subscriptions[key]; s != nil {
		return s
	}
	if path == nil {
		path = []wire.BrokerID{l.peer.BrokerID}
	}
	s := &subscription{subscriptionKey: key, link: l, path: path}
	if consumer != nil {
		s.priority = int(consumer.Priority)
		for _, id := range append(slices.Clip(consumer.NetworkConsumerPath), consumer.ConsumerID) {
			s.origins = append(s.origins, openwire.ConsumerID(id))
		}
	}
	if !l.settings.KeepPriority {
		s.priority = *l.settings.Priority
		if len(path) > 1 {
			s.priority = max(s.priority-len(path)-1, math.MinInt8)
		}
	}
	l.subscriptions[key] = s
	l.state.subscriptions.Add(1)
	if route, competes := s.routeKey(); competes {
		l.network.routes[route] = append(l.network.routes[route], s)
	}
	return s
}

// join makes a member one of a subscription's, and opens that.
func (l *link) join(who member, s *subscription) {
	delete(l.unheard, who)
	if l.enrol(who, s) && s.durable && who.isStored() {
		l.storeSubscriber(who.subscriber, s, true)
	}
	if route, competes := s.routeKey(); competes {
		l.network.chooseRoute(route)
	} else {
		s.open()
	}
}

// enrol reports whether the member is new to the subscription.
func (l *link) enrol(who member, s *subscription) bool {
	if slices.Contains(l.members[who], s) {
		return false
	}
	l.members[who] = append(l.members[who], s)
	s.members++
	if !who.isStored() {
		s.consumers++
	}
	return true
}

// leave takes a member from its subscriptions, and ends those that have no other.
func (l *link) leave(who member) {
	left := l.members[who]
	delete(l.members, who)
	delete(l.unheard, who)
	for _, s := range left {
		s.members--
		if !who.isStored() {
			s.consumers--
		}
		if s.members == 0 {
			l.end(s)
		}
		switch {
		case !s.durable:
		case who.isStored():
			l.storeSubscriber(who.subscriber, s, false)
		case s.consumers == 0:
			l.leave(forcedMember(s.destination))
		}
	}
}

func (l *link) end(s *subscription) {
	if s.feed != nil && (s.durable || s.destination.IsTemporary()) { // its messages go too, so nothing is worth waiting for
		s.feed.consumer.Close(core.SeenNone)
		s.feed = nil
	}
	s.close()
	if s.durable {
		l.unsubscribe(s.destination)
	}
	l.forget(s)
}

func (l *link) forget(s *subscription) {
	delete(l.subscriptions, s.subscriptionKey)
	delete(l.failed, s)
	l.state.subscriptions.Add(-1)
	route, competes := s.routeKey()
	if !competes {
		return
	}
	routes := l.network.routes
	routes[route] = slices.DeleteFunc(routes[route], func(other *subscription) bool { return other == s })
	if len(routes[route]) == 0 {
		delete(routes, route)
	} else {
		l.network.chooseRoute(route)
	}
}

// routeKey also reports whether the subscription gives way to a shorter way to the same consumers.
func (s *subscription) routeKey() (routeKey, bool) {
	settings := s.link.settings
	competes := !settings.EveryTopicRoute
	if s.destination.IsQueue() {
		competes = settings.ShortestQueueRoute
	}
	// A link that carries only a part of a wildcard can stand in for no other.
	partial := s.destination.IsWildcard() && len(settings.Included)+len(settings.Excluded) > 0
	return routeKey{s.path[0], s.destination, s.selector}, competes && !s.static && !s.durable && !partial
}

// chooseRoute opens the subscriptions of the link that has the shortest way, and closes those of other links.
func (n *Network) chooseRoute(route routeKey) {
	best := slices.MinFunc(n.routes[route], func(a, b *subscription) int { return cmp.Compare(len(a.path), len(b.path)) })
	var neighbours []wire.BrokerID
	for _, s := range n.routes[route] {
		if len(s.path) == 2 && !s.destination.IsWildcard() { // of a wildcard, that link may carry only a part
			neighbours = append(neighbours, s.path[1])
		}
	}
	for _, s := range n.routes[route] {
		s.neighbours.Store(&neighbours)
		if s.link == best.link {
			s.open()
		} else {
			s.close()
		}
	}
}

func (s *subscription) open() {
	l := s.link
	if s.feed != nil || !l.active || l.network.stopping {
		return
	}
	f := &feed{subscription: s, closed: make(chan struct{})}
	options := core.ConsumerOptions{
		Destination: s.destination, Selector: s.selector, Exclusive: s.exclusive, Priority: s.priority,
		Prefetch: l.settings.Prefetch, Attachment: f,
		Remote: &core.Remote{Path: pathText(s.path), Origins: s.origins, Excludes: l.excludes, Crossing: s.judge},
	}
	if s.durable {
		options.Subscription = l.network.durableName(s.destination)
	}
	var err error
	f.consumer, err = l.session.Subscribe(options)
	if err != nil {
		l.fail(s, err)
		return
	}
	s.feed = f
	delete(l.failed, s)
}

// close stops deliveries. Closing the consumer at once would give back the messages
// that the other broker is about to confirm, so the writer does that when none is left.
func (s *subscription) close() {
	delete(s.link.failed, s)
	if f := s.feed; f != nil {
		s.feed = nil
		f.consumer.SetPrefetch(0)
		s.link.session.Post(core.Token{Ref: f})
	}
}

func (l *link) fail(s *subscription, cause error) {
	l.failed[s] = struct{}{}
	l.state.trouble(fmt.Errorf("%s cannot be forwarded: %w", s.destination, cause))
	l.mendSoon()
}

// lose notes that the core has closed a feed, as when an operator deletes its queue.
func (l *link) lose(f *feed, cause error) {
	l.network.routing.Lock()
	defer l.network.routing.Unlock()
	if s := f.subscription; l.active && s.feed == f {
		s.feed = nil
		l.fail(s, cause)
	}
}

func (l *link) mendSoon() {
	if l.mending.Swap(true) {
		return
	}
	time.AfterFunc(mendPause, func() {
		l.mending.Store(false)
		l.offerRefused()
		l.network.routing.Lock()
		defer l.network.routing.Unlock()
		for s := range l.failed {
			s.open()
		}
	})
}

func pathText(path []wire.BrokerID) []string {
	text := make([]string, len(path))
	for i, id := range path {
		text[i] = string(id)
	}
	return text
}
