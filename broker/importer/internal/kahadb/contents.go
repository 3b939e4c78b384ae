package kahadb

import (
	"container/heap"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/importer/internal/source"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

func (s *store) contents() *source.Contents {
	c := &source.Contents{Messages: s.visitMessages, Notes: s.notes}
	var subscriptions []*subscription
	for _, d := range s.destinations {
		if !d.isTopic() {
			c.Queues = append(c.Queues, d.name.Name)
		}
		subscriptions = slices.AppendSeq(subscriptions, maps.Values(d.subscriptions))
		for _, e := range d.entries {
			c.Count += int64(min(e.holders, 1))
		}
	}
	slices.SortFunc(subscriptions, func(a, b *subscription) int { return a.at.compare(b.at) })
	for _, sub := range subscriptions {
		c.Subscriptions = append(c.Subscriptions, sub.info)
	}
	for id, operations := range s.prepared {
		if id.Kind == wire.CodeXATransactionID {
			c.Prepared = append(c.Prepared, id)
			c.Count += int64(len(slices.DeleteFunc(slices.Clone(operations), func(op operation) bool { return op.kind != addMessage })))
		} else {
			delete(s.prepared, id)
		}
	}
	return c
}

// ack names a message as one queue or subscription holds it.
type ack struct {
	destination wire.Destination
	id          digest
	subscriber  string
}

// visitMessages goes through all destinations at once, so that it reads the journal from
// front to back, and a subscription to several topics gets their messages as they came.
func (s *store) visitMessages(visit func(*source.Message) error) error {
	defer s.journal.close()
	ackedIn := map[ack]wire.TransactionID{}
	for id, operations := range s.prepared {
		for _, op := range operations {
			if op.kind == removeMessage {
				ackedIn[ack{op.destination, op.id, op.subscriber}] = id
				continue
			}
			m, err := s.load(op.destination, op.id, op.at)
			if err != nil {
				return err
			}
			m.SentIn = id
			if err := visit(m); err != nil {
				return err
			}
		}
	}
	var open cursors
	for _, d := range s.destinations {
		if c := (&cursor{destination: d, next: -1}); c.advance() {
			heap.Push(&open, c)
		}
	}
	for len(open) > 0 {
		c := open[0]
		e := c.entries[c.next]
		m, err := s.load(c.name, e.id, e.at)
		if err != nil {
			return err
		}
		if !c.isTopic() {
			m.Holders = []source.Holder{{AckedIn: ackedIn[ack{c.name, e.id, ""}]}}
		}
		for key, sub := range c.subscriptions {
			if sub.waitsFor(c.next) {
				m.Holders = append(m.Holders, source.Holder{ClientID: sub.info.ClientID, Name: sub.info.SubscriptionName, AckedIn: ackedIn[ack{c.name, e.id, key}]})
			}
		}
		if err := visit(m); err != nil {
			return err
		}
		if c.advance() {
			heap.Fix(&open, 0)
		} else {
			heap.Pop(&open)
		}
	}
	return nil
}

// load compares the record with what the index says of it, since the index has no checksums.
func (s *store) load(in wire.Destination, id digest, at location) (*source.Message, error) {
	c, err := s.journal.read(at)
	if err != nil {
		return nil, err
	}
	if c.kind != addMessage && c.kind != updateMessage || digestOf(c.bytes[messageID]) != id {
		return nil, s.journal.damage(at, "the index has a message of %q here, and the journal has another record", in.Name)
	}
	m, err := source.Decode[*wire.Message](&s.decoder, c.bytes[messageFrame])
	if err != nil {
		return nil, s.journal.damage(at, "message %.200q: %v", c.bytes[messageID], err)
	}
	return &source.Message{Message: m, In: in, Prioritized: c.numbers[addPrioritized] != 0}, nil
}

// cursor is a place among a destination's entries.
type cursor struct {
	*destination
	next int
}

// advance moves to the next entry that is held, and reports whether there is one.
func (c *cursor) advance() bool {
	c.next++
	for c.next < len(c.entries) && c.entries[c.next].holders == 0 {
		c.next++
	}
	return c.next < len(c.entries)
}

// cursors is a heap by the location of the next message.
type cursors []*cursor

func (c cursors) Len() int      { return len(c) }
func (c cursors) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *cursors) Push(x any)   { *c = append(*c, x.(*cursor)) }

func (c cursors) Less(i, j int) bool {
	return c[i].entries[c[i].next].at.compare(c[j].entries[c[j].next].at) < 0
}

func (c *cursors) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
