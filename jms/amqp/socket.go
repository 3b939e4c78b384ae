package amqp

import (
	"bytes"
	"fmt"
	"net"
	"sync"
	"time"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/readbuf"
	"github.com/petrel/petrel/jms/driver"
)

// socket lies between go-amqp and the network. It gathers frames; drops write
// deadlines, by which one call's context would end the connection; refuses an
// oversized frame, which go-amqp would buffer; and tells a consumer what go-amqp
// does not.
type socket struct {
	net.Conn
	frameLimit int

	output *batcher

	input *readbuf.Buffer
	// checked is how many buffered bytes Read may pass on.
	checked int
	greeted bool

	mu sync.Mutex
	// violation is what the broker did wrong, if that ended the connection.
	violation error
	// A link has a session of its own, so once it has attached, its tap is found
	// by the channel in each direction.
	expected, answerable map[string]*tap
	outgoing, ingoing    map[uint16]*tap
}

func newSocket(conn net.Conn, frameLimit int) *socket {
	return &socket{
		Conn: conn, frameLimit: frameLimit, input: readbuf.New(conn),
		output:   newBatcher(conn),
		expected: map[string]*tap{}, answerable: map[string]*tap{},
		outgoing: map[uint16]*tap{}, ingoing: map[uint16]*tap{},
	}
}

// watch taps the next link with this name that attaches.
func (s *socket) watch(link string) *tap {
	t := &tap{detached: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expected[link], s.answerable[link] = t, t
	return t
}

func (s *socket) Read(p []byte) (int, error) {
	for s.checked == 0 {
		if err := s.check(); err != nil {
			return 0, err
		}
		if s.checked == 0 {
			if err := s.input.Fill(); err != nil {
				return 0, err
			}
		}
	}
	n := copy(p, s.input.Bytes()[:s.checked])
	s.input.Discard(n)
	s.checked -= n
	return n, nil
}

// check goes over the whole frames that are buffered.
func (s *socket) check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.violation == nil {
		rest := s.input.Bytes()[s.checked:]
		if len(rest) < wire.FrameHeaderSize {
			return nil
		}
		if !s.greeted && !bytes.HasPrefix(rest, []byte(wire.SASLHeader)) {
			s.violation = fmt.Errorf("%w: the peer does not offer AMQP 1.0 with SASL; it answered %.96q", driver.ErrProtocol, rest)
			break
		}
		if !s.greeted || bytes.HasPrefix(rest, []byte(wire.ProtocolHeader)) {
			s.greeted = true
			s.checked += wire.FrameHeaderSize
			continue
		}
		size, err := wire.FrameSize(rest, s.frameLimit)
		if err != nil {
			s.violation = fmt.Errorf("%w: %w", driver.ErrProtocol, err)
			break
		}
		if len(rest) < size {
			return nil
		}
		if frame, err := wire.ParseFrame(rest[:size]); err == nil {
			s.noteIngoingLocked(frame)
		}
		s.checked += size
	}
	return s.violation
}

func (s *socket) violated() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.violation
}

func (s *socket) noteIngoingLocked(frame wire.Frame) {
	switch frame.Kind {
	case wire.KindAttach:
		t, attach := claim(s.answerable, frame)
		if s.ingoing[frame.Channel] = t; t != nil {
			t.initialCount = attach.InitialDeliveryCount
		}
	case wire.KindTransfer:
		var transfer wire.Transfer
		if t := s.ingoing[frame.Channel]; t != nil && transfer.Decode(frame.Fields) == nil && !transfer.More && !transfer.Aborted {
			t.arrived.Add(1)
		}
	case wire.KindDetach, wire.KindEnd:
		if t := s.ingoing[frame.Channel]; t != nil {
			close(t.detached)
		}
		delete(s.ingoing, frame.Channel)
	}
}

// claim takes the tap of the link that an attach names, if it has one.
func claim(taps map[string]*tap, frame wire.Frame) (*tap, wire.Attach) {
	var attach wire.Attach
	if attach.Decode(frame.Fields) != nil {
		return nil, attach
	}
	defer delete(taps, attach.Name)
	return taps[attach.Name], attach
}

// Write takes one whole frame, which is how go-amqp writes.
func (s *socket) Write(p []byte) (int, error) {
	frame, _ := wire.ParseFrame(p) // a protocol header gives no kind
	if frame.Kind != wire.KindTransfer && frame.Kind != wire.KindDisposition {
		s.noteOutgoing(frame)
	}
	if err := s.output.write(p, frame); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *socket) noteOutgoing(frame wire.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.outgoing[frame.Channel]
	var flow wire.Flow
	switch {
	case frame.Kind == wire.KindAttach:
		s.outgoing[frame.Channel], _ = claim(s.expected, frame)
	case t == nil:
	case frame.Kind == wire.KindFlow && flow.Decode(frame.Fields) == nil && flow.LinkCredit.Set:
		t.limit.set(flow.DeliveryCount.Value - t.initialCount + flow.LinkCredit.Value)
	case frame.Kind == wire.KindDetach || frame.Kind == wire.KindEnd:
		delete(s.outgoing, frame.Channel)
		t.limit.end()
	}
}

func (s *socket) SetWriteDeadline(time.Time) error { return nil }

// sayGoodbye sends the close frame. go-amqp would hang up straight after its
// own, before the broker has let go of the client id; this way it reads on
// until the broker answers.
func (s *socket) sayGoodbye() error {
	_, err := s.Write(wire.AppendFrame(nil, wire.FrameAMQP, 0, wire.Close{}))
	return err
}

func (s *socket) Close() error {
	s.abort()
	return nil
}

func (s *socket) abort() { s.output.writer.Close() }

// signal wakes whoever waits on a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
