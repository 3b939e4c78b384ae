package message

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"

	"github.com/petrel/petrel/broker/address"
)

// recordVersion is the first byte of a stored message.
const recordVersion = 1

const (
	flagPersistent = 1 << iota
	flagCompressed
	flagHasBody // a null body differs from an empty one
)

// AppendHead appends all of a message's record but the body, which follows it.
func (m *Message) AppendHead(b []byte) []byte {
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
	for _, n := range m.numbers() {
		b = binary.AppendVarint(b, n)
	}
	for _, s := range m.texts() {
		b = append(binary.AppendVarint(b, int64(len(s))), s...)
	}
	var jobState []byte
	if m.Job != nil {
		jobState, _ = json.Marshal(m.Job) // plain fields cannot fail
	}
	for _, s := range [...][]byte{m.Properties, m.Native, jobState} {
		b = append(binary.AppendVarint(b, int64(len(s))), s...)
	}
	return b
}

// Record returns the message as it is stored.
func (m *Message) Record() []byte { return append(m.AppendHead(nil), m.Body...) }

var errShortRecord = errors.New("a stored message is cut short")

// Decode reads a record, and keeps its bytes. A string that equals the one
// in like, the message before it, is shared rather than allocated.
func Decode(b []byte, like *Message) (*Message, error) {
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
	r := Reader{Rest: b[8:]}
	m.ID.Producer.Session, m.ID.Producer.Value, m.ID.Sequence = r.Number(), r.Number(), r.Number()
	m.Timestamp, m.Expiration, m.Arrival = r.Number(), r.Number(), r.Number()
	m.GroupSequence, m.Redeliveries = int32(r.Number()), int32(r.Number())
	m.ID.Producer.Connection, m.ID.Text = r.Text(like.ID.Producer.Connection), r.Text("")
	m.Destination.Name = r.Text(like.Destination.Name)
	m.OriginalDestination.Name = r.Text(like.OriginalDestination.Name)
	m.ReplyTo.Name, m.CorrelationID = r.Text(like.ReplyTo.Name), r.Text("")
	m.Type, m.UserID, m.GroupID = r.Text(like.Type), r.Text(like.UserID), r.Text(like.GroupID)
	m.Properties, m.Native = r.Bytes(), r.Bytes()
	if state := r.Bytes(); state != nil {
		m.Job = new(Job)
		if err := json.Unmarshal(state, m.Job); err != nil {
			return nil, fmt.Errorf("a stored job does not decode: %w", err)
		}
	}
	if r.Short {
		return nil, errShortRecord
	}
	if b[1]&flagHasBody != 0 {
		m.Body = r.Rest
	}
	return m, nil
}

// Reader takes varints and counted bytes from Rest. It remembers in Short that they ran out.
type Reader struct {
	Rest  []byte
	Short bool
}

// Number reads a signed varint.
func (r *Reader) Number() int64 {
	n, width := binary.Varint(r.Rest)
	if width <= 0 {
		r.Short = true
		return 0
	}
	r.Rest = r.Rest[width:]
	return n
}

// Bytes reads a length and so many bytes, without copying them.
func (r *Reader) Bytes() []byte {
	n := r.Number()
	if n < 0 || n > int64(len(r.Rest)) {
		r.Short = true
	}
	if r.Short || n == 0 {
		return nil
	}
	b := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return b
}

// Text reads Bytes as a string, and returns likely itself if that is the same.
func (r *Reader) Text(likely string) string {
	if b := r.Bytes(); string(b) != likely {
		return string(b)
	}
	return likely
}

// RecordSize is the length of Record, for a message that has no Job.
func (m *Message) RecordSize() int64 {
	size := 8 + len(m.Body) + 1
	for _, n := range m.numbers() {
		size += varintSize(n)
	}
	for _, s := range m.texts() {
		size += varintSize(int64(len(s))) + len(s)
	}
	for _, s := range [...][]byte{m.Properties, m.Native} {
		size += varintSize(int64(len(s))) + len(s)
	}
	return int64(size)
}

func varintSize(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 }

func (m *Message) numbers() [8]int64 {
	return [...]int64{
		m.ID.Producer.Session, m.ID.Producer.Value, m.ID.Sequence,
		m.Timestamp, m.Expiration, m.Arrival, int64(m.GroupSequence), int64(m.Redeliveries),
	}
}

func (m *Message) texts() [9]string {
	return [...]string{
		m.ID.Producer.Connection, m.ID.Text, m.Destination.Name, m.OriginalDestination.Name, m.ReplyTo.Name,
		m.CorrelationID, m.Type, m.UserID, m.GroupID,
	}
}
