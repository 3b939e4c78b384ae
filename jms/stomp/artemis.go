package stomp

import (
	"maps"
	"strings"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
)

const (
	// artemisRoutingType is the header that has a message's routingType.
	artemisRoutingType = "destination-type"
	// A reply-to has these prefixes for Artemis's JMS client.
	artemisQueuePrefix, artemisTopicPrefix = "queue://", "topic://"
)

// routingType tells Artemis what a destination is. Left alone it makes a topic of
// each, and drops what is sent to a queue with no consumer.
func routingType(d driver.Destination) string {
	if d.Kind == driver.Queue {
		return "ANYCAST"
	}
	return "MULTICAST"
}

func artemisReplyPrefix(d driver.Destination) string {
	if d.Kind == driver.Queue {
		return artemisQueuePrefix
	}
	return artemisTopicPrefix
}

// artemisWindow turns a prefetch into the bytes that Artemis counts, at 1 KiB
// for a message. It takes 0 to mean one message at a time.
func artemisWindow(prefetch int) int64 {
	if prefetch == 1 {
		return 0
	}
	return int64(prefetch) << 10
}

// decodeArtemis reads the headers that are Artemis's own, and drops them from the
// properties. An address has no prefix, so it is of the subscription's kind.
func decodeArtemis(frame *wire.Frame, d *driver.Delivery, kind driver.DestinationKind) {
	d.Destination.Kind = kind
	d.GroupID = frame.Get("_AMQ_GROUP_ID")
	maps.DeleteFunc(d.Properties, func(name string, _ any) bool {
		return name == artemisRoutingType || strings.HasPrefix(name, "_AMQ") || strings.HasPrefix(name, "__")
	})
}
