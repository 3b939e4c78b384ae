package amqp

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
)

func (c *conn) encode(s *driver.Send) (*goamqp.Message, error) {
	repeats := s.Schedule.Period > 0 || s.Schedule.Repeat != 0 || s.Schedule.Cron != ""
	err := c.dialect.require(needs(s.Destination) | when(s.Schedule.Delay > 0, driver.Delays) |
		when(repeats, driver.Schedules) | when(s.GroupID != "", driver.Groups))
	if err != nil {
		return nil, err
	}
	m := &goamqp.Message{
		// With no header a message is not durable, and go-amqp's zero priority is 0, not 4.
		Header:      &goamqp.MessageHeader{Durable: s.Persistent, Priority: s.Priority},
		Annotations: goamqp.Annotations{wire.AnnotationDestinationType: int8(nodeType(s.Destination.Kind))},
		Properties: &goamqp.MessageProperties{
			MessageID:          s.ID,
			To:                 new(c.address(s.Destination)),
			Subject:            optional(s.Type),
			ContentType:        optional(s.ContentType),
			GroupID:            optional(s.GroupID),
			GroupSequence:      optional(uint32(s.GroupSequence)),
			CreationTime:       optional(s.Timestamp),
			AbsoluteExpiryTime: optional(s.Expiration),
		},
	}
	if len(s.Properties) > 0 {
		m.ApplicationProperties = s.Properties
	}
	if s.CorrelationID != "" {
		m.Properties.CorrelationID = s.CorrelationID
	}
	if s.ReplyTo.Kind != 0 {
		m.Properties.ReplyTo = new(c.address(s.ReplyTo))
		m.Annotations[wire.AnnotationReplyToType] = int8(nodeType(s.ReplyTo.Kind))
	}
	if ttl := s.Expiration.Sub(s.Timestamp); !s.Expiration.IsZero() && ttl.Milliseconds() <= math.MaxUint32 {
		m.Header.TTL = max(ttl, time.Millisecond)
	}
	if s.Schedule != (driver.Schedule{}) {
		for name, value := range s.Schedule.Properties() {
			m.Annotations[scheduleAnnotations[name]] = value
		}
	}
	if err := c.checkDelayProperties(s.Properties); err != nil {
		return nil, err
	}
	return m, encodeBody(m, s.Body)
}

var scheduleAnnotations = map[string]string{
	"AMQ_SCHEDULED_DELAY":  wire.AnnotationDeliveryDelay,
	"AMQ_SCHEDULED_PERIOD": wire.AnnotationDeliveryPeriod,
	"AMQ_SCHEDULED_REPEAT": wire.AnnotationDeliveryRepeat,
	"AMQ_SCHEDULED_CRON":   wire.AnnotationDeliveryCron,
}

// checkDelayProperties refuses ActiveMQ's scheduling properties, set by hand,
// where the broker would deliver at once.
func (c *conn) checkDelayProperties(properties map[string]any) error {
	if c.dialect.capabilities.Has(driver.Schedules) {
		return nil
	}
	for name := range scheduleAnnotations {
		if _, set := properties[name]; set {
			return fmt.Errorf("%w: property %s over AMQP with %s", driver.ErrUnsupported, name, c.dialect.product)
		}
	}
	return nil
}

func encodeBody(m *goamqp.Message, body driver.Body) error {
	bodyType := wire.BodyNone
	switch body.Kind {
	case driver.NoBody:
		m.Value = goamqp.Null{}
	case driver.TextBody:
		bodyType, m.Value = wire.BodyText, string(body.Data)
	case driver.BytesBody:
		bodyType, m.Data = wire.BodyBytes, [][]byte{body.Data}
	case driver.ObjectBody:
		bodyType, m.Data = wire.BodyObject, [][]byte{body.Data}
		m.Properties.ContentType = new(wire.JavaObject)
	case driver.MapBody:
		bodyType, m.Value = wire.BodyMap, body.Map
	case driver.StreamBody:
		bodyType, m.Sequence = wire.BodyStream, [][]any{body.Stream}
	}
	m.Annotations[wire.AnnotationBodyType] = int8(bodyType)
	if holdsChar(body.Map) || holdsChar(body.Stream) {
		return fmt.Errorf("%w: a Char in a body over AMQP, because go-amqp has no char type; send a string", driver.ErrUnsupported)
	}
	return nil
}

func holdsChar(value any) bool {
	switch value := value.(type) {
	case driver.Char:
		return true
	case []any:
		return slices.ContainsFunc(value, holdsChar)
	case map[string]any:
		for _, item := range value {
			if holdsChar(item) {
				return true
			}
		}
	}
	return false
}

func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func orZero[T any](value *T) (zero T) {
	if value == nil {
		return zero
	}
	return *value
}

