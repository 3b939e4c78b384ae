package amqp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// The properties under which other protocols see what AMQP has fields for.
const (
	contentTypeProperty     = wellknown.ContentType
	contentEncodingProperty = "JMS_AMQP_ContentEncoding"
	replyToGroupProperty    = "JMS_AMQP_ReplyToGroupID"
	annotationPrefix        = "JMS_AMQP_MA_"
	delayProperty           = wellknown.ScheduledDelay
	jobIDProperty           = wellknown.JobID
)

// brokerAnnotations say what only the broker may vouch for.
var brokerAnnotations = []string{wire.AnnotationAddress, wire.AnnotationUser, wire.AnnotationFirstInGroup, wire.AnnotationFailures, wire.AnnotationWait}

// scheduleAnnotations would schedule a message again, if its consumer sent it on.
var scheduleAnnotations = []string{
	wire.AnnotationDeliveryDelay, wire.AnnotationDeliveryPeriod, wire.AnnotationDeliveryRepeat, wire.AnnotationDeliveryCron,
}

// inbound is a message on its way to the core.
type inbound struct {
	*wire.Message
	core       *core.Core
	properties map[string]any
	// These come from annotations.
	bodyType               wire.Optional[uint16]
	toKind, replyToKind    address.Kind
	scheduled, impersonate bool
}

// toCore translates a message. Nothing in the result points into the decoded
// bytes.
func (c *conn) toCore(decoded *wire.Message, target address.Address) (*message.Message, error) {
	in := inbound{Message: decoded, core: c.socket.Core(), toKind: address.KindQueue, replyToKind: address.KindQueue}
	in.properties = in.ApplicationProperties.PlainMap()
	if err := in.Annotations.Entries(in.readAnnotation); err != nil {
		return nil, err
	}
	if in.scheduled && !c.socket.Core().Schedules() {
		return nil, wire.Errorf(wire.NotImplemented, "the message asks for a delay, and this broker's scheduler is off (schedulerSupport)")
	}
	if in.scheduled {
		// A message that was delayed before has the id of that job, which would mark it as fired.
		delete(in.properties, jobIDProperty)
	}
	p := &in.Properties
	m := &message.Message{
		ID: c.messageID(p.MessageID), Destination: target,
		Type: p.Subject, GroupID: p.GroupID, GroupSequence: int32(p.GroupSequence.Value),
		Timestamp: p.Creation, Expiration: p.AbsoluteExpiry,
		Priority: in.Header.Priority, Persistent: in.Header.Durable, NativeFormat: message.FormatAMQP,
	}
	if target.IsZero() {
		if p.To == "" {
			return nil, fmt.Errorf("%w: the link has no address, and the message has no to field", core.ErrDestination)
		}
		m.Destination = address.Parse(p.To, in.toKind)
	}
	if p.ReplyTo != "" {
		m.ReplyTo = address.Parse(p.ReplyTo, in.replyToKind)
	}
	if p.CorrelationID != nil {
		m.CorrelationID = wire.IDText(decodeID(p.CorrelationID))
	}
	if m.Timestamp == 0 {
		m.Timestamp = in.now()
	}
	if m.Expiration == 0 && in.Header.TTL > 0 {
		m.Expiration = in.now() + int64(in.Header.TTL)
	}
	if p.ContentType != wire.JavaObject {
		in.setText(contentTypeProperty, string(p.ContentType))
	}
	in.setText(contentEncodingProperty, string(p.ContentEncoding))
	in.setText(replyToGroupProperty, p.ReplyToGroupID)
	var err error
	m.Properties, err = primitive.EncodeMap(in.properties)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", core.ErrMessage, err)
	}
	return m, in.store(m)
}

func (in *inbound) now() int64 { return in.core.Now().UnixMilli() }

func (in *inbound) set(name string, value any) {
	if in.properties == nil {
		in.properties = map[string]any{}
	}
	in.properties[name] = value
}

func (in *inbound) setText(name, text string) {
	if text != "" {
		in.set(name, text)
	}
}

