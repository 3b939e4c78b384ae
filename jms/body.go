package jms

import (
	"fmt"
	"unicode/utf8"
	"unsafe"

	"github.com/petrel/petrel/jms/driver"
)

// BodyKind is one of JMS's message types.
type BodyKind uint8

// The kinds of body.
const (
	NoBody     = BodyKind(driver.NoBody)
	TextBody   = BodyKind(driver.TextBody)
	BytesBody  = BodyKind(driver.BytesBody)
	MapBody    = BodyKind(driver.MapBody)
	StreamBody = BodyKind(driver.StreamBody)
	ObjectBody = BodyKind(driver.ObjectBody)
)

var bodyKindNames = [...]string{"empty", "text", "bytes", "map", "stream", "object"}

func (k BodyKind) String() string {
	if int(k) >= len(bodyKindNames) {
		return fmt.Sprintf("BodyKind(%d)", k)
	}
	return bodyKindNames[k]
}

// Char is Java's char, in a map or stream.
type Char = driver.Char

// Body is a message's content. The zero value is no body. It shares the memory
// that it was made from or that its methods return, and copies none.
type Body struct {
	data []byte
	// rest is nil for most bodies, which keeps every Message small.
	rest *bodyRest
	kind BodyKind
	// frozen marks data as a string's memory, which must not be handed out as a slice.
	frozen bool
}

type bodyRest struct {
	entries map[string]any
	values  []any
	err     error
}

func bodyFrom(d *driver.Body) Body {
	b := Body{kind: BodyKind(d.Kind), data: d.Data}
	if d.Map != nil || d.Stream != nil || d.Err != nil {
		b.rest = &bodyRest{d.Map, d.Stream, d.Err}
	}
	return b
}

func (b Body) others() bodyRest {
	if b.rest == nil {
		return bodyRest{}
	}
	return *b.rest
}

// Text makes the body of a TextMessage.
func Text(text string) Body {
	data := unsafe.Slice(unsafe.StringData(text), len(text))
	return Body{kind: TextBody, data: data, frozen: true}
}

// TextBytes is [Text] for UTF-8 that is already in a slice.
func TextBytes(text []byte) Body {
	return Body{kind: TextBody, data: text}
}

// Bytes makes the body of a BytesMessage.
func Bytes(data []byte) Body { return Body{kind: BytesBody, data: data} }

// Map makes the body of a MapMessage. Its values are those of [Properties],
// [Char], []byte, and nested slices and maps with string keys, which arrive as
// []any and map[string]any.
func Map(entries map[string]any) Body {
	return bodyFrom(&driver.Body{Kind: driver.MapBody, Map: entries})
}

// Stream makes the body of a StreamMessage, from values as for [Map].
func Stream(values ...any) Body {
	return bodyFrom(&driver.Body{Kind: driver.StreamBody, Stream: values})
}

// Object makes the body of an ObjectMessage from a serialized Java object.
func Object(serialized []byte) Body {
	return Body{kind: ObjectBody, data: serialized}
}

// Kind returns the type of message.
func (b Body) Kind() BodyKind { return b.kind }

// Text returns a text body, or a bytes body that is valid UTF-8.
func (b Body) Text() (string, error) {
	if b.Kind() == BytesBody && b.others().err == nil && utf8.Valid(b.data) {
		return string(b.data), nil
	}
	if err := b.expect(TextBody); err != nil {
		return "", err
	}
	return string(b.data), nil
}

// Bytes returns a bytes body, or a text body as UTF-8. Copy those of a received
// message before changing them, since a redelivery has the same.
func (b Body) Bytes() ([]byte, error) {
	if b.frozen {
		return append([]byte{}, b.data...), nil
	}
	if b.Kind() == TextBody && b.others().err == nil {
		return b.data, nil
	}
	if err := b.expect(BytesBody); err != nil {
		return nil, err
	}
	return b.data, nil
}

// Map returns a map body.
func (b Body) Map() (map[string]any, error) { return b.others().entries, b.expect(MapBody) }

// Stream returns a stream body.
func (b Body) Stream() ([]any, error) { return b.others().values, b.expect(StreamBody) }

// Object returns an object body, still serialized.
func (b Body) Object() ([]byte, error) {
	if err := b.expect(ObjectBody); err != nil {
		return nil, err
	}
	return b.data, nil
}

// String describes the body for a log: text as it is, and other kinds in short.
func (b Body) String() string {
	switch {
	case b.others().err != nil:
		return fmt.Sprintf("(unreadable %s: %v)", b.Kind(), b.others().err)
	case b.Kind() == NoBody:
		return ""
	case b.Kind() == TextBody:
		return string(b.data)
	case b.Kind() == MapBody:
		return fmt.Sprint(b.others().entries)
	case b.Kind() == StreamBody:
		return fmt.Sprint(b.others().values)
	}
	return fmt.Sprintf("(%s, length %d)", b.Kind(), len(b.data))
}

func (b Body) expect(kind BodyKind) error {
	if b.others().err != nil {
		return fmt.Errorf("%w: its content is unreadable: %w", ErrInvalidMessage, b.others().err)
	}
	if b.Kind() != kind {
		return fmt.Errorf("%w: its body is %s, not %s", ErrInvalidMessage, b.Kind(), kind)
	}
	return nil
}

// toDriver checks the body and gives its values the types that travel.
func (b Body) toDriver() (content driver.Body, needs Capabilities, err error) {
	rest := b.others()
	content = driver.Body{Kind: driver.BodyKind(b.kind), Data: b.data, Map: rest.entries, Stream: rest.values, Err: rest.err}
	if content.Err != nil {
		return content, 0, b.expect(b.Kind())
	}
	switch b.Kind() {
	case TextBody:
		if !utf8.Valid(content.Data) {
			err = fmt.Errorf("%w: its text is not valid UTF-8; send it as bytes", ErrInvalidMessage)
		}
	case MapBody:
		needs = StructuredBodies
		content.Map, err = portableMap(content.Map, 0)
	case StreamBody:
		needs = StructuredBodies
		content.Stream, err = portableList(content.Stream, 0)
	case ObjectBody:
		needs = ObjectBodies
	}
	return content, needs, err
}
