package failover

import (
	"testing"

	"github.com/petrel/petrel/e2e/peer"
)

func TestPetrelKeepsEachMessageOnceAndInOrder(t *testing.T) {
	broker := peer.Petrel(t)
	GoAndJava(t, failoverURL(broker), count(), broker.Restart)
}

func TestActiveMQKeepsEachMessageFromGoOnceAndInOrder(t *testing.T) {
	broker := peer.ActiveMQ(t)
	killUnder(t, failoverURL(broker), broker.Restart, count(), map[string]sender{"go": goSender(t, failoverURL(broker), count())})
}

func count() int {
	if peer.Long() {
		return 50_000
	}
	return 10_000
}

func failoverURL(broker *peer.Broker) string {
	return "failover:(" + broker.URL("tcp") + ")?maxReconnectDelay=100"
}
