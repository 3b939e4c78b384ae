package openwire

import (
	"bytes"
	"errors"
	"io"
)

// oversizeWindow holds all the fields before or after a message's content, at their longest.
const oversizeWindow = 1 << 20

// SkipUpTo makes a dispatch over the size limit no error, up to this size. Its message
// comes without its content, and without its properties if they are large too.
// [Reader.Oversize] tells such a message from a whole one.
func (r *Reader) SkipUpTo(size int64) { r.skipUpTo = size }

// Oversize returns an [ErrFrameTooLarge] if the last command was over the limit.
func (r *Reader) Oversize() error { return r.oversize }

// oversizeFrame is the part of a frame that the codec has not been given yet.
type oversizeFrame struct {
	rest io.LimitedReader
	err  error
}

// advance drops the first skip bytes of held and the rest, and returns the next window.
func (f *oversizeFrame) advance(held []byte, skip int) []byte {
	frame := io.MultiReader(bytes.NewReader(held), &f.rest)
	size := min(int64(len(held)-skip)+f.rest.N, oversizeWindow)
	if skip < 0 || size < 0 {
		f.err = ErrMalformed
		return nil
	}
	window := make([]byte, size)
	_, err := io.CopyN(io.Discard, frame, int64(skip))
	if err == nil {
		_, err = io.ReadFull(frame, window)
	}
	f.err = errors.Join(f.err, midFrame(err))
	return window
}

// skipLarge is [codec.body] for a frame over the limit.
func (c *codec) skipLarge() (part []byte) {
	if !c.readFlag() {
		return nil
	}
	var size int32
	c.int32(&size)
	if size <= maxBuffer {
		part, size = bytes.Clone(c.take(int(size))), 0
	}
	if c.err == nil {
		c.buf, c.pos = c.oversize.advance(c.buf[c.pos:], int(size)), 0
	}
	return part
}

// skipDispatch decodes the frame that starts the buffer, a window at a time. It
// cannot simply be dropped: its fields fill the cache, and name what to acknowledge.
func (r *Reader) skipDispatch(size int64) (Command, error) {
	r.start += 4
	buffered := r.buf[r.start : r.start+int(min(size, int64(r.end-r.start)))]
	r.start += len(buffered)
	frame := &oversizeFrame{rest: io.LimitedReader{R: r.source, N: size - int64(len(buffered))}}
	window := frame.advance(buffered, 0)
	if frame.err != nil {
		return nil, frame.err
	}
	r.codec.oversize = frame
	cmd, err := r.decode(window, false)
	r.codec.oversize = nil
	switch {
	case frame.err != nil:
		return nil, frame.err
	case err != nil:
		return nil, err
	}
	r.message.Content = nil
	_, err = io.CopyN(io.Discard, &frame.rest, frame.rest.N)
	return cmd, midFrame(err)
}
