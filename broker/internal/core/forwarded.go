package core

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
)

// Forwarded describes a message that another broker has passed on. Each destination
// takes such a message once, however often and by whichever way it comes.
type Forwarded struct {
	// Hops is how many links it has crossed. A queue takes it again after more, since that is a replay.
	Hops int
	// Seq is its number in the broker that it has just left.
	Seq int64
}

// visit is what tells one arrival of a producer's messages from another.
type visit struct {
	producer           string
	destination, first address.Address
	hops               int
	dead               bool
}

// visits keeps the last visit with its name, which a stream of messages shares.
type visits struct {
	last visit
	name string
	// taken is the ids to remember once the send is accepted.
	taken []message.ID
}

// idAt returns the id under which the arrival of m at a destination is remembered.
func (conn *Conn) idAt(to address.Address, m *message.Message, from Forwarded) message.ID {
	v := visit{producer: m.ID.Producer.Connection, destination: to, first: m.OriginalDestination, dead: m.Mentions(CauseProperty)}
	if to != m.Destination {
		v.first = m.Destination
	}
	if to.IsQueue() {
		v.hops = from.Hops
	}
	if known := conn.visits; known.last != v {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %t", v.destination, v.first, v.hops, v.dead))
		known.last, known.name = v, fmt.Sprintf("%x>%s", sum[:12], v.producer)
	}
	id := m.ID
	id.Producer.Connection = conn.visits.name
	if v.dead && from.Seq > 0 { // one message can become several dead letters
		id.Sequence = from.Seq
	}
	return conn.scope.Of(id)
}

// withoutRepeats leaves out the copies of a forwarded message that their destinations have had.
func (conn *Conn) withoutRepeats(copies []outgoing, from Forwarded) []outgoing {
	c := conn.core
	if conn.visits == nil {
		conn.visits = new(visits)
	}
	conn.visits.taken = conn.visits.taken[:0]
	isRepeat := func(to address.Address, m *message.Message) bool {
		id := conn.idAt(to, m, from)
		had := c.producers.Has(id)
		if !had {
			conn.visits.taken = append(conn.visits.taken, id)
		}
		return had
	}
	// A virtual topic's queue may also be forwarded its own copy, so it is asked by itself.
	for i, out := range copies {
		if !out.Virtual {
			continue
		}
		copies[i].Virtual = false
		shared := outgoing{msg: out.msg}
		for q := range c.virtualTopics.queues.Get(out.msg.Destination).All() {
			if q.takes(out.msg) && c.rules.TakesForwarded(q.address) {
				shared.destination, shared.Queues = q.destination, append(shared.Queues, q.address)
			}
		}
		if shared.Queues != nil {
			copies = append(copies, shared)
		}
	}
	kept := copies[:0]
	for _, out := range copies {
		if out.Queues != nil {
			out.Queues = slices.DeleteFunc(out.Queues, func(queue address.Address) bool { return isRepeat(queue, out.msg) })
		}
		if len(out.Queues) > 0 || out.Queues == nil && !isRepeat(out.msg.Destination, out.msg) {
			kept = append(kept, out)
		}
	}
	return kept
}

// rememberVisits records the copies that withoutRepeats has just kept.
func (conn *Conn) rememberVisits(stored bool) {
	for _, id := range conn.visits.taken {
		conn.core.producers.AddForwarded(id, stored)
	}
}
