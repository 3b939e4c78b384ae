package amqp

import (
	"bytes"
	"net"
	"sync"
	"time"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/readbuf"
)

// socket lies between go-amqp and the network. It gathers frames; drops write
// deadlines, by which one call's context would end the connection; screens what
// the broker sends; and tells a consumer what go-amqp does not.
type socket struct {
	net.Conn
	frameLimit   int
	messageLimit int64
	// sole asks the broker to refuse a container id that is in use.
	sole bool

	output *batcher
	// writeOrder keeps an injected frame from following the end of its link.
	writeOrder sync.Mutex

	input *readbuf.Buffer
	// screened is what Read may pass on.
	screened bytes.Buffer
	// greeted and opened say that the SASL header, and the one after it, have come.
	greeted, opened bool

	mu sync.Mutex
	// violation is what the broker did wrong, if that ended the connection.
	violation error
	// A link has a session of its own, so once it has attached, its tap is found
	// by the channel in each direction.
	expected, answerable map[string]*tap
	outgoing, ingoing    map[uint16]*tap
	// stray stands for the links on which no message should arrive.
	stray tap
}

func newSocket(conn net.Conn, frameLimit int, messageLimit int64) *socket {
	return &socket{
		Conn: conn, frameLimit: frameLimit, messageLimit: messageLimit, input: readbuf.New(conn),
		output:   newBatcher(conn),
		expected: map[string]*tap{}, answerable: map[string]*tap{},
		outgoing: map[uint16]*tap{}, ingoing: map[uint16]*tap{},
	}
}

// watch taps the next link with this name that attaches.
func (s *socket) watch(link string, answered func()) *tap {
	t := &tap{detached: make(chan struct{}), answered: answered}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expected[link], s.answerable[link] = t, t
	return t
}

func (s *socket) violated() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.violation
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
	s.writeOrder.Lock()
	defer s.writeOrder.Unlock()
	frame, _ := wire.ParseFrame(p) // a protocol header gives no kind
	if frame.Kind != wire.KindTransfer && frame.Kind != wire.KindDisposition {
		s.noteOutgoing(frame)
	}
	out := p
	if frame.Kind == wire.KindOpen && s.sole {
		// go-amqp has no option for a connection's desired capabilities.
		var open wire.Open
		if err := open.Decode(frame.Fields); err != nil {
			return 0, err
		}
		open.Desired = append(open.Desired, wire.SoleConnection)
		out = wire.AppendFrame(nil, wire.FrameAMQP, 0, open)
	}
	if err := s.output.write(out, frame); err != nil {
		return 0, err
	}
	return len(p), nil
}

// inject writes a frame of a link without go-amqp, unless the link has ended.
func (s *socket) inject(t *tap, body wire.Performative) {
	s.writeOrder.Lock()
	defer s.writeOrder.Unlock()
	s.mu.Lock()
	attached := s.outgoing[t.channel] == t
	s.mu.Unlock()
	if attached {
		_ = s.output.write(wire.AppendFrame(nil, wire.FrameAMQP, t.channel, body), wire.Frame{}) // the reader reports a broken connection
	}
}

func (s *socket) noteOutgoing(frame wire.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.outgoing[frame.Channel]
	var flow wire.Flow
	switch {
	case frame.Kind == wire.KindAttach:
		claimed, attach := claim(s.expected, frame)
		s.outgoing[frame.Channel] = claimed
		if claimed != nil {
			claimed.channel, claimed.handle = frame.Channel, attach.Handle
		}
	case t == nil:
	case frame.Kind == wire.KindFlow && flow.Decode(frame.Fields) == nil && flow.LinkCredit.Set:
		limit := flow.DeliveryCount.Value - t.initialCount + flow.LinkCredit.Value
		t.limit.set(limit)
		if int32(limit-t.allowed) > 0 {
			t.allowed = limit
		}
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
