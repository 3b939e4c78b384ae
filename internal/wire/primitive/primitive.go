// Package primitive encodes OpenWire's typed values and message bodies. The
// broker keeps properties and bodies in this form whichever protocol they
// arrived on.
//
// A value is one of nil, bool, int8, [Char], int16, int32, int64, float32,
// float64, string, []byte, map[string]any and []any. Decoded values never
// share memory with the input.
package primitive

import "errors"

// Char is a Java char: one UTF-16 code unit.
type Char uint16

// MaxDepth is how deeply maps and lists may nest.
const MaxDepth = 100

// MaxValues is how many values the maps, lists or stream of one encoding may
// have together. Decoded, each takes many times its bytes.
const MaxValues = 1 << 20

var (
	// ErrMalformed reports bytes that are not a valid encoding.
	ErrMalformed = errors.New("malformed value")
	// ErrUnsupportedType reports a Go value that has no encoding.
	ErrUnsupportedType = errors.New("unsupported value type")
	// ErrTooLarge reports a value past a limit of size or nesting.
	ErrTooLarge = errors.New("value too large")
)

// The type codes on the wire.
const (
	codeNull byte = iota
	codeBool
	codeByte
	codeChar
	codeShort
	codeInt
	codeLong
	codeDouble
	codeFloat
	codeString
	codeBytes
	codeMap
	codeList
	codeBigString
)
