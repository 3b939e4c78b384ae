package jms

import "maps"

// originalIDProperty carries a message's first id on a copy that has a new one.
const originalIDProperty = "petrelOriginalId"

// keptID is the value of originalIDProperty on a copy that is to be sent with
// it. A received value is a plain string, which a send leaves out.
type keptID string

// OriginalID returns the id that the message was first sent with. Unlike ID it
// stays the same through dead-lettering and replays, so it is the one to record
// against handling a message twice. A message that is forwarded is a new one,
// with an OriginalID of its own.
func (m *Message) OriginalID() string {
	switch id := m.Properties[originalIDProperty].(type) {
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
		clone.SetProperty(originalIDProperty, keptID(id))
	}
	return clone
}

// withoutInheritedID returns outgoing, the properties that m is sent with, less
// an original id that m merely arrived with.
func (m *Message) withoutInheritedID(outgoing map[string]any) map[string]any {
	if _, inherited := m.Properties[originalIDProperty].(string); !inherited {
		return outgoing
	}
	outgoing = maps.Clone(outgoing)
	delete(outgoing, originalIDProperty)
	return outgoing
}
