package jms

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/petrel/petrel/jms/driver"
)

const (
	jobIDProperty           = "scheduledJobId"
	deadLetterCauseProperty = "dlqDeliveryFailureCause"
	// originProperty stands in for the original destination on a dead letter that a client sent.
	originProperty = "dlqOriginalDestination"
)

// Message is what is sent and received. A send never changes it, so one message
// may be sent many times, and a received one may be forwarded as it is.
// Goroutines may share a message that none of them changes.
//
// The fields from ID on are set on a received message. A send ignores them, and
// takes persistence, priority and time to live from its options.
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

	advisory *driver.Advisory
	delivery *delivery
}

// NewTextMessage returns a message whose body is [Text].
func NewTextMessage(text string) *Message { return &Message{Body: Text(text)} }

// NewBytesMessage returns a message whose body is [Bytes].
func NewBytesMessage(data []byte) *Message { return &Message{Body: Bytes(data)} }

// NewMapMessage returns a message whose body is [Map].
func NewMapMessage(entries map[string]any) *Message { return &Message{Body: Map(entries)} }

// SetProperty sets one of the [Properties], making the map if there is none.
func (m *Message) SetProperty(name string, value any) {
	if m.Properties == nil {
		m.Properties = Properties{}
	}
	m.Properties[name] = value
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
	cause, _ := m.Properties.String(deadLetterCauseProperty)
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
func (m *Message) toDriver(to Destination, out *driver.Message) (needs Capabilities, err error) {
	if out.Body, needs, err = m.Body.toDriver(); err != nil {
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
		if out.Properties, err = m.Properties.toDriver(to); err != nil {
			return 0, err
		}
		needs |= m.Properties.needs()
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

func (p Properties) needs() Capabilities {
	needs := MessageProperties
	for name := range p {
		switch {
		case name == "AMQ_SCHEDULED_DELAY":
			needs |= Delays
		case strings.HasPrefix(name, "AMQ_SCHEDULED_"):
			needs |= Schedules
		}
	}
	return needs
}

// toDriver returns p itself unless something in it has to change.
func (p Properties) toDriver(to Destination) (map[string]any, error) {
	portable, copied := p, false
	for name, value := range p {
		switch {
		case name == "" || !utf8.ValidString(name):
			return nil, fmt.Errorf("%w: %.40q is no name for a property", ErrInvalidMessage, name)
		case name == "JMSXGroupID" || name == "JMSXGroupSeq":
			return nil, fmt.Errorf("%w: set the GroupID and GroupSequence fields, not property %s", ErrInvalidMessage, name)
		}
		// A broker does not schedule a message that still names its old job.
		drop := name == jobIDProperty && to != schedulerManagement
		if !drop && isPortable(value) {
			continue
		}
		if !copied {
			portable, copied = maps.Clone(p), true
		}
		if drop {
			delete(portable, name)
			continue
		}
		scalar, err := portableScalar(value)
		if err != nil {
			return nil, fmt.Errorf("%w: property %q: %w", ErrInvalidMessage, name, err)
		}
		portable[name] = scalar
	}
	return portable, nil
}
