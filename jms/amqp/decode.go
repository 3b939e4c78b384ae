package amqp

import (
	"bytes"
	"fmt"
	"time"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/jms/driver"
)

// decode translates a message that came from the given source. The socket has
// wrapped its frames' bytes in data sections. One that does not decode keeps the
// sections before the fault, and its body has the error.
func (c *conn) decode(wrapped *goamqp.Message, source driver.Destination) driver.Delivery {
	encoded := wrapped.GetData()
	if len(wrapped.Data) > 1 {
		encoded = bytes.Join(wrapped.Data, nil)
	}
	var m wire.Message
	err := m.Decode(encoded)
	h, p, annotations := &m.Header, &m.Properties, m.Annotations.PlainMap()
	d := driver.Delivery{Size: len(encoded), Redeliveries: int(h.DeliveryCount), Message: driver.Message{
		Destination: source, Persistent: h.Durable, Priority: min(h.Priority, 9),
		ID: idText(p.MessageID), CorrelationID: idText(p.CorrelationID),
		Type: p.Subject, ContentType: string(p.ContentType),
		GroupID: p.GroupID, GroupSequence: int32(p.GroupSequence.Value),
		Timestamp: instant(p.Creation), Expiration: instant(p.AbsoluteExpiry),
	}}
	if c.dialect.flagsRedelivery && !h.FirstAcquirer {
		d.Redeliveries = max(d.Redeliveries, 1)
	}
	if p.ReplyTo != "" {
		d.ReplyTo = c.destination(p.ReplyTo, annotatedKind(annotations[wire.AnnotationReplyToType], driver.Queue))
	}
	if origin, ok := annotations[wire.AnnotationOriginalAddress].(string); ok {
		d.OriginalDestination = c.destination(origin, driver.Queue)
	}
	if c.dialect == petrel {
		// A message keeps its to field when the broker moves it.
		if actual, ok := annotations[wire.AnnotationAddress].(string); ok {
			d.Destination = c.destination(actual, source.Kind)
		}
		d.BrokerSequence = int64(wire.TagSequence(wrapped.DeliveryTag))
		d.UserID, _ = annotations[wire.AnnotationUser].(string)
		d.FirstInGroup, _ = annotations[wire.AnnotationFirstInGroup].(bool)
	} else if key, ok := annotations["x-routing-key"].(string); ok && c.dialect.managed && source.Kind == driver.Topic {
		d.Destination.Name = key // senders over other protocols set no to field
	} else if p.To != "" {
		d.Destination = c.destination(p.To, annotatedKind(annotations[wire.AnnotationDestinationType], source.Kind))
	}
	if c.extended {
		failures, _ := annotations[wire.AnnotationFailures].(int32)
		wait, _ := annotations[wire.AnnotationWait].(int64)
		d.Failures, d.Wait = int(failures), extension.Duration(wait)
	}
	if properties := m.ApplicationProperties.PlainMap(); len(properties) > 0 {
		d.Properties = properties
	}
	if err != nil {
		d.Body = driver.Body{Kind: driver.BytesBody, Err: fmt.Errorf("%w: %w", driver.ErrInvalidMessage, err)}
	} else {
		d.Body = decodeBody(&m, annotations[wire.AnnotationBodyType])
		if d.Body.Kind == driver.ObjectBody {
			d.ContentType = ""
		}
	}
	return d
}

// instant takes the epoch, which some senders write for none, as none.
func instant(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

func annotatedKind(annotation any, fallback driver.DestinationKind) driver.DestinationKind {
	if node, ok := annotation.(int8); ok && node >= 0 && wire.NodeType(node) <= wire.NodeTempTopic {
		return kindOf(wire.NodeType(node))
	}
	return fallback
}

func idText(id wire.Value) string {
	decoded, _ := id.Decode() // its message reports an error
	return wire.IDText(decoded)
}

var bodyKinds = [...]driver.BodyKind{
	wire.BodyNone: driver.NoBody, wire.BodyBytes: driver.BytesBody, wire.BodyMap: driver.MapBody,
	wire.BodyObject: driver.ObjectBody, wire.BodyStream: driver.StreamBody, wire.BodyText: driver.TextBody,
}

func decodeBody(m *wire.Message, annotation any) driver.Body {
	stated, annotated := annotation.(int8)
	bodyType, value := m.JMSBody(wire.Optional[uint16]{Value: uint16(stated), Set: annotated})
	body := driver.Body{Kind: bodyKinds[bodyType]}
	body.Data, _ = value.([]byte)
	body.Map, _ = value.(map[string]any)
	body.Stream, _ = value.([]any)
	return body
}
