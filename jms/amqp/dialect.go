package amqp

import (
	"cmp"
	"net/url"
	"strings"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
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
	// extendsSelector says that no-local is a condition which the broker appends to the selector.
	extendsSelector bool
	// advises says that the broker sends advisories, though the driver shows only their properties.
	advises bool
	// managed says that an address declares nothing: see rabbitmq.go.
	managed bool
}

const (
	// everywhere needs nothing of a broker but to carry a message.
	everywhere = driver.Queues | driver.Headers | driver.MessageIDs | driver.MessageProperties |
		driver.TypedProperties | driver.TextBodies | driver.StructuredBodies | driver.ObjectBodies |
		driver.PrefetchChanges | driver.CountedPrefetch
	// jmsBroker is what Apache's brokers add for their JMS client.
	jmsBroker = everywhere | driver.TemporaryDestinations | driver.Priorities | driver.Expiry | driver.Groups |
		driver.Delays | driver.Selectors | driver.DurableSubscriptions | driver.NoLocalConsumers |
		driver.DeadLetters | driver.UniqueClientIDs
	// draining needs an answer to go-amqp's drain, which carries no credit. The
	// specification does not oblige a broker to give one, and RabbitMQ 3.10 fails.
	draining = driver.Pulling | driver.Browsing | driver.DeliveryCounts
)

var petrel = &dialect{
	product: wire.Product,
	capabilities: jmsBroker | draining | driver.CompositeDestinations | driver.Schedules | driver.JobManagement |
		driver.ExclusiveConsumers | driver.ConsumerPriorities | driver.RetroactiveConsumers |
		driver.PendingLimits | driver.DeadLetterCauses | driver.Statistics | driver.VirtualTopics | driver.QueueWildcards,
	queuePrefix: wire.NodeQueue.Prefix(), topicPrefix: wire.NodeTopic.Prefix(), restWildcard: ">", relays: true, advises: true,
}

var dialects = map[string]*dialect{
	"petrel": petrel,
	"activemq": {
		product:      "ActiveMQ",
		capabilities: jmsBroker | driver.CompositeDestinations | driver.Schedules | driver.VirtualTopics | driver.QueueWildcards,
		queuePrefix:  petrel.queuePrefix, topicPrefix: petrel.topicPrefix, restWildcard: ">", relays: true, advises: true,
	},
	"artemis": {
		product:      "apache-activemq-artemis",
		capabilities: jmsBroker | driver.ConsumerPriorities,
		restWildcard: "#", relays: true, extendsSelector: true,
	},
	// A message that RabbitMQ's consumer rejects is deleted, unless a policy says
	// where it goes, so dead letters are not promised.
	"rabbitmq": {
		product:      "RabbitMQ",
		capabilities: everywhere | driver.Expiry | driver.TemporaryDestinations,
		queuePrefix:  "/queues/", topicPrefix: "/exchanges/" + topicExchange + "/", restWildcard: "#",
		flagsRedelivery: true, managed: true,
	},
	"generic": {product: "an unknown broker", capabilities: everywhere | driver.Expiry, restWildcard: ">"},
}

// rabbitMQ3 is the plugin that spoke AMQP 1.0 before RabbitMQ 4.
var rabbitMQ3 = &dialect{
	product:      "RabbitMQ 3",
	capabilities: everywhere | driver.Expiry,
	queuePrefix:  "/queue/", topicPrefix: "/topic/", restWildcard: "#",
	queueDurability: goamqp.DurabilityConfiguration, flagsRedelivery: true, dropsEnd: true,
}

// recognize goes by the properties of the broker's open frame, unless the URL has named it.
func recognize(named string, properties map[string]any) *dialect {
	product, _ := properties["product"].(string)
	version, _ := properties["version"].(string)
	d := cmp.Or(dialects[named], dialectOf(product))
	if d.managed && strings.HasPrefix(version, "3.") {
		return rabbitMQ3
	}
	return d
}

func dialectOf(product string) *dialect {
	for _, d := range dialects {
		if strings.EqualFold(d.product, product) {
			return d
		}
	}
	return dialects["generic"]
}

func (d *dialect) broker() driver.Broker {
	return driver.Broker{Name: d.product, Capabilities: d.capabilities}
}

func (d *dialect) require(wanted driver.Capabilities) error {
	return drivers.Require(d.broker(), wanted)
}

func nodeType(kind driver.DestinationKind) wire.NodeType { return wire.NodeType(kind - driver.Queue) }

func kindOf(node wire.NodeType) driver.DestinationKind {
	return driver.Queue + driver.DestinationKind(node)
}

func capabilityOf(d driver.Destination) []string {
	return []string{string(nodeType(d.Kind).Capability())}
}

// escape protects a name where a slash separates the parts of an address.
func (d *dialect) escape(name string) string {
	switch {
	case d.managed:
		return strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
	case d == rabbitMQ3:
		return strings.ReplaceAll(name, "/", "%2F")
	}
	return name
}

func (d *dialect) unescape(name string) string {
	switch {
	case d.managed:
		plain, _ := url.PathUnescape(name) // a name that another sender did not escape stays as it is
		return cmp.Or(plain, name)
	case d == rabbitMQ3:
		return strings.ReplaceAll(name, "%2F", "/")
	}
	return name
}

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
	return d.prefix(destination.Kind) + d.escape(drivers.WithRestWildcard(destination.Name, d.restWildcard))
}

// destination reads an address, which is of the given kind unless it says otherwise.
func (d *dialect) destination(address string, kind driver.DestinationKind) driver.Destination {
	// The given kind goes first, since a temporary one may have no prefix of its own.
	for _, stated := range [...]driver.DestinationKind{kind, driver.Queue, driver.Topic, driver.TempQueue, driver.TempTopic} {
		prefix := d.prefix(stated)
		if name, ok := strings.CutPrefix(address, prefix); ok && prefix != "" {
			return driver.Destination{Kind: stated, Name: d.unescape(name)}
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
