package stomp

import (
	"strconv"
	"unicode/utf8"
)

// HeartBeatFrame is what a side sends when it has nothing else to say.
const HeartBeatFrame = "\n"

// Terminator follows a body. The line feed is optional, and keeps a capture readable.
const Terminator = "\x00\n"

// Encoder appends one frame to a buffer, a header at a time.
type Encoder struct {
	buf     []byte
	escapes *escapeTable
}

// Encode starts a frame at the end of buf.
func Encode(buf []byte, version Version, command Command) Encoder {
	if command.isHandshake() {
		version = V10
	}
	return Encoder{append(append(buf, command...), '\n'), &escapeTables[version]}
}

// Header adds a header. A character that the version cannot carry is replaced,
// so that no text can end a header or a frame early.
func (e *Encoder) Header(name, value string) {
	e.buf = append(appendEscaped(&e.escapes.name, e.buf, name), ':')
	e.buf = append(appendEscaped(&e.escapes.value, e.buf, value), '\n')
}

// Bytes is Header for text that is not in strings.
func (e *Encoder) Bytes(name, value []byte) {
	e.buf = append(appendEscaped(&e.escapes.name, e.buf, name), ':')
	e.buf = append(appendEscaped(&e.escapes.value, e.buf, value), '\n')
}

// Optional adds a header unless its value is empty.
func (e *Encoder) Optional(name, value string) {
	if value != "" {
		e.Header(name, value)
	}
}

// Prefixed adds a header whose value is prefix followed by rest.
func (e *Encoder) Prefixed(name, prefix, rest string) {
	e.Header(name, prefix)
	e.buf = append(appendEscaped(&e.escapes.value, e.buf[:len(e.buf)-1], rest), '\n')
}

// Int adds a header with a decimal value.
func (e *Encoder) Int(name string, value int64) {
	e.buf = append(appendEscaped(&e.escapes.name, e.buf, name), ':')
	e.buf = append(strconv.AppendInt(e.buf, value, 10), '\n')
}

// EndHeaders returns the buffer, ready for the body and then Terminator.
func (e *Encoder) EndHeaders() []byte { return append(e.buf, '\n') }

// End adds the body and returns the buffer. A body that contains NUL needs a
// content-length header, which is the caller's to add.
func (e *Encoder) End(body []byte) []byte {
	return append(append(e.EndHeaders(), body...), Terminator...)
}

// Append appends the frame to buf, with exactly the headers that it has.
func (f *Frame) Append(buf []byte, version Version) []byte {
	e := Encode(buf, version, f.Command)
	for _, header := range f.Headers {
		e.Header(header.Name, header.Value)
	}
	return e.End(f.Body)
}

// replacements gives, for each byte, an index into replacementTexts, or 0.
type replacements [256]uint8

type escapeTable struct{ name, value replacements }

var replacementTexts = [...]string{1: string(utf8.RuneError), 2: `\n`, 3: `\r`, 4: `\c`, 5: `\\`}

// STOMP 1.0 has no escapes. There a line break is still written as in 1.2,
// which is the nearest readable thing.
var escapeTables = [...]escapeTable{
	0:   unescapedTable,
	V10: unescapedTable,
	V11: {replacements{0: 1, '\n': 2, ':': 4, '\\': 5}, replacements{0: 1, '\n': 2, ':': 4, '\\': 5}},
	V12: {replacements{0: 1, '\n': 2, '\r': 3, ':': 4, '\\': 5}, replacements{0: 1, '\n': 2, '\r': 3, ':': 4, '\\': 5}},
}

var unescapedTable = escapeTable{
	name:  replacements{0: 1, '\n': 2, '\r': 3, ':': 4},
	value: replacements{0: 1, '\n': 2, '\r': 3},
}

func appendEscaped[Text string | []byte](r *replacements, buf []byte, text Text) []byte {
	start := 0
	for i := range len(text) {
		if index := r[text[i]]; index != 0 {
			buf = append(append(buf, text[start:i]...), replacementTexts[index]...)
			start = i + 1
		}
	}
	return append(buf, text[start:]...)
}
