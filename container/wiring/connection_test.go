package wiring_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func connect(t *testing.T, content string, variables map[string]string) func() error {
	injector := injectorWith(nil)
	_, err := wiring.New(injector, wiring.YAML("app.yaml", []byte(content)), wiring.Env(variables))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, injector.Shutdown()) })
	factory, err := wiring.Factory(injector, "secure")
	require.NoError(t, err)
	return func() error {
		_, err := factory.Connect(t.Context())
		return err
	}
}

// awkward would be a mapping, a comment and a placeholder if it were read as YAML.
const awkward = `a: b #${c}'"`

func guarded(config *broker.Config) {
	config.Authenticate = func(c broker.Credentials) (broker.Identity, error) {
		if c.User != "007" || c.Password != awkward {
			return nil, broker.ErrLogin
		}
		return nil, nil
	}
}

func TestLoginOverTLS(t *testing.T) {
	server, client := keystoretest.New(t, "broker"), keystoretest.New(t, "client")
	b := testbroker.Start(t, testbroker.Configure(guarded), testbroker.Configure(func(config *broker.Config) {
		config.TLS = broker.TLS{KeyStore: server.CertPEM, KeyFile: server.KeyPEM, TrustStore: client.CertPEM}
	}))
	variables := map[string]string{
		"URL": b.URLFor("ssl"), "PASSWORD": awkward, "CA": server.CertPEM, "KEYS": client.PKCS12, "KEYS_PASSWORD": keystoretest.Password,
	}
	const content = `
connections:
  secure:
    url: failover:(${URL})?maxReconnectAttempts=0
    user: 007
    password: ${PASSWORD}
    tls:
      trustStore: ${CA}
      keyStore: ${KEYS}
      keyStorePassword: ${KEYS_PASSWORD}
      serverName: ${NAME:-}`
	assert.NoError(t, connect(t, content, variables)())

	variables["NAME"] = "other.example"
	assert.ErrorContains(t, connect(t, content, variables)(), "other.example")
}

func TestPasswordFileIsReadAtEachConnect(t *testing.T) {
	b := testbroker.Start(t, testbroker.Configure(guarded))
	secret := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(secret, []byte("expired"), 0o600))
	dial := connect(t, `connections: {secure: {url: "${URL}", user: "007", passwordFile: "${FILE}"}}`,
		map[string]string{"URL": b.InProcessURL(), "FILE": secret})
	assert.ErrorIs(t, dial(), jms.ErrLoginRefused)

	require.NoError(t, os.WriteFile(secret, []byte(awkward+"\r\n"), 0o600))
	assert.NoError(t, dial())
}
