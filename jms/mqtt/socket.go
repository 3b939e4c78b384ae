package mqtt

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/jms/internal/heartbeat"
)

// socket is the connection as paho sees it. Left alone, paho makes three
// system calls to read a packet and one to write it, and a stalled write blocks
// its callers whatever their context. Here reads are buffered, and writes are
// coalesced and never block; senders wait for room before they call paho.
type socket struct {
	net.Conn
	reader *bufio.Reader
	writer *transport.Writer
	// parting leaves the closing to link.close, which first flushes DISCONNECT.
	parting atomic.Bool
	// publishes counts the PUBLISH packets that paho has begun to read.
	publishes atomic.Uint64
	// packetLeft is how much of the current packet it has not read.
	packetLeft int
}

func newSocket(raw net.Conn, keepAlive time.Duration) *socket {
	return &socket{
		Conn:   raw,
		reader: bufio.NewReaderSize(&heartbeat.Watch{Conn: raw, Interval: keepAlive}, 32<<10),
		// A failed write closes raw, and the reader then reports the end.
		writer: transport.NewWriter(yielding{raw}, func(error) {}),
	}
}

// yielding lets paho's goroutines run after each write. They hand over one
// packet at a time, and the writer would otherwise send each by itself.
type yielding struct{ net.Conn }

func (y yielding) Write(p []byte) (int, error) {
	defer runtime.Gosched()
	return y.Conn.Write(p)
}

// Read hides net.ErrClosed, on which paho stops reading without telling anyone.
func (s *socket) Read(p []byte) (n int, err error) {
	if s.packetLeft == 0 {
		err = s.beginPacket()
	}
	if err == nil {
		n, err = s.reader.Read(p[:min(len(p), s.packetLeft)])
		s.packetLeft -= n
	}
	if errors.Is(err, net.ErrClosed) {
		err = io.ErrClosedPipe
	}
	return n, err
}

func (s *socket) beginPacket() error {
	const longestFixedHeader = 5
	for size := 2; size <= longestFixedHeader; size++ {
		header, err := s.reader.Peek(size)
		if err != nil {
			return err
		}
		if length, n := binary.Uvarint(header[1:]); n > 0 {
			s.packetLeft = size + int(length)
			if wire.Type(header[0]>>4) == wire.Publish {
				s.publishes.Add(1)
			}
			return nil
		}
	}
	return wire.ErrMalformed
}

func (s *socket) Write(p []byte) (int, error) {
	if err := s.writer.AppendNow(func(buf []byte) ([]byte, error) { return append(buf, p...), nil }); err != nil {
		return 0, err
	}
	return len(p), nil
}

// SetDeadline ignores paho's limit on connecting, which is the context's to set.
func (*socket) SetDeadline(time.Time) error { return nil }

func (s *socket) Close() error {
	if !s.parting.Load() {
		s.writer.Close()
	}
	return nil
}
