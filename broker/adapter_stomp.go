package broker

import (
	"github.com/petrel/petrel/broker/internal/protocol/stomp"
	"github.com/petrel/petrel/internal/transport"
)

func init() { adapters[transport.STOMP] = stomp.New }
