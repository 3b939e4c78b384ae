package mqtt

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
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
	// A PUBLISH over maxSize goes to paho as standIn, without its payload.
	// oversize holds its size, by its place among the publishes.
	maxSize  int
	standIn  []byte
	oversize sync.Map
}

func newSocket(raw net.Conn, keepAlive time.Duration, maxSize int) *socket {
	return &socket{
		Conn:    raw,
		maxSize: maxSize,
		reader:  bufio.NewReaderSize(&heartbeat.Watch{Conn: raw, Interval: keepAlive}, 32<<10),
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
	if s.packetLeft == 0 && len(s.standIn) == 0 {
		err = s.beginPacket()
	}
	switch {
	case err != nil:
	case len(s.standIn) > 0:
		n = copy(p, s.standIn)
		s.standIn = s.standIn[n:]
	default:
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
			if wire.Type(header[0]>>4) == wire.Publish {
				place := s.publishes.Add(1)
				if int(length) > s.maxSize {
					s.oversize.Store(place, length)
					return s.skipPayload(header, int(length))
				}
			}
			s.packetLeft = size + int(length)
			return nil
		}
	}
	return wire.ErrMalformed
}

// skipPayload reads the PUBLISH that starts with header, and keeps its topic and identifier.
func (s *socket) skipPayload(header []byte, length int) error {
	first, headerSize := header[0], len(header)
	start, err := s.reader.Peek(headerSize + 2)
	if err != nil {
		return err
	}
	kept := 2 + int(binary.BigEndian.Uint16(start[headerSize:]))
	if wire.QoS(first>>1&3) > wire.AtMostOnce {
		kept += 2
	}
	if kept > length {
		return wire.ErrMalformed
	}
	head := make([]byte, headerSize+kept)
	if _, err := io.ReadFull(s.reader, head); err != nil {
		return err
	}
	s.standIn = append(binary.AppendUvarint([]byte{first}, uint64(kept)), head[headerSize:]...)
	_, err = s.reader.Discard(length - kept)
	return err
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
