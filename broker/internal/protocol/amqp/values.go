package amqp

import (
	"fmt"
	"slices"
	"unicode/utf16"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// plain turns a decoded AMQP value into the nearest that package primitive has.
func plain(value any) any {
	switch v := value.(type) {
	case uint8, uint16, uint32, uint64:
		return wire.Signed(v)
	case wire.Symbol:
		return string(v)
	case wire.Timestamp:
		return int64(v)
	case wire.UUID:
		return v.String()
	case wire.Decimal:
		return []byte(v)
	case wire.Char:
		if utf16.RuneLen(rune(v)) == 1 {
			return primitive.Char(v)
		}
		return string(rune(v))
	case wire.Described:
		return plain(v.Value)
	case []any:
		for i := range v {
			v[i] = plain(v[i])
		}
	case wire.Map:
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

// decodePlain is plain for a value that has been checked.
func decodePlain(value wire.Value) any {
	decoded, _ := value.Decode()
	return plain(decoded)
}

// decodeMap returns nil for anything but a map.
func decodeMap(value wire.Value) map[string]any {
	entries, _ := decodePlain(value).(map[string]any)
	return entries
}

// wholeNumber reads a plain integer of any size. Anything else is 0.
func wholeNumber(value any) int64 {
	switch n := value.(type) {
	case int8:
		return int64(n)
	case int16:
		return int64(n)
	case int32:
		return int64(n)
	case int64:
		return n
	}
	return 0
}

// typed turns a value of package primitive into one that AMQP can encode. It
// reuses the maps and lists that it is given.
func (l *sender) typed(value any) any {
	switch v := value.(type) {
	case primitive.Char:
		if l.charAsString {
			return string(rune(v))
		}
		return wire.Char(v)
	case []any:
		for i := range v {
			v[i] = l.typed(v[i])
		}
	case map[string]any:
		for key, item := range v {
			v[key] = l.typed(item)
		}
	}
	return value
}

// without returns the pairs of an encoded map whose keys are not dropped, still encoded.
func without(entries wire.Value, dropped ...string) wire.Map {
	var kept wire.Map
	_ = entries.Entries(func(key, value wire.Value) error { // it was checked when it arrived
		if name, _ := key.Text(); !slices.Contains(dropped, string(name)) {
			kept = append(kept, wire.Pair{Key: key, Value: value})
		}
		return nil
	})
	return kept
}
