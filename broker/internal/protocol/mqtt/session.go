package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/store"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
)

// session is what MQTT keeps for a client id, beside the messages. One
// connection has it at a time. Its maps are made at first need.
type session struct {
	persistent bool
	owner      string
	filters    map[string]wire.QoS
	// received holds the client's QoS 2 identifiers until their PUBREL: true
	// once the core has accepted the message.
	received map[uint16]bool
	// flights holds the broker's identifiers that are in use.
	flights map[uint16]*flight
	// resends finds the flights of earlier connections, when their messages come again.
	resends map[deliveryKey]*flight
	// leftOpen is how many handshakes its last connection left unfinished. It is under the registry's lock.
	leftOpen int
	// leftAfterRead is how many reads of the stored identifiers had begun when its last connection ended.
	leftAfterRead uint64
}

// flightState is what a flight waits for. The numbers are part of the stored format.
type flightState uint8

const (
	awaitsPuback  flightState = 1
	awaitsPubrec  flightState = 2
	awaitsPubcomp flightState = 3
)

// deliveryKey names one message on one subscription, also after a restart. The
// arrival time tells apart a Seq that was never stored and so was used again.
type deliveryKey struct {
	filter  string
	seq     uint64
	arrival int64
}

// flight is a delivery at QoS 1 or 2 that is not complete.
type flight struct {
	deliveryKey
	// consumer is nil until this connection has sent the message.
	consumer *core.Consumer
	id       uint16
	state    flightState
	// stored says that the flight has a value in the store, or is about to.
	stored bool
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// noteReceived enters an identifier, and reports what was known of it before.
func (s *session) noteReceived(id uint16) (accepted, repeated bool) {
	accepted, repeated = s.received[id]
	if !repeated {
		put(&s.received, id, false)
	}
	return accepted, repeated
}

func (s *session) markAccepted(id uint16) {
	if _, held := s.received[id]; held {
		s.received[id] = true
	}
}

// forgetReceived reports false for a PUBREL that has come before its PUBREC.
func (s *session) forgetReceived(id uint16) bool {
	if accepted, held := s.received[id]; held && !accepted {
		return false
	}
	delete(s.received, id)
	return true
}

// naturalID is the identifier that a message gets if it is free. As it follows
// from the message, a QoS 1 delivery keeps it over a restart with nothing stored.
func naturalID(seq uint64) uint16 { return uint16(seq%math.MaxUint16) + 1 }

// detach readies the flights for the next connection.
func (s *session) detach() {
	for _, f := range s.flights {
		// A whole connection has passed without its message, which may have
		// expired. If it does come, it gets the same identifier anyway.
		if f.consumer == nil && !f.stored && s.resends[f.deliveryKey] == f {
			s.forgetFlight(f)
		} else {
			f.consumer = nil
			if f.state != awaitsPubcomp {
				put(&s.resends, f.deliveryKey, f)
			}
		}
	}
}

func (s *session) forgetFlight(f *flight) {
	delete(s.flights, f.id)
	if s.resends[f.deliveryKey] == f {
		delete(s.resends, f.deliveryKey)
	}
}

// openSession resumes, discards or starts the client's session.
func (c *client) openSession(clean bool) (*connack, error) {
	old := c.registry.find(c.clientID)
	if old != nil && !clean {
		return c.resume(old)
	}
	if old != nil {
		if err := c.discard(old); err != nil {
			return nil, err
		}
	}
	s := &session{persistent: !clean, owner: c.core.User()}
	if s.persistent {
		if err := c.registry.add(c.clientID, s, c.maxSessions); err != nil {
			return nil, err
		}
		if err := c.core.SetValues(sessionValue(c.clientID, s)); err != nil {
			return nil, err
		}
	}
	c.session = s
	return &connack{}, nil
}

// tolerate lets the session's own user in although a permission has been taken
// away since. Anyone else needs the core's leave for every subscription.
func (c *client) tolerate(s *session, filter string, err error) error {
	if errors.Is(err, core.ErrDenied) && s.owner == c.core.User() {
		c.conn.Log().Warn("an MQTT session has a subscription that is no longer permitted", "client", c.clientID, "filter", filter)
		return nil
	}
	return err
}

func (c *client) resume(s *session) (*connack, error) {
	if err := c.resolveDoubts(s); err != nil {
		return nil, err
	}
	answer := &connack{sessionPresent: true}
	for _, filter := range slices.Sorted(maps.Keys(s.filters)) {
		sub, err := c.addSubscription(filter, s.filters[filter], true)
		if err == nil {
			answer.resumed = append(answer.resumed, sub)
		} else if err := c.tolerate(s, filter, err); err != nil {
			return nil, err
		}
	}
	// This write also makes the CONNACK wait until all that the last connection did is on disk.
	values := []store.Value{sessionValue(c.clientID, s)}
	for _, f := range slices.SortedFunc(maps.Values(s.flights), func(a, b *flight) int { return cmp.Compare(a.seq, b.seq) }) {
		// The messages of a subscription that has ended will not come again.
		_, subscribed := s.filters[f.filter]
		switch {
		case f.state == awaitsPubcomp, f.state == awaitsPubrec && !subscribed:
			delete(s.resends, f.deliveryKey)
			f.state = awaitsPubcomp
			answer.releases = append(answer.releases, f.id)
		case !subscribed:
			s.forgetFlight(f)
			values = append(values, deletion(flightValue(c.clientID, f)))
		}
	}
	c.session, c.catchingUp = s, true
	return answer, c.core.SetValues(values...)
}

// noteProgress takes a resumed session out of the count of those left open, once
// it has finished most of its handshakes.
func (c *client) noteProgress() {
	c.mu.Lock()
	c.catchingUp = len(c.session.received)+len(c.session.flights) > narrowWindow
	c.mu.Unlock()
	if !c.catchingUp {
		c.registry.uncount(c.session)
	}
}

// resolveDoubts asks the store about the QoS 2 messages whose fate the last
// connection did not live to learn.
func (c *client) resolveDoubts(s *session) error {
	if !slices.Contains(slices.Collect(maps.Values(s.received)), false) {
		return nil
	}
	stored, err := c.registry.received.of(c.conn.Core(), c.clientID, s.leftAfterRead)
	if err != nil {
		return err
	}
	for _, id := range stored {
		s.markAccepted(id)
	}
	maps.DeleteFunc(s.received, func(_ uint16, accepted bool) bool { return !accepted })
	return nil
}

func (c *client) discard(s *session) error {
	var values []store.Value
	for filter := range s.filters {
		if err := c.tolerate(s, filter, c.deleteDurable(filter)); err != nil {
			return fmt.Errorf("discard the session: %w", err)
		}
		values = append(values, deletion(filterValue(c.clientID, filter, 0)))
	}
	for id := range s.received {
		values = append(values, deletion(receivedValue(c.clientID, id)))
	}
	for _, f := range s.flights {
		values = append(values, deletion(flightValue(c.clientID, f)))
	}
	c.registry.remove(c.clientID)
	return c.core.SetValues(append(values, deletion(sessionValue(c.clientID, s)))...)
}
