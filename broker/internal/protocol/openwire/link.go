package openwire

import (
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// This file is what a network link shares with the adapter.

// becomeLink hands the connection over, for the rest of its life.
func (c *connection) becomeLink(peer *wire.BrokerInfo) error {
	network := c.socket.Port().Term.Network
	if network == nil || c.core.ID() != "" {
		return errNetwork
	}
	return network.Accept(c.socket, c.frames, c.format, peer)
}

// control ignores every order but [wire.CheckUnlinked].
func (c *connection) control(order string) error {
	peer, asked := strings.CutPrefix(order, wire.CheckUnlinked)
	network := c.socket.Port().Term.Network
	switch {
	case !asked || network == nil:
		return nil
	case c.id == "":
		return errNoLogin
	}
	return network.CheckUnlinked(peer)
}

// Converter turns messages from the wire's form into the broker's and back. Goroutines may not share one.
type Converter struct {
	packer   packer
	unpacker unpacker
	// native is the last result of the packer, for a message with path and nothing else.
	path   []wire.BrokerID
	native []byte
}

// Import returns the broker's form of a message.
func (c *Converter) Import(m *wire.Message) (*message.Message, error) {
	path := m.BrokerPath
	m.BrokerPath = nil
	plain := !hasRareFields(m) && m.TransactionID.Kind == 0
	m.BrokerPath = path
	native := c.native
	if !plain || !slices.Equal(path, c.path) {
		var err error
		native, err = c.packer.pack(m)
		if err != nil {
			return nil, err
		}
	}
	if plain {
		c.path, c.native = path, native
	}
	converted := toMessage(m)
	if native != nil {
		converted.Native, converted.NativeFormat = native, message.FormatOpenWire
	}
	return converted, nil
}

// Export sets all that m has in a zero message.
func (c *Converter) Export(to *wire.Message, m *message.Message) error { return c.unpacker.fill(to, m) }

// Path returns the brokers that have forwarded m. The caller must not change it.
func (c *Converter) Path(m *message.Message) []wire.BrokerID {
	var fields wire.Message
	if m.NativeFormat != message.FormatOpenWire || c.unpacker.unpack(&fields, m.Native) != nil {
		return nil
	}
	return fields.BrokerPath
}

func (u *unpacker) fill(to *wire.Message, m *message.Message) error {
	fromMessage(to, m)
	switch m.NativeFormat {
	case message.FormatAdvisory:
		to.DataStructure = advisoryPayload(core.AdvisoryOf(m))
	case message.FormatOpenWire:
		return u.unpack(to, m.Native)
	}
	return nil
}

func brokerPath(ids []string) (path []wire.BrokerID) {
	for _, id := range ids {
		path = append(path, wire.BrokerID(id))
	}
	return path
}

// Address returns the broker's form of a destination.
func Address(d wire.Destination) address.Address { return toAddress(d) }

// Destination returns the wire's form of an address.
func Destination(a address.Address) wire.Destination { return fromAddress(a) }

// ConsumerID returns the broker's form of an id.
func ConsumerID(id wire.ConsumerID) message.ConsumerID { return toProducerID(wire.ProducerID(id)) }

// Exception gives err the class that Java expects.
func Exception(err error) *wire.Throwable { return exception(err, false) }
