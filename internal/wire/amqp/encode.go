package amqp

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
)

// AppendString appends a string.
func AppendString[T ~string | ~[]byte](b []byte, s T) []byte {
	return append(appendSize(b, codeString8, len(s)), s...)
}

// AppendSymbol appends a symbol.
func AppendSymbol[T ~string | ~[]byte](b []byte, s T) []byte {
	return append(appendSize(b, codeSymbol8, len(s)), s...)
}

// AppendBinary appends a binary.
func AppendBinary(b, content []byte) []byte {
	return append(appendSize(b, codeBinary8, len(content)), content...)
}

func appendSize(b []byte, code8 byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(b, code8, byte(size))
	}
	return binary.BigEndian.AppendUint32(append(b, code8|wide), uint32(size))
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, codeTrue)
	}
	return append(b, codeFalse)
}

func appendUint(b []byte, n uint32) []byte {
	switch {
	case n == 0:
		return append(b, codeUint0)
	case n <= math.MaxUint8:
		return append(b, codeSmallUint, byte(n))
	}
	return binary.BigEndian.AppendUint32(append(b, codeUint), n)
}

func appendUlong(b []byte, n uint64) []byte {
	if n <= math.MaxUint8 {
		return append(b, codeSmallUlong, byte(n))
	}
	return binary.BigEndian.AppendUint64(append(b, codeUlong), n)
}

// Append appends any value that Value.Decode returns, a Value, or a
// map[string]any. It panics on another type, which is a mistake in the caller.
func Append(b []byte, value any) []byte {
	be := binary.BigEndian
	switch v := value.(type) {
	case nil:
		return append(b, codeNull)
	case Value:
		if len(v) == 0 {
			return append(b, codeNull)
		}
		return append(b, v...)
	case bool:
		return appendBool(b, v)
	case uint8:
		return append(b, codeUbyte, v)
	case uint16:
		return be.AppendUint16(append(b, codeUshort), v)
	case uint32:
		return appendUint(b, v)
	case uint64:
		return appendUlong(b, v)
	case int8:
		return append(b, codeByte, byte(v))
	case int16:
		return be.AppendUint16(append(b, codeShort), uint16(v))
	case int32:
		return be.AppendUint32(append(b, codeInt), uint32(v))
	case int64:
		return be.AppendUint64(append(b, codeLong), uint64(v))
	case float32:
		return be.AppendUint32(append(b, codeFloat), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(b, codeDouble), math.Float64bits(v))
	case Char:
		return be.AppendUint32(append(b, codeChar), uint32(v))
	case Timestamp:
		return be.AppendUint64(append(b, codeTimestamp), uint64(v))
	case Decimal:
		return append(append(b, codeDecimal32+byte(len(v)/8)<<4), v...)
	case UUID:
		return append(append(b, codeUUID), v[:]...)
	case string:
		return AppendString(b, v)
	case Symbol:
		return AppendSymbol(b, v)
	case []byte:
		return AppendBinary(b, v)
	case Described:
		return Append(Append(append(b, codeDescribed), v.Descriptor), v.Value)
	case []any:
		b, start := beginCompound(b, codeList32)
		for _, item := range v {
			b = Append(b, item)
		}
		return endCompound(b, start, len(v))
	case Map:
		b, start := beginCompound(b, codeMap32)
		for _, pair := range v {
			b = Append(Append(b, pair.Key), pair.Value)
		}
		return endCompound(b, start, 2*len(v))
	case map[string]any:
		b, start := beginCompound(b, codeMap32)
		for _, key := range slices.Sorted(maps.Keys(v)) {
			b = Append(AppendString(b, key), v[key])
		}
		return endCompound(b, start, 2*len(v))
	}
	panic(fmt.Sprintf("amqp: no encoding for %T", value))
}

// BeginMap starts a map. Append its keys and values in turn, then call EndMap.
func BeginMap(b []byte) (_ []byte, start int) { return beginCompound(b, codeMap32) }

