package stomp

import (
	"fmt"

	"github.com/petrel/petrel/jms/driver"
)

// dialect is one family of brokers. STOMP leaves nearly everything beyond
// sending and acknowledging to each broker's own headers, and a broker ignores
// those that it does not know.
type dialect struct {
	name         string
	capabilities driver.Capabilities
}

var (
	plain = &dialect{"plain", driver.Queues | driver.Headers | driver.MessageProperties | driver.TextBodies | driver.Transactions}

	// A NACK is a dead letter on RabbitMQ only if the queue was set up for it,
	// and a loss otherwise. Its transactions only put frames off until COMMIT,
	// and are not atomic.
	rabbitMQ = &dialect{"rabbitmq", plain.capabilities&^driver.Transactions | driver.Expiry | driver.TemporaryDestinations}

	// Artemis acts on an ACK at once, even in a transaction.
	artemis = &dialect{"artemis", plain.capabilities &^ driver.Transactions}

	activeMQ = &dialect{"activemq", plain.capabilities | driver.TemporaryDestinations | driver.CompositeDestinations |
		driver.Priorities | driver.Expiry | driver.Groups | driver.Delays | driver.Schedules |
		driver.Selectors | driver.DurableSubscriptions | driver.NoLocalConsumers | driver.ExclusiveConsumers |
		driver.ConsumerPriorities | driver.RetroactiveConsumers | driver.PendingLimits | driver.Browsing | driver.DeadLetters}
)

// dialectOf takes the name in a CONNECTED frame's server header.
func dialectOf(server string) *dialect {
	switch server {
	case "ActiveMQ", "Petrel":
		return activeMQ
	case "ActiveMQ-Artemis":
		return artemis
	case "RabbitMQ":
		return rabbitMQ
	default:
		return plain
	}
}

// routingType tells Artemis what a destination is. Left alone it makes a topic of
// each, and drops what is sent to a queue with no consumer.
func routingType(d driver.Destination) string {
	if d.Kind == driver.Queue {
		return "ANYCAST"
	}
	return "MULTICAST"
}

func (d *dialect) require(needs driver.Capabilities) error {
	if missing := needs &^ d.capabilities; missing != 0 {
		return fmt.Errorf("%w: STOMP with stomp.dialect=%s has no %s", driver.ErrUnsupported, d.name, missing)
	}
	return nil
}
