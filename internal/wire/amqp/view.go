package amqp

import (
	"fmt"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/petrel/petrel/internal/wire/primitive"
)

// Plain returns the nearest value that JMS has, in the types of package
// primitive. It is nil if v does not decode.
func (v Value) Plain() any {
	decoded, _ := v.Decode()
	return plain(decoded)
}

// PlainMap is Plain for a map. It is nil for anything else.
func (v Value) PlainMap() map[string]any {
	entries, _ := v.Plain().(map[string]any)
	return entries
}

// PlainKey returns the name that PlainMap gives this key.
func (v Value) PlainKey() string {
	decoded, _ := v.Decode()
	return keyText(decoded)
}

func plain(value any) any {
	switch v := value.(type) {
	case uint8, uint16, uint32, uint64:
		return signed(v)
	case Symbol:
		return string(v)
	case Timestamp:
		return int64(v)
	case UUID:
		return v.String()
	case Decimal:
		return []byte(v)
	case Char:
		if utf16.RuneLen(rune(v)) == 1 {
			return primitive.Char(v)
		}
		return string(rune(v))
	case Described:
		return plain(v.Value)
	case []any:
		for i := range v {
			v[i] = plain(v[i])
		}
	case Map:
		converted := make(map[string]any, len(v))
		for _, pair := range v {
			converted[keyText(pair.Key)] = plain(pair.Value)
		}
		return converted
	}
	return value
}

func keyText(key any) string {
	if text, ok := plain(key).(string); ok {
		return text
	}
	return fmt.Sprint(key)
}

// JMSBody returns the body of a decoded message as JMS has it: a []byte for text,
// bytes or an object, which may share the message's memory; a map[string]any; or
// a []any for a stream. stated is the message's AnnotationBodyType.
func (m *Message) JMSBody(stated Optional[uint16]) (BodyType, any) {
	var value any
	switch {
	case m.BodyKind == KindData:
		content, _ := m.Body.Binary()
		if m.Sections > 1 {
			content = make([]byte, 0, len(m.Bodies))
			for section := range m.eachBody {
				more, _ := section.Binary()
				content = append(content, more...)
			}
		}
		return m.DataType(content, stated), content
	case m.BodyKind == KindSequence:
		var items []any
		for section := range m.eachBody {
			items = append(items, section.Plain().([]any)...)
		}
		return BodyStream, items
	case m.Body.IsString():
		text, _ := m.Body.Text()
		return BodyText, text
	default:
		value = m.Body.Plain()
	}
	switch value := value.(type) {
	case nil:
		if stated == Some(uint16(BodyText)) {
			return BodyText, nil
		}
		return BodyNone, nil
	case string:
		return BodyText, []byte(value)
	case []byte:
		return BodyBytes, value
	case map[string]any:
		return BodyMap, value
	case []any:
		return BodyStream, value
	}
	return BodyStream, []any{value}
}

// DataType says whether the content of m's data sections is text, bytes or an object.
func (m *Message) DataType(content []byte, stated Optional[uint16]) BodyType {
	p := &m.Properties
	textual := stated == Some(uint16(BodyText)) || !stated.Set && p.ContentEncoding == "" && isTextual(string(p.ContentType))
	switch {
	case p.ContentType == JavaObject:
		return BodyObject
	case textual && utf8.Valid(content):
		return BodyText
	}
	return BodyBytes
}
