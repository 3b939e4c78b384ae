package amqp

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// fromCore encodes a delivery. All that comes before the body is appended to b.
func (l *sender) fromCore(b []byte, event *core.Event) (parts, error) {
	m := event.Message
	if m.NativeFormat != message.FormatAMQP {
		return l.translate(b, event)
	}
	var n native
	if err := n.decode(m.Native); err != nil {
		return parts{}, err
	}
	header := l.header(event, n.hadTTL)
	if m.Priority == 9 {
		header.Priority = max(n.priority, m.Priority)
	}
	b = header.Append(b)

	annotations, revised := n.annotations, n.fingerprint != fingerprint(m)
	if revised && !annotations.IsNull() {
		annotations = wire.Append(nil, without(annotations, scheduleAnnotations...))
	}
	if added := l.brokerAnnotations(event); added != nil {
		var replaced []string
		for _, pair := range added {
			replaced = append(replaced, string(pair.Key.(wire.Symbol)))
		}
		annotations = wire.Append(nil, append(without(annotations, replaced...), added...))
	}
	if !annotations.IsNull() {
		b = append(wire.AppendDescriptor(b, wire.KindMessageAnnotations), annotations...)
	}

	var err error
	if !revised {
		b = append(b, n.head...)
	} else {
		b, err = appendRevised(b, n.head, m)
		if err != nil {
			return parts{}, err
		}
	}
	p := parts{head: b, body: n.bodies}
	if n.form != keptBody {
		p, err = wrapBody(b, m.Body, n.form)
	}
	p.footer = n.footer
	return p, err
}

func (l *sender) header(event *core.Event, withTTL bool) wire.Header {
	m := event.Message
	header := wire.Header{Durable: m.Persistent, Priority: m.Priority, DeliveryCount: uint32(max(event.Redeliveries, 0))}
	if withTTL && m.Expiration > 0 {
		if left := m.Expiration - l.session.conn.socket.Core().Now().UnixMilli(); left <= math.MaxUint32 {
			header.TTL = uint32(max(left, 1))
		}
	}
	return header
}

// brokerAnnotations returns what the broker knows and AMQP has no field for.
func (l *sender) brokerAnnotations(event *core.Event) (added wire.Map) {
	m := event.Message
	add := func(name wire.Symbol, value any) { added = append(added, wire.Pair{Key: name, Value: value}) }
	if m.Destination != l.address {
		add(wire.AnnotationAddress, m.Destination.String())
	}
	if !m.OriginalDestination.IsZero() {
		add(wire.AnnotationOriginalAddress, m.OriginalDestination.String())
	}
	if m.UserID != "" {
		add(wire.AnnotationUser, validText(m.UserID))
	}
	if event.FirstInGroup {
		add(wire.AnnotationFirstInGroup, true)
	}
	if l.session.conn.extended && (event.Failures > 0 || event.Wait > 0) {
		add(wire.AnnotationFailures, event.Failures)
		add(wire.AnnotationWait, extension.Millis(event.Wait))
	}
	return added
}

// appendRevised appends the properties and application properties of a message
// that the core has changed. What is as it was keeps its AMQP type.
func appendRevised(b, head []byte, m *message.Message) ([]byte, error) {
	var original wire.Message
	if err := original.Decode(head); err != nil {
		return nil, err
	}
	p := &original.Properties
	if id := m.ID.String(); p.MessageID != nil && id != wire.MessageIDText(decodeID(p.MessageID)) {
		p.MessageID = wire.AppendString(nil, id)
	}
	p.AbsoluteExpiry = m.Expiration
	if p.Creation != 0 {
		p.Creation = m.Timestamp
	}
	current, err := primitive.DecodeMap(m.Properties)
	if err != nil {
		return nil, err
	}
	var kept wire.Map
	err = original.ApplicationProperties.Entries(func(key, value wire.Value) error {
		name := key.PlainKey()
		if now, ok := current[name]; ok && reflect.DeepEqual(now, value.Plain()) {
			kept = append(kept, wire.Pair{Key: key, Value: value})
			delete(current, name)
		}
		return nil
	})
	takeFields(current, new(wire.Properties)) // the original has them in their places
	for _, name := range slices.Sorted(maps.Keys(current)) {
		kept = append(kept, wire.Pair{Key: name, Value: typed(current[name])})
	}
	return wire.Append(wire.AppendDescriptor(p.Append(b), wire.KindApplicationProperties), kept), err
}

