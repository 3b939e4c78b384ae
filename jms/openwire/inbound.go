package openwire

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/petrel/petrel/internal/wire/extension"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
	"github.com/petrel/petrel/jms/driver"
)

func fromWire(d wire.Destination) driver.Destination {
	switch d.Kind {
	case wire.CodeQueue:
		return driver.Destination{Kind: driver.Queue, Name: d.Name}
	case wire.CodeTopic:
		return driver.Destination{Kind: driver.Topic, Name: d.Name}
	case wire.CodeTempQueue:
		return driver.Destination{Kind: driver.TempQueue, Name: d.Name}
	case wire.CodeTempTopic:
		return driver.Destination{Kind: driver.TempTopic, Name: d.Name}
	}
	return driver.Destination{}
}

// inbound turns a connection's dispatches into deliveries, reusing its memory.
type inbound struct {
	delivery driver.Delivery
	source   *source
	// id starts with the part that all of the source's ids share, which is prefix long.
	id         []byte
	prefix     int
	properties primitive.PropertyDecoder
}

// translate returns a delivery that is valid until the next call.
func (in *inbound) translate(dispatch *wire.MessageDispatch, arrival uint32) *driver.Delivery {
	m, d := dispatch.Message, &in.delivery
	id := &m.MessageID
	if s := (source{id.ProducerID, id.TextView, cmp.Or(dispatch.Destination, m.Destination)}); in.source == nil || *in.source != s {
		if in.source == nil || in.source.producer != s.producer {
			in.id = append(append(in.id[:0], s.producer.String()...), ':')
			in.prefix = len(in.id)
		}
		in.source = new(s)
	}
	if id.TextView != "" {
		d.ID = id.String()
	} else {
		in.id = strconv.AppendInt(in.id[:in.prefix], id.ProducerSequenceID, 10)
		d.ID = string(in.id)
	}
	// Setting each field in place is much cheaper than building the struct and copying it.
	d.Destination, d.ReplyTo = fromWire(m.Destination), fromWire(m.ReplyTo)
	d.CorrelationID, d.Type, d.GroupID, d.GroupSequence = m.CorrelationID, m.Type, m.GroupID, m.GroupSequence
	d.Persistent, d.Priority = m.Persistent, uint8(max(m.Priority, 0))
	d.Timestamp, d.Expiration = fromMillis(m.Timestamp), fromMillis(m.Expiration)
	d.Tag = &tag{in.source, id.ProducerSequenceID, id.BrokerSequenceID, arrival}
	d.Redeliveries, d.BrokerSequence = int(dispatch.RedeliveryCounter), id.BrokerSequenceID
	d.Size = len(m.Content) + len(m.Properties)
	d.Failures, d.Wait = int(dispatch.Failures), extension.Duration(dispatch.Wait)
	d.OriginalDestination, d.UserID, d.FirstInGroup = fromWire(m.OriginalDestination), m.UserID, m.GroupFirstForConsumer
	d.Advisory, d.Expand, d.ContentType, d.Properties = advisory(m.DataStructure), nil, "", nil
	kind := bodyKind(m.Kind)
	switch err := in.decodeProperties(m.Properties); {
	case err != nil:
		d.Body = driver.Body{Kind: kind, Err: fmt.Errorf("its properties: %w", err)}
	case m.Kind == wire.CodeBlobMessage:
		d.Body = driver.Body{Err: fmt.Errorf("%w: it is a blob, kept outside the broker", driver.ErrUnsupported)}
	case m.Compressed && len(m.Content) > 0:
		// A prefetch full of these could inflate to any size, so each waits its turn.
		content := m.Content
		d.Body = driver.Body{Kind: kind, Data: content}
		d.Expand = func() driver.Body { return inflateBody(kind, content) }
	default:
		d.Body = decodeBody(kind, m.Content)
	}
	return d
}

func (in *inbound) decodeProperties(encoded []byte) (err error) {
	d := &in.delivery
	d.Properties, d.ContentType, err = in.properties.Decode(encoded, contentTypeProperty)
	return err
}

func bodyKind(code wire.Code) driver.BodyKind {
	switch code {
	case wire.CodeTextMessage:
		return driver.TextBody
	case wire.CodeBytesMessage:
		return driver.BytesBody
	case wire.CodeMapMessage:
		return driver.MapBody
	case wire.CodeStreamMessage:
		return driver.StreamBody
	case wire.CodeObjectMessage:
		return driver.ObjectBody
	}
	return driver.NoBody
}

func inflateBody(kind driver.BodyKind, content []byte) driver.Body {
	inflate := primitive.Inflate
	if kind == driver.BytesBody {
		inflate = primitive.InflateBytes
	}
	content, err := inflate(content, primitive.DefaultInflateLimit)
	if err != nil {
		return driver.Body{Kind: kind, Err: err}
	}
	return decodeBody(kind, content)
}

func decodeBody(kind driver.BodyKind, content []byte) driver.Body {
	body := driver.Body{Kind: kind}
	switch kind {
	case driver.TextBody:
		body.Data, body.Err = decodeText(content)
	case driver.BytesBody, driver.ObjectBody:
		body.Data = content
	case driver.MapBody:
		body.Map, body.Err = primitive.DecodeMap(content)
	case driver.StreamBody:
		body.Stream, body.Err = primitive.DecodeStream(content)
	}
	return body
}

// decodeText copies only the rare text in which Java's UTF-8 differs from Go's.
func decodeText(content []byte) ([]byte, error) {
	if len(content) >= 4 && int(binary.BigEndian.Uint32(content)) == len(content)-4 && utf8.Valid(content[4:]) {
		return content[4:], nil
	}
	text, err := primitive.DecodeText(content)
	return []byte(text), err
}

func advisory(subject wire.DataStructure) *driver.Advisory {
	switch s := subject.(type) {
	case *wire.ConnectionInfo:
		return &driver.Advisory{ID: string(s.ConnectionID), ClientID: s.ClientID}
	case *wire.ConsumerInfo:
		return &driver.Advisory{ID: s.ConsumerID.String(), Destination: fromWire(s.Destination), Selector: s.Selector}
	case *wire.ProducerInfo:
		return &driver.Advisory{ID: s.ProducerID.String(), Destination: fromWire(s.Destination)}
	case *wire.DestinationInfo:
		return &driver.Advisory{Removed: s.OperationType == wire.DestinationRemove, Destination: fromWire(s.Destination)}
	case *wire.RemoveInfo:
		return &driver.Advisory{Removed: true, ID: fmt.Sprint(s.ObjectID)}
	case *wire.Message:
		return &driver.Advisory{ID: s.MessageID.String(), Destination: fromWire(s.Destination)}
	}
	return nil
}
