package amqp

import (
	"math"

	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// openWindow is the broker's side of both session windows. Link credit is what
// holds a producer back, and every flow frame opens the window again.
const openWindow = math.MaxInt32

// session uses the client's channel and handle numbers for its own.
type session struct {
	conn    *conn
	channel uint16
	links   map[uint32]endpoint

	// nextIncoming and nextOutgoing count transfer frames, and window is how many
	// more the client will take.
	nextIncoming, nextOutgoing, window uint32
	nextDelivery                       uint32
	unsettled                          unsettledSet
	// orphans is how many of the unsettled belong to links that have stopped.
	orphans int
	// stalled is what waits for the window, in order.
	stalled []outgoing
	// paused says that its links get nothing from the core meanwhile.
	paused bool

	beginSent, endSent bool
}

func (c *conn) begin(frame wire.Frame) (reply, error) {
	var begin wire.Begin
	switch err := begin.Decode(frame.Fields); {
	case err != nil:
		return nil, err
	case frame.Channel >= maxSessions:
		return nil, wire.Errorf(wire.FramingError, "channel %d is above the maximum of %d", frame.Channel, maxSessions-1)
	case c.sessions[frame.Channel] != nil || begin.RemoteChannel.Set:
		return nil, wire.Errorf(wire.IllegalState, "a session cannot begin on channel %d now", frame.Channel)
	}
	s := &session{
		conn: c, channel: frame.Channel, links: map[uint32]endpoint{},
		nextIncoming: begin.NextOutgoingID, window: begin.IncomingWindow,
	}
	c.sessions[s.channel] = s
	return func(out *protocol.Output) {
		s.beginSent = true
		write(s, out, wire.Begin{
			RemoteChannel: wire.Some(s.channel), IncomingWindow: openWindow, OutgoingWindow: openWindow, HandleMax: math.MaxUint32,
		})
	}, nil
}

func (s *session) end() reply {
	for _, l := range s.links {
		_ = s.remove(l) // a dynamic node that is still in use goes with the connection
	}
	delete(s.conn.sessions, s.channel)
	return func(out *protocol.Output) {
		write(s, out, wire.End{})
		s.endSent = true
	}
}

func (s *session) flow(fields wire.Value) error {
	var flow wire.Flow
	if err := flow.Decode(fields); err != nil {
		return err
	}
	if s.resize(&flow) {
		return nil
	}
	inFlight := s.nextOutgoing - flow.NextIncomingID.Or(0)
	s.window = flow.IncomingWindow - min(inFlight, flow.IncomingWindow)
	if len(s.stalled) > 0 && s.window > 0 {
		s.conn.post(s.resume)
	}
	if !flow.Handle.Set {
		if flow.Echo {
			s.conn.post(func(out *protocol.Output) {
				if s.beginSent { // or else the begin is about to say the same
					write(s, out, s.state())
				}
			})
		}
		return nil
	}
	l, err := s.link(flow.Handle.Value)
	if err == nil && !l.base().stopped {
		l.flow(&flow)
	}
	return err
}

// state is the session's part of a flow frame.
func (s *session) state() wire.Flow {
	return wire.Flow{
		NextIncomingID: wire.Some(s.nextIncoming), IncomingWindow: openWindow,
		NextOutgoingID: s.nextOutgoing, OutgoingWindow: openWindow,
	}
}

func (s *session) link(handle uint32) (endpoint, error) {
	if l := s.links[handle]; l != nil {
		return l, nil
	}
	return nil, wire.Errorf(wire.UnattachedHandle, "no link has handle %d on channel %d", handle, s.channel)
}
