package amqp

import (
	"fmt"
	"math"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/extension"
)

// extensionRequest is a retry or a replay, which a disposition will answer.
type extensionRequest struct {
	session *session
	// link is nil if the delivery is unknown.
	link *sender
	id   uint32
	// settles says that the consumer no longer holds the delivery, if the request succeeds.
	settles bool
}

// finish queues the answer behind the deliveries that wait for the session's window.
func (r extensionRequest) finish(out *protocol.Output, _ ticket, err error) {
	d := wire.Disposition{Role: wire.Sender, First: r.id, Last: r.id, Settled: r.settles, State: wire.State{Outcome: wire.KindAccepted}}
	if err != nil {
		d.Settled, d.State = false, wire.State{Outcome: wire.KindRejected, Error: r.session.conn.fit(describe(err))}
	}
	if r.link == nil || !r.link.live() {
		write(r.session, out, d)
		return
	}
	r.session.send(out, outgoing{link: r.link, step: dispose, disposition: &d})
}

func (r extensionRequest) answer(err error) reply {
	return func(out *protocol.Output) { r.finish(out, 0, err) }
}

// extendedDisposition serves a modified outcome with annotations, from a client that has the extensions.
func (s *session) extendedDisposition(d *wire.Disposition) (reply, error) {
	asked := d.State.Annotations.PlainMap()
	if d.State.Transaction != nil || d.First != d.Last {
		return nil, wire.Errorf(wire.NotAllowed, "a retry or a replay is for one delivery, outside any transaction")
	}
	u := s.unsettled.get(d.First)
	request := extensionRequest{session: s, link: u.link, id: d.First}
	held := u.link != nil && !u.link.stopped && u.enlisted == nil
	switch {
	case asked[wire.AnnotationWithdrawn] == true: // the core has it back already
		if held {
			s.forget(d.First, u.link)
		}
		return nil, nil
	case !held:
		return request.answer(fmt.Errorf("%w: no link holds delivery %d", core.ErrUnmatched, d.First)), nil
	case asked[wire.AnnotationReplay] == true:
		request.settles = true
		err := u.link.consumer.Replay(core.Ref{Seq: u.seq})
		if err == nil {
			s.forget(d.First, u.link)
		}
		return request.answer(err), nil
	}
	mode, _ := asked[wire.AnnotationRetry].(string)
	retry, err := protocol.Retry(extension.Retry{
		Mode: mode, Failures: int32(clamp(wholeNumber(asked[wire.AnnotationFailures]), -1, math.MaxInt32)), Delay: wholeNumber(asked[wire.AnnotationWait]),
	})
	if err != nil {
		return request.answer(err), nil
	}
	request.settles = retry.Mode != core.RetryKeep
	if request.settles {
		s.forget(d.First, u.link)
	}
	u.link.consumer.Retry(core.Ref{Seq: u.seq}, retry, core.Token{Ref: request})
	return nil, nil
}

// resize reports whether a flow frame changes a link's window in bytes. Such a frame does nothing else.
func (s *session) resize(flow *wire.Flow) bool {
	if !s.conn.extended || flow.Properties == nil || !flow.Handle.Set {
		return false
	}
	window, stated := flow.Properties.PlainMap()[wire.LinkWindowBytes]
	if l, ok := s.links[flow.Handle.Value].(*sender); ok && stated && !l.stopped {
		l.consumer.SetWindowBytes(wholeNumber(window))
	}
	return stated
}
