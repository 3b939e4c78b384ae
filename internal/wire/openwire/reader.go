package openwire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/petrel/petrel/internal/wire/readbuf"
)

const (
	minBuffer = 512
	// maxBuffer is also the size from which a frame gets a buffer of its own.
	maxBuffer = 128 << 10
	// shrinkAfter is how many small reads in a row halve the buffer.
	shrinkAfter = 64
)

// A Reader reads the frames of one connection. Its memory follows the bytes
// that have really arrived, whatever size a frame claims, and shrinks on a
// keep-alive or [readbuf.ErrIdle]. It is not safe for concurrent use.
type Reader struct {
	source io.Reader
	codec  codec
	limit  int

	buf        []byte
	start, end int
	wantSize   int // of the buffer for the next read
	smallReads int
	// holding says that the source still counts the last large frame.
	holding bool

	skipUpTo int64
	oversize error

	// The commands that make up most traffic are decoded into these. The large
	// ones are made on first use, which an idle subscriber never comes to.
	message  *Message
	ack      *MessageAck
	dispatch MessageDispatch
	response Response
}

// NewReader returns a reader that expects [Reader.Negotiate] or
// [Reader.SetFormat] to be called first.
func NewReader(source io.Reader) *Reader {
	r := &Reader{source: source, wantSize: minBuffer, codec: codec{decoding: true}}
	r.SetFormat(Format{Version: Version, MaxFrameSize: 1 << 16})
	return r
}

// SetFormat sets the format of the frames to come.
func (r *Reader) SetFormat(f Format) {
	r.codec.setFormat(f)
	r.limit = f.frameLimit()
}

// SetLimit changes the size of the largest frame to accept.
func (r *Reader) SetLimit(size int) { r.limit = size }

// Negotiate reads the peer's offer, and switches to and returns what it and
// ours agree on. Another protocol's greeting gives a [*ForeignError].
func (r *Reader) Negotiate(ours Format) (Format, error) {
	// An offer is under 64 KiB. Its other size bytes may be anything.
	const greeting, anyByte = "\x00\x00??\x01" + magic, '?'
	for i := range len(greeting) {
		if err := r.fill(i + 1); err != nil {
			return Format{}, err
		}
		if want := greeting[i]; want != anyByte && r.buf[r.start+i] != want {
			return Format{}, &ForeignError{Greeting: bytes.Clone(r.buf[r.start:min(r.end, r.start+16)])}
		}
	}
	offer, err := r.Next()
	if err != nil {
		return Format{}, err
	}
	info, ok := offer.(*WireFormatInfo)
	if !ok {
		return Format{}, fmt.Errorf("%w: the first frame is not an offer", ErrMalformed)
	}
	agreed, err := ours.Agree(info)
	if err != nil {
		return Format{}, err
	}
	r.SetFormat(agreed)
	// Our own limit holds: a peer that does not enforce its own may exceed it.
	r.limit = ours.frameLimit()
	return agreed, nil
}

// HasMessage reports whether the next command is a message that has arrived
// whole, so that Next will not wait.
func (r *Reader) HasMessage() bool {
	have := r.end - r.start - 4
	return have > 0 && int64(have) >= int64(binary.BigEndian.Uint32(r.buf[r.start:])) && Code(r.buf[r.start+4]).isMessage()
}

// Next returns the next command, or [io.EOF] if the stream ends between frames.
//
// A *Message, *MessageDispatch (with its Message), *MessageAck or *Response is
// overwritten by the next call: copy the struct to keep it. Everything that its
// fields refer to, and every other command, belongs to the caller.
func (r *Reader) Next() (Command, error) {
	if r.message != nil && r.message.Kind != 0 {
		*r.message = Message{}
	}
	r.oversize = nil
	for {
		frame, owned, err := r.frame()
		if err != nil {
			return r.skipOrFail(err)
		}
		if frame[0] != 0 { // 0 is the null command
			return r.decode(frame, owned)
		}
	}
}

func (r *Reader) skipOrFail(err error) (Command, error) {
	if !errors.Is(err, ErrFrameTooLarge) {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(r.buf[r.start:]))
	if size > r.skipUpTo || r.fill(5) != nil || Code(r.buf[r.start+4]) != CodeMessageDispatch {
		return nil, err
	}
	r.oversize = err
	return r.skipDispatch(size)
}

func (r *Reader) decode(frame []byte, owned bool) (Command, error) {
	c := &r.codec
	var cmd Command
	switch code := Code(frame[0]); {
	case code.isMessage():
		cmd = made(&r.message)
		r.message.Kind = code
	case code == CodeMessageDispatch:
		r.dispatch, cmd, c.reuse = MessageDispatch{}, &r.dispatch, made(&r.message)
	case code == CodeMessageAck:
		cmd = made(&r.ack)
		*r.ack = MessageAck{}
	case code == CodeResponse:
		cmd = &r.response
	default:
		var known bool
		cmd, known = newComposite(code).(Command)
		if !known {
			return nil, fmt.Errorf("%w: %v is not a command", ErrMalformed, code)
		}
		if code == CodeKeepAliveInfo { // the peer has had nothing to say for a while
			r.wantSize = minBuffer
		}
	}
	c.buf, c.pos, c.ownsFrame, c.err, c.depth, c.objects = frame, 1, owned, nil, 0, 0
	if c.tight {
		c.readBits()
	}
	cmd.fields(c)
	c.checkBits()
	c.buf, c.bits, c.reuse = nil, nil, nil
	if c.err != nil {
		return nil, c.err
	}
	return cmd, nil
}

