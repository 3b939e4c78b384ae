package failover

import (
	"testing"

	"github.com/petrel/petrel/e2e/peer"
)

func TestPetrelKeepsEachMessageOnceAndInOrder(t *testing.T) {
	broker := peer.Petrel(t)
	GoAndJava(t, failoverURL(broker), 50_000, broker.Restart)
}

func TestActiveMQKeepsEachMessageFromGoOnceAndInOrder(t *testing.T) {
	// It syncs once for each message, and takes seconds to start.
	count := 12_000
	if peer.Long() {
		count = 50_000
	}
	broker := peer.ActiveMQ(t)
	killUnder(t, failoverURL(broker), broker.Restart, count, map[string]sender{"go": goSender(t, failoverURL(broker), count)})
}

func failoverURL(broker *peer.Broker) string {
	return "failover:(" + broker.URL("tcp") + ")?maxReconnectDelay=100"
}
