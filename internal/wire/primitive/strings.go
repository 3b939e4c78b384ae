package primitive

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"
)

// AddString adds an entry to an encoded map in place, as append does. The map
// may be empty, and must not have the key already.
func AddString(encoded []byte, key, value string) ([]byte, error) {
	if len(encoded) == 0 {
		encoded = append(encoded, 0, 0, 0, 0)
	}
	at := len(encoded)
	encoded = AppendModifiedUTF8(append(encoded, 0, 0), key)
	size := len(encoded) - at - 2
	if size > math.MaxUint16 {
		return nil, fmt.Errorf("%w: a key of %d bytes, the limit is %d", ErrTooLarge, size, math.MaxUint16)
	}
	binary.BigEndian.PutUint16(encoded[at:], uint16(size))
	binary.BigEndian.PutUint32(encoded, binary.BigEndian.Uint32(encoded)+1)
	return appendString(encoded, value, 0), nil
}

// EachAsText calls visit for each entry of an encoded map that is not null, in
// order, with the key and the value as UTF-8 that is valid during the call.
// Entries that hold strings cost no allocation.
func EachAsText(encoded []byte, visit func(key, value []byte)) error {
	if len(encoded) == 0 {
		return nil
	}
	d := decoder{rest: encoded}
	for range d.count(minEntrySize) {
		key := d.utf8(d.uint16())
		var text []byte
		if len(d.rest) > 0 && d.rest[0] == codeString {
			d.byte()
			text = d.utf8(d.uint16())
		} else if value := d.value(0); value != nil {
			text = []byte(Format(value))
		} else {
			continue
		}
		if d.err != nil {
			break
		}
		visit(key, text)
	}
	return d.err
}

func (d *decoder) utf8(size int) []byte {
	if size <= len(d.rest) && utf8.Valid(d.rest[:size]) {
		return d.take(size)
	}
	return []byte(d.string(size))
}

// Format returns a value as a text protocol shows it.
func Format(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case Char:
		return string(rune(v))
	case int32:
		return strconv.Itoa(int(v))
	case []byte:
		return fmt.Sprintf("%x", v)
	default:
		return fmt.Sprint(v)
	}
}
