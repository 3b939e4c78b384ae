package openwire

import (
	"errors"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// A producer never changes, so the writer may read it from a token.
type producer struct {
	id wire.ProducerID
	// windowed says that each one-way send earns a ProducerAck.
	windowed  bool
	placement *core.Placement
}

func (c *connection) addProducer(info *wire.ProducerInfo) error {
	id := info.ProducerID
	s, err := c.session(wire.SessionID{ConnectionID: id.ConnectionID, Value: id.SessionID})
	if err != nil || s.producers[id.Value] != nil {
		return err
	}
	placement, err := c.placementOf(info)
	if err != nil {
		return err
	}
	if err := c.core.AddProducer(toProducerID(id), toAddress(info.Destination)); err != nil {
		return err
	}
	if s.producers == nil {
		s.producers = map[int64]*producer{}
	}
	s.producers[id.Value] = &producer{id: id, windowed: info.WindowSize > 0, placement: placement}
	return nil
}

func (c *connection) producer(id wire.ProducerID) *producer {
	if s := c.sessions[id.SessionID]; s != nil && id.ConnectionID == c.id {
		return s.producers[id.Value]
	}
	return nil
}

func (c *connection) send(m *wire.Message) {
	if c.id == "" {
		c.answer(m, errNoLogin)
		return
	}
	placement, txID := c.placementFor(m), m.TransactionID
	if placement != nil { // the transaction that moves a message is not one that its consumers see
		m.TransactionID = wire.TransactionID{}
	}
	native, err := c.packer.pack(m)
	m.TransactionID = txID
	if err != nil {
		// Answering alone would let the rest of a transaction commit without it.
		c.answer(m, err)
		c.core.Abort(err)
		return
	}
	token := requestOf(m).token()
	if !m.ResponseRequired {
		if p := c.producer(m.ProducerID); p != nil && p.windowed {
			if m.TransactionID.Kind == 0 {
				token = core.Token{N: uint64(m.WindowSize()), Ref: p}
			} else {
				// Only a send with no token dooms its transaction, and it is never parked.
				c.post(&wire.ProducerAck{ProducerID: p.id, Size: int32(m.WindowSize())})
			}
		}
	}
	tx, err := c.transaction(m.TransactionID)
	if errors.Is(err, errReplayed) {
		c.answer(m, nil)
		return
	}
	if err != nil {
		c.answer(m, err)
		return
	}
	converted := toMessage(m)
	if converted.ID.Producer.Connection == "" {
		converted.ID = c.core.NewMessageID()
		converted.ID.Text = m.MessageID.TextView
	}
	if native != nil {
		converted.Native, converted.NativeFormat = native, message.FormatOpenWire
	}
	if placement != nil {
		converted.Arrival = m.BrokerInTime
	}
	c.sends.Add(c.core, core.Send{Message: converted, Placement: placement, Tx: tx, Token: token})
}
