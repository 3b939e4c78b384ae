package amqp

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/petrel/petrel/broker/address"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

func kindOf(node wire.NodeType) address.Kind { return address.KindQueue + address.Kind(node) }

func nodeType(kind address.Kind) wire.NodeType { return wire.NodeType(kind - address.KindQueue) }

// statedKind is the kind of a bare address: a queue, unless a capability says otherwise.
func statedKind(capabilities []wire.Symbol) address.Kind {
	for node := wire.NodeTempTopic; node > wire.NodeQueue; node-- {
		if slices.Contains(capabilities, node.Capability()) {
			return kindOf(node)
		}
	}
	return address.KindQueue
}

// resolve finds the node that a terminus names, or makes a dynamic one, and
// returns the terminus as the broker has it.
func (l *link) resolve(asked wire.Terminus, properties map[string]any) (wire.Terminus, error) {
	c := l.session.conn
	kind := statedKind(asked.Capabilities)
	granted := wire.Terminus{Address: asked.Address, Dynamic: asked.Dynamic}
	switch {
	case asked.Dynamic:
		name, _ := properties[wire.LinkNodeName].(string)
		l.address = address.Address{Kind: address.KindTempTopic, Name: cmp.Or(name, c.client.ID()+":"+strconv.FormatInt(c.number(), 10))}
		if (address.Address{Kind: kind}).IsQueue() {
			l.address.Kind = address.KindTempQueue
		}
		if err := c.client.CreateDestination(l.address); err != nil {
			return granted, err
		}
		l.dynamic, granted.Address = true, l.address.String()
	case asked.Address != "":
		l.address = address.Parse(asked.Address, kind)
	default:
		return granted, nil
	}
	granted.Capabilities = []wire.Symbol{nodeType(l.address.Kind).Capability()}
	return granted, nil
}
