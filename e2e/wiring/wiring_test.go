// Package wiring runs a wiring file, the test kit and the examples on the real ActiveMQ.
package wiring

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/samber/do"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

// hosted is how a hosted ActiveMQ is reached: a pair of TLS addresses, of which one is active.
const hosted = `
connections:
  default:
    url: failover:(${STANDBY},${ACTIVE})?randomize=false
    user: clerk
    password: ${PASSWORD}
    tls:
      trustStore: ${CA}
listeners:
  shout:
    destination: ${REQUESTS}
    sendTo: ${REPLIES}
    concurrency: 2-4
    transacted: true
    redelivery: {maxRedeliveries: 1, delay: 10ms}
`

func shout(_ context.Context, s string) (string, error) {
	if s == "" {
		return "", errors.New("nothing to shout")
	}
	return strings.ToUpper(s), nil
}

func TestActiveMQ(t *testing.T) {
	keys := keystoretest.New(t, "broker")
	activeMQ := peer.ActiveMQWith(t, fmt.Sprintf(`
		<plugins><simpleAuthenticationPlugin anonymousAccessAllowed="true"><users>
			<authenticationUser username="clerk" password="letmein" groups="staff"/>
		</users></simpleAuthenticationPlugin></plugins>
		<sslContext><sslContext keyStore="file:%s" keyStorePassword="%s"/></sslContext>`, keys.JKS, keystoretest.Password), "tcp", "ssl")

	wire := func(t *testing.T, password string, requests, replies jms.Destination) *wiring.App {
		injector := do.New()
		wiring.ProvideHandler(injector, "shout", func(*do.Injector) (container.Handler, error) { return container.Reply(shout), nil })
		app, err := wiring.New(injector, wiring.YAML("hosted.yaml", []byte(hosted)), wiring.Env(map[string]string{
			"STANDBY": "ssl://" + peer.Address(peer.FreePort(t)), "ACTIVE": activeMQ.URL("ssl"), "CA": keys.CertPEM,
			"PASSWORD": password, "REQUESTS": requests.String(), "REPLIES": replies.String(),
		}))
		require.NoError(t, err)
		return app
	}

	t.Run("a wiring file with failover, TLS and a login", func(t *testing.T) {
		b := testbroker.Start(t, testbroker.External(activeMQ.URL("tcp")))
		requests, replies := b.Queue("requests"), b.Topic("replies")
		b.Subscribe(replies)
		b.Run(wire(t, "letmein", requests, replies))

		b.Send(requests, "")
		b.Send(requests, "hello")
		b.WaitUntilHandled(requests)

		assert.Equal(t, "HELLO", testbroker.Receive[string](b, replies))
		assert.Contains(t, b.WaitForDeadLetter(requests).DeadLetterCause(), "nothing to shout")
		assert.Empty(t, b.Peek(requests))
	})

	for name, test := range map[string]func(*testing.T, *testbroker.Broker){
		"listeners get what was sent before Run":             listenersGetWhatWasSentBeforeRun,
		"a dead letter that does not decode stays":           aDeadLetterThatDoesNotDecodeStays,
		"a replay keeps the id and spares other subscribers": aReplayKeepsTheIDAndSparesOtherSubscribers,
	} {
		t.Run(name, func(t *testing.T) { test(t, testbroker.Start(t, testbroker.External(activeMQ.URL("tcp")))) })
	}

	t.Run("a wrong password ends Run", func(t *testing.T) {
		err := wire(t, "hunter2", jms.Queue("unused"), jms.Topic("unused")).Run(t.Context())
		require.ErrorIs(t, err, jms.ErrLoginRefused)
		assert.NotContains(t, err.Error(), "hunter2")
	})

	t.Run("an example's tests", func(t *testing.T) {
		t.Setenv(testbroker.ExternalVariable, activeMQ.URL("tcp"))
		output := goCommand(t, "test", "-count=1", "-v", "./examples/signup")
		assert.Contains(t, output, "--- PASS: TestNewUserIsWelcomed")
		assert.Contains(t, output, "Advance needs control of the broker")
	})

	t.Run("the order examples", func(t *testing.T) {
		assert.Contains(t, goCommand(t, "run", "./examples/orders", "-url", activeMQ.URL("tcp")), "and shrank back to 1")
		assert.Contains(t, goCommand(t, "run", "./examples/orderservice", "-url", activeMQ.URL("tcp")), "it is paid")
	})
}

func goCommand(t *testing.T, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = "../.."
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}
