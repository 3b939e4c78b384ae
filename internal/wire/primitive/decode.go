package primitive

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
)

// minEntrySize is the size of a map entry with an empty key and a null value.
const minEntrySize = 3

// maxPrealloc caps the room reserved on the word of a count alone, since every
// level of a nested value could claim the same remaining bytes.
const maxPrealloc = 64

// DecodeMap decodes message properties or a map body. No bytes, or Java's null
// map, give a nil map.
func DecodeMap(encoded []byte) (map[string]any, error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	d := decoder{rest: encoded}
	m := d.entries(0)
	if d.err != nil {
		return nil, d.err
	}
	return m, nil
}

// CheckMap reports whether encoded is a well-formed map, without allocating.
// It does not look inside strings.
func CheckMap(encoded []byte) error {
	if len(encoded) == 0 {
		return nil
	}
	d := decoder{rest: encoded}
	d.skipEntries(0)
	return d.err
}

// Lookup returns one value of an encoded map without decoding the others. It
// reports false if the key is absent or the map is malformed before it.
func Lookup(encoded []byte, key string) (any, bool) {
	if len(encoded) == 0 {
		return nil, false
	}
	plain := IsASCII(key)
	d := decoder{rest: encoded}
	for range d.count(minEntrySize) {
		name := d.take(d.uint16())
		if d.err != nil {
			break
		}
		if string(name) == key || !plain && decodesTo(name, key) {
			if v := d.value(0); d.err == nil {
				return v, true
			}
			break
		}
		d.skip(0)
	}
	return nil, false
}

func decodesTo(encoded []byte, s string) bool {
	decoded, err := DecodeModifiedUTF8(encoded)
	return err == nil && decoded == s
}

// DecodeStream decodes a stream body.
func DecodeStream(encoded []byte) ([]any, error) {
	var values []any
	d := decoder{rest: encoded}
	for len(d.rest) > 0 {
		d.expect(1)
		values = append(values, d.value(1))
	}
	if d.err != nil {
		return nil, d.err
	}
	return values, nil
}

// A decoder remembers its first error and reads zeros after it.
type decoder struct {
	rest   []byte
	err    error
	values int
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.rest = nil
}

var errTruncated = fmt.Errorf("%w: it ends early", ErrMalformed)

func (d *decoder) take(n int) []byte {
	if n < 0 || n > len(d.rest) {
		d.fail(errTruncated)
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) byte() byte {
	if b := d.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (d *decoder) uint16() int {
	if b := d.take(2); b != nil {
		return int(binary.BigEndian.Uint16(b))
	}
	return 0
}

func (d *decoder) int32() int {
	if b := d.take(4); b != nil {
		return int(int32(binary.BigEndian.Uint32(b)))
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if b := d.take(8); b != nil {
		return binary.BigEndian.Uint64(b)
	}
	return 0
}

// count reads a number of items that each take at least itemSize bytes.
func (d *decoder) count(itemSize int) int {
	n := d.int32()
	if n > len(d.rest)/itemSize {
		d.fail(errTruncated)
		return 0
	}
	d.expect(max(n, 0))
	return n
}

var errTooMany = fmt.Errorf("%w: it holds more than %d values", ErrTooLarge, MaxValues)

func (d *decoder) expect(values int) {
	d.values += values
	if d.values > MaxValues {
		d.fail(errTooMany)
	}
}

func (d *decoder) string(size int) string {
	s, err := DecodeModifiedUTF8(d.take(size))
	if err != nil {
		d.fail(err)
	}
	return s
}

func (d *decoder) entries(depth int) map[string]any {
	n := d.count(minEntrySize)
	if n < 0 {
		return nil
	}
	m := make(map[string]any, min(n, maxPrealloc))
	for ; n > 0 && d.err == nil; n-- {
		key := d.string(d.uint16())
		m[key] = d.value(depth)
	}
	return m
}

func (d *decoder) value(depth int) any {
	switch code := d.byte(); code {
	case codeNull:
	case codeBool:
		return d.byte() != 0
	case codeByte:
		return int8(d.byte())
	case codeChar:
		return Char(d.uint16())
	case codeShort:
		return int16(d.uint16())
	case codeInt:
		return int32(d.int32())
	case codeLong:
		return int64(d.uint64())
	case codeFloat:
		return math.Float32frombits(uint32(d.int32()))
	case codeDouble:
		return math.Float64frombits(d.uint64())
	case codeString:
		return d.string(d.uint16())
	case codeBigString:
		if size := d.int32(); size >= 0 {
			return d.string(size)
		}
	case codeBytes:
		return bytes.Clone(d.take(d.int32()))
	case codeMap:
		if d.descend(depth) {
			if m := d.entries(depth + 1); m != nil {
				return m
			}
		}
	case codeList:
		if d.descend(depth) {
			n := max(d.count(1), 0)
			list := make([]any, 0, min(n, maxPrealloc))
			for ; n > 0 && d.err == nil; n-- {
				list = append(list, d.value(depth+1))
			}
			return list
		}
	default:
		d.failCode(code)
	}
	return nil
}

func (d *decoder) failCode(code byte) {
	d.fail(fmt.Errorf("%w: unknown type code %d", ErrMalformed, code))
}

func (d *decoder) descend(depth int) bool {
	if depth >= MaxDepth {
		d.fail(errTooDeep)
	}
	return d.err == nil
}

func (d *decoder) skipEntries(depth int) {
	for n := d.count(minEntrySize); n > 0 && d.err == nil; n-- {
		d.take(d.uint16())
		d.skip(depth)
	}
}

func (d *decoder) skip(depth int) {
	switch code := d.byte(); code {
	case codeNull:
	case codeBool, codeByte:
		d.take(1)
	case codeChar, codeShort:
		d.take(2)
	case codeInt, codeFloat:
		d.take(4)
	case codeLong, codeDouble:
		d.take(8)
	case codeString:
		d.take(d.uint16())
	case codeBigString:
		d.take(max(d.int32(), 0))
	case codeBytes:
		d.take(d.int32())
	case codeMap:
		if d.descend(depth) {
			d.skipEntries(depth + 1)
		}
	case codeList:
		if d.descend(depth) {
			for n := d.count(1); n > 0 && d.err == nil; n-- {
				d.skip(depth + 1)
			}
		}
	default:
		d.failCode(code)
	}
}