// decode translates a message that came from the given source.
func (c *conn) decode(m *goamqp.Message, source driver.Destination) driver.Delivery {
	d := driver.Delivery{Message: driver.Message{Destination: source, Priority: wire.DefaultPriority}}
	if h := m.Header; h != nil {
		d.Persistent, d.Priority, d.Redeliveries = h.Durable, min(h.Priority, 9), int(h.DeliveryCount)
		if c.dialect.flagsRedelivery && !h.FirstAcquirer {
			d.Redeliveries = max(d.Redeliveries, 1)
		}
	}
	if p := m.Properties; p != nil {
		d.ID, d.CorrelationID = idText(p.MessageID), idText(p.CorrelationID)
		d.Type, d.ContentType = orZero(p.Subject), orZero(p.ContentType)
		d.GroupID, d.GroupSequence = orZero(p.GroupID), int32(orZero(p.GroupSequence))
		d.Timestamp, d.Expiration = instant(p.CreationTime), instant(p.AbsoluteExpiryTime)
		if to := orZero(p.To); to != "" {
			d.Destination = c.destination(to, annotatedKind(m, wire.AnnotationDestinationType, source.Kind))
		}
		if replyTo := orZero(p.ReplyTo); replyTo != "" {
			d.ReplyTo = c.destination(replyTo, annotatedKind(m, wire.AnnotationReplyToType, driver.Queue))
		}
	}
	if origin, ok := m.Annotations[wire.AnnotationOriginalAddress].(string); ok {
		d.OriginalDestination = c.destination(origin, driver.Queue)
	}
	if c.dialect == petrel {
		// A message keeps its to field when the broker moves it.
		d.Destination = source
		if actual, ok := m.Annotations[wire.AnnotationAddress].(string); ok {
			d.Destination = c.destination(actual, source.Kind)
		}
		d.BrokerSequence = int64(wire.TagSequence(m.DeliveryTag))
		d.UserID, _ = m.Annotations[wire.AnnotationUser].(string)
		d.FirstInGroup, _ = m.Annotations[wire.AnnotationFirstInGroup].(bool)
	}
	if len(m.ApplicationProperties) > 0 {
		d.Properties = plain(m.ApplicationProperties).(map[string]any)
	}
	d.Body = decodeBody(m, d.ContentType)
	if d.Body.Kind == driver.ObjectBody {
		d.ContentType = ""
	}
	return d
}

// instant takes the epoch, which some senders write for none, as none.
func instant(t *time.Time) time.Time {
	if t == nil || t.UnixMilli() == 0 {
		return time.Time{}
	}
	return t.Local()
}

func annotatedKind(m *goamqp.Message, annotation string, fallback driver.DestinationKind) driver.DestinationKind {
	if node, ok := m.Annotations[annotation].(int8); ok && node >= 0 && wire.NodeType(node) <= wire.NodeTempTopic {
		return kindOf(wire.NodeType(node))
	}
	return fallback
}

func idText(id any) string {
	if uuid, ok := id.(goamqp.UUID); ok {
		id = wire.UUID(uuid)
	}
	return wire.IDText(id)
}

func decodeBody(m *goamqp.Message, contentType string) driver.Body {
	annotation, annotated := m.Annotations[wire.AnnotationBodyType].(int8)
	stated := func(bodyType wire.BodyType) bool { return annotated && wire.BodyType(annotation) == bodyType }
	if m.Data != nil {
		// GetData would return only the first section.
		body := driver.Body{Kind: driver.BytesBody, Data: m.Data[0]}
		if len(m.Data) > 1 {
			body.Data = bytes.Join(m.Data, nil)
		}
		if contentType == wire.JavaObject {
			body.Kind = driver.ObjectBody
		} else if (stated(wire.BodyText) || !annotated && wire.IsTextual(contentType)) && utf8.Valid(body.Data) {
			body.Kind = driver.TextBody
		}
		return body
	}
	value := m.Value
	if m.Sequence != nil {
		value = slices.Concat(m.Sequence...)
	}
	switch value := plain(value).(type) {
	case nil:
		if stated(wire.BodyText) {
			return driver.Body{Kind: driver.TextBody}
		}
		return driver.Body{}
	case string:
		if !utf8.ValidString(value) {
			return driver.Body{Kind: driver.TextBody, Err: fmt.Errorf("%w: the text is not UTF-8", driver.ErrInvalidMessage)}
		}
		return driver.Body{Kind: driver.TextBody, Data: []byte(value)}
	case []byte:
		return driver.Body{Kind: driver.BytesBody, Data: value}
	case map[string]any:
		return driver.Body{Kind: driver.MapBody, Map: value}
	case []any:
		return driver.Body{Kind: driver.StreamBody, Stream: value}
	default:
		return driver.Body{Kind: driver.StreamBody, Stream: []any{value}}
	}
}

// plain turns what go-amqp decoded into the nearest types that JMS has. It
// reuses the maps and lists that it is given.
func plain(value any) any {
	switch v := value.(type) {
	case nil, bool, int8, int16, int32, int64, float32, float64, string, []byte:
		return value
	case uint8, uint16, uint32, uint64:
		return wire.Signed(v)
	case time.Time:
		return v.UnixMilli()
	case goamqp.Symbol:
		return string(v)
	case goamqp.UUID:
		return v.String()
	case map[string]any:
		for key, item := range v {
			v[key] = plain(item)
		}
		return v
	case map[any]any:
		converted := make(map[string]any, len(v))
		for key, item := range v {
			converted[fmt.Sprint(key)] = plain(item)
		}
		return converted
	}
	// What remains is a list, an array of any element type, or a described value.
	if items := reflect.ValueOf(value); items.Kind() == reflect.Slice {
		converted := make([]any, items.Len())
		for i := range converted {
			converted[i] = plain(items.Index(i).Interface())
		}
		return converted
	}
	return fmt.Sprint(value)
}
