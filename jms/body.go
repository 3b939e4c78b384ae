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
	content driver.Body
	// frozen marks content.Data as a string's memory, which must not be handed out as a slice.
	frozen bool
}

// Text makes the body of a TextMessage.
func Text(text string) Body {
	data := unsafe.Slice(unsafe.StringData(text), len(text))
	return Body{content: driver.Body{Kind: driver.TextBody, Data: data}, frozen: true}
}

// TextBytes is [Text] for UTF-8 that is already in a slice.
func TextBytes(text []byte) Body {
	return Body{content: driver.Body{Kind: driver.TextBody, Data: text}}
}

// Bytes makes the body of a BytesMessage.
func Bytes(data []byte) Body { return Body{content: driver.Body{Kind: driver.BytesBody, Data: data}} }

// Map makes the body of a MapMessage. Its values are those of [Properties],
// [Char], []byte, and nested map[string]any and []any.
func Map(entries map[string]any) Body {
	return Body{content: driver.Body{Kind: driver.MapBody, Map: entries}}
}

// Stream makes the body of a StreamMessage, from values as for [Map].
func Stream(values ...any) Body {
	return Body{content: driver.Body{Kind: driver.StreamBody, Stream: values}}
}

// Object makes the body of an ObjectMessage from a serialized Java object.
func Object(serialized []byte) Body {
	return Body{content: driver.Body{Kind: driver.ObjectBody, Data: serialized}}
}

// Kind returns the type of message.
func (b Body) Kind() BodyKind { return BodyKind(b.content.Kind) }

// Text returns a text body, or a bytes body that is valid UTF-8.
func (b Body) Text() (string, error) {
	if b.Kind() == BytesBody && b.content.Err == nil && utf8.Valid(b.content.Data) {
		return string(b.content.Data), nil
	}
	if err := b.expect(TextBody); err != nil {
		return "", err
	}
	return string(b.content.Data), nil
}

// Bytes returns a bytes body, or a text body as UTF-8.
func (b Body) Bytes() ([]byte, error) {
	if b.frozen {
		return append([]byte{}, b.content.Data...), nil
	}
	if b.Kind() == TextBody && b.content.Err == nil {
		return b.content.Data, nil
	}
	if err := b.expect(BytesBody); err != nil {
		return nil, err
	}
	return b.content.Data, nil
}

// Map returns a map body.
func (b Body) Map() (map[string]any, error) { return b.content.Map, b.expect(MapBody) }

// Stream returns a stream body.
func (b Body) Stream() ([]any, error) { return b.content.Stream, b.expect(StreamBody) }

// Object returns an object body, still serialized.
func (b Body) Object() ([]byte, error) {
	if err := b.expect(ObjectBody); err != nil {
		return nil, err
	}
	return b.content.Data, nil
}

// String describes the body for a log: text as it is, and other kinds in short.
func (b Body) String() string {
	switch {
	case b.content.Err != nil:
		return fmt.Sprintf("(unreadable %s: %v)", b.Kind(), b.content.Err)
	case b.Kind() == NoBody:
		return ""
	case b.Kind() == TextBody:
		return string(b.content.Data)
	case b.Kind() == MapBody:
		return fmt.Sprint(b.content.Map)
	case b.Kind() == StreamBody:
		return fmt.Sprint(b.content.Stream)
	}
	return fmt.Sprintf("(%s, length %d)", b.Kind(), len(b.content.Data))
}

func (b Body) expect(kind BodyKind) error {
	if b.content.Err != nil {
		return fmt.Errorf("%w: its content is unreadable: %w", ErrInvalidMessage, b.content.Err)
	}
	if b.Kind() != kind {
		return fmt.Errorf("%w: its body is %s, not %s", ErrInvalidMessage, b.Kind(), kind)
	}
	return nil
}

// toDriver checks the body and gives its values the types that travel.
func (b Body) toDriver() (content driver.Body, needs Capabilities, err error) {
	content = b.content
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
