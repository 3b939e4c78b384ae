package broker

import (
	"github.com/petrel/petrel/broker/internal/protocol/amqp"
	"github.com/petrel/petrel/internal/transport"
)

func init() { adapters[transport.AMQP] = amqp.New }
