package amqp

import (
	"math"
	"unicode/utf8"
)

// Optional is a number that may be absent, where absent is not zero.
type Optional[T uint16 | uint32] struct {
	Value T
	Set   bool
}

// Some returns a number that is present.
func Some[T uint16 | uint32](n T) Optional[T] { return Optional[T]{n, true} }

// Or returns the number, or fallback if it is absent.
func (o Optional[T]) Or(fallback T) T {
	if o.Set {
		return o.Value
	}
	return fallback
}

// fields reads the items of a list or map in order. Those past the end are
// null. It keeps its first error, so a decoder reads like the specification's
// table and is checked once.
type fields struct {
	b    []byte
	left uint32
	err  error
}

func openCompound(v Value) fields {
	var f fields
	content, _, err := cutContent(v[0], v[1:])
	if err == nil {
		f.left, f.b, err = cutCount(v[0], content)
	}
	f.fail(err)
	return f
}

func openList(v Value) fields {
	if len(v) == 0 || v[0] != codeList0 && v[0]&^wide != codeList8 {
		return fields{err: malformed("a composite value is not a list")}
	}
	return openCompound(v)
}

func (f *fields) fail(err error) {
	if err != nil && f.err == nil {
		f.err, f.left = err, 0
	}
}

func (f *fields) mistyped(want string, v Value) {
	f.fail(malformed("expected %s, found format code %#x", want, v[0]))
}

// value returns the next item, or nil for null.
func (f *fields) value() Value {
	if f.left == 0 {
		return nil
	}
	f.left--
	var v Value
	if n := shortSize(f.b); n > 0 {
		v, f.b = f.b[:n:n], f.b[n:]
	} else {
		var err error
		v, f.b, err = cutValue(f.b)
		f.fail(err)
	}
	if v.IsNull() {
		return nil
	}
	return v
}

// checked returns an item that is passed on without being decoded.
func (f *fields) checked() Value {
	v := f.value()
	if v != nil {
		f.fail(v.Check())
	}
	return v
}

// finish checks the items that a later version may have added, for a list that
// is passed on as it came.
func (f *fields) finish() error {
	for f.left > 0 {
		f.checked()
	}
	if len(f.b) > 0 {
		f.fail(malformed("%d bytes follow the last field", len(f.b)))
	}
	return f.err
}

func (f *fields) skip(n int) {
	for range n {
		f.value()
	}
}

// require fails if the next item is null.
func (f *fields) require(name string) *fields {
	if f.left == 0 || Value(f.b).IsNull() {
		f.fail(malformed("the mandatory field %s is missing", name))
	}
	return f
}

func (f *fields) bool() bool {
	switch v := f.value(); {
	case v == nil || v[0] == codeFalse:
	case v[0] == codeTrue:
		return true
	case v[0] == codeBool:
		return v[1] != 0
	default:
		f.mistyped("a boolean", v)
	}
	return false
}

func (f *fields) unsigned(limit uint64) (n uint64, set bool) {
	v := f.value()
	if v == nil {
		return 0, false
	}
	n, ok := v.unsigned()
	if !ok {
		f.mistyped("an unsigned integer", v)
	} else if n > limit {
		f.fail(malformed("%d is above the field's maximum of %d", n, limit))
	}
	return n, true
}

func (f *fields) ubyte(fallback, limit uint8) uint8 {
	if n, set := f.unsigned(uint64(limit)); set {
		return uint8(n)
	}
	return fallback
}

func (f *fields) ushort() Optional[uint16] {
	n, set := f.unsigned(math.MaxUint16)
	return Optional[uint16]{uint16(n), set}
}

func (f *fields) optional() Optional[uint32] {
	n, set := f.unsigned(math.MaxUint32)
	return Optional[uint32]{uint32(n), set}
}

func (f *fields) uint() uint32 { return f.optional().Value }

func (f *fields) timestamp() int64 {
	v := f.value()
	if v == nil {
		return 0
	}
	if v[0] != codeTimestamp {
		f.mistyped("a timestamp", v)
		return 0
	}
	return int64(bigEndian(v[1:]))
}

// string accepts a symbol too, because peers confuse the two.
func (f *fields) string() string {
	v := f.value()
	if v == nil {
		return ""
	}
	text, ok := v.Text()
	if !ok {
		f.mistyped("a string", v)
	} else if !utf8.Valid(text) {
		f.fail(malformed("a string is not UTF-8"))
	}
	return string(text)
}

func (f *fields) symbol() Symbol { return Symbol(f.string()) }

func (f *fields) binary() []byte {
	v := f.value()
	if v == nil {
		return nil
	}
	content, ok := v.Binary()
	if !ok {
		f.mistyped("a binary", v)
	}
	return content
}

// symbols reads a field that is one symbol or an array of them.
func (f *fields) symbols() []Symbol {
	v := f.value()
	if v == nil {
		return nil
	}
	decoded, err := v.Decode()
	f.fail(err)
	items, many := decoded.([]any)
	if !many {
		items = []any{decoded}
	}
	var names []Symbol
	for _, item := range items {
		name, ok := item.(Symbol)
		if !ok {
			f.mistyped("symbols", v)
			return nil
		}
		names = append(names, name)
	}
	return names
}

// composite opens the next item as a described list. Its kind is zero for null.
// The caller hands the inner error back to f.fail.
func (f *fields) composite() (Kind, fields) {
	v := f.value()
	if v == nil {
		return 0, fields{}
	}
	kind, list, err := v.Kind()
	if err != nil {
		f.fail(err)
		return 0, fields{}
	}
	return kind, openList(list)
}

func (f *fields) error() *Error {
	kind, inner := f.composite()
	if kind == 0 {
		return nil
	}
	if kind != KindError {
		f.fail(unexpected(kind, "an error"))
	}
	e := &Error{Condition: inner.require("condition").symbol(), Description: inner.string(), Info: inner.checked()}
	f.fail(inner.err)
	return e
}
