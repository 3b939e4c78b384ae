package stomp

import (
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// dialect is one family of brokers. STOMP leaves nearly everything beyond
// sending and acknowledging to each broker's own headers, and a broker ignores
// those that it does not know.
type dialect struct{ driver.Broker }

const carrying = driver.Queues | driver.Headers | driver.MessageProperties | driver.TextBodies

// Only ActiveMQ's transactions are known to be atomic. RabbitMQ's just put frames
// off until COMMIT, and Artemis acts on an ACK at once. A NACK deletes the
// message on Artemis, and on RabbitMQ unless the queue was set up for it.
var (
	plain    = &dialect{driver.Broker{Name: "an unknown broker", Capabilities: carrying}}
	rabbitMQ = &dialect{driver.Broker{Name: "RabbitMQ", Capabilities: carrying | driver.Expiry | driver.TemporaryDestinations | driver.CountedPrefetch}}
	artemis  = &dialect{driver.Broker{Name: "Artemis", Capabilities: carrying | driver.Priorities | driver.Expiry |
		driver.Groups | driver.Delays | driver.Selectors | driver.DurableSubscriptions | driver.NoLocalConsumers}}
	activeMQ = &dialect{driver.Broker{Name: "ActiveMQ", Capabilities: artemis.Capabilities | driver.Transactions |
		driver.TemporaryDestinations | driver.CompositeDestinations | driver.Schedules | driver.ExclusiveConsumers |
		driver.ConsumerPriorities | driver.RetroactiveConsumers | driver.PendingLimits | driver.Browsing |
		driver.DeadLetters | driver.VirtualTopics | driver.QueueWildcards | driver.UniqueClientIDs | driver.CountedPrefetch}}

	dialects = map[string]*dialect{"activemq": activeMQ, "artemis": artemis, "rabbitmq": rabbitMQ, "plain": plain}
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

// Broker tells Petrel from ActiveMQ, whose dialect it speaks.
func (t *terms) Broker() driver.Broker {
	broker := t.dialect.Broker
	if t.petrel {
		broker.Name = "Petrel"
	}
	broker.Capabilities |= drivers.When(t.extended, extendedCapabilities)
	return broker
}

func (t *terms) require(needs driver.Capabilities) error { return drivers.Require(t.Broker(), needs) }
