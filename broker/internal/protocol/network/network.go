// Package network links a broker to others, Petrel or ActiveMQ, in ActiveMQ's way.
//
// A link is one OpenWire connection, and one connection of the core. Its forwarding
// half hears of the other broker's consumers by advisories, subscribes here in their
// place (demand.go, durable.go), and sends on what it is given, acknowledging each message
// once the other broker has confirmed it (forward.go). Its receiving half takes such messages and
// serves such advisories (receive.go). The broker that dials forwards, the one that
// answers receives, and on a duplex link both do both.
//
// A message lists the brokers that it has left, and a consumer those that lead to
// it. These paths are what keeps either from going in circles.
package network

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/store"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	identitySpace = "network"
	storedVersion = 1
	// drainTimeout is how long a broker that stops waits for what it has forwarded to be confirmed.
	drainTimeout = 2 * time.Second
)

// Network is all the links of one term.
type Network struct {
	term *protocol.Term
	log  *slog.Logger
	id   wire.BrokerID
	// idIsKept says that the id is configured or stored.
	idIsKept atomic.Bool

	stop    context.CancelFunc
	dialers sync.WaitGroup

	// routing guards every link's demand, and what follows it. It comes before the core's lock.
	routing  sync.Mutex
	links    map[*link]struct{}
	routes   map[routeKey][]*subscription
	stopping bool

	mu     sync.Mutex
	states map[*state]struct{}
}

// identity is the stored id. It holds for one name, so that a copy of a store can be told from its original.
type identity struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Name    string `json:"name"`
}

// New returns a network with no links. Without an id it takes the one that the broker
// had at its first link, so that a restart does not make it a stranger to its own messages.
func New(term *protocol.Term, id string, log *slog.Logger) (*Network, error) {
	n := &Network{
		term: term, log: log, stop: func() {},
		links: map[*link]struct{}{}, routes: map[routeKey][]*subscription{}, states: map[*state]struct{}{},
	}
	err := term.Core.Values(identitySpace, func(_ string, data []byte) error {
		var stored identity
		if json.Unmarshal(data, &stored) != nil || stored.Version != storedVersion {
			return fmt.Errorf("the broker's stored id is not of format version %d", storedVersion)
		}
		if stored.Name == term.Core.Name() {
			id = cmp.Or(id, stored.ID)
		}
		return nil
	})
	n.idIsKept.Store(id != "")
	n.id = wire.BrokerID(cmp.Or(id, term.Core.ID()))
	return n, err
}

// BrokerID implements protocol.Network.
func (n *Network) BrokerID() string { return string(n.id) }

func (n *Network) keepID(session *core.Conn) error {
	if n.idIsKept.Load() {
		return nil
	}
	data, _ := json.Marshal(identity{storedVersion, string(n.id), n.term.Core.Name()}) // plain fields cannot fail
	err := session.SetValues(store.Value{Space: identitySpace, Name: "id", Data: data})
	n.idIsKept.Store(err == nil)
	return err
}

// Start has the connectors dial, and go on doing so until Close.
func (n *Network) Start(connectors []*Connector) {
	if err := n.dropAbandoned(connectors); err != nil {
		n.log.Warn("the subscriptions of removed network connectors cannot be deleted", "error", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	n.stop = stop
	for _, c := range connectors {
		for _, peer := range c.peers {
			var addresses []string
			for _, e := range peer {
				addresses = append(addresses, e.uri)
			}
			state := n.newState(Status{Name: c.settings.Name, Address: strings.Join(addresses, ","), Dialed: true, Duplex: c.settings.Duplex})
			n.show(state, true)
			n.dialers.Go(func() { n.maintain(ctx, c, peer, state) })
		}
	}
}

// Accept implements protocol.Network.
func (n *Network) Accept(conn *protocol.Conn, frames *wire.Reader, format wire.Format, peer *wire.BrokerInfo) error {
	s, err := parseSettings(peer.NetworkProperties)
	if err != nil {
		return fmt.Errorf("the settings of broker %.100q's network connector: %w", peer.BrokerName, err)
	}
	s.Duplex = peer.DuplexConnection
	state := n.newState(Status{Name: s.Name, Address: conn.RemoteAddr().String(), Duplex: s.Duplex})
	l := n.newLink(conn, frames, format, s, state)
	l.forwards, l.receives = s.Duplex, true
	err = l.run(func() error { return l.meet(peer) })
	n.show(state, false)
	if _, wasUp := state.upFor(); !wasUp {
		return err
	}
	state.down(explainEnd(cmp.Or(conn.Cause(), err)))
	return nil
}

// Close stops forwarding, gives what is under way a moment to be confirmed, and ends the links that were dialled.
func (n *Network) Close() {
	n.routing.Lock()
	n.stopping = true
	var draining []*feed
	for l := range n.links {
		for _, s := range l.subscriptions {
			if s.feed != nil {
				draining = append(draining, s.feed)
				s.close()
			}
		}
	}
	n.routing.Unlock()
	patience, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	for _, f := range draining {
		select {
		case <-f.closed:
		case <-f.link.ended:
		case <-patience.Done():
		}
	}
	n.stop()
	n.dialers.Wait()
}

func (n *Network) show(s *state, shown bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if shown {
		n.states[s] = struct{}{}
	} else {
		delete(n.states, s)
	}
}

// Links describes each link that this broker dials, and each that another has open to it.
func (n *Network) Links() []Status {
	n.mu.Lock()
	states := slices.Collect(maps.Keys(n.states))
	n.mu.Unlock()
	var all []Status
	for _, s := range states {
		all = append(all, s.snapshot())
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Address, b.Address)) })
	return all
}

// CheckUnlinked implements protocol.Network.
func (n *Network) CheckUnlinked(peer string) error {
	for _, link := range n.Links() {
		switch {
		case link.Connects > 0 && link.Peer == peer:
			return fmt.Errorf("link %q leads to %q", link.Name, peer)
		case link.Connects == 0 && link.Dialed:
			return fmt.Errorf("link %q has yet to connect, and may lead to %q", link.Name, peer)
		}
	}
	return nil
}
