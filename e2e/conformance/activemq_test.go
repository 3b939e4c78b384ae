// Package conformance runs the client's conformance suite on real ActiveMQ, and
// exchanges every kind of message with its Java client.
package conformance

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/tests/conformance"
	"github.com/petrel/petrel/jms"
)

func TestActiveMQ(t *testing.T) {
	url := peer.ActiveMQWith(t, conformance.ActiveMQElements).URL("tcp")
	t.Run("Suite", func(t *testing.T) { conformance.Run(t, conformance.Target{URL: url, Configured: true}) })
	t.Run("Java", func(t *testing.T) { exchangeWithJava(t, url) })
	t.Run("WireFormats", func(t *testing.T) { everyWireFormat(t, url) })
}

func TestPetrel(t *testing.T) {
	url := peer.Petrel(t).URL("tcp")
	t.Run("Suite", func(t *testing.T) { conformance.Run(t, conformance.Target{URL: url}) })
	t.Run("Java", func(t *testing.T) { exchangeWithJava(t, url) })
	t.Run("WireFormats", func(t *testing.T) { everyWireFormat(t, url) })
}

func everyWireFormat(t *testing.T, url string) {
	for version := 7; version <= 12; version++ {
		for _, tight := range []bool{true, false} {
			for _, cache := range []bool{true, false} {
				options := fmt.Sprintf("wireFormat.version=%d&wireFormat.tightEncodingEnabled=%t&wireFormat.cacheEnabled=%t", version, tight, cache)
				queue := jms.Queue(fmt.Sprint("format.", version, tight, cache))
				session := openSession(t, url+"?"+options)
				sendSamples(t, session, queue)
				t.Run(options, func(t *testing.T) { expectSamples(t, session, queue) })
			}
		}
	}
}

const login = `<plugins><simpleAuthenticationPlugin><users>
  <authenticationUser username="app" password="s3cret" groups="users"/>
</users></simpleAuthenticationPlugin></plugins>`

func TestActiveMQWithALoginAndNoPlugins(t *testing.T) {
	broker := peer.ActiveMQWith(t, login, "tcp", "stomp")
	connect := func(url string, opts ...jms.Option) (*jms.Connection, error) {
		factory, err := jms.NewConnectionFactory(url, opts...)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, factory.Close()) })
		return factory.Connect(t.Context())
	}

	_, err := connect("failover:("+broker.URL("tcp")+")", jms.Credentials("app", "hunter2"))
	require.ErrorIs(t, err, jms.ErrLoginRefused, "not even failover: retries it")
	assert.NotContains(t, err.Error(), "hunter2")

	_, err = connect("tcp" + broker.URL("stomp")[len("stomp"):] + "?jms.connectResponseTimeout=2000")
	assert.ErrorContains(t, err, "OpenWire")

	conn, err := connect("failover:(" + broker.URL("tcp") + ")?jms.userName=app&jms.password=s3cret")
	require.NoError(t, err)
	_, err = conn.DestinationStatistics(t.Context(), jms.Queue("any"))
	assert.ErrorIs(t, err, jms.ErrUnsupported)
	assert.ErrorContains(t, err, "statisticsBrokerPlugin")
}
