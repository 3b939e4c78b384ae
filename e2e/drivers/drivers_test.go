// Package drivers runs the conformance suite with the Go drivers for STOMP, MQTT
// and AMQP, on Petrel and on other brokers. Each broker is started once.
package drivers

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/conformance"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
)

func TestOnPetrel(t *testing.T) {
	t.Parallel()
	b := peer.Petrel(t, "amqp", "stomp", "mqtt", "ws")
	for name, url := range map[string]string{
		"AMQP":  b.URL("amqp"),
		"STOMP": b.URL("stomp"), "STOMP over WebSocket": b.URL("ws"),
		"MQTT": b.URL("mqtt"), "MQTT at QoS 2": b.URL("mqtt") + "?mqtt.qos=2", "MQTT over WebSocket": "mqtt+" + b.URL("ws"),
	} {
		t.Run(name, func(t *testing.T) { conformance.Run(t, conformance.Target{URL: url, Extended: true}) })
	}
}

func TestOnMosquitto(t *testing.T) {
	t.Parallel()
	conformance.Run(t, conformance.Target{URL: peer.Mosquitto(t).URL("mqtt")})
}

func TestOnActiveMQ(t *testing.T) {
	t.Parallel()
	b := peer.ActiveMQWith(t, conformance.ActiveMQElements, "stomp", "mqtt")
	t.Run("STOMP", func(t *testing.T) {
		conformance.Run(t, conformance.Target{URL: b.URL("stomp"), Configured: true, Skip: map[string]string{
			"AGroupStaysWithOneConsumer": "ActiveMQ does not show a STOMP consumer the message's group",
		}})
	})
	t.Run("MQTT", func(t *testing.T) { conformance.Run(t, conformance.Target{URL: b.URL("mqtt")}) })
}

func TestOnRabbitMQ(t *testing.T) {
	t.Parallel()
	b := peer.RabbitMQ(t)
	t.Run("STOMP", func(t *testing.T) {
		factory, err := jms.NewConnectionFactory(b.URL("stomp"))
		require.NoError(t, err)
		defer factory.Close()
		_, err = factory.Connect(t.Context())
		require.ErrorContains(t, err, "stomp.dialect=rabbitmq", "RabbitMQ takes the host for a virtual host")

		conformance.Run(t, conformance.Target{URL: b.URL("stomp") + "?stomp.dialect=rabbitmq", Skip: map[string]string{
			"ATemporaryTopicDelivers": "RabbitMQ has temporary queues only",
		}})
	})
	amqpOnRabbitMQ(t, b)
}

// amqpOnRabbitMQ restarts the broker, which only the test that started it may do.
func amqpOnRabbitMQ(t *testing.T, b *peer.Broker) {
	url := b.URL("amqp") + "?amqp.broker=rabbitmq"
	named, err := jms.NewConnectionFactory(url)
	require.NoError(t, err)
	defer named.Close()
	t.Run("AMQP", func(t *testing.T) {
		shown := conformance.Run(t, conformance.Target{URL: url})
		require.Empty(t, (named.Capabilities() &^ shown).String(), "claimed, but shown by no case")
	})

	// With no amqp.broker option, the driver has to recognise RabbitMQ.
	factory, err := jms.NewConnectionFactory(b.URL("amqp"), jms.Credentials("guest", "guest"))
	require.NoError(t, err)
	defer factory.Close()
	tmpl, err := template.New(factory)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	orders := jms.Queue("orders/eu")

	_, err = tmpl.Send(ctx, orders, "delayed", template.Delay(time.Hour))
	require.ErrorIs(t, err, jms.ErrUnsupported)
	_, err = factory.Connect(ctx, jms.Credentials("guest", "wrong"))
	require.ErrorIs(t, err, jms.ErrLoginRefused)

	_, err = tmpl.Send(ctx, orders, "kept")
	require.NoError(t, err)
	// A clean stop drops whatever is not durable, and does not put RabbitMQ's own crash recovery on trial.
	b.Stop()
	b.Start()
	_, err = template.Receive[string](ctx, tmpl, orders)
	require.ErrorContains(t, err, "amqp.broker=rabbitmq")
	tmpl, err = template.New(named)
	require.NoError(t, err)
	got, err := template.Receive[string](ctx, tmpl, orders)
	require.NoError(t, err)
	require.Equal(t, "kept", got)
}