func made[T any](p **T) *T {
	if *p == nil {
		*p = new(T)
	}
	return *p
}

// frame returns the next frame without its size, and whether the caller may keep it.
func (r *Reader) frame() (frame []byte, owned bool, err error) {
	if r.holding {
		r.holding = false
		if err := readbuf.Hold(r.source, 0); err != nil {
			return nil, false, err
		}
	}
	if err := r.fill(4); err != nil {
		return nil, false, err
	}
	claimed := int64(binary.BigEndian.Uint32(r.buf[r.start:]))
	if claimed > int64(r.limit) {
		return nil, false, frameTooLarge(claimed, r.limit)
	}
	size := int(claimed)
	switch {
	case size == 0:
		return nil, false, fmt.Errorf("%w: it is empty", ErrMalformed)
	case size > maxBuffer-4:
		frame, err = r.largeFrame(size)
		return frame, true, err
	}
	if err := r.fill(4 + size); err != nil {
		return nil, false, err
	}
	r.start += 4 + size
	return r.buf[r.start-size : r.start], false, nil
}

func (r *Reader) largeFrame(size int) ([]byte, error) {
	const growth = 8
	frame := r.buf[r.start+4 : r.end]
	r.start, r.end = 0, 0
	for len(frame) < size {
		// Steps that lead exactly to size keep the copying to a seventh of it.
		next := size
		for next > 2*maxBuffer && next/growth > len(frame) {
			next /= growth
		}
		if err := readbuf.Hold(r.source, next); err != nil {
			return nil, err
		}
		r.holding = true
		grown := make([]byte, next)
		for have := copy(grown, frame); have < next; {
			got, err := io.ReadFull(r.source, grown[have:])
			have += got
			if err != nil && !errors.Is(err, readbuf.ErrIdle) {
				return nil, midFrame(err)
			}
		}
		frame = grown
	}
	return frame, nil
}

// fill reads until at least n bytes, at most maxBuffer, are buffered.
func (r *Reader) fill(n int) error {
	for r.end-r.start < n {
		held := r.buf[r.start:r.end]
		for r.wantSize <= len(held) {
			r.wantSize *= 2
		}
		if r.wantSize != len(r.buf) {
			r.buf = make([]byte, r.wantSize)
		}
		r.start, r.end = 0, copy(r.buf, held)

		got, err := io.ReadAtLeast(r.source, r.buf[r.end:], 1)
		if errors.Is(err, readbuf.ErrIdle) {
			r.wantSize = minBuffer
			continue
		}
		r.end += got
		if err != nil {
			if r.end > 0 {
				err = midFrame(err)
			}
			return err
		}
		r.adapt()
	}
	return nil
}

// adapt sizes the next buffer by how much of this one the last read filled.
func (r *Reader) adapt() {
	switch {
	case r.end == len(r.buf):
		r.wantSize, r.smallReads = min(2*len(r.buf), maxBuffer), 0
	case r.end > len(r.buf)/4:
		r.smallReads = 0
	default:
		r.smallReads++
		if r.smallReads >= shrinkAfter {
			r.wantSize, r.smallReads = max(len(r.buf)/2, minBuffer), 0
		}
	}
}

func midFrame(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// ForeignError reports a peer that opened with something other than an offer.
// It matches [ErrNotOpenWire].
type ForeignError struct {
	Greeting []byte // the first few bytes
}

// Protocol names the peer's protocol, or is empty if that is unknown.
func (e *ForeignError) Protocol() string {
	for _, known := range []struct {
		name     string
		prefixes []string
	}{
		{"AMQP", []string{"AMQP"}},
		{"STOMP", []string{"CONNECT\n", "CONNECT\r", "STOMP", "ERROR"}},
		{"HTTP", []string{"HTTP/", "GET ", "POST ", "PUT ", "HEAD ", "OPTIONS "}},
		{"TLS", []string{"\x15\x03", "\x16\x03"}},
		{"MQTT", []string{"\x10", "\x20\x02"}},
		{"SSH", []string{"SSH-"}},
	} {
		for _, prefix := range known.prefixes {
			if bytes.HasPrefix(e.Greeting, []byte(prefix)) {
				return known.name
			}
		}
	}
	return ""
}

func (e *ForeignError) Error() string {
	if name := e.Protocol(); name != "" {
		return fmt.Sprintf("%v but %s: check the port and the URL's scheme", ErrNotOpenWire, name)
	}
	return fmt.Sprintf("%v: it began with %q; check the port and the URL's scheme", ErrNotOpenWire, e.Greeting)
}

// Unwrap returns [ErrNotOpenWire].
func (e *ForeignError) Unwrap() error { return ErrNotOpenWire }
