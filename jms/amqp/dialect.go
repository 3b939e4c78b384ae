package amqp

import (
	"fmt"
	"strings"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
)

// dialect is what the specification leaves to each broker.
type dialect struct {
	// product is what the broker calls itself when it opens a connection.
	product      string
	capabilities driver.Capabilities
	// queuePrefix and topicPrefix go before a name to make an address.
	queuePrefix, topicPrefix string
	// restWildcard matches all further segments of a name.
	restWildcard string
	// relays says that a link with no address routes by each message's own.
	relays bool
	// queueDurability is what a link must ask for, if its queue is to survive a restart.
	queueDurability goamqp.Durability
	// flagsRedelivery says that first-acquirer tells of a redelivery, as there is no count.
	flagsRedelivery bool
	// dropsEnd says that the end of a session is not always answered.
	dropsEnd bool
}

const (
	// everywhere needs nothing of a broker but to carry a message.
	everywhere = driver.Queues | driver.Headers | driver.MessageIDs | driver.MessageProperties |
		driver.TypedProperties | driver.TextBodies | driver.StructuredBodies | driver.ObjectBodies |
		driver.PrefetchChanges
	// jmsBroker is what Apache's brokers add for their JMS client.
	jmsBroker = everywhere | driver.TemporaryDestinations | driver.Priorities | driver.Expiry | driver.Groups |
		driver.Delays | driver.Selectors | driver.DurableSubscriptions | driver.NoLocalConsumers |
		driver.DeadLetters
	// draining needs an answer to go-amqp's drain, which carries no credit. The
	// specification does not oblige a broker to give one, and RabbitMQ 3.10 fails.
	draining = driver.Pulling | driver.Browsing | driver.DeliveryCounts
)

var petrel = &dialect{
	product: wire.Product,
	capabilities: jmsBroker | draining | driver.CompositeDestinations | driver.Schedules | driver.JobManagement |
		driver.ExclusiveConsumers | driver.ConsumerPriorities | driver.RetroactiveConsumers |
		driver.PendingLimits | driver.DeadLetterCauses | driver.Statistics,
	queuePrefix: wire.NodeQueue.Prefix(), topicPrefix: wire.NodeTopic.Prefix(), restWildcard: ">", relays: true,
}

var dialects = map[string]*dialect{
	"petrel": petrel,
	"activemq": {
		product:      "ActiveMQ",
		capabilities: jmsBroker | driver.CompositeDestinations | driver.Schedules,
		queuePrefix:  petrel.queuePrefix, topicPrefix: petrel.topicPrefix, restWildcard: ">", relays: true,
	},
	"artemis": {
		product:      "apache-activemq-artemis",
		capabilities: jmsBroker | driver.ConsumerPriorities,
		restWildcard: "#", relays: true,
	},
	// A message that RabbitMQ's consumer rejects is deleted, unless a policy says
	// where it goes, so dead letters are not promised.
	"rabbitmq": {
		product:      "RabbitMQ",
		capabilities: everywhere | driver.Expiry,
		queuePrefix:  "/queue/", topicPrefix: "/topic/", restWildcard: "#",
		queueDurability: goamqp.DurabilityConfiguration, flagsRedelivery: true, dropsEnd: true,
	},
	"generic": {product: "this broker", capabilities: everywhere | driver.Expiry, restWildcard: ">"},
}

func dialectOf(product string) *dialect {
	for _, d := range dialects {
		if strings.EqualFold(d.product, product) {
			return d
		}
	}
	return dialects["generic"]
}

func (d *dialect) require(wanted driver.Capabilities) error {
	if missing := wanted &^ d.capabilities; missing != 0 {
		return fmt.Errorf("%w: %s over AMQP with %s (with the URL option amqp.broker=%s, this is known beforehand and avoided where possible)",
			driver.ErrUnsupported, missing, d.product, d.option())
	}
	return nil
}

func (d *dialect) option() string {
	for name, known := range dialects {
		if known == d {
			return name
		}
	}
	return ""
}

func nodeType(kind driver.DestinationKind) wire.NodeType { return wire.NodeType(kind - driver.Queue) }

func kindOf(node wire.NodeType) driver.DestinationKind {
	return driver.Queue + driver.DestinationKind(node)
}

func capabilityOf(d driver.Destination) []string {
	return []string{string(nodeType(d.Kind).Capability())}
}

// slashed reports whether a slash separates the parts of an address, so that
// one in a name is escaped.
func (d *dialect) slashed() bool { return strings.HasPrefix(d.queuePrefix, "/") }

func (d *dialect) prefix(kind driver.DestinationKind) string {
	switch {
	case d.queuePrefix == petrel.queuePrefix:
		return nodeType(kind).Prefix()
	case kind == driver.Topic || kind == driver.TempTopic:
		return d.topicPrefix
	}
	return d.queuePrefix
}

func (d *dialect) address(destination driver.Destination) string {
	name := destination.Name
	if name == ">" || strings.HasSuffix(name, ".>") {
		name = name[:len(name)-1] + d.restWildcard
	}
	if d.slashed() {
		name = strings.ReplaceAll(name, "/", "%2F")
	}
	return d.prefix(destination.Kind) + name
}

// destination reads an address, which is of the given kind unless it says otherwise.
func (d *dialect) destination(address string, kind driver.DestinationKind) driver.Destination {
	for stated := driver.Queue; stated <= driver.TempTopic; stated++ {
		prefix := d.prefix(stated)
		if name, ok := strings.CutPrefix(address, prefix); ok && prefix != "" {
			if d.slashed() {
				name = strings.ReplaceAll(name, "%2F", "/")
			}
			return driver.Destination{Kind: stated, Name: name}
		}
	}
	return driver.Destination{Kind: kind, Name: address}
}

// needs returns what a destination asks of the broker.
func needs(destination driver.Destination) driver.Capabilities {
	if strings.Contains(destination.Name, ",") {
		return driver.CompositeDestinations
	}
	return 0
}
