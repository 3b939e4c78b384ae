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

// maxReturns bounds how often one message is counted as sent back, which a refused one is at every try.
const maxReturns = 16

// seqBits is how much of Forwarded.Seq tells apart the dead letters of one message.
const seqBits = 24

// visit is what tells one arrival of a producer's messages from another. With no hops, a queue's is a departure.
type visit struct {
	producer           string
	destination, first address.Address
	hops, returns      int
	dead               bool
}

// visitName keeps the last visit with its name, which a stream of messages shares.
type visitName struct {
	last visit
	name string
}

func (known *visitName) of(v visit, id message.ID) message.ID {
	if known.last != v {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %d %t", v.destination, v.first, v.hops, v.returns, v.dead))
		known.last, known.name = v, fmt.Sprintf("%x>%s", sum[:12], v.producer)
	}
	id.Producer.Connection = known.name
	return id
}

// visits is what a link's connection needs to recognise messages.
type visits struct {
	arrival, departure visitName
	// taken is the ids to remember once the send is accepted.
	taken []message.ID
}

func (conn *Conn) linkVisits() *visits {
	if conn.visits == nil {
		conn.visits = new(visits)
	}
	return conn.visits
}

// idAt returns the id under which the arrival of m at a destination is remembered.
func (conn *Conn) idAt(to address.Address, m *message.Message, from Forwarded) message.ID {
	v := visit{producer: m.ID.Producer.Connection, destination: to, first: m.OriginalDestination, dead: m.Mentions(CauseProperty)}
	if to != m.Destination {
		v.first = m.Destination
	}
	if to.IsQueue() {
		v.hops = from.Hops
		if d := conn.core.destinations[to]; d != nil && d.queue.policy.ReplayWhenNoConsumers {
			v.returns, _ = conn.returns(to, m)
		}
	}
	id := conn.visits.arrival.of(v, m.ID)
	if v.dead { // one message can become several dead letters, and ActiveMQ uses a Seq again after a restart
		id.Sequence = id.Sequence<<seqBits | from.Seq&(1<<seqBits-1)
	}
	return conn.scope.Of(id)
}

// returns counts the times that a queue has sent m back, and gives the id under which to remember the next.
// That id is in no user's scope, since the message may come by one link and leave by another.
func (conn *Conn) returns(queue address.Address, m *message.Message) (count int, next message.ID) {
	for ; ; count++ {
		next = conn.linkVisits().departure.of(visit{producer: m.ID.Producer.Connection, destination: queue, returns: count}, m.ID)
		if count == maxReturns || !conn.core.producers.Has(next) {
			return count, next
		}
	}
}

// noteReturn lets a message that is being sent back come again. ActiveMQ drops it if it still has the
// original, for want of a confirmation, and to drop the resend of that too would lose both.
func (r *reader) noteReturn(m *message.Message) {
	conn := r.consumer.conn
	if r.consumer.options.Remote.Crossing(m) == Back {
		_, id := conn.returns(r.backlog.destination.address, m)
		conn.core.producers.AddForwarded(id, m.Persistent)
	}
}

// withoutRepeats leaves out the copies of a forwarded message that their destinations have had.
func (conn *Conn) withoutRepeats(copies []outgoing, from Forwarded) []outgoing {
	c := conn.core
	visits := conn.linkVisits()
	visits.taken = visits.taken[:0]
	isRepeat := func(to address.Address, m *message.Message) bool {
		id := conn.idAt(to, m, from)
		had := c.producers.Has(id)
		if !had {
			visits.taken = append(visits.taken, id)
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
