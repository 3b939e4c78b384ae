package openwire

import (
	"fmt"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// advisorySession is where Java listens for temporary destinations, without
	// ever adding it.
	advisorySession = -1
	maxSessions     = 100_000
)

// A session is only a group of ids that are removed together.
type session struct {
	producers map[int64]*producer
	consumers map[int64]*consumer
}

func (c *connection) addSession(id wire.SessionID) error {
	switch {
	case id.ConnectionID != c.id:
		return notRegistered("connection", id.ConnectionID)
	case c.sessions[id.Value] != nil:
		return nil
	case len(c.sessions) > maxSessions:
		return fmt.Errorf("%w: a connection may have %d sessions", core.ErrLimit, maxSessions)
	}
	c.sessions[id.Value] = new(session)
	return nil
}

func (c *connection) session(id wire.SessionID) (*session, error) {
	if s := c.sessions[id.Value]; s != nil && id.ConnectionID == c.id {
		return s, nil
	}
	return nil, notRegistered("session", id)
}

func notRegistered(kind string, id wire.DataStructure) error {
	return fmt.Errorf("%w: %s %v is not registered", errState, kind, id)
}

func (c *connection) remove(info *wire.RemoveInfo) error {
	lastSeen := c.lastSeen(info)
	switch id := info.ObjectID.(type) {
	case wire.ConsumerID:
		if consumer := c.consumer(id); consumer != nil {
			consumer.Close(lastSeen)
			delete(c.sessions[id.SessionID].consumers, id.Value)
			return nil
		}
		return notRegistered("consumer", id)
	case wire.ProducerID:
		if c.producer(id) != nil {
			c.core.RemoveProducer(toProducerID(id))
			delete(c.sessions[id.SessionID].producers, id.Value)
			return nil
		}
		return notRegistered("producer", id)
	case wire.SessionID:
		return c.removeSession(id, lastSeen)
	case wire.ConnectionID:
		if id == c.id {
			c.logout(lastSeen)
			return nil
		}
		return notRegistered("connection", id)
	}
	return fmt.Errorf("%w: the RemoveInfo names nothing that can be removed", errState)
}

func (c *connection) removeSession(id wire.SessionID, lastSeen uint64) error {
	s, err := c.session(id)
	if err != nil {
		return err
	}
	// What one consumer gives back must not go to a sibling that is about to
	// close, where lastSeen could make it count as delivered.
	for _, consumer := range s.consumers {
		consumer.opening.end()
		consumer.SetPrefetch(0)
	}
	for _, value := range slices.Sorted(maps.Keys(s.consumers)) {
		s.consumers[value].Close(lastSeen)
	}
	for _, p := range s.producers {
		c.core.RemoveProducer(toProducerID(p.id))
	}
	delete(c.sessions, id.Value)
	return nil
}

// lastSeen says which of the messages that are given back the application saw.
func (c *connection) lastSeen(info *wire.RemoveInfo) uint64 {
	switch last := info.LastDeliveredSequenceID; {
	case c.version < 5 || last < wire.NothingDelivered: // the field came with version 5
		return core.SeenAll
	case last > 0:
		return uint64(last)
	}
	return core.SeenNone
}