// EndMap finishes the map that was begun at start.
func EndMap(b []byte, start, pairs int) []byte { return endCompound(b, start, 2*pairs) }

// compoundHeader is a format code, a four-byte size and a four-byte count.
const compoundHeader = 9

func beginCompound(b []byte, code32 byte) (_ []byte, start int) {
	return append(b, code32, 0, 0, 0, 0, 0, 0, 0, 0), len(b)
}

// endCompound fills in the size and count, in their short form where they fit.
func endCompound(b []byte, start, count int) []byte {
	items := b[start+compoundHeader:]
	if len(items) < math.MaxUint8 {
		return append(append(b[:start], b[start]&^wide, byte(len(items)+1), byte(count)), items...)
	}
	binary.BigEndian.PutUint32(b[start+1:], uint32(len(items)+4))
	binary.BigEndian.PutUint32(b[start+5:], uint32(count))
	return b
}

// listWriter writes the fields of a composite type in order, and leaves out
// the nulls at the end.
type listWriter struct {
	b            []byte
	start, count int
	nulls        int // not yet written
}

func beginList(b []byte, kind Kind) listWriter {
	b, start := beginCompound(AppendDescriptor(b, kind), codeList32)
	return listWriter{b: b, start: start}
}

func (w *listWriter) end() []byte { return endCompound(w.b, w.start, w.count) }

// field starts the next field, and reports whether the caller is to append it.
func (w *listWriter) field(present bool) bool {
	if !present {
		w.nulls++
		return false
	}
	w.count += w.nulls + 1
	for ; w.nulls > 0; w.nulls-- {
		w.b = append(w.b, codeNull)
	}
	return true
}

func (w *listWriter) null() { w.nulls++ }

func (w *listWriter) value(v Value) {
	if w.field(!v.IsNull()) {
		w.b = append(w.b, v...)
	}
}

func (w *listWriter) bool(v bool) {
	w.field(true)
	w.b = appendBool(w.b, v)
}

// flag writes a boolean whose default is false.
func (w *listWriter) flag(v bool) {
	if w.field(v) {
		w.b = append(w.b, codeTrue)
	}
}

func (w *listWriter) ubyte(n uint8) {
	w.field(true)
	w.b = append(w.b, codeUbyte, n)
}

func (w *listWriter) ushort(n Optional[uint16]) {
	if w.field(n.Set) {
		w.b = binary.BigEndian.AppendUint16(append(w.b, codeUshort), n.Value)
	}
}

func (w *listWriter) uint(n uint32) { w.optional(Some(n)) }

func (w *listWriter) nonzero(n uint32) { w.optional(Optional[uint32]{n, n != 0}) }

func (w *listWriter) optional(n Optional[uint32]) {
	if w.field(n.Set) {
		w.b = appendUint(w.b, n.Value)
	}
}

func (w *listWriter) timestamp(ms int64) {
	if w.field(ms != 0) {
		w.b = binary.BigEndian.AppendUint64(append(w.b, codeTimestamp), uint64(ms))
	}
}

// mandatory writes a string even if it is empty.
func (w *listWriter) mandatory(s string) {
	w.field(true)
	w.b = AppendString(w.b, s)
}

func (w *listWriter) string(s string) {
	if w.field(s != "") {
		w.b = AppendString(w.b, s)
	}
}

func (w *listWriter) symbol(s Symbol) {
	if w.field(s != "") {
		w.b = AppendSymbol(w.b, s)
	}
}

func (w *listWriter) binary(content []byte) {
	if w.field(content != nil) {
		w.b = AppendBinary(w.b, content)
	}
}

func (w *listWriter) symbols(names []Symbol) {
	if !w.field(len(names) > 0) {
		return
	}
	b, start := beginCompound(w.b, codeArray32)
	b = append(b, codeSymbol32)
	for _, name := range names {
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(name))), name...)
	}
	w.b = endCompound(b, start, len(names))
}

func (w *listWriter) error(e *Error) {
	if w.field(e != nil) {
		w.b = e.append(w.b)
	}
}
