package amqp

import (
	"encoding/binary"
	"fmt"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

var transactionCapabilities = []wire.Symbol{"amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"}

type transaction struct {
	id          []byte
	work        *core.Tx
	coordinator *receiver
	enlisted    []*enlistment
	// unheard is why a send was dropped without a rejection. Only the reader uses it.
	unheard error
}

// enlistment is an outcome that takes effect when its transaction commits.
type enlistment struct {
	id    uint32
	link  *sender
	state wire.State
	// settled says that the client has forgotten the delivery.
	settled bool
}

// pendingWork is a request in or about a transaction, which the core will answer.
type pendingWork interface {
	finish(out *protocol.Output, t ticket, err error)
}

type transactedSend struct {
	link *receiver
	tx   *transaction
}

func (s transactedSend) finish(out *protocol.Output, t ticket, err error) {
	s.link.answer(out, t, &wire.State{Outcome: wire.KindAccepted, Transaction: s.tx.id}, err)
}

// sendUnanswered adds a presettled message. With no token, the core fails the
// commit if it refuses the message; the token would only bring the credit back.
func (tx *transaction) sendUnanswered(r *receiver, m *message.Message) {
	client := r.session.conn.client
	client.Send(core.Send{Message: m, Tx: tx.work})
	client.Post(core.Token{N: uint64(presettled), Ref: r})
}

type commit struct {
	link *receiver
	tx   *transaction
}

func (c commit) finish(out *protocol.Output, t ticket, err error) {
	c.tx.conclude(out, err == nil)
	if err != nil {
		err = wire.Errorf(wire.TransactionRollback, "%v", err)
	}
	c.link.answer(out, t, nil, err)
}

func unknownTransaction(id string) error { return fmt.Errorf("%w: %.32x", core.ErrNoTransaction, id) }

// coordinate serves a declare or a discharge.
func (c *conn) coordinate(r *receiver, t ticket, message *wire.Message) error {
	var control wire.Control
	if err := control.Decode(message.Body); err != nil {
		return err
	}
	if control.Kind == wire.KindDeclare {
		return c.declare(r, t, control.Distributed)
	}
	c.mu.Lock()
	tx := c.transactions[string(control.Transaction)]
	delete(c.transactions, string(control.Transaction))
	c.mu.Unlock()
	switch {
	case tx == nil:
		return unknownTransaction(string(control.Transaction))
	case control.Fail || tx.unheard != nil:
		err := c.client.Rollback(tx.work)
		if !control.Fail {
			err = wire.Errorf(wire.TransactionRollback, "a send in the transaction was refused: %v", tx.unheard)
		}
		c.client.Confirm(core.Token{Ref: reply(func(out *protocol.Output) {
			tx.conclude(out, false)
			r.answer(out, t, nil, err)
		})})
	default:
		c.client.Commit(tx.work, core.Token{N: uint64(t), Ref: commit{r, tx}})
	}
	return nil
}

func (c *conn) declare(r *receiver, t ticket, distributed bool) error {
	if distributed {
		return wire.Errorf(wire.NotImplemented, "only local transactions are served over AMQP")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.stopped {
		return nil
	}
	work, err := c.client.Begin()
	if err != nil {
		return err
	}
	tx := &transaction{id: binary.BigEndian.AppendUint64(nil, uint64(c.number())), work: work, coordinator: r}
	if c.transactions == nil {
		c.transactions = map[string]*transaction{}
	}
	c.transactions[string(tx.id)] = tx
	c.post(func(out *protocol.Output) {
		r.answer(out, t, &wire.State{Outcome: wire.KindDeclared, Transaction: tx.id}, nil)
	})
	return nil
}

// abandonTransactions rolls back what was declared on a link that has ended.
func (c *conn) abandonTransactions(coordinator *receiver) {
	for id, tx := range c.transactions {
		if tx.coordinator == coordinator {
			delete(c.transactions, id)
			_ = c.client.Rollback(tx.work) // if the connection has ended, that did it
			c.post(func(out *protocol.Output) { tx.conclude(out, false) })
		}
	}
}

// enlist records outcomes that belong to a transaction. The core takes those
// that remove a message, so that they are stored with its sends.
func (s *session) enlist(d *wire.Disposition) error {
	tx := s.conn.transactions[string(d.State.Transaction)]
	state := d.State
	state.Transaction = nil
	var unknown bool
	s.within(d.First, d.Last, func(id uint32, u unsettled) {
		switch {
		case u.enlisted != nil:
			u.enlisted.settled = u.enlisted.settled || d.Settled
		case tx == nil:
			unknown = true
		default:
			u.enlisted = &enlistment{id: id, link: u.link, state: state, settled: d.Settled}
			s.unsettled.put(id, u)
			tx.enlisted = append(tx.enlisted, u.enlisted)
			if settlement := u.link.settlement(&state); removes(settlement) {
				settlement.Tx = tx.work
				u.link.settle(u.seq, u.seq, settlement)
			}
		}
	})
	if unknown {
		return describe(unknownTransaction(string(d.State.Transaction)))
	}
	return nil
}

func removes(s core.Settlement) bool { return s.Outcome == core.Consumed || s.Outcome == core.Poisoned }

// conclude deals with the enlisted deliveries. After a rollback, one that the
// client has settled is abandoned, and any other is still the client's.
func (tx *transaction) conclude(out *protocol.Output, committed bool) {
	for _, e := range tx.enlisted {
		l := e.link
		s := l.session
		u := s.unsettled.get(e.id)
		switch {
		case u.enlisted != e || l.stopped:
			continue
		case !committed && !e.settled:
			u.enlisted = nil
			s.unsettled.put(e.id, u)
			continue
		case !committed:
			l.settle(u.seq, u.seq, core.Settlement{Outcome: l.abandoned})
		case !removes(l.settlement(&e.state)):
			l.settle(u.seq, u.seq, l.settlement(&e.state))
		}
		s.forget(e.id, l)
		if !e.settled {
			state := e.state
			state.Error = nil
			write(s, out, wire.Disposition{Role: wire.Sender, First: e.id, Last: e.id, Settled: true, State: state})
		}
	}
}
