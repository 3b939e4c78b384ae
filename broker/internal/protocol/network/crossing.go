package network

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	"github.com/petrel/petrel/broker/store"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	peerSpace = "network-peer"
	// maxPeerIDs is over how many of its restarts a broker's messages are known to be its own.
	maxPeerIDs = 64
)

// peerRecord is stored under the link's client id.
type peerRecord struct {
	Version int             `json:"version"`
	IDs     []wire.BrokerID `json:"ids"`
}

// recallPeer adds the other broker's id to those that it has had. ActiveMQ makes up a new one
// at each start, and its earlier messages would otherwise be neither kept from it nor replayed to it.
func (l *link) recallPeer() error {
	if l.format.Extended && !l.dialed { // Petrel keeps its id, and any number of them may dial
		return nil
	}
	err := l.socket.Core().Values(peerSpace, func(name string, data []byte) error {
		var record peerRecord
		if json.Unmarshal(data, &record) != nil || record.Version != storedVersion {
			return fmt.Errorf("a link's stored peer is not of format version %d", storedVersion)
		}
		if name == l.clientID {
			l.peerIDs = record.IDs
		}
		return nil
	})
	if err != nil || slices.Contains(l.peerIDs, l.peer.BrokerID) {
		return err
	}
	l.peerIDs = append(l.peerIDs[max(len(l.peerIDs)+1-maxPeerIDs, 0):], l.peer.BrokerID)
	data, _ := json.Marshal(peerRecord{storedVersion, l.peerIDs}) // plain fields cannot fail
	return l.session.SetValues(store.Value{Space: peerSpace, Name: l.clientID, Data: data})
}

// isSame reports whether a broker that is running is the one that a message's path names.
func (l *link) isSame(running, named wire.BrokerID) bool {
	return running == named || running == l.peer.BrokerID && slices.Contains(l.peerIDs, named)
}

// crossing judges a message by the brokers that it has left.
func (s *subscription) crossing(left []wire.BrokerID) core.Crossing {
	ttl, ahead := s.link.settings.MessageTTL, s.path
	if s.durable { // its subscribers may be anywhere beyond the peer
		ahead = ahead[len(ahead)-1:]
	}
	hasLeft := func(id wire.BrokerID) bool {
		return slices.ContainsFunc(left, func(former wire.BrokerID) bool { return s.link.isSame(id, former) })
	}
	switch {
	case !slices.ContainsFunc(ahead, hasLeft):
		if within(ttl, len(left)+1) {
			return core.Onward
		}
	case s.static: // with no consumer there, it could come straight back
	case hasLeft(ahead[0]) || within(ttl, len(left)+len(ahead)):
		return core.Back
	}
	return core.Barred
}

// judge is crossing for a stored message. The core calls it from any goroutine.
func (s *subscription) judge(m *message.Message) core.Crossing {
	if m.NativeFormat != message.FormatOpenWire {
		return s.crossing(nil)
	}
	converter := converters.Get().(*openwire.Converter)
	defer converters.Put(converter)
	return s.crossing(converter.Path(m))
}

var converters = sync.Pool{New: func() any { return new(openwire.Converter) }}

// carries reports whether a message that the subscription took from a topic is for the other broker.
func (s *subscription) carries(topic address.Address, left []wire.BrokerID) bool {
	if isAdvisory(topic) && (isDemand(topic) || !strings.HasPrefix(s.destination.Name, advisoryPrefix)) {
		return false
	}
	// Its first broker has sent it there itself, and ActiveMQ would deliver both copies.
	if neighbours := s.neighbours.Load(); neighbours != nil && len(left) > 0 && slices.Contains(*neighbours, left[0]) {
		return false
	}
	return s.link.settings.permits(topic) && s.crossing(left) == core.Onward
}
