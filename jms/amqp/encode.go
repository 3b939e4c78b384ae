package amqp

import (
	"fmt"
	"math"
	"slices"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

func (c *conn) encode(s *driver.Send) (*goamqp.Message, error) {
	if c.dialect != petrel {
		if err := c.dialect.require(needs(s.Destination) | drivers.SendNeeds(s)); err != nil {
			return nil, err
		}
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
		m.ApplicationProperties = make(map[string]any, len(s.Properties))
		for _, p := range s.Properties {
			m.ApplicationProperties[p.Key] = p.Value
		}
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
	for _, p := range s.Schedule.Properties() {
		m.Annotations[scheduleAnnotations[p.Key]] = p.Value
	}
	if err := c.checkDelayProperties(m.ApplicationProperties); err != nil {
		return nil, err
	}
	return m, encodeBody(m, s.Body)
}

var scheduleAnnotations = map[string]string{
	wellknown.ScheduledDelay:  wire.AnnotationDeliveryDelay,
	wellknown.ScheduledPeriod: wire.AnnotationDeliveryPeriod,
	wellknown.ScheduledRepeat: wire.AnnotationDeliveryRepeat,
	wellknown.ScheduledCron:   wire.AnnotationDeliveryCron,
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