func (in *inbound) readAnnotation(key, encoded wire.Value) error {
	name, named := key.Text()
	value := encoded.Plain()
	number := wholeNumber(value)
	schedule := func(property string, value any) {
		in.set(property, value)
		in.scheduled = true
	}
	switch string(name) {
	case wire.AnnotationBodyType:
		in.bodyType = wire.Some(uint16(number))
	case wire.AnnotationDestinationType:
		in.toKind = kindOf(wire.NodeType(clamp(number, 0, int64(wire.NodeTempTopic))))
	case wire.AnnotationReplyToType:
		in.replyToKind = kindOf(wire.NodeType(clamp(number, 0, int64(wire.NodeTempTopic))))
	case wire.AnnotationDeliveryTime:
		if number == 0 && !isZero(value) {
			return fmt.Errorf("%w: %s is not a time in milliseconds", core.ErrMessage, wire.AnnotationDeliveryTime)
		}
		if now := in.now(); number > now {
			schedule(delayProperty, number-now)
		}
	case wire.AnnotationDeliveryDelay:
		if !isZero(value) {
			schedule(delayProperty, value)
		}
	case wire.AnnotationDeliveryPeriod:
		schedule(wellknown.ScheduledPeriod, value)
	case wire.AnnotationDeliveryRepeat:
		schedule(wellknown.ScheduledRepeat, value)
	case wire.AnnotationDeliveryCron:
		schedule(wellknown.ScheduledCron, value)
	case wire.AnnotationAddress, wire.AnnotationUser, wire.AnnotationFirstInGroup, wire.AnnotationFailures, wire.AnnotationWait:
		in.impersonate = true
	default:
		if named {
			in.set(annotationPrefix+string(name), value)
		}
	}
	return nil
}

func isZero(value any) bool {
	switch value.(type) {
	case nil, int8, int16, int32, int64:
		return wholeNumber(value) == 0
	}
	return false
}

func decodeID(id wire.Value) any {
	decoded, _ := id.Decode() // it was checked with its message
	return decoded
}

func (c *conn) messageID(encoded wire.Value) message.ID {
	var text string
	if id, ok := encoded.Text(); ok && bytes.HasPrefix(id, []byte("ID:")) {
		text = string(id)
	} else {
		text = wire.MessageIDText(decodeID(encoded))
	}
	if c.resends {
		if id, ok := protocol.ParseMessageID(text); ok {
			return id
		}
	}
	id := c.client.NewMessageID()
	id.Text = text
	return id
}

// store gives m its body and its native bytes.
func (in *inbound) store(m *message.Message) error {
	n := native{
		fingerprint: fingerprint(m), priority: in.Header.Priority, hadTTL: in.Header.TTL > 0,
		annotations: in.Annotations, head: in.Head, footer: in.Footer,
	}
	if in.impersonate {
		n.annotations = wire.Append(nil, without(in.Annotations, brokerAnnotations...))
	}
	content, form := in.simpleBody(m)
	n.form = form
	if form == keptBody {
		n.bodies = in.Bodies
		m.Native = n.encode(0)
		return in.complexBody(m)
	}
	if m.Kind == message.BodyText && !payload.SameInJava(content) {
		m.Native, m.Body = n.encode(0), primitive.EncodeText(string(content))
		return nil
	}
	b := n.encode(4 + len(content))
	m.Native, m.Body = slices.Clip(b), b[len(b):]
	if m.Kind == message.BodyText {
		m.Body = binary.BigEndian.AppendUint32(m.Body, uint32(len(content)))
	}
	m.Body = append(m.Body, content...)
	return nil
}

// simpleBody handles one string or binary, and sets m.Kind for it.
func (in *inbound) simpleBody(m *message.Message) ([]byte, bodyForm) {
	content, isBinary := in.Body.Binary()
	switch {
	case in.Sections != 1:
	case in.Body.IsString():
		m.Kind = message.BodyText
		content, _ = in.Body.Text()
		return content, stringBody
	case isBinary && in.BodyKind == wire.KindValue:
		m.Kind = message.BodyBytes
		return content, binaryBody
	case isBinary:
		m.Kind = bodyKinds[in.DataType(content, in.bodyType)]
		if m.Kind == message.BodyText {
			return content, dataTextBody
		}
		return content, dataBody
	}
	return nil, keptBody
}

// complexBody makes the view that other protocols have of any other body.
func (in *inbound) complexBody(m *message.Message) (err error) {
	bodyType, value := in.JMSBody(in.bodyType)
	m.Kind = bodyKinds[bodyType]
	switch value := value.(type) {
	case []byte:
		if m.Kind == message.BodyText {
			m.Body = payload.TextBody(value)
		} else {
			m.Body = slices.Clone(value)
		}
	case map[string]any:
		m.Body, err = primitive.EncodeMap(value)
	case []any:
		m.Body, err = primitive.EncodeStream(value)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", core.ErrMessage, err)
	}
	return nil
}
