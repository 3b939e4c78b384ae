package transports

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/template"
)

const patience = 2 * time.Minute

func address(url string) string {
	_, address, _ := strings.Cut(url, "://")
	return address
}

func withScheme(scheme, url string) string { return scheme + "://" + address(url) }

func trusting(store string) string {
	return "trustStore=" + url.QueryEscape(store) + "&trustStorePassword=" + storePassword
}

func factory(t *testing.T, url string, options ...jms.Option) *jms.ConnectionFactory {
	f, err := jms.NewConnectionFactory(url, append(options, jms.Logger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

// roundTrip sends a text through a queue of its own.
func roundTrip(t *testing.T, f *jms.ConnectionFactory, text string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	messaging, err := template.New(f)
	require.NoError(t, err)
	_, err = messaging.Send(ctx, jms.Queue("round.trip"), text)
	require.NoError(t, err)
	received, err := template.Receive[string](ctx, messaging, jms.Queue("round.trip"))
	require.NoError(t, err)
	assert.True(t, received == text, "the text came back changed")
}

func TestFailoverOverSSLWithALoginOnActiveMQ(t *testing.T) {
	t.Parallel()
	keys := keytool(t, "JKS")
	b := peer.ActiveMQWith(t, fmt.Sprintf(`
		<plugins><simpleAuthenticationPlugin><users>
			<authenticationUser username="clerk" password="letmein" groups="staff"/>
		</users></simpleAuthenticationPlugin></plugins>
		<sslContext><sslContext keyStore="file:%s" keyStorePassword="%s"/></sslContext>`, keys, storePassword), "ssl")
	// As with a hosted pair, only the second address is active.
	standby := "ssl://" + peer.Address(peer.FreePort(t))
	pair := fmt.Sprintf("failover:(%s?%[3]s,%[2]s?%[3]s)?randomize=false", standby, b.URL("ssl"), trusting(keys))

	f := factory(t, pair, jms.Credentials("clerk", "letmein"))
	roundTrip(t, f, "before")
	if peer.Long() {
		b.Stop()
		b.Start()
		roundTrip(t, f, "after")
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := factory(t, pair, jms.Credentials("clerk", "hunter2")).Connect(ctx)
	require.ErrorContains(t, err, "password is invalid")
	assert.NotContains(t, err.Error(), "hunter2")
	assert.NotContains(t, err.Error(), storePassword)
}

// nginx has its defaults: HTTP/1.0 upstream, buffering, and bodies up to 1 MiB.
const nginxConfig = `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
	access_log off;
	client_body_temp_path body; proxy_temp_path proxy;
	fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
	server { listen %s; location /mq/ { proxy_pass %s/; } }
}`

func TestTunnelThroughNginx(t *testing.T) {
	t.Parallel()
	nginx, dir, proxy := peer.Program(t, "nginx"), t.TempDir(), peer.Address(peer.FreePort(t))
	config := filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, proxy, peer.Petrel(t, "http").URL("http")), 0o600))
	peer.Start(t, []string{proxy}, nginx, "-e", "stderr", "-p", dir, "-c", config)
	roundTrip(t, factory(t, "http://"+proxy+"/mq/"), strings.Repeat("🐦", 10<<20/4))
}