// takeFields moves the properties that stand for AMQP's own fields into p, and
// returns those that stand for annotations.
func takeFields(properties map[string]any, p *wire.Properties) (annotations map[string]any) {
	for name, value := range properties {
		text, isText := value.(string)
		annotation, isAnnotation := strings.CutPrefix(name, annotationPrefix)
		switch {
		case name == contentTypeProperty && isText:
			p.ContentType = wire.Symbol(text)
		case name == contentEncodingProperty && isText:
			p.ContentEncoding = wire.Symbol(text)
		case name == replyToGroupProperty && isText:
			p.ReplyToGroupID = text
		case isAnnotation && !strings.HasPrefix(annotation, "x-opt-jms-") &&
			annotation != wire.AnnotationOriginalAddress && !slices.Contains(brokerAnnotations, annotation):
			if annotations == nil {
				annotations = map[string]any{}
			}
			annotations[annotation] = value
		default:
			continue
		}
		delete(properties, name)
	}
	return annotations
}

var bodyKinds = [...]message.BodyKind{
	wire.BodyNone: message.BodyNone, wire.BodyBytes: message.BodyBytes, wire.BodyMap: message.BodyMap,
	wire.BodyObject: message.BodyObject, wire.BodyStream: message.BodyStream, wire.BodyText: message.BodyText,
}

// translate encodes a message of another protocol as a JMS client would.
func (l *sender) translate(b []byte, event *core.Event) (parts, error) {
	m := event.Message
	properties, err := primitive.DecodeMap(m.Properties)
	if err != nil {
		return parts{}, err
	}
	p := wire.Properties{
		MessageID: wire.AppendString(nil, validText(m.ID.String())),
		To:        m.Destination.String(), Subject: validText(m.Type), ReplyTo: validText(m.ReplyTo.String()),
		AbsoluteExpiry: m.Expiration, Creation: m.Timestamp, GroupID: validText(m.GroupID),
		GroupSequence: wire.Optional[uint32]{Value: uint32(m.GroupSequence), Set: m.GroupSequence != 0},
	}
	if m.CorrelationID != "" {
		p.CorrelationID = wire.Append(nil, wire.ParseID(validText(m.CorrelationID)))
	}
	carried := takeFields(properties, &p)
	if m.Kind == message.BodyObject {
		p.ContentType = wire.JavaObject
	}

	b = l.header(event, true).Append(b)
	b, start := wire.BeginMap(wire.AppendDescriptor(b, wire.KindMessageAnnotations))
	pairs := 0
	annotate := func(name string, value any) {
		b = wire.Append(wire.AppendSymbol(b, name), value)
		pairs++
	}
	if m.NativeFormat != message.FormatAdvisory { // which goes as JSON text
		annotate(wire.AnnotationBodyType, int8(max(slices.Index(bodyKinds[:], m.Kind), 0)))
	}
	annotate(wire.AnnotationDestinationType, int8(nodeType(m.Destination.Kind)))
	if !m.ReplyTo.IsZero() {
		annotate(wire.AnnotationReplyToType, int8(nodeType(m.ReplyTo.Kind)))
	}
	for name, value := range carried {
		annotate(name, typed(value))
	}
	for _, pair := range l.brokerAnnotations(event) {
		annotate(string(pair.Key.(wire.Symbol)), pair.Value)
	}
	b = p.Append(wire.EndMap(b, start, pairs))
	if len(properties) > 0 {
		b = wire.Append(wire.AppendDescriptor(b, wire.KindApplicationProperties), typed(properties))
	}
	return translateBody(b, m)
}

// validText keeps another protocol's stray bytes from breaking a receiver's decoder.
func validText(s string) string { return strings.ToValidUTF8(s, string(utf8.RuneError)) }

func translateBody(b []byte, m *message.Message) (parts, error) {
	if m.NativeFormat == message.FormatAdvisory {
		return parts{head: wire.AppendTextPrefix(b, len(m.Native)), body: m.Native}, nil
	}
	content, err := payload.Inflated(m)
	if err != nil {
		return parts{}, err
	}
	var value any
	switch m.Kind {
	case message.BodyText:
		if len(content) > 0 { // or else it is Java's null
			return wrapBody(b, content, stringBody)
		}
	case message.BodyBytes, message.BodyObject:
		return wrapBody(b, content, dataBody)
	case message.BodyMap:
		value, err = primitive.DecodeMap(content)
	case message.BodyStream:
		value, err = primitive.DecodeStream(content)
	}
	return parts{head: wire.Append(wire.AppendDescriptor(b, wire.KindValue), typed(value))}, err
}

// wrapBody ends head with the start of a section that holds the core's body.
func wrapBody(head, body []byte, form bodyForm) (parts, error) {
	if form == stringBody || form == dataTextBody {
		var err error
		body, _, err = payload.Of(&message.Message{Kind: message.BodyText, Body: body})
		if err != nil {
			return parts{}, err
		}
	}
	switch form {
	case stringBody:
		head = wire.AppendTextPrefix(head, len(body))
	case binaryBody:
		head = wire.AppendBinaryPrefix(head, len(body))
	default:
		head = wire.AppendDataPrefix(head, len(body))
	}
	return parts{head: head, body: body}, nil
}
