// Package drivers runs the conformance suite with the Go drivers for STOMP, MQTT
// and AMQP, on Petrel and on other brokers. Each broker is started once.
package drivers

import (
	"bufio"
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/tests/conformance"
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
	b := peer.ActiveMQWith(t, conformance.ActiveMQElements, "tcp", "stomp", "mqtt")
	t.Run("maps over STOMP", func(t *testing.T) {
		entries := map[string]any{
			"z": true, "b": int8(-8), "s": int16(16), "i": int32(32), "l": int64(1 << 60), "f": float32(1.5), "d": 2e-9,
			"text": " <é>\r\n", "bytes": make([]byte, 100), "c": jms.Char('x'), "nested": map[string]any{"list": []any{"a", int32(1)}},
		}
		_, err := newTemplate(t, b.URL("tcp")).Send(patient(t), jms.Queue("maps"), jms.NewMapMessage(entries))
		require.NoError(t, err)
		got, err := template.Receive[*jms.Message](patient(t), newTemplate(t, b.URL("stomp")), jms.Queue("maps"))
		require.NoError(t, err)
		require.Equal(t, jms.Map(entries), got.Body)
	})
	t.Run("STOMP", func(t *testing.T) {
		conformance.Run(t, conformance.Target{URL: b.URL("stomp"), Configured: true, Skip: map[string]string{
			"AGroupStaysWithOneConsumer": "ActiveMQ does not show a STOMP consumer the message's group",
		}})
	})
	t.Run("MQTT", func(t *testing.T) { conformance.Run(t, conformance.Target{URL: b.URL("mqtt")}) })
}

// PETREL_BROKERS holds the URLs, with spaces between, of brokers that are already
// running. PETREL_DEAD_LETTERS names their dead-letter queue if it is not ActiveMQ's,
// such as Artemis's DLQ. The cases read that queue, and leave their own behind.
// Each broker needs the policies of a [conformance.Target] that is Configured.
func TestOnGivenBrokers(t *testing.T) {
	urls := strings.Fields(os.Getenv("PETREL_BROKERS"))
	if len(urls) == 0 {
		t.Skip("PETREL_BROKERS names no broker")
	}
	for _, url := range urls {
		scheme, _, _ := strings.Cut(url, ":")
		t.Run(scheme, func(t *testing.T) {
			target := conformance.Target{URL: url, Configured: true, MayRefuse: true}
			if name := os.Getenv("PETREL_DEAD_LETTERS"); name != "" {
				target.DeadLetters = jms.Queue(name)
			}
			conformance.Run(t, target)
			runFramework(t, target)
		})
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func newTemplate(t *testing.T, url string) *template.Template {
	factory, err := jms.NewConnectionFactory(url)
	require.NoError(t, err)
	t.Cleanup(func() { factory.Close() })
	tmpl, err := template.New(factory)
	require.NoError(t, err)
	return tmpl
}

// No URL here names the broker, so the drivers have to recognise it.
func TestOnRabbitMQ(t *testing.T) {
	t.Parallel()
	b := peer.RabbitMQ(t)
	for _, protocol := range []string{"stomp", "amqp"} {
		t.Run(protocol, func(t *testing.T) {
			shown := conformance.Run(t, conformance.Target{URL: b.URL(protocol)})
			runFramework(t, conformance.Target{URL: b.URL(protocol)})
			tmpl := newTemplate(t, b.URL(protocol))
			_, err := tmpl.Factory().Connect(patient(t))
			require.NoError(t, err)
			require.Empty(t, (tmpl.Factory().Capabilities() &^ shown).String(), "claimed, but shown by no case")

			quorum := jms.Queue("quorum-" + protocol)
			declareQuorumQueue(t, b, quorum.Name())
			_, err = tmpl.Send(patient(t), quorum, "agreed")
			require.NoError(t, err)
			got, err := template.Receive[string](patient(t), newTemplate(t, b.URL(protocol)), quorum)
			require.NoError(t, err)
			require.Equal(t, "agreed", got)
		})
	}

	tmpl, orders := newTemplate(t, b.URL("amqp")), jms.Queue("orders/eu 100%")
	_, err := tmpl.Factory().Connect(patient(t), jms.Credentials("guest", "wrong"))
	require.ErrorIs(t, err, jms.ErrLoginRefused)
	_, err = tmpl.Send(patient(t), orders, "kept")
	require.NoError(t, err)
	// A clean stop drops whatever is not durable, and does not put RabbitMQ's own crash recovery on trial.
	b.Stop()
	b.Start()
	got, err := template.Receive[string](patient(t), tmpl, orders)
	require.NoError(t, err)
	require.Equal(t, "kept", got)
}

func declareQuorumQueue(t *testing.T, b *peer.Broker, name string) {
	socket, err := net.Dial("tcp", strings.TrimPrefix(b.URL("stomp"), "stomp://"))
	require.NoError(t, err)
	defer socket.Close()
	frames := bufio.NewReader(socket)
	for _, step := range [][2]string{
		{"CONNECT\naccept-version:1.2\nhost:/", "CONNECTED"},
		{"SUBSCRIBE\nid:1\nreceipt:1\nx-queue-type:quorum\ndestination:/queue/" + name, "RECEIPT"},
		{"UNSUBSCRIBE\nid:1\nreceipt:2", "RECEIPT"},
	} {
		_, err = io.WriteString(socket, step[0]+"\n\n\x00")
		require.NoError(t, err)
		answer, err := frames.ReadString(0)
		require.NoError(t, err)
		require.Contains(t, answer, step[1])
	}
}
