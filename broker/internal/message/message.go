// Package message is the broker's message, whichever protocol brought it, and its stored record.
package message

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// BodyKind is the sort of a message's body.
type BodyKind uint8

// The kinds of body. Their numbers are part of the stored formats.
const (
	BodyNone   BodyKind = 0
	BodyBytes  BodyKind = 1
	BodyMap    BodyKind = 2
	BodyObject BodyKind = 3
	BodyStream BodyKind = 4
	BodyText   BodyKind = 5
)

// Format says who can read a message's Native bytes.
type Format uint8

// The formats. Their numbers are part of the stored formats.
const (
	FormatNone     Format = 0
	FormatAdvisory Format = 1
	FormatOpenWire Format = 2
	FormatAMQP     Format = 3
	FormatSTOMP    Format = 4
	FormatMQTT     Format = 5
)

// ProducerID names a producer, or a consumer, within a connection.
type ProducerID struct {
	Connection     string
	Session, Value int64
}

// ConsumerID has the same parts as a ProducerID.
type ConsumerID = ProducerID

func (id ProducerID) String() string {
	return id.Connection + ":" + strconv.FormatInt(id.Session, 10) + ":" + strconv.FormatInt(id.Value, 10)
}

// ID is a producer and its count. Text, if set, is how the id is shown.
type ID struct {
	Producer ProducerID
	Sequence int64
	Text     string
}

// String returns the JMSMessageID.
func (id ID) String() string {
	switch {
	case id.Text == "":
		return id.Producer.String() + ":" + strconv.FormatInt(id.Sequence, 10)
	case strings.HasPrefix(id.Text, "ID:"):
		return id.Text
	}
	return "ID:" + id.Text
}

// Message is a message of any protocol. The broker takes it over with its slices, and
// from then on nobody changes it: all its consumers share the one value.
type Message struct {
	ID                                        ID
	Destination, OriginalDestination, ReplyTo address.Address
	CorrelationID, Type, UserID, GroupID      string
	// Timestamp, Expiration (0 is never) and Arrival, which the broker sets, are Unix ms.
	Timestamp, Expiration, Arrival int64
	// Properties is a primitive map, and Body is as package primitive encodes its Kind.
	Properties, Body []byte
	// Native is what only one protocol understands. The broker may change the
	// other fields (for a dead letter, say), and those then take precedence.
	Native        []byte
	GroupSequence int32
	// Redeliveries is the count that the message starts from. A delivery has the current one.
	Redeliveries           int32
	Kind                   BodyKind
	NativeFormat           Format
	Priority               uint8
	Persistent, Compressed bool

	// Cached is the ledger's count of the backlogs that have the message in memory.
	Cached memory.Shared
	// Outboxes is how many deliveries of it wait to be written, so that it is charged once for them all.
	Outboxes int32
	// Job is set while the message waits in the schedule.
	Job *Job
}

// Overhead stands for a Message and the rounding of its allocations.
const Overhead = 416

// Size is about the length of the message's record.
func (m *Message) Size() int64 {
	return int64(48 + len(m.Body) + len(m.Properties) + len(m.Native) + len(m.ID.Producer.Connection) + len(m.ID.Text) +
		len(m.Destination.Name) + len(m.OriginalDestination.Name) + len(m.ReplyTo.Name) +
		len(m.CorrelationID) + len(m.Type) + len(m.UserID) + len(m.GroupID))
}

// Weight is about the memory that the message takes.
func (m *Message) Weight() int64 { return m.Size() + Overhead }

// Clone returns a copy to change, which shares the slices.
func (m *Message) Clone() *Message {
	copied := *m
	copied.Cached, copied.Outboxes = memory.Shared{}, 0
	return &copied
}

// Redirected returns a copy that is bound for another destination.
func (m *Message) Redirected(to address.Address) *Message {
	copied := m.Clone()
	copied.OriginalDestination, copied.Destination = m.Destination, to
	return copied
}

// ExpiredAt reports whether the message has outlived its time at a moment in Unix ms.
func (m *Message) ExpiredAt(now int64) bool { return m.Expiration > 0 && m.Expiration <= now }

// Property returns an application property, or nil.
func (m *Message) Property(name string) any {
	value, _ := primitive.Lookup(m.Properties, name)
	return value
}

// Mentions cheaply rules out a property, or a family of them, by its name.
func (m *Message) Mentions(name string) bool {
	return len(m.Properties) > 0 && bytes.Contains(m.Properties, []byte(name))
}

// EditProperties changes a clone's properties. The broker has checked that they decode.
func (m *Message) EditProperties(set map[string]any, remove ...string) {
	if merged, err := primitive.Merge(m.Properties, set, remove...); err == nil {
		m.Properties = merged
	}
}

// Field returns a header or a property as a selector names it.
func (m *Message) Field(name string) any {
	if !strings.HasPrefix(name, "JMS") {
		return m.Property(name)
	}
	switch name {
	case "JMSMessageID":
		return m.ID.String()
	case "JMSCorrelationID":
		return orNull(m.CorrelationID)
	case "JMSType":
		return orNull(m.Type)
	case "JMSDestination":
		if !m.OriginalDestination.IsZero() { // as ActiveMQ does, for virtual topics
			return m.OriginalDestination.String()
		}
		return m.Destination.String()
	case "JMSReplyTo":
		return orNull(m.ReplyTo.String())
	case "JMSDeliveryMode":
		if m.Persistent {
			return "PERSISTENT"
		}
		return "NON_PERSISTENT"
	case "JMSPriority":
		return int32(m.Priority)
	case "JMSTimestamp":
		return m.Timestamp
	case "JMSExpiration":
		return m.Expiration
	case "JMSActiveMQBrokerInTime":
		return m.Arrival
	case "JMSRedelivered":
		return m.Redeliveries > 0
	case wellknown.DeliveryCount:
		return m.Redeliveries + 1
	case wellknown.GroupID:
		return orNull(m.GroupID)
	case wellknown.GroupSequence:
		return m.GroupSequence
	case wellknown.UserID:
		if m.UserID != "" {
			return m.UserID
		}
	}
	return m.Property(name)
}

func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// Job is the stored state of a scheduled message. Times are in ms.
type Job struct {
	ID     string `json:"id"`
	Cron   string `json:"cron,omitempty"`
	Delay  int64  `json:"delay,omitempty"`
	Period int64  `json:"period,omitempty"`
	// Repeat is how many deliveries follow the next; negative is for ever.
	Repeat int64 `json:"repeat,omitempty"`
	// Recurs gives each delivery a message id of its own.
	Recurs bool `json:"recurs,omitempty"`
	// Redelivery returns the message to its queue as it is.
	Redelivery bool `json:"redelivery,omitempty"`
}
