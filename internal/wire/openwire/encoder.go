package openwire

import (
	"encoding/binary"
	"slices"
)

// An Encoder writes the frames of one connection. Because of the cache, every
// frame that it returns must be sent, in order. It is not safe for concurrent use.
type Encoder struct {
	codec codec
	limit int
	// flagRoom is how many bytes the flags of each type took last time. Flags
	// precede the fields that decide them, and a good guess saves moving those.
	flagRoom [CodeIntegerResponse + 1]uint8
}

// NewEncoder returns an encoder for an agreed format.
func NewEncoder(f Format) *Encoder {
	e := &Encoder{limit: f.frameLimit()}
	e.codec.setFormat(f)
	return e
}

// Append appends the frame of cmd to dst. It neither changes nor keeps cmd. On
// an error it returns dst as it was, and the encoder stays usable.
func (e *Encoder) Append(dst []byte, cmd Command) ([]byte, error) {
	dst, _, err := e.AppendWithout(dst, cmd, nil)
	return dst, err
}

// AppendWithout is Append, but leaves out body, the Content of cmd's message,
// for the caller to send from where it is. The body belongs at index gap.
func (e *Encoder) AppendWithout(dst []byte, cmd Command, body []byte) (frame []byte, gap int, err error) {
	c, code, start := &e.codec, cmd.Code(), len(dst)
	c.omitted, c.gap = body, 0
	c.buf = append(dst, 0, 0, 0, 0, byte(code))
	c.bits, c.bit, c.err, c.depth, c.objects = c.bits[:0], 0, nil, 0, 0
	if _, isMessage := cmd.(*Message); isMessage && !code.isMessage() {
		c.failf("%v is not a kind of message", code)
	}
	if c.tight {
		e.tightFields(cmd, &e.flagRoom[int(code)%len(e.flagRoom)])
	} else {
		cmd.fields(c)
	}
	if len(body) > 0 && c.gap == 0 {
		c.failf("it does not hold the body to leave out")
	}
	frame, err = c.buf, c.err
	c.buf, c.omitted = nil, nil
	size := len(frame) + len(body) - start - 4
	if err == nil && size > e.limit {
		err = frameTooLarge(int64(size), e.limit)
	}
	if err != nil {
		// The peer will never see what this frame put in the cache.
		c.sent.reset(c.cacheSize)
		return dst, 0, err
	}
	binary.BigEndian.PutUint32(frame[start:], uint32(size))
	return frame, c.gap, nil
}

func (e *Encoder) tightFields(cmd Command, lastRoom *uint8) {
	c := &e.codec
	at, room := len(c.buf), int(*lastRoom)
	c.buf = append(c.buf, make([]byte, room)...)
	cmd.fields(c)

	count := make([]byte, 0, 3)
	switch n := len(c.bits); {
	case n < 64:
		count = append(count, byte(n))
	case n < 256:
		count = append(count, 0xc0, byte(n))
	case n < 1<<15:
		count = append(count, 0x80, byte(n>>8), byte(n))
	default:
		c.failf("it has too many fields")
	}
	need := len(count) + len(c.bits)
	if need != room {
		end := len(c.buf)
		c.buf = slices.Grow(c.buf, need)[:end+need-room]
		copy(c.buf[at+need:], c.buf[at+room:end])
		*lastRoom = uint8(need)
		if c.gap != 0 {
			c.gap += need - room
		}
	}
	copy(c.buf[at+copy(c.buf[at:], count):], c.bits)
}
