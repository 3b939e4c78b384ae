package core

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/store"
)

// recordVersion is the first byte of a stored message.
const recordVersion = 1

const (
	flagPersistent = 1 << iota
	flagCompressed
	flagHasBody // a null body differs from an empty one
)

// appendHead appends all of a message's record but the body, which follows it.
func (m *Message) appendHead(b []byte) []byte {
	var flags byte
	if m.Persistent {
		flags |= flagPersistent
	}
	if m.Compressed {
		flags |= flagCompressed
	}
	if m.Body != nil {
		flags |= flagHasBody
	}
	b = append(b, recordVersion, flags, byte(m.Kind), byte(m.NativeFormat), m.Priority,
		byte(m.Destination.Kind), byte(m.OriginalDestination.Kind), byte(m.ReplyTo.Kind))
	for _, n := range [...]int64{
		m.ID.Producer.Session, m.ID.Producer.Value, m.ID.Sequence,
		m.Timestamp, m.Expiration, m.Arrival, int64(m.GroupSequence), int64(m.Redeliveries),
	} {
		b = binary.AppendVarint(b, n)
	}
	for _, s := range [...]string{
		m.ID.Producer.Connection, m.ID.Text, m.Destination.Name, m.OriginalDestination.Name, m.ReplyTo.Name,
		m.CorrelationID, m.Type, m.UserID, m.GroupID,
	} {
		b = append(binary.AppendVarint(b, int64(len(s))), s...)
	}
	var jobState []byte
	if m.job != nil {
		jobState = toJSON(m.job)
	}
	for _, s := range [...][]byte{m.Properties, m.Native, jobState} {
		b = append(binary.AppendVarint(b, int64(len(s))), s...)
	}
	return b
}

func (m *Message) record() []byte { return append(m.appendHead(nil), m.Body...) }

// damagedSize is the length of a payload that decodeEntry refused.
func damagedSize(e *store.Entry) int64 { return max(e.Size, int64(len(e.Payload))) }

// decodeEntry is decodeRecord for a scan that goes past damage.
func decodeEntry(e *store.Entry, like *Message) (*Message, error) {
	if e.Damage != nil {
		return nil, e.Damage
	}
	return decodeRecord(e.Payload, like)
}

var errShortRecord = errors.New("a stored message is cut short")

// decodeRecord reads a record, and keeps its bytes. A string that equals the one
// in like, the message before it, is shared rather than allocated.
func decodeRecord(b []byte, like *Message) (*Message, error) {
	if len(b) < 8 {
		return nil, errShortRecord
	}
	if b[0] != recordVersion {
		return nil, fmt.Errorf("a stored message has format version %d, and this release reads %d", b[0], recordVersion)
	}
	m := &Message{
		Persistent: b[1]&flagPersistent != 0, Compressed: b[1]&flagCompressed != 0,
		Kind: BodyKind(b[2]), NativeFormat: Format(b[3]), Priority: b[4],
	}
	if like == nil {
		like = m
	}
	m.Destination.Kind, m.OriginalDestination.Kind, m.ReplyTo.Kind = address.Kind(b[5]), address.Kind(b[6]), address.Kind(b[7])
	r := recordReader{rest: b[8:]}
	m.ID.Producer.Session, m.ID.Producer.Value, m.ID.Sequence = r.number(), r.number(), r.number()
	m.Timestamp, m.Expiration, m.Arrival = r.number(), r.number(), r.number()
	m.GroupSequence, m.Redeliveries = int32(r.number()), int32(r.number())
	m.ID.Producer.Connection, m.ID.Text = r.text(like.ID.Producer.Connection), r.text("")
	m.Destination.Name = r.text(like.Destination.Name)
	m.OriginalDestination.Name = r.text(like.OriginalDestination.Name)
	m.ReplyTo.Name, m.CorrelationID = r.text(like.ReplyTo.Name), r.text("")
	m.Type, m.UserID, m.GroupID = r.text(like.Type), r.text(like.UserID), r.text(like.GroupID)
	m.Properties, m.Native = r.bytes(), r.bytes()
	if state := r.bytes(); state != nil {
		m.job = new(job)
		if err := json.Unmarshal(state, m.job); err != nil {
			return nil, fmt.Errorf("a stored job does not decode: %w", err)
		}
	}
	if r.short {
		return nil, errShortRecord
	}
	if b[1]&flagHasBody != 0 {
		m.Body = r.rest
	}
	return m, nil
}

type recordReader struct {
	rest  []byte
	short bool
}

func (r *recordReader) number() int64 {
	n, width := binary.Varint(r.rest)
	if width <= 0 {
		r.short = true
		return 0
	}
	r.rest = r.rest[width:]
	return n
}

func (r *recordReader) bytes() []byte {
	n := r.number()
	if n < 0 || n > int64(len(r.rest)) {
		r.short = true
	}
	if r.short || n == 0 {
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *recordReader) text(likely string) string {
	if b := r.bytes(); string(b) != likely {
		return string(b)
	}
	return likely
}

// toJSON encodes one of this package's own plain structs, which cannot fail.
func toJSON[T any](value *T) []byte {
	b, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return b
}
