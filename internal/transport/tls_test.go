package transport_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
)

func keys(path string) string {
	return "&keyStore=" + url.QueryEscape(path) + "&keyStorePassword=" + keystoretest.Password
}

func trust(path string) string {
	return "&trustStore=" + url.QueryEscape(path) + "&trustStorePassword=" + keystoretest.Password
}

// greeter opens a TLS port that tells each client the name on its certificate.
func greeter(t *testing.T, options string) (address string) {
	listener := listen(t, "ssl://127.0.0.1:0?"+options)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "hello")
			if chain := transport.PeerCertificates(conn); chain != nil {
				_, _ = io.WriteString(conn, " "+chain[0].Subject.CommonName)
			}
			conn.Close()
		}
	}()
	return "ssl://" + listener.Addr().String() + "?"
}

func greeting(t *testing.T, address string) string {
	conn, err := transport.Dial(t.Context(), address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func TestTLSVerifiesTheBrokerByDefault(t *testing.T) {
	broker, stranger := keystoretest.New(t, "broker"), keystoretest.New(t, "stranger")
	address := greeter(t, keys(broker.JKS))
	assert.Equal(t, "hello", greeting(t, address+trust(broker.CertPEM)))
	assert.Contains(t, greeting(t, address), "failed to verify certificate")

	address += "serverName=elsewhere"
	assert.Contains(t, greeting(t, address+trust(broker.CertPEM)), "verifyHostName")
	assert.Equal(t, "hello", greeting(t, address+"&verifyHostName=false"+trust(broker.TrustJKS)))
	assert.Contains(t, greeting(t, address+"&verifyHostName=false"+trust(stranger.TrustJKS)), "unknown authority")
}

func TestClientCertificates(t *testing.T) {
	broker, client := keystoretest.New(t, "broker"), keystoretest.New(t, "till")
	needs := greeter(t, "needClientAuth=true"+keys(broker.PKCS12)+trust(client.TrustPKCS12)) + trust(broker.CertPEM)
	assert.Equal(t, "hello till", greeting(t, needs+keys(client.PKCS12)))
	assert.NotContains(t, greeting(t, needs), "hello")
	assert.NotContains(t, greeting(t, needs+keys(keystoretest.New(t, "till").PKCS12)), "hello")

	wants := greeter(t, "transport.wantClientAuth=true"+keys(broker.PKCS12)+trust(client.CertPEM)) + trust(broker.CertPEM)
	assert.Equal(t, "hello", greeting(t, wants))
	assert.Equal(t, "hello till", greeting(t, wants+keys(client.JKS)))
}

func TestARenewedKeyIsServedWithoutRestart(t *testing.T) {
	old, renewed := keystoretest.New(t, "old"), keystoretest.New(t, "renewed")
	address := greeter(t, keys(old.PKCS12)) + trust(renewed.CertPEM)
	assert.Contains(t, greeting(t, address), "unknown authority")
	require.NoError(t, os.Rename(renewed.PKCS12, old.PKCS12))
	assert.Equal(t, "hello", greeting(t, address))
}

func TestTLSVersions(t *testing.T) {
	id := keystoretest.New(t, "broker")
	address := greeter(t, "transport.enabledProtocols=TLSv1,TLSv1.2"+keys(id.JKS))
	assert.Equal(t, "hello", greeting(t, address+trust(id.CertPEM)))
	assert.Contains(t, greeting(t, address+"socket.enabledProtocols=TLSv1.3"+trust(id.CertPEM)), "protocol version")
	u, err := uri.Parse(address)
	require.NoError(t, err)
	_, err = tls.Dial("tcp", u.Address(), &tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11})
	assert.ErrorContains(t, err, "protocol version")
}

func TestUnsafeTLSSettingsAreRefused(t *testing.T) {
	key := keys(keystoretest.New(t, "broker").JKS)
	for options, want := range map[string]string{
		"":                               "--tls-cert and --tls-key",
		"needClientAuth=true" + key:      "need a trustStore",
		"requireClientAuth=true" + key:   `did you mean "needClientAuth"`,
		"enabledProtocols=TLSv1" + key:   "must include TLSv1.2",
		"enabledCipherSuites=NULL" + key: "no secure cipher suite",
	} {
		_, err := transport.Listen("stomp+ssl://127.0.0.1:0?" + options)
		assert.ErrorContains(t, err, want)
	}
	plain, err := uri.Parse("tcp://" + net.JoinHostPort("127.0.0.1", "1"))
	require.NoError(t, err)
	_, err = transport.NewDialer(plain, plain.Options(), &tls.Config{})
	assert.ErrorContains(t, err, "is not encrypted")
}

func TestAProgramsCallbacksCannotUndoAPortsOptions(t *testing.T) {
	own, other := keystoretest.New(t, "own"), keystoretest.New(t, "other")
	endpoint := func(options string, base *tls.Config) (*transport.Endpoint, error) {
		u, err := uri.Parse("ssl://127.0.0.1:0?" + options)
		require.NoError(t, err)
		return transport.NewEndpoint(u, u.Options(), &transport.ServerTLS{Base: base})
	}
	_, err := endpoint("needClientAuth=true", &tls.Config{
		ClientCAs:          x509.NewCertPool(),
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return &tls.Config{}, nil },
	})
	require.ErrorContains(t, err, "must ask for client certificates itself")

	certificate, err := tls.LoadX509KeyPair(other.CertPEM, other.KeyPEM)
	require.NoError(t, err)
	e, err := endpoint(keys(own.CertPEM)+"&keyFile="+url.QueryEscape(own.KeyPEM), &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &certificate, nil },
	})
	require.NoError(t, err)
	listener, err := e.Listen()
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, "hello")
			conn.Close()
		}
	}()
	assert.Equal(t, "hello", greeting(t, "ssl://"+listener.Addr().String()+"?serverName=named&verifyHostName=false"+trust(own.CertPEM)))
}
