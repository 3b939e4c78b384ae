package mqtt

import (
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/uri"
	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
)

const advisoryPrefix = wellknown.AdvisoryPrefix

// A comma would make a composite, so it is escaped, along with whatever would
// then look like an escape.
var (
	escaper = strings.NewReplacer(",", "%2C", "%2C", "%252C", "%25", "%2525")
	// A name from another protocol can hold what MQTT takes for a wildcard.
	unescaper = strings.NewReplacer("%2C", ",", "%25", "%", "+", "%2B", "#", "%23")
)

// topics maps between MQTT's topics and the broker's.
type topics struct {
	// prefix goes before every name.
	prefix string
	// showDollars lets a filter that starts with a wildcard match a topic that starts with "$".
	showDollars bool
}

func readTopicOptions(options *uri.Options) (t topics) {
	const virtual = "mqtt-virtual-topic-subscriptions"
	var strategy string
	if options.OneOf("transport.subscriptionStrategy", &strategy, "mqtt-default-subscriptions", virtual) && strategy == virtual {
		t.prefix = "VirtualTopic."
	}
	options.Bool("transport.publishDollarTopics", &t.showDollars)
	return t
}

// addressOf takes a topic or a filter.
func (t *topics) addressOf(topic string) address.Address {
	name := wire.Translate(topic)
	if strings.ContainsAny(name, ",%") {
		name = escaper.Replace(name)
	}
	return address.Topic(t.prefix + name)
}

func (t *topics) topicOf(a address.Address) string {
	topic := wire.Translate(strings.TrimPrefix(a.Name, t.prefix))
	if strings.ContainsAny(topic, "%+#") {
		return unescaper.Replace(topic)
	}
	return topic
}

// hides reports whether a is kept from filter although its wildcards match.
func (t *topics) hides(filter string, a address.Address) bool {
	if !wire.StartsWithWildcard(filter) {
		return false
	}
	name := strings.TrimPrefix(a.Name, t.prefix)
	return strings.HasPrefix(name, "$") && !t.showDollars || strings.HasPrefix(name, advisoryPrefix)
}
