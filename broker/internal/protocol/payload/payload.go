// Package payload converts between a message's body and plain bytes, for the
// protocols that have no other sort of body.
package payload

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// Form says how to read a payload.
type Form uint8

// The forms.
const (
	Bytes Form = iota
	Text
	// JSON is the text that stands for a map, a stream or an advisory.
	JSON
)

// textLengthSize is the length that precedes an encoded text body.
const textLengthSize = 4

// Of returns m's body. It may share m's memory, so it must not be changed.
func Of(m *message.Message) ([]byte, Form, error) {
	body, err := Inflated(m)
	if err != nil {
		return nil, Bytes, err
	}
	switch m.Kind {
	case message.BodyBytes, message.BodyObject:
		return body, Bytes, nil
	case message.BodyText:
		if len(body) >= textLengthSize && utf8.Valid(body[textLengthSize:]) {
			return body[textLengthSize:], Text, nil
		}
		text, err := primitive.DecodeText(body)
		return []byte(text), Text, err
	case message.BodyMap:
		entries, err := primitive.DecodeMap(body)
		return asJSON(entries, err)
	case message.BodyStream:
		values, err := primitive.DecodeStream(body)
		return asJSON(values, err)
	default:
		if m.NativeFormat == message.FormatAdvisory {
			return m.Native, JSON, nil
		}
		return nil, Text, nil
	}
}

// TextBody returns the body of a text message, for valid UTF-8.
func TextBody(text []byte) []byte {
	if !SameInJava(text) {
		return primitive.EncodeText(string(text))
	}
	var length [textLengthSize]byte
	binary.BigEndian.PutUint32(length[:], uint32(len(text)))
	return bytes.Join([][]byte{length[:], text}, nil)
}

// SameInJava reports whether valid UTF-8 is also Java's modified UTF-8: it has
// no NUL and no character of four bytes.
func SameInJava(text []byte) bool {
	for _, lead := range [...]byte{0, 0xf0, 0xf1, 0xf2, 0xf3, 0xf4} {
		if bytes.IndexByte(text, lead) >= 0 {
			return false
		}
	}
	return true
}

func asJSON(value any, decodeErr error) ([]byte, Form, error) {
	if decodeErr != nil {
		return nil, JSON, decodeErr
	}
	text, err := json.Marshal(JSONValue(value))
	return text, JSON, err
}

// JSONValue returns a primitive value with strings in place of what JSON cannot
// say: characters, and numbers that are not finite.
func JSONValue(value any) any {
	switch v := value.(type) {
	case primitive.Char:
		return primitive.Format(v)
	case float32:
		return finite(v)
	case float64:
		return finite(v)
	case map[string]any:
		entries := make(map[string]any, len(v))
		for key, item := range v {
			entries[key] = JSONValue(item)
		}
		return entries
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = JSONValue(item)
		}
		return items
	default:
		return value
	}
}

func finite[F float32 | float64](f F) any {
	if math.IsNaN(float64(f)) || math.IsInf(float64(f), 0) {
		return fmt.Sprint(f)
	}
	return f
}
