// Package amqp turns AMQP 1.0 bytes into frames and messages, and back. It
// knows nothing of sockets.
//
// Decoding does not copy: a Value or a []byte field points into the input.
// Encoding appends to the caller's slice.
package amqp

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// MaxDepth is how deep lists, maps, arrays and described values may nest.
const MaxDepth = 64

// ErrMalformed is wrapped by every error that bad input causes.
var ErrMalformed = errors.New("malformed AMQP 1.0 data")

var (
	errTruncated = malformed("a value is cut short")
	errTooDeep   = malformed("values nest more than %d deep", MaxDepth)
)

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Format codes, from section 1.6 of the specification. The high four bits give
// the width of the value or of its size field.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBool       = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeBinary32   = 0xb0
	codeString32   = 0xb1
	codeSymbol32   = 0xb3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeList32     = 0xd0
	codeMap32      = 0xd1
	codeArray8     = 0xe0
	codeArray32    = 0xf0

	// wide turns the code of a one-byte size into that of a four-byte size.
	wide = 0x10
)

// Value is one value, still encoded. The empty Value is null.
type Value []byte

// IsNull reports whether v is absent or null.
func (v Value) IsNull() bool { return len(v) == 0 || v[0] == codeNull }

// Text returns the bytes of a string or a symbol.
func (v Value) Text() ([]byte, bool) {
	if text, ok := v.sized(codeString8); ok {
		return text, true
	}
	return v.sized(codeSymbol8)
}

// IsString reports whether v is a string, as opposed to a symbol or anything else.
func (v Value) IsString() bool { return len(v) > 0 && v[0]&^wide == codeString8 }

// Binary returns the bytes of a binary.
func (v Value) Binary() ([]byte, bool) { return v.sized(codeBinary8) }

func (v Value) sized(code8 byte) ([]byte, bool) {
	if len(v) == 0 || v[0]&^wide != code8 {
		return nil, false
	}
	content, _, err := cutContent(v[0], v[1:])
	return content, err == nil
}

// Described takes a described value apart.
func (v Value) Described() (descriptor, value Value, ok bool) {
	if len(v) == 0 || v[0] != codeDescribed {
		return nil, nil, false
	}
	descriptor, rest, err := cutPlain(v[1:])
	return descriptor, rest, err == nil
}

// Entries calls visit for each pair of a map, in order, until it fails. Null
// is an empty map.
func (v Value) Entries(visit func(key, value Value) error) error {
	if v.IsNull() {
		return nil
	}
	if v[0]&^wide != codeMap8 {
		return malformed("expected a map, found format code %#x", v[0])
	}
	items := openCompound(v)
	if items.left%2 != 0 {
		return malformed("a map has a key without a value")
	}
	for items.left > 0 {
		key, value := items.value(), items.value()
		if items.err != nil {
			break
		}
		if err := visit(key, value); err != nil {
			return err
		}
	}
	return items.err
}

// cutContent splits what follows a format code into the content of that value
// and the rest.
func cutContent(code byte, b []byte) (content, rest []byte, err error) {
	var size uint64
	switch code >> 4 {
	case 0x4:
	case 0x5, 0x6, 0x7, 0x8, 0x9:
		size = 1 << (code>>4 - 5)
	case 0xa, 0xc, 0xe:
		if len(b) < 1 {
			return nil, nil, errTruncated
		}
		size, b = uint64(b[0]), b[1:]
	case 0xb, 0xd, 0xf:
		if len(b) < 4 {
			return nil, nil, errTruncated
		}
		size, b = uint64(binary.BigEndian.Uint32(b)), b[4:]
	default:
		return nil, nil, unknownCode(code)
	}
	if size > uint64(len(b)) {
		return nil, nil, errTruncated
	}
	return b[:size:size], b[size:], nil
}

func unknownCode(code byte) error { return malformed("unknown format code %#x", code) }

// cutPlain splits off a first value that has no descriptor.
func cutPlain(b []byte) (Value, []byte, error) {
	if n := shortSize(b); n > 0 {
		return b[:n:n], b[n:], nil
	}
	if len(b) == 0 {
		return nil, nil, errTruncated
	}
	_, rest, err := cutContent(b[0], b[1:])
	if err != nil {
		return nil, nil, err
	}
	n := len(b) - len(rest)
	return b[:n:n], rest, nil
}

// shortSize is the length of the first value if its first two bytes give that
// and it is whole, and otherwise 0. That covers nearly every field of a frame.
func shortSize(b []byte) int {
	if len(b) < 2 {
		return 0
	}
	size := int(fixedSizes[b[0]>>4])
	if size < 0 {
		size = 2 + int(b[1])
	}
	if size > len(b) {
		return 0
	}
	return size
}

// fixedSizes is by the high bits of a format code; -1 stands for a one-byte size.
var fixedSizes = [16]int8{0x4: 1, 0x5: 2, 0x6: 3, 0x7: 5, 0x8: 9, 0x9: 17, 0xa: -1, 0xc: -1, 0xe: -1}

// cutValue splits off the first value without looking inside it.
func cutValue(b []byte) (Value, []byte, error) {
	if n := shortSize(b); n > 0 {
		return b[:n:n], b[n:], nil
	}
	rest := b
	var err error
	for depth := 0; len(rest) > 0 && rest[0] == codeDescribed; depth++ {
		if depth == MaxDepth {
			return nil, nil, errTooDeep
		}
		_, rest, err = cutPlain(rest[1:])
		if err != nil {
			return nil, nil, err
		}
	}
	_, rest, err = cutPlain(rest)
	if err != nil {
		return nil, nil, err
	}
	n := len(b) - len(rest)
	return b[:n:n], rest, nil
}

// cutCount splits the content of a list, map or array into its count and items.
func cutCount(code byte, content []byte) (count uint32, items []byte, err error) {
	switch {
	case code == codeList0:
		return 0, nil, nil
	case code&wide == 0 && len(content) >= 1:
		return uint32(content[0]), content[1:], nil
	case code&wide != 0 && len(content) >= 4:
		return binary.BigEndian.Uint32(content), content[4:], nil
	}
	return 0, nil, errTruncated
}

func bigEndian(content []byte) (n uint64) {
	for _, b := range content {
		n = n<<8 | uint64(b)
	}
	return n
}

// unsigned reads any of the unsigned integer types.
func (v Value) unsigned() (uint64, bool) {
	if len(v) == 0 {
		return 0, false
	}
	switch v[0] {
	case codeUint0, codeUlong0, codeUbyte, codeSmallUint, codeSmallUlong, codeUshort, codeUint, codeUlong:
		return bigEndian(v[1:]), true
	}
	return 0, false
}
