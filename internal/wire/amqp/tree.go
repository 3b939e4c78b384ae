package amqp

import (
	"fmt"
	"math"
	"unicode/utf8"
)

// The AMQP types that Go has no name for.
type (
	// Symbol is an ASCII name from a constrained domain.
	Symbol string
	// Timestamp is milliseconds since the Unix epoch.
	Timestamp int64
	// Char is one Unicode code point.
	Char rune
	// UUID is an RFC 4122 identifier.
	UUID [16]byte
	// Decimal is an IEEE 754 decimal number of 4, 8 or 16 bytes, left encoded.
	Decimal []byte
	// Map keeps its pairs in order, and its keys may be of any type.
	Map []Pair
	// Pair is one entry of a Map.
	Pair struct{ Key, Value any }
	// Described is a value with a descriptor.
	Described struct{ Descriptor, Value any }
)

// String returns the usual form with hyphens.
func (u UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// MaxElements is how many elements the lists, maps and arrays of one value or
// one message may have together. Decoded, each takes many times its bytes.
const MaxElements = 1 << 22

// spareElements is how many more elements than bytes a value may have. Only an
// array of a type without width, such as null, has more, and ten bytes of one
// could otherwise claim four billion.
const spareElements = 1024

// Decode returns v as nil, a bool, a sized integer or float, a string, a
// []byte, a []any (for a list or an array) or one of this package's types.
func (v Value) Decode() (any, error) {
	if len(v) > 0 && fixedSizes[v[0]>>4] == int8(min(len(v), math.MaxInt8)) && scalars[v[0]] != nil {
		return scalars[v[0]](v[1:]), nil // a number, as most properties and annotations are
	}
	w := newWalker(len(v))
	w.build = true
	return w.whole(v)
}

// Check reports what Decode would, without building anything.
func (v Value) Check() error {
	w := newWalker(len(v))
	return w.check(v)
}

func newWalker(size int) walker { return walker{budget: min(uint64(size)+spareElements, MaxElements)} }

func (w *walker) check(v Value) error {
	_, err := w.whole(v)
	return err
}

// checkPart also holds v to the budget that it will have when it is decoded by itself.
func (w *walker) checkPart(v Value) error {
	beyond := w.budget - min(w.budget, newWalker(len(v)).budget)
	w.budget -= beyond
	err := w.check(v)
	w.budget += beyond
	return err
}

func (w *walker) whole(v Value) (any, error) {
	if len(v) == 0 {
		return nil, nil
	}
	value, rest, err := w.value(v, 0)
	if err == nil && len(rest) > 0 {
		return nil, malformed("%d bytes follow a value", len(rest))
	}
	return value, err
}

type walker struct {
	build  bool
	budget uint64
}

func (w *walker) value(b []byte, depth int) (value any, rest []byte, err error) {
	switch {
	case depth > MaxDepth:
		return nil, nil, errTooDeep
	case len(b) == 0:
		return nil, nil, errTruncated
	case b[0] != codeDescribed:
		return w.content(b[0], b[1:], depth)
	}
	var described Described
	described.Descriptor, rest, err = w.descriptor(b[1:], depth)
	if err != nil {
		return nil, nil, err
	}
	described.Value, rest, err = w.value(rest, depth+1)
	if err != nil || !w.build {
		return nil, rest, err
	}
	return described, rest, nil
}

func (w *walker) descriptor(b []byte, depth int) (any, []byte, error) {
	if len(b) == 0 {
		return nil, nil, errTruncated
	}
	return w.content(b[0], b[1:], depth+1)
}

func (w *walker) content(code byte, b []byte, depth int) (value any, rest []byte, err error) {
	content, rest, err := cutContent(code, b)
	if err != nil {
		return nil, nil, err
	}
	switch code {
	case codeList0, codeList8, codeList32, codeMap8, codeMap32, codeArray8, codeArray32:
		value, err = w.compound(code, content, depth+1)
		return value, rest, err
	case codeString8, codeString32, codeSymbol8, codeSymbol32:
		if !utf8.Valid(content) {
			return nil, nil, malformed("a string is not UTF-8")
		}
	}
	convert := scalars[code]
	if convert == nil {
		return nil, nil, unknownCode(code)
	}
	if w.build {
		value = convert(content)
	}
	return value, rest, nil
}

func (w *walker) compound(code byte, content []byte, depth int) (any, error) {
	count, b, err := cutCount(code, content)
	switch {
	case err != nil:
		return nil, err
	case depth > MaxDepth:
		return nil, errTooDeep
	case uint64(count) > w.budget:
		return nil, malformed("%d elements are too many: there may be one a byte, and %d in all", count, MaxElements)
	case code&^wide == codeMap8 && count%2 != 0:
		return nil, malformed("a map has a key without a value")
	}
	w.budget -= uint64(count)

	// An array states one constructor for all its elements. Their descriptors
	// are checked and then left out.
	isArray := code&^wide == codeArray8
	var elementCode byte
	if isArray && (count > 0 || len(b) > 0) {
		for len(b) > 0 && b[0] == codeDescribed {
			_, b, err = w.descriptor(b[1:], depth)
			if err != nil {
				return nil, err
			}
		}
		if len(b) == 0 {
			return nil, errTruncated
		}
		elementCode, b = b[0], b[1:]
	}

	var items []any
	if w.build {
		items = make([]any, 0, count)
	}
	for range count {
		var item any
		if isArray {
			item, b, err = w.content(elementCode, b, depth)
		} else {
			item, b, err = w.value(b, depth)
		}
		if err != nil {
			return nil, err
		}
		if w.build {
			items = append(items, item)
		}
	}
	switch {
	case len(b) > 0:
		return nil, malformed("%d bytes follow the last element", len(b))
	case !w.build:
		return nil, nil
	case code&^wide != codeMap8:
		return items, nil
	}
	pairs := make(Map, len(items)/2)
	for i := range pairs {
		pairs[i] = Pair{items[2*i], items[2*i+1]}
	}
	return pairs, nil
}

func integer[T ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64](b []byte) any {
	return T(bigEndian(b))
}

func text[T ~string | ~[]byte](b []byte) any { return T(b) }

// scalars converts the content of each type that holds no other.
var scalars = [256]func([]byte) any{
	codeNull:       func([]byte) any { return nil },
	codeTrue:       func([]byte) any { return true },
	codeFalse:      func([]byte) any { return false },
	codeBool:       func(b []byte) any { return b[0] != 0 },
	codeUbyte:      integer[uint8],
	codeUshort:     integer[uint16],
	codeUint0:      integer[uint32],
	codeSmallUint:  integer[uint32],
	codeUint:       integer[uint32],
	codeUlong0:     integer[uint64],
	codeSmallUlong: integer[uint64],
	codeUlong:      integer[uint64],
	codeByte:       integer[int8],
	codeShort:      integer[int16],
	codeSmallInt:   func(b []byte) any { return int32(int8(b[0])) },
	codeInt:        integer[int32],
	codeSmallLong:  func(b []byte) any { return int64(int8(b[0])) },
	codeLong:       integer[int64],
	codeChar:       integer[Char],
	codeTimestamp:  integer[Timestamp],
	codeFloat:      func(b []byte) any { return math.Float32frombits(uint32(bigEndian(b))) },
	codeDouble:     func(b []byte) any { return math.Float64frombits(bigEndian(b)) },
	codeDecimal32:  text[Decimal],
	codeDecimal64:  text[Decimal],
	codeDecimal128: text[Decimal],
	codeUUID:       func(b []byte) any { return UUID(b) },
	codeBinary8:    text[[]byte],
	codeBinary32:   text[[]byte],
	codeString8:    text[string],
	codeString32:   text[string],
	codeSymbol8:    text[Symbol],
	codeSymbol32:   text[Symbol],
}
