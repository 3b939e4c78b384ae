package web_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/transport/web"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start serves each connection with handle, and returns the host and port.
func start(t *testing.T, address string, handle func(net.Conn)) string {
	listener, err := transport.Listen(address)
	require.NoError(t, err)
	log := slog.New(slog.DiscardHandler)
	if strings.HasPrefix(address, "ws") {
		listener = web.WebSocket(listener, transport.Auto, web.Origins{"https://friend.example"}, log)
	} else {
		listener = web.Tunnel(listener, http.NotFoundHandler(), nil, log)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			t.Cleanup(func() { conn.Close() })
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func dial(t *testing.T, address string) net.Conn {
	conn, err := transport.Dial(t.Context(), address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func assertEchoes(t *testing.T, conn net.Conn) {
	sent, received := make([]byte, 2<<20), make([]byte, 2<<20)
	rand.Read(sent)
	go func() { _, _ = conn.Write(sent) }()
	_, err := io.ReadFull(conn, received)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, received))
}

func TestSecureFormsCarryBytesAndTheClientsCertificate(t *testing.T) {
	id := keystoretest.New(t, "till")
	options := "?" + url.Values{"keyStore": {id.CertPEM}, "keyFile": {id.KeyPEM}, "trustStore": {id.CertPEM}}.Encode()
	for server, client := range map[string]string{"wss": "mqtt+wss", "https": "https"} {
		names := make(chan string, 1)
		address := start(t, server+"://127.0.0.1:0"+options+"&needClientAuth=true", func(conn net.Conn) {
			names <- transport.PeerCertificates(conn)[0].Subject.CommonName
			echo(conn)
		})
		assertEchoes(t, dial(t, client+"://"+address+options))
		assert.Equal(t, "till", <-names)
	}
}

// The proxy buffers whole bodies, as nginx does, and sends each request twice.
func TestTunnelPassesABufferingProxy(t *testing.T) {
	target := &url.URL{Scheme: "http", Host: start(t, "http://127.0.0.1:0", echo)}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, 0)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for _, answer := range []http.ResponseWriter{httptest.NewRecorder(), w} {
			r.Body = io.NopCloser(bytes.NewReader(body))
			forward.ServeHTTP(answer, r)
		}
	}))
	t.Cleanup(proxy.Close)
	assertEchoes(t, dial(t, proxy.URL+"/behind/a/path"))
}

func TestTunnelDeliversLastWordsInBothDirections(t *testing.T) {
	address := start(t, "http://127.0.0.1:0", func(conn net.Conn) { _, _ = io.WriteString(conn, "goodbye") })
	heard, err := io.ReadAll(dial(t, "http://"+address))
	require.NoError(t, err)
	assert.Equal(t, "goodbye", string(heard))

	received := make(chan []byte)
	conn := dial(t, "http://"+start(t, "http://127.0.0.1:0", func(conn net.Conn) {
		all, _ := io.ReadAll(conn)
		received <- all
	}))
	_, _ = io.WriteString(conn, "goodbye")
	conn.Close()
	assert.Equal(t, "goodbye", string(<-received))
}

func TestWrongKindsOfHTTPClientAreTold(t *testing.T) {
	request, err := http.NewRequest(http.MethodGet, "http://"+start(t, "http://127.0.0.1:0", echo), nil)
	require.NoError(t, err)
	request.Header.Set("clientID", "ID:java-1")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	assert.Equal(t, http.StatusNotImplemented, response.StatusCode)
	assert.Contains(t, string(body), "XStream XML) is not served")

	_, err = transport.Dial(t.Context(), "http://"+start(t, "ws://127.0.0.1:0", echo))
	assert.ErrorContains(t, err, "speaks WebSocket")
}

func TestSTOMPOverWebSocketSendsAFrameAMessage(t *testing.T) {
	address := start(t, "ws://127.0.0.1:0", func(conn net.Conn) {
		w := transport.NewWriter(conn, func(error) {})
		defer w.Close()
		for _, frame := range []string{"one", "two", "\xff"} {
			assert.NoError(t, w.AppendNow(func(buf []byte) ([]byte, error) { return append(buf, frame...), nil }))
		}
		echo(conn)
	})
	ws, _, err := websocket.Dial(t.Context(), "ws://"+address, //nolint:bodyclose // the library owns the body
		&websocket.DialOptions{Subprotocols: []string{"v10.stomp", "v12.stomp"}})
	require.NoError(t, err)
	defer func() { _ = ws.CloseNow() }()
	assert.Equal(t, "v12.stomp", ws.Subprotocol())
	for _, want := range []string{"MessageText one", "MessageText two", "MessageBinary \xff"} {
		kind, data, err := ws.Read(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, kind.String()+" "+string(data))
	}
}

