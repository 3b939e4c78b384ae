package amqp

import (
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// reply writes frames when its turn comes, with conn.mu held.
type reply func(out *protocol.Output)

// writerState is what the writer carries from one event to the next.
type writerState struct {
	// accepted is a run of sends that one disposition will answer.
	accepted struct {
		session     *session
		first, last uint32
	}
	scratch []byte
	// closeSent says that no frame may follow. failure is why, if the writer chose so.
	closeSent bool
	failure   error
}

func (c *conn) encode(out *protocol.Output, event *core.Event) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closeSent {
		return nil
	}
	switch event.Kind {
	case core.Delivery, core.Drained, core.BrowseEnd, core.ConsumerClosed:
		event.Consumer.Attachment().(*sender).encode(out, event)
	case core.Closed:
		c.writeClose(out, describe(event.Err))
	case core.Receipt, core.Posted:
		switch request := event.Token.Ref.(type) {
		case *receiver:
			request.answer(out, ticket(event.Token.N), nil, event.Err)
		case pendingWork:
			request.finish(out, ticket(event.Token.N), event.Err)
		case reply:
			if event.Err != nil {
				c.fail(out, describe(event.Err))
			} else {
				request(out)
			}
		}
	}
	return c.failure
}

func (c *conn) endBatch(out *protocol.Output) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushAccepted(out)
}

// post has the writer run r after the events that wait now.
func (c *conn) post(r reply) { c.client.Post(core.Token{Ref: r}) }

func (c *conn) accept(out *protocol.Output, s *session, id uint32) {
	run := &c.accepted
	if run.session != s || run.last+1 != id {
		c.flushAccepted(out)
		run.session, run.first = s, id
	}
	run.last = id
}

func (c *conn) flushAccepted(out *protocol.Output) {
	run := &c.accepted
	if s := run.session; s != nil {
		run.session = nil
		write(s, out, wire.Disposition{
			Role: wire.Receiver, First: run.first, Last: run.last, Settled: true, State: wire.State{Outcome: wire.KindAccepted},
		})
	}
}

// write appends a frame of a session, after the dispositions that are due.
func write[P wire.Performative](s *session, out *protocol.Output, body P) {
	c := s.conn
	c.flushAccepted(out)
	if c.closeSent || s.endSent {
		return
	}
	start := len(out.Buf)
	out.Buf = wire.AppendFrame(out.Buf, wire.FrameAMQP, s.channel, body)
	if size := len(out.Buf) - start; size > c.peerFrameSize {
		out.Buf = out.Buf[:start]
		c.fail(out, wire.Errorf(wire.FrameSizeTooSmall, "an answer takes %d bytes, and the client's frames may take %d", size, c.peerFrameSize))
	}
}

func (c *conn) fail(out *protocol.Output, failure *wire.Error) {
	c.writeClose(out, failure)
	c.failure = failure
}

func (c *conn) writeClose(out *protocol.Output, failure *wire.Error) {
	c.flushAccepted(out)
	if !c.closeSent {
		c.closeSent = true
		out.Buf = wire.AppendFrame(out.Buf, wire.FrameAMQP, 0, wire.Close{Error: c.fit(failure)})
	}
}

// fit shortens an error's description to leave room in a frame for the rest.
func (c *conn) fit(failure *wire.Error) *wire.Error {
	if failure == nil {
		return nil
	}
	fitted := *failure
	room := max(c.peerFrameSize, wire.MinMaxFrameSize) / 2
	fitted.Description = protocol.Remark(fitted.Description[:min(len(fitted.Description), room)])
	return &fitted
}
