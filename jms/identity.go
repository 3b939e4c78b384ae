package jms

import (
	"reflect"

	"github.com/petrel/petrel/internal/wellknown"
)

// keptID is the value of wellknown.OriginalID on a copy that is to be sent with
// it. A received value is a plain string, which a send leaves out.
type keptID string

// OriginalID returns the id that the message was first sent with. Unlike ID it
// stays the same through dead-lettering and replays, so it is the one to record
// against handling a message twice. A message that is forwarded is a new one,
// with an OriginalID of its own.
func (m *Message) OriginalID() string {
	switch id := m.Properties[wellknown.OriginalID].(type) {
	case string:
		return id
	case keptID:
		return string(id)
	}
	return m.ID
}

// CloneWithID returns a [Message.Clone] that arrives with m's [Message.OriginalID]
// when it is sent. It is for moving a message, as to or from a dead-letter
// queue. The id travels as a property, so the protocol needs [MessageProperties].
func (m *Message) CloneWithID() *Message {
	clone := m.Clone()
	if id := m.OriginalID(); id != "" {
		clone.SetProperty(wellknown.OriginalID, keptID(id))
	}
	return clone
}

// inherited reports whether a property identifies the send that m arrived from.
// It stays behind when m is sent on, or the broker would drop m as a duplicate.
func (m *Message) inherited(name string, value any) bool {
	switch name {
	case wellknown.OriginalID:
		_, received := value.(string)
		return received
	case wellknown.DeduplicationKey:
		return !m.ownKey && m.arrived != nil && m.arrived.rare != nil && reflect.DeepEqual(value, m.arrived.rare.key)
	}
	return false
}
