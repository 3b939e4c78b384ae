package amqp

import (
	"slices"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// transferOverhead is the most that a frame header and a transfer take here.
const transferOverhead = 48

// maxScratch is the largest buffer that a connection keeps for encoding headers.
const maxScratch = 2 << 10

// step is something that a sender writes, and that must keep its place among
// the session's transfers.
type step uint8

const (
	deliver step = iota
	drained
	echo
	dispose
	steps
)

type outgoing struct {
	link *sender
	step step
	// asked says that it answers a flow frame.
	asked       bool
	event       core.Event
	disposition *wire.Disposition
	// rest is what remains of a message whose first frame has been written.
	rest *parts
}

// parts is an encoded message, split so that its body is not copied.
type parts struct{ head, body, footer []byte }

func (p *parts) size() int { return len(p.head) + len(p.body) + len(p.footer) }

// moveTo appends the next n bytes.
func (p *parts) moveTo(out *protocol.Output, n int) {
	cut := func(piece *[]byte) []byte {
		taken := (*piece)[:min(n, len(*piece))]
		*piece, n = (*piece)[len(taken):], n-len(taken)
		return taken
	}
	out.Buf = append(out.Buf, cut(&p.head)...)
	out.Body(cut(&p.body))
	out.Buf = append(out.Buf, cut(&p.footer)...)
}

// send writes o, or queues it behind a closed window. The session then gets
// nothing more from the core, so that the queue stays short.
func (s *session) send(out *protocol.Output, o outgoing) {
	if !o.link.live() || len(s.stalled) == 0 && s.try(out, &o) {
		return
	}
	s.stalled = append(s.stalled, o)
	s.setPaused(true)
}

// maxPausedSessions bounds what waits in one connection: with this many windows
// closed, its other sessions are paused too.
const maxPausedSessions = 32

func (s *session) setPaused(paused bool) {
	if s.paused == paused {
		return
	}
	c := s.conn
	wasFull := c.pausedSessions >= maxPausedSessions
	s.paused = paused
	if paused {
		c.pausedSessions++
	} else {
		c.pausedSessions--
	}
	if wasFull == (c.pausedSessions >= maxPausedSessions) {
		s.allowSenders()
		return
	}
	for _, other := range c.sessions {
		other.allowSenders()
	}
}

func (s *session) allowSenders() {
	for _, e := range s.links {
		if l, ok := e.(*sender); ok {
			l.allow()
		}
	}
}

func (s *session) resume(out *protocol.Output) {
	for len(s.stalled) > 0 {
		// A link that fails here removes its other entries.
		o := s.stalled[0]
		s.stalled[0], s.stalled = outgoing{}, s.stalled[1:]
		if !s.try(out, &o) {
			s.stalled = slices.Insert(s.stalled, 0, o)
			return
		}
	}
	s.stalled = nil
	s.setPaused(false)
}

// try reports whether o is done with.
func (s *session) try(out *protocol.Output, o *outgoing) bool {
	if o.asked {
		o.link.asking[o.step] = false
	}
	switch l := o.link; {
	case o.step == drained:
		l.useUp(out, o.event.Seq)
	case o.step == echo:
		l.report(out)
	case o.step == dispose:
		write(s, out, *o.disposition)
	case s.window == 0:
		return false
	case o.rest == nil:
		return l.begin(out, o)
	default:
		return l.transmit(out, o, wire.Transfer{Handle: l.handle}, o.rest)
	}
	return true
}

func (l *sender) begin(out *protocol.Output, o *outgoing) bool {
	s := l.session
	p, err := l.fromCore(s.conn.scratch[:0], &o.event)
	if err != nil {
		l.skew++
		l.settle(o.event.Seq, o.event.Seq, core.Settlement{Outcome: core.Poisoned, Cause: "it cannot be sent over AMQP: " + err.Error()})
		l.allow()
		return true
	}
	if cap(p.head) <= maxScratch {
		s.conn.scratch = p.head
	}
	if size := uint64(p.size()); l.maxMessageSize > 0 && size > l.maxMessageSize {
		dismiss(l, wire.Errorf(wire.MessageSizeExceeded, "the next message takes %d bytes, and the link allows %d", size, l.maxMessageSize))
		return true
	}
	id := s.nextDelivery
	s.nextDelivery++
	l.count++
	if !l.presettles {
		s.remember(id, l, o.event.Seq)
	}
	tag := wire.DeliveryTag(o.event.Seq, id)
	first := wire.Transfer{Handle: l.handle, DeliveryID: wire.Some(id), Tag: tag[:], Format: wire.Some[uint32](0)}
	if l.transmit(out, o, first, &p) {
		return true
	}
	o.rest = &parts{slices.Clone(p.head), p.body, p.footer}
	return false
}

// transmit writes as many frames of a message as the window takes, and reports
// whether that was all.
func (l *sender) transmit(out *protocol.Output, o *outgoing, transfer wire.Transfer, p *parts) bool {
	s := l.session
	for ; s.window > 0; transfer = (wire.Transfer{Handle: l.handle}) {
		size := min(p.size(), s.conn.peerFrameSize-transferOverhead)
		transfer.Settled, transfer.More = l.presettles, size < p.size()
		b, start := wire.BeginFrame(out.Buf, wire.FrameAMQP, s.channel)
		out.Buf = wire.EndFrame(transfer.Append(b), start, size)
		p.moveTo(out, size)
		s.window--
		s.nextOutgoing++
		if !transfer.More {
			if l.presettles {
				l.settle(o.event.Seq, o.event.Seq, core.Settlement{Outcome: core.Consumed})
			}
			l.checkDrained(out)
			return true
		}
	}
	return false
}
