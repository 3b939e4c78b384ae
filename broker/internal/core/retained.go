package core

import (
	"cmp"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/route"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
)

const (
	// retainProperty, when true, makes a message its topic's retained one. An empty body clears it.
	retainProperty = "ActiveMQ.Retain"
	// RetainedProperty is true on a retained message that is replayed.
	RetainedProperty = "ActiveMQ.Retained"
	retainedSpace    = "core-retained"
)

// maxHistoryBytes bounds one topic's history.
const maxHistoryBytes = 16 << 20

// retention is what topics keep for later subscribers.
type retention struct {
	// topics is those with a past.
	topics nameTree[destination]
	// bytes is the memory of retained messages, without history.
	bytes int64
	// replays is those that are under way.
	replays route.List[*replay]
}

// past is what one topic keeps. It exists while that is anything.
type past struct {
	retained *message.Message
	// history is the recent messages, oldest first.
	history       []*message.Message
	historyWeight int64
}

const pastBytes = int64(unsafe.Sizeof(past{}))

func (d *destination) retainedMessage() *message.Message {
	if d.topic.past == nil {
		return nil
	}
	return d.topic.past.retained
}

// changePast makes the topic's past for the change if it has none, and drops it if it is then empty.
func (d *destination) changePast(change func(*past)) {
	c, t := d.core, d.topic
	if t.past == nil {
		t.past = new(past)
		c.retention.topics.put(c.ledger, d.address, d)
		c.ledger.Charge(memory.Names, pastBytes)
	}
	change(t.past)
	if t.past.retained == nil && len(t.past.history) == 0 {
		t.past = nil
		c.retention.topics.delete(c.ledger, d.address)
		c.ledger.Release(memory.Names, pastBytes)
	}
	d.reviewUse()
}

func (p *past) trimHistory(c *Core, bounds policy.History) {
	maxWeight := min(cmp.Or(bounds.Bytes, maxHistoryBytes), maxHistoryBytes)
	for len(p.history) > 0 {
		oldest := p.history[0]
		fits := bounds != policy.History{} && p.historyWeight <= maxWeight && c.ledger.Pinned() <= c.limits.Memory/2 &&
			(bounds.Count == 0 || len(p.history) <= bounds.Count) &&
			(bounds.Age == 0 || c.now()-oldest.Arrival <= bounds.Age.Milliseconds())
		if fits {
			return
		}
		p.history[0] = nil
		p.history = p.history[1:]
		p.historyWeight -= oldest.Weight()
		c.ledger.Release(memory.Retained, oldest.Weight())
	}
	p.history = nil
}

// remember keeps what a topic's later subscribers may ask for.
func (d *destination) remember(m *message.Message) {
	c := d.core
	if d.policy.History != (policy.History{}) {
		d.changePast(func(p *past) {
			p.history = append(p.history, m)
			p.historyWeight += m.Weight()
			c.ledger.Charge(memory.Retained, m.Weight())
			p.trimHistory(c, d.policy.History)
		})
	}
	switch {
	case !asksToBeRetained(m):
	case isBlank(m):
		d.setRetained(nil)
	case !d.canRetain(m, c.limits.Memory): // a schedule or a commit brings it past roomFor
		c.drop(m, "it was published, but retained messages fill the memory limit")
		d.setRetained(nil)
	default:
		kept := m.Clone()
		kept.EditProperties(map[string]any{RetainedProperty: true}, retainProperty)
		d.setRetained(kept)
	}
}

// forget drops all that a topic keeps.
func (d *destination) forget() {
	d.setRetained(nil)
	if d.topic.past != nil {
		d.changePast(func(p *past) { p.trimHistory(d.core, policy.History{}) })
	}
}

func asksToBeRetained(m *message.Message) bool {
	if !m.Mentions(retainProperty) {
		return false
	}
	retain := m.Property(retainProperty)
	return retain == true || retain == "true"
}

func isBlank(m *message.Message) bool {
	return len(m.Body) == 0 || m.Kind == message.BodyText && len(m.Body) == len("\x00\x00\x00\x00")
}

// canRetain reports whether m would keep retained messages within limit, or at least not add to them.
func (d *destination) canRetain(m *message.Message, limit int64) bool {
	if d.topic == nil {
		return true
	}
	growth := m.Weight() - weightOrZero(d.retainedMessage())
	return isBlank(m) || growth <= 0 || d.core.retention.bytes+growth <= limit
}

func weightOrZero(m *message.Message) int64 {
	if m == nil {
		return 0
	}
	return m.Weight()
}

// setRetained replaces the retained message, in the store too. Nil clears it.
func (d *destination) setRetained(m *message.Message) {
	if m == nil && d.retainedMessage() == nil {
		return
	}
	d.holdRetained(m)
	if d.owner != nil {
		return
	}
	value := store.Value{Space: retainedSpace, Name: d.address.Name}
	if m != nil {
		value.Data = m.Record()
	}
	d.core.disk.StageValue(value)
}

func (d *destination) holdRetained(m *message.Message) {
	c := d.core
	growth := weightOrZero(m) - weightOrZero(d.retainedMessage())
	c.retention.bytes += growth
	c.ledger.Charge(memory.Retained, growth)
	d.changePast(func(p *past) { p.retained = m })
}

func (c *Core) restoreRetained(name string, data []byte) error {
	m, err := message.Decode(data, nil)
	if err != nil {
		return err
	}
	c.restoreDestination(address.Topic(name)).holdRetained(m)
	return nil
}
