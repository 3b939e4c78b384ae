package amqp

import (
	"slices"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// receiver is a link on which the client sends. Credit returns as messages are
// answered, so a full broker stops this link and goes on reading.
type receiver struct {
	link
	producer    message.ProducerID
	coordinator bool
	// These count deliveries from the client's initial-delivery-count. The client
	// has been told that it may reach limit.
	received, answered, limit uint32

	// assembling says that first began a message, which partial holds so far.
	assembling bool
	first      arrival
	partial    []byte
}

// maxTransactionID is the specification's limit. The broker's own ids are shorter.
const maxTransactionID = 32

// arrival is what the frames of a message say about it.
type arrival struct {
	id, format  uint32
	settled     bool
	transaction string
	// transacted is set even if the transaction's id is empty.
	transacted bool
}

// ticket is a delivery id, with a flag for a message that needs no answer.
type ticket uint64

const presettled ticket = 1 << 32

func (a arrival) ticket() ticket {
	if a.settled {
		return ticket(a.id) | presettled
	}
	return ticket(a.id)
}

func (r *receiver) open(request, answer *wire.Attach) error {
	c := r.session.conn
	r.received, r.answered, r.limit = request.InitialDeliveryCount, request.InitialDeliveryCount, request.InitialDeliveryCount
	answer.Source, answer.Target = request.Source, new(wire.Target)
	answer.MaxMessageSize = uint64(c.socket.MaxFrameSize())
	if request.Target == nil { // the anonymous relay, as some clients ask for it
		request.Target = new(wire.Target)
	}
	r.coordinator = request.Target.Coordinator
	if r.coordinator {
		answer.Target.Coordinator, answer.Target.Capabilities = true, transactionCapabilities
		return nil
	}
	var err error
	answer.Target.Terminus, err = r.resolve(request.Target.Terminus, request.Properties.PlainMap())
	if err != nil {
		return err
	}
	if c.socket.Core().Schedules() {
		answer.Offered = []wire.Symbol{"DELAYED_DELIVERY"}
	}
	r.producer = message.ProducerID{Connection: c.client.ID(), Session: int64(r.session.channel), Value: c.number()}
	return c.client.AddProducer(r.producer, r.address)
}

func (r *receiver) started(out *protocol.Output) { r.grant(out) }

func (r *receiver) grant(out *protocol.Output) {
	if r.live() {
		r.limit = r.answered + uint32(r.session.conn.producerCredit)
		write(r.session, out, r.state(r.received, r.limit-r.received))
	}
}

func (r *receiver) flow(flow *wire.Flow) {
	if flow.Echo {
		r.session.conn.post(r.grant)
	}
}

func (r *receiver) release() {
	c := r.session.conn
	r.dropPartial()
	if r.coordinator {
		c.abandonTransactions(r)
	} else {
		c.client.RemoveProducer(r.producer)
	}
}

func (r *receiver) dropPartial() {
	r.session.conn.partial.Add(-int64(len(r.partial)))
	r.assembling, r.partial = false, nil
}

// complete is a message that has arrived whole.
type complete struct {
	arrival
	link *receiver
	// payload may lie in the input buffer.
	payload []byte
	tx      *transaction
}

func (c *conn) transfer(frame wire.Frame) error {
	var transfer wire.Transfer
	if err := transfer.Decode(frame.Fields); err != nil {
		return err
	}
	if transfer.More || transfer.Aborted {
		c.sends.Submit(c.client)
	}
	whole, err := c.assemble(frame, &transfer)
	if whole.link == nil {
		return err
	}
	if err := c.take(&whole); err != nil {
		c.sends.Submit(c.client)
		r, refused := whole.link, whole.ticket()
		if whole.tx != nil && whole.settled {
			whole.tx.unheard = err
		}
		c.client.Confirm(core.Token{Ref: reply(func(out *protocol.Output) { r.answer(out, refused, nil, err) })})
	}
	return nil
}

// assemble adds a frame to its message. The result has no link until that is whole.
func (c *conn) assemble(frame wire.Frame, transfer *wire.Transfer) (complete, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.session(frame)
	if err != nil {
		return complete{}, err
	}
	s.nextIncoming++
	e, err := s.link(transfer.Handle)
	if err != nil {
		return complete{}, err
	}
	if l := e.base(); l.stopped {
		if tx := c.transactions[string(transfer.State.Transaction)]; tx != nil {
			tx.unheard = l.failure
		}
		return complete{}, nil
	}
	r, ok := e.(*receiver)
	if !ok {
		return complete{}, wire.Errorf(wire.IllegalState, "a transfer arrived on handle %d, where the broker is the sender", transfer.Handle)
	}
	if err := r.admit(transfer, len(frame.Payload)); err != nil {
		if tx := c.transactions[r.first.transaction]; tx != nil {
			tx.unheard = err
		}
		dismiss(r, err)
		return complete{}, nil
	}

	whole := complete{arrival: r.first, link: r, payload: frame.Payload}
	if transfer.More || len(r.partial) > 0 {
		if len(frame.Payload) > cap(r.partial)-len(r.partial) {
			r.partial = slices.Grow(r.partial, len(r.partial)+len(frame.Payload)) // append grows too slowly
		}
		r.partial = append(r.partial, frame.Payload...)
		c.partial.Add(int64(len(frame.Payload)))
		whole.payload = r.partial
	}
	if transfer.More && !transfer.Aborted {
		return complete{}, nil
	}
	r.dropPartial()
	if transfer.Aborted {
		c.post(func(out *protocol.Output) { r.answer(out, presettled, nil, nil) })
		return complete{}, nil
	}
	if whole.transacted {
		whole.tx = c.transactions[whole.transaction]
	}
	return whole, nil
}

// admit notes a frame, or says why the link cannot go on.
func (r *receiver) admit(transfer *wire.Transfer, size int) error {
	c := r.session.conn
	switch {
	case r.assembling:
		if transfer.DeliveryID.Or(r.first.id) != r.first.id {
			return wire.Errorf(wire.InvalidField, "delivery %d began before delivery %d had ended", transfer.DeliveryID.Value, r.first.id)
		}
	case !transfer.DeliveryID.Set:
		return wire.Errorf(wire.InvalidField, "the first transfer of a message has no delivery-id")
	case r.received == r.limit:
		return wire.Errorf(wire.TransferLimitExceeded, "a message arrived on a link without credit")
	default:
		r.received++
		r.assembling, r.first = true, arrival{id: transfer.DeliveryID.Value, format: transfer.Format.Value}
	}
	r.first.settled = r.first.settled || transfer.Settled
	if id := transfer.State.Transaction; id != nil {
		r.first.transacted, r.first.transaction = true, string(id[:min(len(id), maxTransactionID)])
	}
	limit := c.socket.MaxFrameSize()
	if len(r.partial)+size > limit {
		return wire.Errorf(wire.MessageSizeExceeded, "a message may take %d bytes (wireFormat.maxFrameSize)", limit)
	}
	if transfer.More && (int(c.partial.Load())+size)/2 > limit {
		return wire.Errorf(wire.ResourceLimitExceeded, "a connection's unfinished messages may take twice %d bytes", limit)
	}
	return nil
}

// take hands a message to the core, which answers it, or else returns the refusal.
func (c *conn) take(whole *complete) error {
	if whole.format != 0 {
		return wire.Errorf(wire.NotImplemented, "message format %#x is not the standard one", whole.format)
	}
	if whole.transacted && whole.tx == nil {
		return unknownTransaction(whole.transaction)
	}
	var decoded wire.Message
	if err := decoded.Decode(whole.payload); err != nil {
		return err
	}
	if whole.link.coordinator || whole.tx != nil {
		c.sends.Submit(c.client)
	}
	if whole.link.coordinator {
		return c.coordinate(whole.link, whole.ticket(), &decoded)
	}
	m, err := c.toCore(&decoded, whole.link.address)
	if err != nil {
		return err
	}
	token := core.Token{N: uint64(whole.ticket()), Ref: whole.link}
	switch {
	case whole.tx == nil:
		c.sends.Add(c.client, core.Send{Message: m, Token: token})
	case whole.settled:
		whole.tx.sendUnanswered(whole.link, m)
	default:
		token.Ref = transactedSend{whole.link, whole.tx}
		c.client.Send(core.Send{Message: m, Tx: whole.tx.work, Token: token})
	}
	return nil
}

// answer settles a delivery as rejected, with a state, or else as accepted.
func (r *receiver) answer(out *protocol.Output, t ticket, state *wire.State, refusal error) {
	s, id := r.session, uint32(t)
	switch {
	case r.detachSent:
		return
	case t&presettled != 0 && refusal != nil:
		// Ending the link is the only way to tell a client that wants no answer.
		dismiss(r, refusal)
	case t&presettled != 0:
	case refusal == nil && state == nil:
		s.conn.accept(out, s, id)
	default:
		disposition := wire.Disposition{Role: wire.Receiver, First: id, Last: id, Settled: true}
		if state != nil {
			disposition.State = *state
		}
		if refusal != nil {
			disposition.State.Outcome, disposition.State.Error = wire.KindRejected, s.conn.fit(describe(refusal))
		}
		write(s, out, disposition)
	}
	r.answered++
	if left := r.limit - r.answered; left <= uint32(s.conn.producerCredit/2) {
		r.grant(out)
	}
}
