package network

import (
	"fmt"
	"math"
	"sync"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// rememberedCopies is how far apart two subscriptions may deliver one topic message, and it still be sent once.
const rememberedCopies = 1 << 16

// forwarder is the messages that a link has under way.
type forwarder struct {
	// The writer alone uses these.
	encoder     *wire.Encoder
	outgoing    openwire.Converter
	message     wire.Message
	path        []wire.BrokerID
	response    wire.Response
	lastCommand int32

	// mu guards what follows, and each feed's state. Nothing is called with it.
	mu sync.Mutex
	// unconfirmed is by command id.
	unconfirmed map[int32]delivery
	// copies has, by seq, the topic messages that were sent lately, with the later deliveries
	// that await the answer. A confirmed one has nil. The seqs take turns at the slots of sent.
	copies   map[uint64][]delivery
	sent     []uint64
	nextSent int
	// refused waits to be offered again.
	refused []delivery
	stopped bool
}

func newForwarder(format wire.Format) forwarder {
	return forwarder{
		encoder: wire.NewEncoder(format), lastCommand: demandCommand,
		unconfirmed: map[int32]delivery{}, copies: map[uint64][]delivery{},
	}
}

// feed is one consumer of the core, from its start until the last of its messages is confirmed.
type feed struct {
	*subscription
	consumer *core.Consumer
	closed   chan struct{}

	unconfirmed int
	// retired says that it is to close, and that the writer has had its last delivery.
	retired bool
}

type delivery struct {
	consumer *core.Consumer
	seq      uint64
}

func (d delivery) feed() *feed { return d.consumer.Attachment().(*feed) }

func (d delivery) settle(outcome core.Outcome, cause string) {
	// It fails only once the connection has ended, which has given the message back.
	_ = d.consumer.Settle(core.Settlement{Last: core.Ref{Seq: d.seq}, Single: true, Outcome: outcome, Cause: cause})
}

func (l *link) encode(out *protocol.Output, event *core.Event) error {
	switch event.Kind {
	case core.Delivery:
		if listener, ok := event.Consumer.Attachment().(*wire.ConsumerID); ok {
			return l.advise(out, event, *listener)
		}
		l.forward(out, event)
	case core.Receipt:
		return l.answer(out, event.Token, event.Err)
	case core.Posted:
		switch posted := event.Token.Ref.(type) {
		case wire.Command:
			return l.write(out, posted)
		case error:
			return l.answer(out, event.Token, posted)
		case *feed:
			l.release(posted, 0, true)
		}
	case core.ConsumerClosed:
		f, ok := event.Consumer.Attachment().(*feed)
		if !ok {
			return event.Err
		}
		go l.lose(f, event.Err) // the writer must not wait for routing
	}
	return nil
}

func (l *link) write(out *protocol.Output, cmd wire.Command) (err error) {
	out.Buf, err = l.encoder.Append(out.Buf, cmd)
	return err
}

func (l *link) forward(out *protocol.Output, event *core.Event) {
	d, m := delivery{event.Consumer, event.Seq}, &l.message
	defer func() { *m = wire.Message{} }()
	if err := l.outgoing.Export(m, event.Message); err != nil {
		d.settle(core.Poisoned, "the message cannot be forwarded: "+err.Error())
		return
	}
	if f := d.feed(); !f.destination.IsQueue() && !f.carries(event.Message.Destination, m.BrokerPath) {
		d.settle(core.Consumed, "")
		return
	}
	l.lastCommand = max(l.lastCommand%math.MaxInt32, demandCommand) + 1
	if !l.track(l.lastCommand, d) {
		return
	}
	l.path = append(append(l.path[:0], m.BrokerPath...), l.network.id)
	m.Header = wire.Header{CommandID: l.lastCommand, ResponseRequired: true}
	m.ProducerID, m.BrokerPath = l.producerID(), l.path
	m.MessageID.BrokerSequenceID, m.RedeliveryCounter = int64(event.Seq), event.Redeliveries
	if m.OriginalTransactionID.Kind == 0 {
		m.OriginalTransactionID = m.TransactionID
	}
	m.TransactionID = wire.TransactionID{}
	if err := l.write(out, m); err != nil {
		l.conclude(l.lastCommand, fmt.Errorf("the message cannot be forwarded to broker %q: %w", l.peer.BrokerName, err), true)
	}
}

// track notes a delivery, and reports whether it is to be sent. It is not if another subscription has sent the same message.
func (l *link) track(command int32, d delivery) bool {
	f := d.feed()
	l.mu.Lock()
	waiting, sent := l.copies[d.seq]
	sent = sent && !f.destination.IsQueue()
	switch {
	case l.stopped:
		l.mu.Unlock()
		return false
	case sent && waiting == nil:
		l.mu.Unlock()
		d.settle(core.Consumed, "")
		return false
	case sent:
		l.copies[d.seq] = append(waiting, d)
	default:
		l.unconfirmed[command] = d
		l.state.inFlight.Add(1)
		if !f.destination.IsQueue() {
			l.copies[d.seq] = []delivery{}
		}
	}
	f.unconfirmed++
	l.mu.Unlock()
	return !sent
}

// confirm takes the other broker's answer to a message.
func (l *link) confirm(command int32, refusal error) {
	if refusal != nil {
		refusal = fmt.Errorf("broker %q refused a message: %w", l.peer.BrokerName, refusal)
	}
	l.conclude(command, refusal, false)
}

// conclude settles the deliveries of one sent message. A final refusal is one that no later try can mend.
func (l *link) conclude(command int32, refusal error, final bool) {
	l.mu.Lock()
	first, known := l.unconfirmed[command]
	if !known {
		l.mu.Unlock()
		return
	}
	delete(l.unconfirmed, command)
	l.state.inFlight.Add(-1)
	var others []delivery
	if !first.feed().destination.IsQueue() {
		others = l.copies[first.seq]
		delete(l.copies, first.seq)
		if refusal == nil {
			l.rememberLocked(first.seq)
		}
	}
	l.mu.Unlock()

	l.settle(first, refusal, final)
	for _, d := range others {
		l.settle(d, refusal, final)
	}
	if refusal == nil {
		l.state.forwarded.Add(1)
		return
	}
	l.state.refused.Add(1)
	if !first.feed().destination.IsTemporary() { // a requester that has left is no trouble
		l.state.trouble(refusal)
	}
}

func (l *link) rememberLocked(seq uint64) {
	l.copies[seq] = nil
	if len(l.sent) < rememberedCopies {
		l.sent = append(l.sent, seq)
		return
	}
	delete(l.copies, l.sent[l.nextSent])
	l.sent[l.nextSent], l.nextSent = seq, (l.nextSent+1)%rememberedCopies
}

func (l *link) settle(d delivery, refusal error, final bool) {
	f := d.feed()
	switch {
	case refusal == nil:
		d.settle(core.Consumed, "")
	case final || f.destination.IsTemporary():
		d.settle(core.Poisoned, refusal.Error())
	case f.destination.IsQueue() || f.durable:
		l.mu.Lock()
		l.refused = append(l.refused, d)
		l.mu.Unlock()
		l.mendSoon()
	default: // keeping it would hold up the topic's publishers, for subscribers that asked for no such promise
		d.settle(core.Consumed, "")
	}
	l.release(f, 1, false)
}

// release counts a feed's messages as answered, and closes it if it has retired and has no more.
func (l *link) release(f *feed, answered int, retire bool) {
	l.mu.Lock()
	f.unconfirmed -= answered
	f.retired = f.retired || retire
	done := f.retired && f.unconfirmed == 0
	l.mu.Unlock()
	if done {
		f.consumer.Close(core.SeenNone)
		close(f.closed)
	}
}

// offerRefused gives the refused messages back, for this link or any other consumer.
func (l *link) offerRefused() {
	l.mu.Lock()
	refused := l.refused
	l.refused = nil
	l.mu.Unlock()
	for _, d := range refused {
		d.settle(core.Released, "")
	}
}

func (l *link) stopForwarding() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	l.state.inFlight.Add(-int64(len(l.unconfirmed)))
	clear(l.unconfirmed)
}
