package broker

import (
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	"github.com/petrel/petrel/internal/transport"
)

func init() { adapters[transport.OpenWire] = openwire.New }
