package openwire

import (
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// A Restorer converts messages that another broker has stored. The zero value is ready.
type Restorer struct{ packer packer }

// Message keeps all that a consumer can see, and the time when the message first arrived.
func (r *Restorer) Message(m *wire.Message) (*message.Message, error) {
	native, err := r.packer.pack(m)
	if err != nil {
		return nil, err
	}
	converted := toMessage(m)
	converted.Arrival = m.BrokerInTime
	if native != nil {
		converted.Native, converted.NativeFormat = native, message.FormatOpenWire
	}
	return converted, nil
}

// Address converts a destination.
func (*Restorer) Address(d wire.Destination) address.Address { return toAddress(d) }
