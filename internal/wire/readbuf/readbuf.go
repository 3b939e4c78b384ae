// Package readbuf is the input buffer under a frame parser.
//
// Unlike bufio.Reader it sizes itself: it is small on a quiet connection,
// reads in large pieces on a busy one, and can hold a frame of any length. It
// grows only as bytes arrive, so a length that a peer merely announces costs
// nothing.
package readbuf

import (
	"errors"
	"io"
)

// ErrIdle is what a source may return when it has waited a while for input. The
// buffer then gives up its spare memory and reads again.
var ErrIdle = errors.New("the connection is idle")

// Meter is a source that keeps account of its reader's memory.
type Meter interface {
	// Hold comes before the reader's buffer changes to this size, and may wait for room.
	Hold(size int) error
}

// Hold tells a source that is a [Meter] of a buffer's new size.
func Hold(source io.Reader, size int) error {
	if meter, ok := source.(Meter); ok {
		return meter.Hold(size)
	}
	return nil
}

const (
	minSize  = 512
	busySize = 64 << 10
)

// Buffer holds bytes that were read but not yet consumed. One goroutine may use it.
type Buffer struct {
	source     io.Reader
	data       []byte
	start, end int
	// size is how large data should be when no frame needs more.
	size int
}

// New returns a buffer over source.
func New(source io.Reader) *Buffer {
	return &Buffer{source: source, size: minSize}
}

// Bytes returns what is buffered. It is valid until the next Fill or Peek.
func (b *Buffer) Bytes() []byte { return b.data[b.start:b.end] }

// Discard consumes n buffered bytes.
func (b *Buffer) Discard(n int) { b.start += n }

// Peek waits for n bytes and returns them without consuming them. They are
// valid until the next Fill or Peek.
func (b *Buffer) Peek(n int) ([]byte, error) {
	for b.end-b.start < n {
		if err := b.fill(n); err != nil {
			return nil, err
		}
	}
	return b.data[b.start : b.start+n : b.start+n], nil
}

// Fill waits for at least one more byte. The end of the source is io.EOF if
// nothing is buffered, and io.ErrUnexpectedEOF otherwise.
func (b *Buffer) Fill() error { return b.fill(0) }

// fill takes the total that the caller is waiting for, or 0 if it is unknown.
func (b *Buffer) fill(wanted int) error {
	if err := b.makeRoom(wanted); err != nil {
		return err
	}
	n, err := io.ReadAtLeast(b.source, b.data[b.end:], 1)
	for errors.Is(err, ErrIdle) {
		b.size = minSize
		if err := b.makeRoom(wanted); err != nil {
			return err
		}
		n, err = io.ReadAtLeast(b.source, b.data[b.end:], 1)
	}
	if err == io.EOF && b.end > b.start {
		return io.ErrUnexpectedEOF
	}
	b.end += n
	switch {
	case b.end == len(b.data):
		b.size = min(b.size*2, busySize)
	case n < b.size/8:
		b.size = max(b.size/2, minSize)
	}
	return err
}

func (b *Buffer) makeRoom(wanted int) error {
	held := b.Bytes()
	size := len(b.data)
	switch {
	case len(held) == size:
		size = max(size*2, b.size)
		if wanted > busySize {
			size = min(max(size, len(held)*4), wanted)
		}
	case len(held) == 0 || size < b.size || size > busySize && b.start > 0 && len(held) < b.size:
		size = b.size
	}
	if size != len(b.data) {
		if err := Hold(b.source, size); err != nil {
			return err
		}
		b.data = make([]byte, size)
	} else if b.start == 0 {
		return nil
	}
	b.start, b.end = 0, copy(b.data, held)
	return nil
}
