package broker_test

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
)

// secured has a key for the broker, and the options with which clients trust it.
type secured struct {
	broker.TLS
	trust string
}

func newSecured(t *testing.T) secured {
	id := keystoretest.New(t, "broker")
	return secured{broker.TLS{KeyStore: id.CertPEM, KeyFile: id.KeyPEM}, "?trustStore=" + url.QueryEscape(id.CertPEM)}
}

// open starts a broker with one port on loopback.
func (s secured) open(t *testing.T, scheme, options string) *broker.Broker {
	config := inMemory(scheme + "://127.0.0.1:0" + options)
	config.TLS = s.TLS
	return start(t, config)
}

// url is the address of the broker's port for a client with its own scheme.
func (s secured) url(t *testing.T, b *broker.Broker, scheme string) string {
	_, address, _ := strings.Cut(b.Connectors()[0].URI, "://")
	parsed, err := transport.ParseScheme(scheme)
	require.NoError(t, err)
	if parsed.TLS {
		address += s.trust
	}
	return scheme + "://" + address
}

func TestEveryClientOnEveryPort(t *testing.T) {
	s := newSecured(t)
	text := strings.Repeat("petrel 🐦 ", 30_000)
	for port, clients := range map[string][]string{
		"nio":           {"tcp", "nio"},
		"ssl":           {"ssl"},
		"stomp+nio+ssl": {"stomp+ssl"},
		"mqtt+ssl":      {"mqtts"},
		"amqp+ssl":      {"amqps"},
		"auto":          {"tcp", "auto", "stomp", "mqtt", "amqp"},
		"auto+nio+ssl":  {"ssl", "stomp+ssl", "mqtt+ssl", "amqp+ssl"},
		"ws":            {"ws", "mqtt+ws", "amqp+ws", "openwire+ws"},
		"wss":           {"wss", "mqtt+wss"},
		"http":          {"http"},
		"https":         {"https"},
		"udp":           {"udp"},
	} {
		for _, client := range clients {
			t.Run(client+" on "+port, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				conn, err := connect(t, s.url(t, s.open(t, port, ""), client))
				require.NoError(t, err)
				require.NoError(t, conn.Ping(ctx))
				session, err := conn.NewSession(jms.AutoAcknowledge)
				require.NoError(t, err)
				consumer, err := session.NewConsumer(ctx, jms.Topic("news"))
				require.NoError(t, err)
				producer, err := session.NewProducer(ctx, jms.Topic("news"))
				require.NoError(t, err)
				for _, sent := range []string{text, "short"} {
					_, err = producer.Send(ctx, jms.NewBytesMessage([]byte(sent)))
					require.NoError(t, err)
					received, err := consumer.Receive(ctx)
					require.NoError(t, err)
					body, err := received.Body.Bytes()
					require.NoError(t, err)
					assert.True(t, sent == string(body))
				}
			})
		}
	}
}

func TestEveryPortHonoursItsLimits(t *testing.T) {
	s := newSecured(t)
	for _, scheme := range []string{"tcp", "ssl", "auto", "stomp", "amqp", "ws", "http", "udp"} {
		t.Run(scheme, func(t *testing.T) {
			b := s.open(t, scheme, "?wireFormat.maxFrameSize=10000")
			require.NoError(t, send(t, s.url(t, b, scheme), strings.Repeat("x", 9000)))
			require.Error(t, send(t, s.url(t, b, scheme), strings.Repeat("x", 11000)))
			assert.EqualValues(t, 1, depth(t, b, "q"))

			address := s.url(t, s.open(t, scheme, "?maximumConnections=1"), scheme)
			first, err := connect(t, address)
			require.NoError(t, err)
			_, err = connect(t, address)
			require.Error(t, err)
			require.NoError(t, first.Close())
			require.Eventually(t, func() bool {
				_, err := connect(t, address)
				return err == nil
			}, time.Minute, time.Millisecond, "the place is free again")
		})
	}
}

func TestAClientOnTheWrongPortIsToldWhatItFound(t *testing.T) {
	s := newSecured(t)
	for _, c := range []struct{ client, port, options, want string }{
		{"tcp", "stomp", "", "this port speaks STOMP, not OpenWire"},
		{"stomp", "tcp", "", "this port speaks OpenWire, not STOMP"},
		{"amqp", "mqtt", "", "this port speaks MQTT, not AMQP"},
		{"mqtt", "amqp", "", "this port speaks AMQP, not MQTT"},
		{"tcp", "auto", "?auto.protocols=stomp,mqtt", "this port speaks MQTT or STOMP, not OpenWire"},
		{"tcp", "ssl", "", "this port speaks OpenWire over TLS"},
		{"stomp", "stomp+ssl", "", "this port speaks STOMP over TLS"},
		{"ssl", "tcp", "", "does not speak TLS"},
		{"tcp", "ws", "", "this port speaks WebSocket, not OpenWire"},
		{"stomp", "http", "", "this port speaks HTTP, not STOMP"},
		{"http", "amqp", "", "this port speaks AMQP, not HTTP"},
		{"ws", "stomp", "", "this port speaks STOMP, not HTTP"},
	} {
		t.Run(c.client+" on "+c.port, func(t *testing.T) {
			_, err := connect(t, s.url(t, s.open(t, c.port, c.options), c.client))
			assert.ErrorContains(t, err, c.want)
		})
	}
}

func TestAClientCertificateReachesAuthenticate(t *testing.T) {
	s, clerk := newSecured(t), keystoretest.New(t, "clerk")
	key := "&keyStorePassword=" + keystoretest.Password + "&keyStore=" + url.QueryEscape(clerk.PKCS12)
	for _, scheme := range []string{"ssl", "stomp+ssl", "wss", "https"} {
		config := inMemory(scheme + "://127.0.0.1:0?wantClientAuth=true")
		config.TLS, config.Authenticate = s.TLS, clerkOnly
		config.TLS.TrustStore = clerk.CertPEM
		address := s.url(t, start(t, config), scheme)
		_, err := connect(t, address)
		require.Error(t, err, scheme)
		_, err = connect(t, address+key)
		require.NoError(t, err, scheme)
	}
}

func TestAnHTTPPortServesTheMessageAPI(t *testing.T) {
	b := start(t, inMemory("http://127.0.0.1:0?wireFormat.maxFrameSize=100"))
	for size, want := range map[int]int{100: http.StatusOK, 101: http.StatusRequestEntityTooLarge} {
		response, err := http.Post(b.URL("http")+"/api/message/q?type=queue", "text/plain", strings.NewReader(strings.Repeat("x", size)))
		require.NoError(t, err)
		response.Body.Close()
		assert.Equal(t, want, response.StatusCode)
	}
	assert.EqualValues(t, 1, depth(t, b, "q"))
}
