// Package mesh is the connections between the nodes of a cluster: authenticated,
// framed and checksummed. It does not know what they carry.
package mesh

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"time"
)

const (
	// MaxFrame is the longest frame, in bytes.
	MaxFrame = 1<<31 - 1
	// chunkSize is how much must move within a connection's timeout, the most
	// that is allocated on a peer's word alone, and the longest JSON frame.
	chunkSize = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Conn carries frames. One goroutine at a time may use it.
type Conn struct {
	socket *timedSocket
	in     *bufio.Reader
	out    *bufio.Writer
	close  func()
}

// timedSocket fails when it makes no progress, however long a frame is.
type timedSocket struct {
	net.Conn
	timeout time.Duration
}

func (s *timedSocket) deadline() (at time.Time) {
	if s.timeout > 0 {
		at = time.Now().Add(s.timeout)
	}
	return at
}

func (s *timedSocket) Read(p []byte) (int, error) {
	if err := s.SetReadDeadline(s.deadline()); err != nil {
		return 0, err
	}
	return s.Conn.Read(p)
}

func (s *timedSocket) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		err = s.SetWriteDeadline(s.deadline())
		if err == nil {
			var n int
			n, err = s.Conn.Write(p[written:min(len(p), written+chunkSize)])
			written += n
		}
	}
	return written, err
}

// SetTimeout says how long a read or write may make no progress; 0 is for ever.
func (c *Conn) SetTimeout(timeout time.Duration) { c.socket.timeout = timeout }

// Write buffers a frame, which may come in parts.
func (c *Conn) Write(parts ...[]byte) error {
	var size, sum uint32
	for _, part := range parts {
		size, sum = size+uint32(len(part)), crc32.Update(sum, castagnoli, part)
	}
	_, err := c.out.Write(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(c.out.AvailableBuffer(), size), sum))
	for i := 0; i < len(parts) && err == nil; i++ {
		_, err = c.out.Write(parts[i])
	}
	return err
}

// Flush sends what is buffered.
func (c *Conn) Flush() error { return c.out.Flush() }

// Read returns the next frame.
func (c *Conn) Read() ([]byte, error) { return c.read(MaxFrame) }

func (c *Conn) read(limit uint32) ([]byte, error) {
	var header [8]byte
	if _, err := io.ReadFull(c.in, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > limit {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	var frame []byte
	for len(frame) < int(size) {
		// Memory is taken in proportion to what has come, in few steps.
		grown := make([]byte, min(int(size), max(chunkSize, 128*len(frame))))
		start := copy(grown, frame)
		frame = grown
		if _, err := io.ReadFull(c.in, frame[start:]); err != nil {
			return nil, err
		}
	}
	if crc32.Checksum(frame, castagnoli) != binary.BigEndian.Uint32(header[4:]) {
		return nil, errors.New("a frame has a wrong checksum")
	}
	return frame, nil
}

// Send sends a value as JSON.
func (c *Conn) Send(value any) error {
	frame, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return errors.Join(c.Write(frame), c.Flush())
}

// Receive reads what Send sent.
func (c *Conn) Receive(value any) error {
	frame, err := c.read(chunkSize)
	if err != nil {
		return err
	}
	return json.Unmarshal(frame, value)
}

// Call is Send and then Receive.
func (c *Conn) Call(request, reply any) error {
	if err := c.Send(request); err != nil {
		return err
	}
	return c.Receive(reply)
}

// Close closes the connection without sending what is buffered.
func (c *Conn) Close() { c.close() }
