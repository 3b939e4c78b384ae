package core

import (
	"cmp"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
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

// history is a topic's recent messages, oldest first.
type history struct {
	messages []*message.Message
	weight   int64
}

func (h *history) trim(c *Core, bounds policy.History) {
	maxWeight := min(cmp.Or(bounds.Bytes, busyWindow), busyWindow)
	for len(h.messages) > 0 {
		oldest := h.messages[0]
		fits := bounds != policy.History{} && h.weight <= maxWeight && c.ledger.Pinned() <= c.limits.Memory/2 &&
			(bounds.Count == 0 || len(h.messages) <= bounds.Count) &&
			(bounds.Age == 0 || c.now()-oldest.Arrival <= bounds.Age.Milliseconds())
		if fits {
			return
		}
		h.messages[0] = nil
		h.messages = h.messages[1:]
		h.weight -= oldest.Weight()
		c.ledger.Release(memory.Retained, oldest.Weight())
	}
}

// remember keeps what a topic's later subscribers may ask for.
func (d *destination) remember(m *message.Message) {
	c := d.core
	if d.policy.History != (policy.History{}) {
		d.history.messages = append(d.history.messages, m)
		d.history.weight += m.Weight()
		c.ledger.Charge(memory.Retained, m.Weight())
		d.history.trim(c, d.policy.History)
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
	growth := m.Weight()
	if d.retained != nil {
		growth -= d.retained.Weight()
	}
	return isBlank(m) || growth <= 0 || d.core.retained+growth <= limit
}

func (d *destination) setRetained(m *message.Message) {
	c := d.core
	if d.retained == nil && m == nil {
		return
	}
	if d.retained != nil {
		c.countRetained(-d.retained.Weight())
	}
	value := store.Value{Space: retainedSpace, Name: d.address.Name}
	if d.retained = m; m != nil {
		c.countRetained(m.Weight())
		value.Data = m.Record()
	}
	if d.owner == nil {
		c.disk.stageValue(value)
	}
}

func (c *Core) restoreRetained(name string, data []byte) error {
	m, err := message.Decode(data, nil)
	if err != nil {
		return err
	}
	c.restoreDestination(address.Topic(name)).retained = m
	c.countRetained(m.Weight())
	return nil
}

func (c *Core) countRetained(weight int64) {
	c.retained += weight
	c.ledger.Charge(memory.Retained, weight)
}

func (s *subscription) replayHistory() {
	c := s.backlog.core
	var past []*message.Message
	for _, d := range s.topics() {
		d.history.trim(c, d.policy.History)
		if m := d.retained; m != nil && !slices.ContainsFunc(d.history.messages, func(kept *message.Message) bool { return kept.ID == m.ID }) {
			past = append(past, m)
		}
		past = append(past, d.history.messages...)
	}
	slices.SortStableFunc(past, func(a, b *message.Message) int { return cmp.Compare(a.Arrival, b.Arrival) })
	for _, m := range past {
		if !m.ExpiredAt(c.now()) && s.admits(m, "") {
			s.backlog.accept(m, c.nextSeq(), bandOf(s.backlog.policy, m))
		}
	}
}

// ReplayRetained delivers the retained messages of a topic consumer's topics,
// as Retroactive does for a new subscription. It stops, with a warning, at a full store.
func (consumer *Consumer) ReplayRetained() {
	_ = consumer.conn.change(func() error { // a closed connection has no use for them
		s, c := consumer.subscription, consumer.conn.core
		if s == nil || consumer.closed {
			return nil
		}
		for _, d := range s.topics() {
			m := d.retained
			if m == nil || m.ExpiredAt(c.now()) || !s.admits(m, "") {
				continue
			}
			if err := s.backlog.roomFor(m, demand{bytes: m.Size()}); err != nil {
				c.log.Warn("retained messages are not replayed", "client", consumer.conn.login.ClientID, "why", err)
				break
			}
			s.backlog.accept(m, c.nextSeq(), bandOf(s.backlog.policy, m))
		}
		return nil
	})
}
