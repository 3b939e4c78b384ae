package primitive

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// bigString is the length from which Java writes a string with a 32-bit size.
const bigString = 8191

var errTooDeep = fmt.Errorf("%w: maps and lists nest more than %d deep", ErrTooLarge, MaxDepth)

// EncodeMap encodes message properties or a map body, in key order. An empty
// map encodes as nil.
func EncodeMap(m map[string]any) ([]byte, error) {
	if len(m) == 0 {
		return nil, nil
	}
	return AppendMap(make([]byte, 0, 4+32*len(m)), m)
}

// AppendMap appends the encoding of m to dst, also when m is empty.
func AppendMap(dst []byte, m map[string]any) ([]byte, error) {
	return appendMap(dst, m, 0)
}

// EncodeStream encodes a stream body. An empty stream encodes as nil.
func EncodeStream(values []any) ([]byte, error) {
	var dst []byte
	for i, v := range values {
		var err error
		dst, err = appendValue(dst, v, 1)
		if err != nil {
			return nil, fmt.Errorf("stream item %d: %w", i, err)
		}
	}
	return dst, nil
}

// Merge returns a copy of an encoded map with the entries of set added or
// replaced and the keys in remove left out. Other entries keep their bytes.
func Merge(encoded []byte, set map[string]any, remove ...string) ([]byte, error) {
	dst, err := appendMap(make([]byte, 0, len(encoded)+4+32*len(set)), set, 0)
	if err != nil {
		return nil, err
	}
	count := len(set)
	if len(encoded) > 0 {
		d := decoder{rest: encoded}
		for range d.count(minEntrySize) {
			entry := d.rest
			key := d.string(d.uint16())
			d.skip(0)
			if d.err != nil {
				break
			}
			if _, replaced := set[key]; !replaced && !slices.Contains(remove, key) {
				dst = append(dst, entry[:len(entry)-len(d.rest)]...)
				count++
			}
		}
		if d.err != nil {
			return nil, d.err
		}
	}
	if count == 0 {
		return nil, nil
	}
	binary.BigEndian.PutUint32(dst, uint32(count))
	return dst, nil
}

func appendMap(dst []byte, m map[string]any, depth int) ([]byte, error) {
	entries := make(Entries, 0, 16)
	for key, value := range m {
		entries = append(entries, Entry{key, value})
	}
	entries.Sort()
	return appendEntries(dst, entries, depth)
}

// AppendEntries is [AppendMap] for a list, whose order it keeps.
func AppendEntries(dst []byte, entries Entries) ([]byte, error) {
	return appendEntries(dst, entries, 0)
}

func appendEntries(dst []byte, entries Entries, depth int) ([]byte, error) {
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(entries)))
	for _, e := range entries {
		key := e.Key
		at := len(dst)
		dst = AppendModifiedUTF8(append(dst, 0, 0), key)
		size := len(dst) - at - 2
		if size > math.MaxUint16 {
			return nil, fmt.Errorf("%w: a key of %d bytes, the limit is %d", ErrTooLarge, size, math.MaxUint16)
		}
		binary.BigEndian.PutUint16(dst[at:], uint16(size))
		var err error
		dst, err = appendValue(dst, e.Value, depth)
		if err != nil {
			if depth == 0 {
				err = fmt.Errorf("entry %q: %w", key, err)
			}
			return nil, err
		}
	}
	return dst, nil
}

// appendValue encodes v. Depth 0 is a value of the outermost map.
func appendValue(dst []byte, v any, depth int) ([]byte, error) {
	be := binary.BigEndian
	switch v := v.(type) {
	case nil:
		return append(dst, codeNull), nil
	case bool:
		if v {
			return append(dst, codeBool, 1), nil
		}
		return append(dst, codeBool, 0), nil
	case int8:
		return append(dst, codeByte, byte(v)), nil
	case Char:
		return be.AppendUint16(append(dst, codeChar), uint16(v)), nil
	case int16:
		return be.AppendUint16(append(dst, codeShort), uint16(v)), nil
	case int32:
		return be.AppendUint32(append(dst, codeInt), uint32(v)), nil
	case int64:
		return be.AppendUint64(append(dst, codeLong), uint64(v)), nil
	case float32:
		return be.AppendUint32(append(dst, codeFloat), math.Float32bits(v)), nil
	case float64:
		return be.AppendUint64(append(dst, codeDouble), math.Float64bits(v)), nil
	case string:
		return appendString(dst, v, depth), nil
	case []byte:
		return append(be.AppendUint32(append(dst, codeBytes), uint32(len(v))), v...), nil
	case map[string]any:
		if depth >= MaxDepth {
			return nil, errTooDeep
		}
		return appendMap(append(dst, codeMap), v, depth+1)
	case []any:
		if depth >= MaxDepth {
			return nil, errTooDeep
		}
		dst = be.AppendUint32(append(dst, codeList), uint32(len(v)))
		for _, item := range v {
			var err error
			dst, err = appendValue(dst, item, depth+1)
			if err != nil {
				return nil, err
			}
		}
		return dst, nil
	}
	return nil, fmt.Errorf("%w %T", ErrUnsupportedType, v)
}

// appendString writes standard UTF-8 in the outermost map, because that is how
// Java reads it there, and modified UTF-8 everywhere else.
func appendString(dst []byte, s string, depth int) []byte {
	at, big := len(dst), len(s) >= bigString
	if big {
		dst = append(dst, codeBigString, 0, 0, 0, 0)
	} else {
		dst = append(dst, codeString, 0, 0)
	}
	start := len(dst)
	switch {
	case depth > 0:
		dst = AppendModifiedUTF8(dst, s)
	case utf8.ValidString(s):
		dst = append(dst, s...)
	default:
		dst = append(dst, strings.ToValidUTF8(s, string(utf8.RuneError))...)
	}
	if big {
		binary.BigEndian.PutUint32(dst[at+1:], uint32(len(dst)-start))
	} else {
		binary.BigEndian.PutUint16(dst[at+1:], uint16(len(dst)-start))
	}
	return dst
}
