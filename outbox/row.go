package outbox

import (
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/primitive"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// rowFormat is the first byte of the message column. The rest is a map in
// OpenWire's encoding, which keeps the JMS type of every value.
const rowFormat = 1

// row is a message in the outbox table.
type row struct {
	seq         int64
	id          string
	destination string
	createdAt   int64 // in Unix milliseconds
	message     []byte
}

func encodeMessage(s *driver.Send, replyTo jms.Destination) ([]byte, error) {
	var properties []byte
	var err error
	if len(s.Properties) > 0 {
		properties, err = primitive.AppendEntries(nil, s.Properties)
		if err != nil {
			return nil, err
		}
	}
	body := s.Body.Data
	switch s.Body.Kind {
	case driver.MapBody:
		body, err = primitive.EncodeMap(s.Body.Map)
	case driver.StreamBody:
		body, err = primitive.EncodeStream(s.Body.Stream)
	}
	if err != nil {
		return nil, err
	}
	var timeToLive time.Duration
	if !s.Expiration.IsZero() {
		timeToLive = max(s.Expiration.Sub(s.Timestamp), time.Millisecond)
	}
	entries := map[string]any{}
	put(entries, "kind", int8(s.Body.Kind))
	put(entries, "contentType", s.ContentType)
	put(entries, "correlationId", s.CorrelationID)
	put(entries, "type", s.Type)
	put(entries, "replyTo", replyTo.String())
	put(entries, "group", s.GroupID)
	put(entries, "groupSequence", s.GroupSequence)
	put(entries, "persistent", s.Persistent)
	put(entries, "priority", int8(s.Priority))
	put(entries, "compress", s.Compress)
	put(entries, "timeToLive", int64(timeToLive))
	put(entries, "delay", int64(s.Schedule.Delay))
	if len(properties) > 0 {
		entries["properties"] = properties
	}
	if len(body) > 0 {
		entries["body"] = body
	}
	return primitive.AppendMap([]byte{rowFormat}, entries)
}

// put leaves out a zero value, which is what get returns for a missing entry.
func put[T comparable](entries map[string]any, name string, value T) {
	var zero T
	if value != zero {
		entries[name] = value
	}
}

func get[T any](entries map[string]any, name string) T {
	value, _ := entries[name].(T)
	return value
}

// outgoing is a row that has been decoded.
type outgoing struct {
	*row
	to      jms.Destination
	content *jms.Message
	entries map[string]any
}

func (r *row) decode() (*outgoing, error) {
	if len(r.message) == 0 || r.message[0] != rowFormat {
		return nil, fmt.Errorf("the row is not of format %d, the only one that this program knows", rowFormat)
	}
	entries, err := primitive.DecodeMap(r.message[1:])
	if err != nil {
		return nil, fmt.Errorf("the row is damaged: %w", err)
	}
	m := &jms.Message{
		ContentType:   get[string](entries, "contentType"),
		CorrelationID: get[string](entries, "correlationId"),
		Type:          get[string](entries, "type"),
		GroupID:       get[string](entries, "group"),
		GroupSequence: int(get[int32](entries, "groupSequence")),
	}
	var propertiesErr, bodyErr error
	m.Properties, propertiesErr = primitive.DecodeMap(get[[]byte](entries, "properties"))
	m.Body, bodyErr = decodeBody(jms.BodyKind(get[int8](entries, "kind")), get[[]byte](entries, "body"))
	to, toErr := jms.ParseDestination(r.destination)
	replyToErr := m.ReplyTo.UnmarshalText([]byte(get[string](entries, "replyTo")))
	if err := errors.Join(propertiesErr, bodyErr, toErr, replyToErr); err != nil {
		return nil, fmt.Errorf("the row is damaged: %w", err)
	}
	out := &outgoing{row: r, to: to, content: m, entries: entries}
	out.identify()
	return out, nil
}

func decodeBody(kind jms.BodyKind, data []byte) (jms.Body, error) {
	switch kind {
	case jms.NoBody:
		return jms.Body{}, nil
	case jms.TextBody:
		return jms.TextBytes(data), nil
	case jms.BytesBody:
		return jms.Bytes(data), nil
	case jms.ObjectBody:
		return jms.Object(data), nil
	case jms.MapBody:
		entries, err := primitive.DecodeMap(data)
		return jms.Map(entries), err
	case jms.StreamBody:
		values, err := primitive.DecodeStream(data)
		return jms.Stream(values...), err
	}
	return jms.Body{}, fmt.Errorf("its body is of the unknown kind %d", kind)
}

// identify marks the message so that the broker, or else Once, knows a resend.
func (o *outgoing) identify() {
	if _, ownKey := o.content.Properties[wellknown.DeduplicationKey]; !ownKey {
		o.content.SetProperty(wellknown.DeduplicationKey, o.id)
	}
	o.content.ID = o.id
	o.content = o.content.CloneWithID()
}

// options returns the send's options, less the time that the row has waited.
// What has run out becomes a millisecond, so the broker's own rules deal with it.
func (o *outgoing) options(now time.Time) []jms.SendOption {
	waited := max(now.Sub(time.UnixMilli(o.createdAt)), 0)
	delay, timeToLive := time.Duration(get[int64](o.entries, "delay")), time.Duration(get[int64](o.entries, "timeToLive"))
	if timeToLive > 0 {
		timeToLive = max(timeToLive-max(waited-delay, 0), time.Millisecond)
	}
	opts := []jms.SendOption{
		jms.Persistent(get[bool](o.entries, "persistent")),
		jms.Priority(int(get[int8](o.entries, "priority"))),
		jms.Compress(get[bool](o.entries, "compress")),
		jms.TimeToLive(timeToLive),
	}
	if delay > 0 {
		opts = append(opts, jms.Delay(max(delay-waited, time.Millisecond)))
	}
	return opts
}
