package jms

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms/driver"
)

// Message is what is sent and received. A send never changes it, so one message
// may be sent many times, and a received one may be forwarded as it is.
// Goroutines may share a message that none of them changes.
//
// The fields from ID on are set on a received message, and a send ignores what
// they arrived with. If the program sets Priority, Expiration or Persistent, that
// overrides the send's options. On a new message their zero values mean not set.
type Message struct {
	Body       Body
	Properties Properties
	// ContentType is the body's media type. On OpenWire it is the property "contentType".
	ContentType   string
	CorrelationID string
	Type          string
	ReplyTo       Destination
	// GroupID sends related messages to one consumer, in order. A negative
	// GroupSequence closes the group.
	GroupID       string
	GroupSequence int

	ID          string
	Destination Destination
	Priority    int
	Timestamp   time.Time
	// Expiration is zero for a message that never expires.
	Expiration time.Time
	// DeliveryCount is 1 the first time.
	DeliveryCount int
	// OriginalDestination is where a dead letter was first sent.
	OriginalDestination Destination
	// UserID is the sender, if the broker is set to record it.
	UserID     string
	Persistent bool
	// FirstInGroup marks the message that gave its group to this consumer.
	FirstInGroup bool

	// ownKey marks a deduplication key that the program has set.
	ownKey bool
	// arrived is nil unless this is a received message or a copy of one.
	arrived  *headers
	delivery *delivery
}

// NewTextMessage returns a message whose body is [Text].
func NewTextMessage(text string) *Message { return &Message{Body: Text(text)} }

// NewBytesMessage returns a message whose body is [Bytes].
func NewBytesMessage(data []byte) *Message { return &Message{Body: Bytes(data)} }

// NewMapMessage returns a message whose body is [Map].
func NewMapMessage(entries map[string]any) *Message { return &Message{Body: Map(entries)} }

// SetProperty sets one of the [Properties], making the map if there is none.
//
// The string property "_AMQ_DUPL_ID" is a send's own key: Petrel's broker and
// Artemis confirm and drop a second send with that key to the same destination,
// for as long as they remember the first. A received message is sent on without
// the key that it arrived with, unless SetProperty sets it again.
func (m *Message) SetProperty(name string, value any) {
	if m.Properties == nil {
		m.Properties = Properties{}
	}
	m.Properties[name] = value
	m.ownKey = m.ownKey || name == wellknown.DeduplicationKey
}

// Clone returns a copy with its own Properties and the same body. It belongs to
// no consumer, so it cannot be acknowledged.
func (m *Message) Clone() *Message {
	clone := *m
	clone.Properties = maps.Clone(m.Properties)
	clone.delivery = nil
	return &clone
}

// Redelivered reports whether the message may have been handled before.
func (m *Message) Redelivered() bool { return m.DeliveryCount > 1 }

// DeadLetterCause says why a dead letter failed, if that was recorded.
func (m *Message) DeadLetterCause() string {
	cause, _ := m.Properties.String(wellknown.DeadLetterCause)
	return cause
}

// snapshot returns a copy that shares no memory which the program could change.
func (m *Message) snapshot() (*Message, error) {
	clone := m.Clone()
	content, _, err := m.Body.toDriver()
	if !m.Body.frozen {
		content.Data = bytes.Clone(content.Data)
	}
	clone.Body = bodyFrom(&content)
	clone.Body.frozen = m.Body.frozen
	return clone, err
}

// toDriver fills in the parts of out that the program sets, and returns what
// the protocol must be able to do to carry them.
func (m *Message) toDriver(to Destination, out *driver.Send) (needs Capabilities, err error) {
	out.Body, needs, err = m.Body.toDriver()
	if err != nil {
		return 0, err
	}
	if m.GroupSequence != int(int32(m.GroupSequence)) {
		return 0, fmt.Errorf("%w: group sequence %d does not fit in an int", ErrInvalidMessage, m.GroupSequence)
	}
	for _, header := range [...]string{m.ContentType, m.CorrelationID, m.Type, m.GroupID} {
		if header != "" && !utf8.ValidString(header) {
			return 0, fmt.Errorf("%w: header %.40q is not valid UTF-8", ErrInvalidMessage, header)
		}
	}
	out.ContentType = m.ContentType
	out.CorrelationID = m.CorrelationID
	out.Type = m.Type
	out.ReplyTo = m.ReplyTo.toDriver()
	out.GroupID = m.GroupID
	out.GroupSequence = int32(m.GroupSequence)
	if len(m.Properties) > 0 {
		more, err := m.copyProperties(to, &out.Properties)
		if err != nil {
			return 0, err
		}
		needs |= more
	}
	if m.CorrelationID != "" || m.Type != "" || !m.ReplyTo.IsZero() {
		needs |= Headers
	}
	if m.GroupID != "" {
		needs |= Groups
	}
	if !m.ReplyTo.IsZero() {
		err = m.ReplyTo.check()
	}
	return needs, err
}

// copyProperties copies the properties that travel, with the types that they travel as.
func (m *Message) copyProperties(to Destination, into *driver.Properties) (needs Capabilities, err error) {
	for name, value := range m.Properties {
		switch {
		case name == "" || !utf8.ValidString(name):
			return 0, fmt.Errorf("%w: %.40q is no name for a property", ErrInvalidMessage, name)
		case name == wellknown.GroupID || name == wellknown.GroupSequence:
			return 0, fmt.Errorf("%w: set the GroupID and GroupSequence fields, not property %s", ErrInvalidMessage, name)
		case name == wellknown.JobID && to != schedulerManagement:
			continue // a broker does not schedule a message that still names its old job
		case m.inherited(name, value):
			continue
		case name == wellknown.ScheduledDelay:
			needs |= Delays
		case strings.HasPrefix(name, wellknown.ScheduledPrefix):
			needs |= Schedules
		}
		needs |= MessageProperties
		portable, err := portableScalar(value)
		if err != nil {
			return 0, fmt.Errorf("%w: property %q: %w", ErrInvalidMessage, name, err)
		}
		*into = append(*into, driver.Property{Key: name, Value: portable})
	}
	into.Sort()
	return needs, nil
}

// overrides returns the send options that stand for the delivery fields which
// the program has set.
func (m *Message) overrides() (opts []SendOption) {
	var arrived headers
	if m.arrived != nil {
		arrived = *m.arrived
	}
	if m.Priority != int(arrived.priority) {
		opts = append(opts, Priority(m.Priority))
	}
	if m.Persistent != arrived.persistent {
		opts = append(opts, Persistent(m.Persistent))
	}
	if !m.Expiration.IsZero() && !m.Expiration.Equal(arrived.expiration()) {
		opts = append(opts, expireAt(m.Expiration))
	}
	return opts
}
