package openwire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/petrel/petrel/internal/wire/primitive"
)

// MaxStringSize is the longest header, name or selector, in bytes. Java reads
// strings this long but writes only half as much.
const MaxStringSize = math.MaxUint16

// The table of names is emptied when full, so a peer cannot make it grow.
const (
	maxNames    = 4096
	maxNameSize = 256
)

// A codec moves one frame's fields in one direction: each method reads into its
// argument when decoding, and only reads from it when encoding. It remembers
// its first error, and decodes zeros after it.
type codec struct {
	decoding   bool
	version    int
	tight      bool
	stackTrace bool
	extended   bool
	cacheSize  int // 0 when the cache is off

	buf  []byte // the frame so far when encoding, or the whole frame when decoding
	pos  int    // the next byte to decode
	bits []byte // the flags of a tight frame
	bit  uint   // the next flag
	err  error

	depth   int
	objects int

	// For decoding.
	ownsFrame bool           // bodies may point into buf
	reuse     *Message       // where the next nested message goes
	oversize  *oversizeFrame // set while buf is only a window on the frame
	names     map[string]string
	lastName  string
	received  []DataStructure
	// cachedBytes measures the names in received.
	cachedBytes int

	// For encoding.
	sent sentCache
	// omitted is a body whose bytes are left out, at gap once it has been met.
	omitted []byte
	gap     int
}

func (c *codec) setFormat(f Format) {
	c.version, c.tight, c.stackTrace, c.cacheSize = f.Version, f.Tight, f.StackTrace, 0
	c.extended = f.Extended
	if f.Cache {
		c.cacheSize = f.CacheSize
	}
	c.received, c.cachedBytes = nil, 0
	c.sent.reset(c.cacheSize)
}

func (c *codec) failf(format string, args ...any) {
	if c.err != nil {
		return
	}
	kind := ErrUnencodable
	if c.decoding {
		kind = ErrMalformed
		c.pos, c.bits = len(c.buf), nil
	}
	c.err = fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}

var zeros [8]byte

// take returns the next n bytes. Past the end it returns enough zeros for any number.
func (c *codec) take(n int) []byte {
	if uint(n) > uint(len(c.buf)-c.pos) {
		return c.truncated()
	}
	c.pos += n
	return c.buf[c.pos-n : c.pos : c.pos]
}

func (c *codec) truncated() []byte {
	c.failf("it ends in the middle of a field")
	return zeros[:]
}

// A message has some fifty flags, so nextBit and putBit are kept small enough to inline.

// nextBit reads a flag of a tight frame. Past the last it reads false, which checkBits finds.
func (c *codec) nextBit() bool {
	at := c.bit
	c.bit++
	return at>>3 < uint(len(c.bits)) && c.bits[at>>3]>>(at&7)&1 != 0
}

func (c *codec) checkBits() {
	if c.bit > 8*uint(len(c.bits)) {
		c.truncated()
	}
}

func (c *codec) putBit(set bool) {
	if c.bit&7 == 0 {
		c.bits = append(c.bits, 0)
	}
	if set {
		c.bits[len(c.bits)-1] |= 1 << (c.bit & 7)
	}
	c.bit++
}

func (c *codec) readFlag() bool { return c.flag(false) }

func (c *codec) writeFlag(set bool) { c.flag(set) }

// flag writes set or reads a flag, and returns what is on the wire.
func (c *codec) flag(set bool) bool {
	switch {
	case c.tight && c.decoding:
		return c.nextBit()
	case c.tight:
		c.putBit(set)
	case c.decoding:
		return c.take(1)[0] != 0
	case set:
		c.buf = append(c.buf, 1)
	default:
		c.buf = append(c.buf, 0)
	}
	return set
}

// readBits starts the flags of a tight frame.
func (c *codec) readBits() {
	size := int(c.take(1)[0])
	switch size {
	case 0xc0:
		size = int(c.take(1)[0])
	case 0x80:
		size = int(binary.BigEndian.Uint16(c.take(2)))
	}
	c.bits, c.bit = c.take(size), 0
}

func (c *codec) bool(v *bool) {
	if set := c.flag(*v); c.decoding {
		*v = set
	}
}

func (c *codec) int8(v *int8) {
	if c.decoding {
		*v = int8(c.take(1)[0])
	} else {
		c.buf = append(c.buf, byte(*v))
	}
}

// short writes n or reads a 16-bit number, and returns what is on the wire.
func (c *codec) short(n int) int {
	if c.decoding {
		return int(int16(binary.BigEndian.Uint16(c.take(2))))
	}
	c.buf = append(c.buf, byte(n>>8), byte(n))
	return n
}

