package openwire

import (
	"errors"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/internal/wire/extension"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// largeBody is the size from which a body is worth keeping out of the frame's buffer.
const largeBody = 16 << 10

// writer turns the core's events into frames.
type writer struct {
	socket   *protocol.Conn
	frames   *wire.Encoder
	unpacker unpacker
	// jakarta says that the client knows JMS's exceptions under that name.
	jakarta bool
	// now is the time of this batch in Unix ms, or 0 until it is needed.
	now int64

	// The commands that make up most traffic are built in these.
	message  wire.Message
	dispatch wire.MessageDispatch
	response wire.Response
	tail     []byte
}

func (w *writer) encode(out *protocol.Output, event *core.Event) error {
	switch event.Kind {
	case core.Delivery:
		if err := w.deliver(out, event); err != nil {
			// If this fails the consumer has closed, and the next one finds the same fault.
			cause := "the message cannot be sent over OpenWire: " + err.Error()
			_ = event.Consumer.Settle(core.Settlement{Last: core.Ref{Seq: event.Seq}, Single: true, Outcome: core.Poisoned, Cause: cause})
		}
	case core.Receipt, core.Posted:
		return w.answer(out, event)
	case core.Drained, core.BrowseEnd:
		return w.append(out, &wire.MessageDispatch{ConsumerID: consumerID(event)})
	case core.ConsumerClosed:
		w.socket.Log().Warn("consumer closed by the broker", "consumer", consumerID(event).String(), "cause", event.Err)
		return w.append(out, &wire.ConsumerControl{ConsumerID: consumerID(event), Close: true})
	case core.Closed:
		// A failover client rides out a broker that stops, unless it is told of an error.
		if errors.Is(event.Err, core.ErrNoSpace) || errors.Is(event.Err, core.ErrLimit) {
			return w.append(out, request(0).failure(event.Err))
		}
	}
	return nil
}

func (w *writer) endBatch(*protocol.Output) { w.now = 0 }

func (w *writer) append(out *protocol.Output, cmd wire.Command) (err error) {
	if w.jakarta {
		renameForJakarta(cmd)
	}
	out.Buf, err = w.frames.Append(out.Buf, cmd)
	return err
}

func (w *writer) answer(out *protocol.Output, event *core.Event) error {
	r := request(event.Token.N)
	if p, ok := event.Token.Ref.(*producer); ok {
		// A failed send frees its room in the window too.
		if err := w.append(out, &wire.ProducerAck{ProducerID: p.id, Size: int32(event.Token.N)}); err != nil || event.Err == nil {
			return err
		}
		r = 0
	}
	if event.Err != nil {
		return w.append(out, r.failure(event.Err))
	}
	if cmd, ok := event.Token.Ref.(wire.Command); ok {
		return w.append(out, cmd)
	}
	w.response.CorrelationID = r.commandID()
	return w.append(out, &w.response)
}

func consumerID(event *core.Event) wire.ConsumerID {
	return *event.Consumer.Attachment().(*wire.ConsumerID)
}

func (w *writer) deliver(out *protocol.Output, event *core.Event) error {
	if w.now == 0 {
		w.now = w.socket.Core().Now().UnixMilli()
	}
	m := &w.message
	defer func() { *m = wire.Message{} }()
	if err := w.unpacker.fill(m, event.Message); err != nil {
		return err
	}
	if event.Queue != nil {
		m.OriginalDestination, m.Destination = m.Destination, fromAddress(*event.Queue)
	}
	m.MessageID.BrokerSequenceID = int64(event.Seq)
	m.RedeliveryCounter, m.GroupFirstForConsumer, m.BrokerOutTime = event.Redeliveries, event.FirstInGroup, max(w.now, m.BrokerInTime)
	w.dispatch = wire.MessageDispatch{
		ConsumerID: consumerID(event), Destination: m.Destination, Message: m,
		RedeliveryCounter: event.Redeliveries, Failures: event.Failures, Wait: extension.Millis(event.Wait),
	}
	if len(m.Content) < largeBody {
		return w.append(out, &w.dispatch)
	}
	frame, gap, err := w.frames.AppendWithout(out.Buf, &w.dispatch, m.Content)
	if err != nil {
		return err
	}
	w.tail = append(w.tail[:0], frame[gap:]...)
	out.Buf = frame[:gap]
	out.Body(m.Content)
	out.Buf = append(out.Buf, w.tail...)
	return nil
}
