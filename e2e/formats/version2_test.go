package formats

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

func storeRetry(t *testing.T, broker *peer.Broker) {
	s := session(t, broker, "tcp")
	send(t, s, jms.Queue("retried"), jms.NewTextMessage("failed"))
	require.NoError(t, peer.Receive(t, peer.Consumer(t, s, jms.Queue("retried"))).Retry(century/2))
	send(t, s, jms.Queue("retried"), jms.NewTextMessage("healthy"))
}

func findRetry(t *testing.T, broker *peer.Broker) {
	require.Equal(t, []string{"failed", "healthy"}, bodies(t, broker, "retried"))
	require.Equal(t, "healthy", first(t, broker, jms.Queue("retried")).Body.String())
}

func storeMark(t *testing.T, broker *peer.Broker) {
	s := session(t, broker, "tcp")
	send(t, s, jms.Queue("marked"), jms.NewTextMessage("in hand"))
	send(t, s, jms.Queue("marked"), jms.NewTextMessage("waiting"))
	peer.Receive(t, peer.Consumer(t, s, jms.Queue("marked"), jms.Prefetch(0)))
}

func findMark(t *testing.T, broker *peer.Broker) {
	consumer := peer.Consumer(t, session(t, broker, "tcp"), jms.Queue("marked"))
	require.True(t, peer.Receive(t, consumer).Redelivered())
	require.False(t, peer.Receive(t, consumer).Redelivered())
}

var virtualReaders = []string{"Consumer.a.VirtualTopic.>", "Consumer.b.VirtualTopic.>"}

// storeVirtual leaves two remembered wildcards, whose queues share one message.
func storeVirtual(t *testing.T, broker *peer.Broker) {
	s := session(t, broker, "tcp")
	for _, name := range virtualReaders {
		require.NoError(t, peer.Consumer(t, s, jms.Queue(name)).Close())
	}
	send(t, s, jms.VirtualTopic("old"), jms.NewTextMessage("shared"))
}

func findVirtual(t *testing.T, broker *peer.Broker) {
	send(t, session(t, broker, "tcp"), jms.VirtualTopic("new"), jms.NewTextMessage("later"))
	for _, reader := range []string{"a", "b"} {
		m := first(t, broker, jms.VirtualTopicQueue(reader, "old"))
		require.Equal(t, []any{"shared", jms.VirtualTopicQueue(reader, "old"), jms.VirtualTopic("old")}, []any{m.Body.String(), m.Destination, m.OriginalDestination})
		require.Equal(t, []string{"later"}, bodies(t, broker, "Consumer."+reader+".VirtualTopic.new"))
	}
}

var fleeting = jms.Topic("fleeting")

// storeExpired has a message expire in one subscription while a consumer of another holds it.
func storeExpired(t *testing.T, broker *peer.Broker) {
	s := session(t, broker, "tcp", jms.ClientID("clock"))
	require.NoError(t, peer.Consumer(t, s, fleeting, jms.Durable("offline")).Close())
	holder := peer.Consumer(t, s, fleeting, jms.Durable("holding"))
	send(t, s, fleeting, jms.NewTextMessage("expired"), jms.TimeToLive(time.Second))
	peer.Receive(t, holder)
	peer.Receive(t, peer.Consumer(t, s, jms.DeadLetterQueue, jms.Selector("JMSDestination = 'topic://fleeting'"), jms.Exclusive(true)))
}

func findExpired(t *testing.T, broker *peer.Broker) {
	s := session(t, broker, "tcp", jms.ClientID("clock"))
	holder := peer.Consumer(t, s, fleeting, jms.Durable("holding"))
	send(t, s, fleeting, jms.NewTextMessage("live"))
	require.Equal(t, "live", peer.Receive(t, holder).Body.String())
	require.Equal(t, []string{"bad", "expired"}, bodies(t, broker, "ActiveMQ.DLQ"))
}