func TestMQTTOverWebSocketRefusesText(t *testing.T) {
	failed := make(chan error, 1)
	address := start(t, "ws://127.0.0.1:0", func(conn net.Conn) {
		_, err := conn.Read(make([]byte, 8))
		failed <- err
	})
	ws, _, err := websocket.Dial(t.Context(), "ws://"+address, //nolint:bodyclose // the library owns the body
		&websocket.DialOptions{Subprotocols: []string{"mqtt"}})
	require.NoError(t, err)
	defer func() { _ = ws.CloseNow() }()
	require.NoError(t, ws.Write(t.Context(), websocket.MessageText, []byte("\x10")))
	assert.ErrorContains(t, <-failed, "needs binary")
}

func TestWebSocketRefusesOtherSites(t *testing.T) {
	address := start(t, "ws://127.0.0.1:0", echo)
	for origin, want := range map[string]int{"https://friend.example": 101, "http://localhost:3000": 101, "https://other.example": 403} {
		ws, response, err := websocket.Dial(t.Context(), "ws://"+address, //nolint:bodyclose // the library owns the body
			&websocket.DialOptions{HTTPHeader: http.Header{"Origin": {origin}}})
		if err == nil {
			_ = ws.CloseNow()
		}
		assert.Equal(t, want, response.StatusCode, origin)
	}
}

func TestOrigins(t *testing.T) {
	const loopback, remote = "127.0.0.1", "192.0.2.1"
	browser := []string{"User-Agent", "Mozilla/5.0", "Accept-Language", "en"}
	for _, c := range []struct {
		name, local, host string
		headers           []string
		allowed           bool
	}{
		{"curl", remote, "mq.example", nil, true},
		{"PowerShell", remote, "mq.example", browser[:2], true},
		{"another port of the same host", remote, "mq.example:61614", []string{"Origin", "https://MQ.example"}, true},
		{"a listed pattern", remote, "mq.example", []string{"Origin", "https://a.shop.example:8443"}, true},
		{"a look-alike", remote, "mq.example", []string{"Origin", "https://a.shop.example.other.example"}, false},
		{"a sandboxed page", remote, "mq.example", []string{"Origin", "null"}, false},
		{"an image with no referrer", remote, "mq.example", browser, false},
		{"the address bar", loopback, "localhost", []string{"Sec-Fetch-Site", "none"}, true},
		{"the broker's own page", loopback, "localhost:8161", []string{"Sec-Fetch-Site", "same-origin"}, true},
		{"an image on another site", loopback, "localhost", []string{"Sec-Fetch-Site", "cross-site"}, false},
		{"a rebound name", loopback, "other.example", []string{"Origin", "http://other.example"}, false},
		{"a rebound name's GET", loopback, "other.example", append(browser, "Referer", "http://other.example/x"), false},
	} {
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(c.local)})
		request := httptest.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.host, nil)
		for i := 0; i < len(c.headers); i += 2 {
			request.Header.Set(c.headers[i], c.headers[i+1])
		}
		assert.Equal(t, c.allowed, web.Origins{"*.shop.example"}.Check(request) == nil, c.name)
	}
}

func TestOnlyTheLatestClosedTunnelsAreKeptForTheirLastWords(t *testing.T) {
	closed := make(chan struct{})
	address := start(t, "http://127.0.0.1:0", func(conn net.Conn) {
		_, _ = io.WriteString(conn, "last words")
		conn.Close()
		closed <- struct{}{}
	})
	defer http.DefaultClient.CloseIdleConnections()
	call := func(action, session string) (status int, opened string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address, nil)
		require.NoError(t, err)
		request.Header = http.Header{transport.TunnelAction: {action}, transport.TunnelSession: {session}, transport.TunnelOffset: {"0"}}
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode, response.Header.Get(transport.TunnelSession)
	}
	sessions := make([]string, 257)
	for i := range sessions {
		_, sessions[i] = call(transport.TunnelOpen, "")
		<-closed
	}
	oldest, _ := call(transport.TunnelReceive, sessions[0])
	next, _ := call(transport.TunnelReceive, sessions[1])
	assert.Equal(t, []int{http.StatusGone, http.StatusOK}, []int{oldest, next})
}
