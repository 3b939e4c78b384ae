package broker

import (
	"errors"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// BodyKind is the sort of a message's body.
type BodyKind uint8

// The kinds of body, which are those of JMS.
const (
	BodyNone   = BodyKind(message.BodyNone)
	BodyBytes  = BodyKind(message.BodyBytes)
	BodyMap    = BodyKind(message.BodyMap)
	BodyObject = BodyKind(message.BodyObject)
	BodyStream = BodyKind(message.BodyStream)
	BodyText   = BodyKind(message.BodyText)
)

// ClientPartID names a producer or a consumer within a connection.
type ClientPartID struct {
	Connection     string
	Session, Value int64
}

func (id ClientPartID) String() string { return message.ProducerID(id).String() }

// MessageID is a producer and its count. Text, if set, is how the id is shown.
type MessageID struct {
	Producer ClientPartID
	Sequence int64
	Text     string
}

// String returns the JMSMessageID.
func (id MessageID) String() string { return id.internal().String() }

func (id MessageID) internal() message.ID {
	return message.ID{Producer: message.ProducerID(id.Producer), Sequence: id.Sequence, Text: id.Text}
}

// Message is a message of any protocol, as [Admin] shows and takes it. The bytes
// of its slices are shared with the broker, and must not be changed.
type Message struct {
	ID                   MessageID
	Destination, ReplyTo address.Address
	// OriginalDestination is where a dead letter or a forwarded message came from.
	OriginalDestination                  address.Address
	CorrelationID, Type, UserID, GroupID string
	GroupSequence                        int32
	// Timestamp, Expiration (0 is never) and Arrival, which the broker sets, are Unix ms.
	Timestamp, Expiration, Arrival int64
	// Redeliveries is the count that the message came with. [Browsed] has the current one.
	Redeliveries int32
	Priority     uint8
	Persistent   bool

	// Properties are in OpenWire's encoding. Use Property and SetProperties.
	Properties []byte
	// Body is in OpenWire's encoding of its Kind, and is deflated if Compressed. For
	// BodyBytes that encoding is the bytes themselves. Use Content and SetText.
	Body       []byte
	Kind       BodyKind
	Compressed bool

	// native is what only the sender's protocol understands.
	native       []byte
	nativeFormat message.Format
}

// Property returns an application property, or nil.
func (m *Message) Property(name string) any {
	value, _ := primitive.Lookup(m.Properties, name)
	return value
}

// Field returns a header or a property as a selector names it, or nil.
func (m *Message) Field(name string) any { return m.internal().Field(name) }

// SetProperties replaces the properties. Their values are strings, booleans and sized numbers.
func (m *Message) SetProperties(properties map[string]any) error {
	encoded, err := primitive.EncodeMap(properties)
	if err == nil {
		m.Properties = encoded
	}
	return err
}

// SetText makes it a text message.
func (m *Message) SetText(text string) {
	m.Kind, m.Body, m.Compressed = BodyText, primitive.EncodeText(text), false
}

// Content returns the body decoded: text as UTF-8, a map or a stream as JSON, and
// bytes or an object as they were sent.
func (m *Message) Content() ([]byte, error) {
	content, _, err := payload.Of(m.internal())
	return content, err
}

// checkBody returns an ErrMessage if a consumer could not read the body.
func (m *Message) checkBody() error {
	body, err := payload.Inflated(m.internal())
	if err == nil {
		err = checkEncoding(m.Kind, body)
	}
	if err != nil {
		return fmt.Errorf("%w: the body for %q cannot be read: %w", ErrMessage, m.Destination, err)
	}
	return nil
}

func checkEncoding(kind BodyKind, body []byte) (err error) {
	switch kind {
	case BodyBytes, BodyObject:
	case BodyNone:
		if len(body) > 0 {
			return errors.New("it has no Kind; set BodyBytes, or use SetText")
		}
	case BodyText:
		if text, err := primitive.DecodeText(body); err != nil || text == "" && len(body) > len(primitive.EncodeText("")) {
			return errors.New("it is not encoded text; use SetText")
		}
	case BodyMap:
		_, err = primitive.DecodeMap(body)
	case BodyStream:
		_, err = primitive.DecodeStream(body)
	default:
		return fmt.Errorf("there is no Kind %d", kind)
	}
	return err
}

func (m *Message) internal() *message.Message {
	return &message.Message{
		ID: m.ID.internal(), Destination: m.Destination, ReplyTo: m.ReplyTo, OriginalDestination: m.OriginalDestination,
		CorrelationID: m.CorrelationID, Type: m.Type, UserID: m.UserID, GroupID: m.GroupID, GroupSequence: m.GroupSequence,
		Timestamp: m.Timestamp, Expiration: m.Expiration, Arrival: m.Arrival, Redeliveries: m.Redeliveries,
		Priority: m.Priority, Persistent: m.Persistent, Properties: m.Properties,
		Body: m.Body, Kind: message.BodyKind(m.Kind), Compressed: m.Compressed, Native: m.native, NativeFormat: m.nativeFormat,
	}
}

func messageIDOf(id message.ID) MessageID {
	return MessageID{Producer: ClientPartID(id.Producer), Sequence: id.Sequence, Text: id.Text}
}

func messageOf(m *message.Message) *Message {
	return &Message{
		ID: messageIDOf(m.ID), Destination: m.Destination, ReplyTo: m.ReplyTo, OriginalDestination: m.OriginalDestination,
		CorrelationID: m.CorrelationID, Type: m.Type, UserID: m.UserID, GroupID: m.GroupID, GroupSequence: m.GroupSequence,
		Timestamp: m.Timestamp, Expiration: m.Expiration, Arrival: m.Arrival, Redeliveries: m.Redeliveries,
		Priority: m.Priority, Persistent: m.Persistent, Properties: m.Properties,
		Body: m.Body, Kind: BodyKind(m.Kind), Compressed: m.Compressed, native: m.Native, nativeFormat: m.NativeFormat,
	}
}