func (c *codec) int32(v *int32) {
	if c.decoding {
		*v = int32(binary.BigEndian.Uint32(c.take(4)))
	} else {
		c.buf = append(c.buf, byte(*v>>24), byte(*v>>16), byte(*v>>8), byte(*v))
	}
}

func (c *codec) long(v *int64) {
	be := binary.BigEndian
	if c.decoding {
		switch wide, odd := !c.tight || c.nextBit(), !c.tight || c.nextBit(); {
		case wide && odd:
			*v = int64(be.Uint64(c.take(8)))
		case wide:
			*v = int64(be.Uint32(c.take(4)))
		case odd:
			*v = int64(be.Uint16(c.take(2)))
		}
		return
	}
	if !c.tight {
		c.buf = be.AppendUint64(c.buf, uint64(*v))
		return
	}
	var size uint64
	c.buf, size = appendLong(c.buf, 0, 0, *v)
	c.putBit(size&1 != 0)
	c.putBit(size&2 != 0)
}

func (c *codec) string(v *string) {
	switch {
	case !c.flag(*v != ""):
	case c.decoding:
		*v = c.decodeText(c.readText())
	default:
		c.writeText(*v)
	}
}

// name is a string that is likely to come again, and is then not allocated.
func (c *codec) name(v *string) {
	switch {
	case !c.flag(*v != ""):
	case c.decoding:
		*v = c.intern(c.readText())
	default:
		c.writeText(*v)
	}
}

func (c *codec) intern(text []byte) string {
	if string(text) == c.lastName {
		return c.lastName
	}
	name, known := c.names[string(text)]
	if !known {
		name = c.decodeText(text)
		if len(name) > maxNameSize {
			return name
		}
		if c.names == nil || len(c.names) >= maxNames {
			c.names = make(map[string]string)
		}
		c.names[name] = name
	}
	c.lastName = name
	return name
}

func (c *codec) readText() []byte {
	if c.tight {
		c.readFlag() // whether it is ASCII, which changes none of its bytes
	}
	return c.take(int(binary.BigEndian.Uint16(c.take(2))))
}

func (c *codec) decodeText(text []byte) string {
	s, err := primitive.DecodeModifiedUTF8(text)
	if err != nil {
		c.failf("%v", err)
	}
	return s
}

func (c *codec) writeText(s string) {
	ascii := primitive.IsASCII(s)
	if c.tight {
		// Java reads the length of an ASCII string as a signed number.
		c.writeFlag(ascii && len(s) < math.MaxInt16)
	}
	at := len(c.buf)
	c.buf = append(c.buf, 0, 0)
	if ascii {
		c.buf = append(c.buf, s...)
	} else {
		c.buf = primitive.AppendModifiedUTF8(c.buf, s)
	}
	size := len(c.buf) - at - 2
	if size > MaxStringSize {
		c.failf("a header or name of %d bytes is over the limit of %d", size, MaxStringSize)
	}
	binary.BigEndian.PutUint16(c.buf[at:], uint16(size))
}

func (c *codec) readBytes() []byte {
	if !c.readFlag() {
		return nil
	}
	return c.take(int(int32(binary.BigEndian.Uint32(c.take(4)))))
}

func (c *codec) bytes(v *[]byte) {
	if c.decoding {
		*v = bytes.Clone(c.readBytes())
	} else if c.flag(*v != nil) {
		c.buf = append(binary.BigEndian.AppendUint32(c.buf, uint32(len(*v))), *v...)
	}
}

// body is bytes that may be too large to copy.
func (c *codec) body(v *[]byte) {
	switch {
	case c.oversize != nil:
		*v = c.skipLarge()
	case c.decoding:
		*v = c.keep(c.readBytes())
	case len(c.omitted) > 0 && c.gap == 0 && len(*v) == len(c.omitted) && &(*v)[0] == &c.omitted[0]:
		c.writeFlag(true)
		c.buf = binary.BigEndian.AppendUint32(c.buf, uint32(len(*v)))
		c.gap = len(c.buf)
	default:
		c.bytes(v)
	}
}

// keep returns a part of the frame in a form that outlives it. A small part must
// not keep the whole frame alive.
func (c *codec) keep(part []byte) []byte {
	if part == nil || c.ownsFrame && len(part) >= len(c.buf)/2 {
		return part
	}
	kept := make([]byte, len(part))
	copy(kept, part)
	return kept
}
