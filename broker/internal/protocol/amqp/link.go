package amqp

import (
	"cmp"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// endpoint is the broker's end of a link: a sender or a receiver.
type endpoint interface {
	base() *link
	// open takes what the client asks for, and fills in the broker's answer.
	open(request, answer *wire.Attach) error
	// started runs once the client has been told of the link.
	started(out *protocol.Output)
	flow(flow *wire.Flow)
	// release gives up what the link holds in the core.
	release()
}

// link is what both kinds of endpoint have.
type link struct {
	session *session
	handle  uint32
	// address is the node at the broker, or zero for a link that has none.
	address address.Address
	// dynamic says that the node goes with the link.
	dynamic bool
	// subscription is the durable subscription that a closing detach deletes.
	subscription string

	// stopped says that the link does no more work, and failure why, if the broker chose so.
	stopped                bool
	failure                error
	attachSent, detachSent bool
}

func (l *link) base() *link { return l }

// live reports whether the client knows of the link, and it works.
func (l *link) live() bool { return l.attachSent && !l.stopped }

func (s *session) attach(fields wire.Value) (reply, error) {
	c := s.conn
	var request wire.Attach
	// The answer repeats parts of the request, after the input buffer has moved on.
	switch err := request.Decode(slices.Clone(fields)); {
	case err != nil:
		return nil, err
	case s.links[request.Handle] != nil:
		return nil, wire.Errorf(wire.HandleInUse, "handle %d is in use on channel %d", request.Handle, s.channel)
	case c.links >= maxLinks:
		return nil, wire.Errorf(wire.ResourceLimitExceeded, "a connection may have %d links", maxLinks)
	case c.attaching > maxAttaching:
		return nil, wire.Errorf(wire.ResourceLimitExceeded, "over %d bytes of attach frames wait for a client that does not read", maxAttaching)
	}
	size := len(fields)
	c.attaching += size
	var e endpoint = &receiver{link: link{session: s, handle: request.Handle}}
	if request.Role == wire.Receiver {
		e = &sender{link: link{session: s, handle: request.Handle}}
	}
	s.links[request.Handle] = e
	c.links++

	l := e.base()
	answer := wire.Attach{Name: request.Name, Handle: request.Handle, Role: !request.Role, SenderMode: request.SenderMode}
	if err := e.open(&request, &answer); err != nil {
		// A refusal is an attach without the broker's terminus, and then a detach.
		answer.Source, answer.Target = nil, nil
		_ = stop(e) // err is the one that explains
		// The client may leave the link attached, so it keeps nothing of the request.
		l.failure, l.address, l.subscription = c.fit(describe(err)), address.Address{}, ""
	}
	return func(out *protocol.Output) {
		c.attaching -= size
		write(s, out, answer)
		l.attachSent = true
		if l.failure != nil {
			l.writeDetach(out, true, l.failure)
		} else if !l.stopped {
			e.started(out)
		}
	}, nil
}

func (s *session) detach(fields wire.Value) (reply, error) {
	var detach wire.Detach
	if err := detach.Decode(fields); err != nil {
		return nil, err
	}
	e, err := s.link(detach.Handle)
	if err != nil {
		return nil, err
	}
	l := e.base()
	unsubscribes := detach.Closed && detach.Error == nil && l.subscription != "" && !l.stopped
	failure := s.remove(e)
	if unsubscribes {
		failure = s.conn.client.Unsubscribe(l.subscription)
	}
	return func(out *protocol.Output) { l.writeDetach(out, detach.Closed, cmp.Or(l.failure, failure)) }, nil
}

func (s *session) remove(e endpoint) error {
	delete(s.links, e.base().handle)
	s.conn.links--
	return stop(e)
}

// stop ends a link's work. It fails if a dynamic node still has consumers, and
// that node then lasts as long as the connection.
func stop(e endpoint) error {
	l := e.base()
	if l.stopped {
		return nil
	}
	l.stopped = true
	e.release()
	if l.dynamic {
		return l.session.conn.client.RemoveDestination(l.address)
	}
	return nil
}

// dismiss ends a link from the broker's side. Its handle stays taken until the
// client has detached too.
func dismiss(e endpoint, failure error) {
	l := e.base()
	if l.stopped {
		return
	}
	l.failure = cmp.Or(failure, stop(e))
	l.session.conn.post(func(out *protocol.Output) { l.writeDetach(out, true, failure) })
}

func (l *link) writeDetach(out *protocol.Output, closed bool, failure error) {
	if l.attachSent && !l.detachSent {
		write(l.session, out, wire.Detach{Handle: l.handle, Closed: closed, Error: l.session.conn.fit(describe(failure))})
		l.detachSent = true
	}
}

// state is a flow frame about the link.
func (l *link) state(deliveryCount, credit uint32) wire.Flow {
	flow := l.session.state()
	flow.Handle, flow.DeliveryCount, flow.LinkCredit = wire.Some(l.handle), wire.Some(deliveryCount), wire.Some(credit)
	return flow
}
