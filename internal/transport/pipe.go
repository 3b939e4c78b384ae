package transport

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// pipeCapacity is how far a writer may run ahead of the reader.
const pipeCapacity = 256 << 10

// Pipe returns the two ends of an in-memory connection, the first at address a
// and the second at b. Unlike net.Pipe it buffers as a socket does, so both
// ends may write before either reads, and what was written before Close is
// still read. It blocks only in ways that testing/synctest can see through.
func Pipe(a, b net.Addr) (*PipeEnd, *PipeEnd) {
	toA, toB := newStream(), newStream()
	return &PipeEnd{in: toA, out: toB, local: a, remote: b}, &PipeEnd{in: toB, out: toA, local: b, remote: a}
}

// stream is one direction of a pipe.
type stream struct {
	mu      sync.Mutex
	changed sync.Cond
	data    bytes.Buffer
	// writing keeps one Write's bytes together while it waits for room.
	writing bool
	// awaited says that a Read is waiting for data.
	awaited        bool
	reader, writer streamSide
	// cause, if set, replaces the usual error for a peer that has closed.
	cause error
}

type streamSide struct {
	closed   bool
	deadline time.Time
}

func newStream() *stream {
	s := &stream{}
	s.changed.L = &s.mu
	return s
}

func (side *streamSide) err() error {
	switch {
	case side.closed:
		return net.ErrClosed
	case !side.deadline.IsZero() && !time.Now().Before(side.deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

// waitLocked returns after a change, or at the side's deadline.
func (s *stream) waitLocked(side *streamSide) {
	if !side.deadline.IsZero() {
		defer time.AfterFunc(time.Until(side.deadline), func() { s.update(func() {}) }).Stop()
	}
	s.changed.Wait()
}

func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func (s *stream) awaitDataLocked() error {
	for {
		if err := s.reader.err(); err != nil || s.data.Len() > 0 {
			return err
		}
		if s.writer.closed {
			return cmp.Or(s.cause, io.EOF)
		}
		s.awaited = true
		s.waitLocked(&s.reader)
		s.awaited = false
	}
}

func (s *stream) read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(p) == 0 {
		return 0, s.reader.err()
	}
	if err := s.awaitDataLocked(); err != nil {
		return 0, err
	}
	s.changed.Broadcast()
	return s.data.Read(p)
}

func (s *stream) write(p []byte) (written int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.writing {
		s.changed.Wait() // the Write ahead has the same deadline
	}
	s.writing = true
	defer func() {
		s.writing = false
		s.changed.Broadcast()
	}()
	for {
		if err := s.writer.err(); err != nil {
			return written, err
		}
		if s.reader.closed {
			return written, cmp.Or(s.cause, io.ErrClosedPipe)
		}
		n := min(len(p)-written, pipeCapacity-s.data.Len())
		s.data.Write(p[written : written+n])
		written += n
		if written == len(p) {
			return written, nil
		}
		if n > 0 {
			s.changed.Broadcast()
		}
		s.waitLocked(&s.writer)
	}
}

// PipeEnd is a net.Conn that Pipe made.
type PipeEnd struct {
	in, out       *stream
	local, remote net.Addr
}

func (e *PipeEnd) Read(p []byte) (int, error)  { return e.in.read(p) }
func (e *PipeEnd) Write(p []byte) (int, error) { return e.out.write(p) }
func (e *PipeEnd) LocalAddr() net.Addr         { return e.local }
func (e *PipeEnd) RemoteAddr() net.Addr        { return e.remote }

func (e *PipeEnd) Close() error {
	e.in.update(func() { e.in.reader.closed, e.in.data = true, bytes.Buffer{} })
	return e.CloseWrite()
}

// AwaitData waits as Read does, and returns how many bytes there are to read.
func (e *PipeEnd) AwaitData() (int, error) {
	e.in.mu.Lock()
	defer e.in.mu.Unlock()
	err := e.in.awaitDataLocked()
	return e.in.data.Len(), err
}

// Drained reports whether both ends have read all there is and wait for more.
func (e *PipeEnd) Drained() bool { return e.in.drained() && e.out.drained() }

func (s *stream) drained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.awaited && s.data.Len() == 0 && !s.writer.closed && !s.reader.closed
}

// closeWithError is Close with a reason for the other end, unless it has one.
func (e *PipeEnd) closeWithError(cause error) {
	for _, s := range []*stream{e.in, e.out} {
		s.update(func() { s.cause = cmp.Or(s.cause, cause) })
	}
	e.Close()
}

// CloseWrite ends the outgoing direction alone, as on a TCP socket.
func (e *PipeEnd) CloseWrite() error {
	e.out.update(func() { e.out.writer.closed = true })
	return nil
}

func (e *PipeEnd) SetDeadline(t time.Time) error {
	_ = e.SetReadDeadline(t)
	return e.SetWriteDeadline(t)
}

func (e *PipeEnd) SetReadDeadline(t time.Time) error {
	e.in.update(func() { e.in.reader.deadline = t })
	return nil
}

func (e *PipeEnd) SetWriteDeadline(t time.Time) error {
	e.out.update(func() { e.out.writer.deadline = t })
	return nil
}
