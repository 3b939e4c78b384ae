package openwire

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
	"github.com/petrel/petrel/jms/driver"
)

const (
	contentTypeProperty = wellknown.ContentType
	// maxHeader is the longest string that ActiveMQ can write on to a consumer.
	maxHeader = math.MaxInt16 - 1
	// keepBytes bounds the buffers that a producer keeps between sends.
	keepBytes = 256 << 10
)

var destinationCodes = [...]wire.Code{
	driver.Queue:     wire.CodeQueue,
	driver.Topic:     wire.CodeTopic,
	driver.TempQueue: wire.CodeTempQueue,
	driver.TempTopic: wire.CodeTempTopic,
}

func checkLengths(headers ...string) error {
	for _, header := range headers {
		// Modified UTF-8 is at most three times as long.
		if len(header) > maxHeader/3 && len(primitive.AppendModifiedUTF8(nil, header)) > maxHeader {
			return fmt.Errorf("%w: a name, header or selector may have %d bytes, and %.20q... has more", driver.ErrTooLarge, maxHeader, header)
		}
	}
	return nil
}

// outbound turns one producer's sends into wire messages, reusing its memory.
type outbound struct {
	alias            alias
	message          wire.Message
	text, properties []byte
}

// translate returns a message that is valid until release.
func (o *outbound) translate(s *driver.Send, from wire.ProducerID) (*wire.Message, error) {
	if err := checkLengths(s.Destination.Name, s.ReplyTo.Name, s.CorrelationID, s.Type, s.GroupID); err != nil {
		return nil, err
	}
	// Setting each field in place is much cheaper than building the struct and copying it.
	m := &o.message
	m.ProducerID, m.MessageID = from, wire.MessageID{ProducerID: from, ProducerSequenceID: s.Sequence}
	m.Destination, m.ReplyTo = o.alias.toWire(s.Destination), o.alias.toWire(s.ReplyTo)
	m.CorrelationID, m.Type, m.GroupID, m.GroupSequence = s.CorrelationID, s.Type, s.GroupID, s.GroupSequence
	m.Persistent, m.Priority = s.Persistent, int8(s.Priority)
	m.Timestamp, m.Expiration, m.Content = millis(s.Timestamp), millis(s.Expiration), nil
	if s.Resent {
		id, ok := wire.ParseMessageID(s.ID)
		if !ok {
			return nil, fmt.Errorf("%w: %q is not a message id", driver.ErrInvalidMessage, s.ID)
		}
		m.MessageID = id
	}
	var err error
	m.Properties, err = o.encodeProperties(s)
	if err == nil {
		err = o.encodeBody(&s.Body, s.Compress)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrInvalidMessage, err)
	}
	return m, nil
}

// release lets go of the program's memory.
func (o *outbound) release() {
	o.message.Content, o.message.Properties = nil, nil
	if cap(o.text)+cap(o.properties) > keepBytes {
		o.text, o.properties = nil, nil
	}
}

func (o *outbound) encodeProperties(s *driver.Send) (_ []byte, err error) {
	properties := s.Properties
	if s.ContentType != "" {
		properties = properties.Without(contentTypeProperty)
	}
	for _, p := range s.Schedule.Properties() {
		properties = append(properties.Without(p.Key), p)
	}
	if len(properties) == 0 && s.ContentType == "" {
		return nil, nil
	}
	o.properties, err = primitive.AppendEntries(o.properties[:0], properties)
	if err == nil && s.ContentType != "" {
		o.properties, err = primitive.AddString(o.properties, contentTypeProperty, s.ContentType)
	}
	return o.properties, err
}

func (o *outbound) encodeBody(body *driver.Body, compress bool) (err error) {
	m := &o.message
	switch body.Kind {
	case driver.NoBody:
		m.Kind = wire.CodePlainMessage
	case driver.TextBody:
		o.text = primitive.AppendText(o.text[:0], unsafe.String(unsafe.SliceData(body.Data), len(body.Data)))
		m.Kind, m.Content = wire.CodeTextMessage, o.text
	case driver.BytesBody:
		m.Kind, m.Content = wire.CodeBytesMessage, body.Data
	case driver.ObjectBody:
		m.Kind, m.Content = wire.CodeObjectMessage, body.Data
	case driver.MapBody:
		m.Kind = wire.CodeMapMessage
		m.Content, err = primitive.EncodeMap(body.Map)
	case driver.StreamBody:
		m.Kind = wire.CodeStreamMessage
		m.Content, err = primitive.EncodeStream(body.Stream)
	}
	m.Compressed = compress && len(m.Content) > 0
	if !m.Compressed {
		return err
	}
	if len(m.Content) > primitive.DefaultInflateLimit {
		return fmt.Errorf("%w: a compressed body may have %d bytes before compression, the most that a reader inflates, and this has %d",
			driver.ErrTooLarge, primitive.DefaultInflateLimit, len(m.Content))
	}
	if body.Kind == driver.BytesBody {
		m.Content = primitive.CompressBytes(m.Content)
	} else {
		m.Content = primitive.Compress(m.Content)
	}
	return err
}
