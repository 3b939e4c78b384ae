package broker

import (
	"github.com/petrel/petrel/broker/internal/protocol/mqtt"
	"github.com/petrel/petrel/internal/transport"
)

func init() { adapters[transport.MQTT] = mqtt.New }
