package openwire

import (
	"regexp"
	"strings"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
)

// dialect is how much of OpenWire a broker acts on. It passes over the rest in silence.
type dialect struct {
	driver.Broker
	// classic says that an acknowledgement's range may span destinations, and
	// that a message keeps its broker sequence from one delivery to the next.
	classic bool
}

// carrying needs nothing of a broker but to carry a message.
const carrying = driver.Queues | driver.Headers | driver.MessageIDs | driver.MessageProperties | driver.TypedProperties |
	driver.TextBodies | driver.StructuredBodies | driver.ObjectBodies | driver.Expiry | driver.CountedPrefetch

var (
	petrel   = &dialect{driver.Broker{Name: "Petrel", Capabilities: driver.AllCapabilities}, true}
	activeMQ = &dialect{driver.Broker{Name: "ActiveMQ", Capabilities: driver.AllCapabilities}, true}

	// Artemis takes a new prefetch for a whole new window on top of what the
	// consumer holds. It reads only the delay of a schedule, and hides where a
	// dead letter came from, so that none can be replayed. It makes a deleted
	// temporary queue anew for a send, and gives a pattern copies of the queues' messages.
	artemis = &dialect{Broker: driver.Broker{Name: "Artemis", Capabilities: carrying |
		driver.TemporaryDestinations | driver.CompositeDestinations | driver.DestinationRemoval |
		driver.Priorities | driver.Groups | driver.Delays | driver.Compression | driver.ProducerWindows |
		driver.Transactions | driver.Selectors | driver.DurableSubscriptions | driver.NoLocalConsumers |
		driver.ConsumerPriorities | driver.Browsing | driver.Pulling | driver.DeadLetters | driver.DeliveryCounts |
		driver.UniqueClientIDs}}

	generic = &dialect{Broker: driver.Broker{Name: "an unknown broker", Capabilities: carrying}}

	dialects = map[string]*dialect{"petrel": petrel, "activemq": activeMQ, "artemis": artemis, "generic": generic}
)

var uuidPattern = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// dialectOf takes the provider in a broker's offer, and its id. Artemis makes its
// offer with ActiveMQ's library, so only its id tells it apart: that is its
// node's UUID, and comes before the answer to the login. Old releases of
// ActiveMQ name no provider.
func dialectOf(provider string, id wire.BrokerID) *dialect {
	switch {
	case provider == "Petrel":
		return petrel
	case provider != "ActiveMQ" && provider != "":
		return generic
	case uuidPattern.MatchString(string(id)):
		return artemis
	case provider == "ActiveMQ" || strings.HasPrefix(string(id), "ID:"):
		return activeMQ
	}
	return generic
}

func (c *conn) Broker() driver.Broker { return c.dialect.Broker }
