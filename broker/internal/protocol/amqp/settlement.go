package amqp

import (
	"cmp"
	"errors"
	"slices"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

func (s *session) remember(id uint32, l *sender, seq uint64) {
	s.unsettled.put(id, unsettled{link: l, seq: seq})
	l.unsettled++
}

func (s *session) forget(id uint32, l *sender) {
	s.unsettled.remove(id)
	l.unsettled--
}

// orphan gives up the deliveries of a link that has stopped. They are swept out
// only once they are half of all, so that many links can end in linear time.
func (s *session) orphan(l *sender) {
	s.orphans += l.unsettled
	if 2*s.orphans <= s.unsettled.count {
		return
	}
	for id, u := range s.unsettled.all() {
		if u.link.stopped {
			s.forget(id, u.link)
		}
	}
	s.orphans = 0
}

// within calls visit for the unsettled deliveries of a range, in order. The
// work is bounded by how many there are, however wide the range.
func (s *session) within(first, last uint32, visit func(id uint32, u unsettled)) {
	span := last - first
	if uint64(span) <= uint64(s.unsettled.count) {
		for offset := range span + 1 {
			if u := s.unsettled.get(first + offset); u.link != nil && !u.link.stopped {
				visit(first+offset, u)
			}
		}
		return
	}
	var offsets []uint32
	for id, u := range s.unsettled.all() {
		if id-first <= span && !u.link.stopped {
			offsets = append(offsets, id-first)
		}
	}
	slices.Sort(offsets)
	for _, offset := range offsets {
		visit(first+offset, s.unsettled.get(first+offset))
	}
}

func (s *session) disposition(fields wire.Value) (reply, error) {
	var d wire.Disposition
	if err := d.Decode(fields); err != nil {
		return nil, err
	}
	// The broker settles what it receives first, and so has forgotten it.
	if d.Role == wire.Sender || d.State.Outcome == 0 && !d.Settled {
		return nil, nil
	}
	if s.conn.extended && d.State.Annotations != nil {
		return s.extendedDisposition(&d)
	}
	// A transaction or an answer keeps the state, after the input buffer has moved on.
	d.State.Annotations = nil
	if e := d.State.Error; e != nil {
		d.State.Error = &wire.Error{Condition: wire.Symbol(protocol.Remark(string(e.Condition))), Description: protocol.Remark(e.Description)}
		if d.State.Transaction == nil {
			d.State.Error.Info = e.Info
		}
	}
	if d.State.Transaction != nil {
		return nil, s.enlist(&d)
	}

	// A run of one link's deliveries is one call to the core.
	var run struct {
		link        *sender
		lastID      uint32
		first, last uint64
	}
	flush := func() {
		if run.link != nil {
			run.link.settle(run.first, run.last, run.link.settlement(&d.State))
		}
	}
	s.within(d.First, d.Last, func(id uint32, u unsettled) {
		if u.enlisted != nil {
			u.enlisted.settled = u.enlisted.settled || d.Settled
			return
		}
		if u.link != run.link || id != run.lastID+1 {
			flush()
			run.link, run.first = u.link, u.seq
		}
		run.lastID, run.last = id, u.seq
		s.forget(id, u.link)
	})
	flush()
	if d.Settled || run.link == nil {
		return nil, nil
	}
	answer := wire.Disposition{Role: wire.Sender, First: d.First, Last: d.Last, Settled: true, State: d.State}
	answer.State.Error = nil
	return func(out *protocol.Output) { write(s, out, answer) }, nil
}

// settlement says what a client's outcome means to the core.
func (l *sender) settlement(state *wire.State) core.Settlement {
	switch {
	case state.Outcome == wire.KindAccepted:
		return core.Settlement{Outcome: core.Consumed}
	case state.Error != nil && state.Error.Condition == wire.Expired:
		return core.Settlement{Outcome: core.Expired}
	case state.Error != nil:
		queue, _ := state.Error.Info.PlainMap()[wire.InfoDeadLetterQueue].(string)
		cause := cmp.Or(state.Error.Description, string(state.Error.Condition))
		return core.Settlement{Outcome: core.Poisoned, Cause: cause, DeadLetterTo: protocol.DeadLetterQueue(queue)}
	case state.Outcome == wire.KindRejected:
		return core.Settlement{Outcome: core.Poisoned, Cause: "an AMQP consumer rejected it"}
	case state.UndeliverableHere:
		return core.Settlement{Outcome: core.Poisoned, Cause: "an AMQP consumer called it undeliverable"}
	case state.DeliveryFailed:
		return core.Settlement{Outcome: core.Failed}
	case state.Outcome == wire.KindReleased, state.Outcome == wire.KindModified:
		return core.Settlement{Outcome: core.Released}
	}
	return core.Settlement{Outcome: l.abandoned}
}

// settle ends the link if the core refuses the dead-letter queue that the client named.
// Any other error says that the messages have left the consumer or that the
// connection has ended. Both reach the client as events, and doom a transaction.
func (l *sender) settle(first, last uint64, settlement core.Settlement) {
	settlement.First.Seq, settlement.Last.Seq, settlement.Single = first, last, first == last
	if err := l.consumer.Settle(settlement); err != nil && !settlement.DeadLetterTo.IsZero() && !errors.Is(err, core.ErrUnmatched) {
		l.session.conn.post(func(*protocol.Output) { dismiss(l, err) })
	}
}
