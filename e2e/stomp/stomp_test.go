// Package stomp tries Petrel with a real STOMP client, and the Go driver with
// Petrel and other brokers.
package stomp

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/conformance"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/stomp"
)

func TestPythonClient(t *testing.T) {
	address := strings.TrimPrefix(peer.Petrel(t, "stomp").URL("stomp"), "stomp://")
	output, err := peer.Python(t, "stomp", "testdata/client.py", address).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestDriverOnPetrel(t *testing.T) {
	b := peer.Petrel(t, "stomp", "ws")
	for _, scheme := range []string{"stomp", "ws"} {
		t.Run(scheme, func(t *testing.T) { conformance.Run(t, conformance.Target{URL: b.URL(scheme)}) })
	}
}

func TestDriverOnActiveMQ(t *testing.T) {
	url := peer.ActiveMQWith(t, conformance.ActiveMQElements, "stomp").URL("stomp")
	conformance.Run(t, conformance.Target{URL: url, Configured: true, Skip: map[string]string{
		"AGroupStaysWithOneConsumer": "ActiveMQ does not show a STOMP consumer the message's group",
	}})
}

func TestDriverOnRabbitMQ(t *testing.T) {
	url := peer.RabbitMQ(t).URL("stomp")
	factory, err := jms.NewConnectionFactory(url)
	require.NoError(t, err)
	defer factory.Close()
	_, err = factory.Connect(t.Context())
	require.ErrorContains(t, err, "stomp.dialect=rabbitmq", "RabbitMQ takes the host for a virtual host")

	conformance.Run(t, conformance.Target{URL: url + "?stomp.dialect=rabbitmq", Skip: map[string]string{
		"ATemporaryTopicDelivers": "RabbitMQ has temporary queues only",
	}})
}
