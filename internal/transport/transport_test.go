package transport_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/petrel/petrel/internal/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// connect returns the two ends of a new connection to the listener.
func connect(t *testing.T, listener net.Listener, address string) (client, server net.Conn) {
	t.Helper()
	accepted := make(chan net.Conn, 1)
	go func() {
		conn, _ := listener.Accept()
		accepted <- conn
	}()
	client, err := transport.Dial(t.Context(), address)
	require.NoError(t, err)
	server = <-accepted
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener, err := transport.Listen(address)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func vmPair(t *testing.T) (client, server net.Conn) {
	listener := listen(t, "vm://")
	return connect(t, listener, "vm://"+listener.Addr().String())
}

func TestSchemes(t *testing.T) {
	for text, want := range map[string]transport.Scheme{
		"nio":           {Protocol: transport.OpenWire, Carrier: transport.TCP},
		"stomp+nio+ssl": {Protocol: transport.STOMP, Named: true, Carrier: transport.TCP, TLS: true},
		"amqps":         {Protocol: transport.AMQP, Named: true, Carrier: transport.TCP, TLS: true},
		"mqtt+vm":       {Protocol: transport.MQTT, Named: true, Carrier: transport.VM},
		"wss":           {Protocol: transport.STOMP, Carrier: transport.WebSocket, TLS: true},
	} {
		got, err := transport.ParseScheme(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"stmop+ssl":  `did you mean "stomp"`,
		"stomp+mqtt": "does not go with",
		"udp+ssl":    "does not go with",
		"mqtt+udp":   "only OpenWire",
		"amqps+vm":   "no TLS",
	} {
		_, err := transport.ParseScheme(text)
		assert.ErrorContains(t, err, want)
	}
}

func TestTCPWithSocketOptions(t *testing.T) {
	listener := listen(t, "nio://127.0.0.1:0?transport.tcpNoDelay=false&transport.closeAsync=false")
	client, server := connect(t, listener, "tcp://"+listener.Addr().String()+"?socketBufferSize=8192&soWriteTimeout=50")
	_, err := client.Write(make([]byte, 16<<20))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded, "the server is not reading")
	_, err = io.ReadFull(server, make([]byte, 1))
	require.NoError(t, err)

	_, err = transport.Dial(t.Context(), "tcp://"+listener.Addr().String()+"?conectionTimeout=1")
	assert.ErrorContains(t, err, `did you mean "connectionTimeout"`)
}

func TestPipeKeepsTheContractOfNetConn(t *testing.T) {
	nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
		a, b = transport.Pipe(&net.TCPAddr{}, &net.TCPAddr{})
		return a, b, func() { a.Close(); b.Close() }, nil
	})
}

func TestVMDeadlinesFollowSynctestTime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		client, _ := vmPair(t)
		start := time.Now()
		require.NoError(t, client.SetReadDeadline(start.Add(time.Hour)))
		_, err := client.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Equal(t, time.Hour, time.Since(start))
	})
}

func TestVMNameIsHeldUntilClose(t *testing.T) {
	listener := listen(t, "vm://held")
	_, err := transport.Listen("vm://held")
	require.ErrorContains(t, err, "already in use")
	require.NoError(t, listener.Close())
	_, err = transport.Dial(t.Context(), "vm://held")
	require.ErrorContains(t, err, `no broker named "held"`)
	listen(t, "vm://held")
}

func frame(data []byte) func([]byte) ([]byte, error) {
	return func(buf []byte) ([]byte, error) { return append(buf, data...), nil }
}

func TestWriterHoldsBackSendsButNotAcks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := vmPair(t)
		w := transport.NewWriter(client, func(err error) { t.Error(err) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		sent := 0
		for w.Append(ctx, frame(make([]byte, 1024))) == nil {
			sent += 1024
			require.Less(t, sent, 2<<20, "nobody reads, so Append must block")
		}
		require.ErrorIs(t, w.Flush(ctx), context.DeadlineExceeded)
		refused := errors.New("cannot encode")
		require.ErrorIs(t, w.AppendNow(func(buf []byte) ([]byte, error) { return append(buf, "half"...), refused }), refused)
		require.NoError(t, w.AppendNow(frame([]byte("ack"))))

		go func() {
			assert.NoError(t, w.Flush(t.Context()))
			w.Close()
		}()
		received, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.Equal(t, "ack", string(received[sent:]))
		assert.ErrorIs(t, w.AppendNow(frame(nil)), net.ErrClosed)
	})
}

func TestWriterReportsAFailedWrite(t *testing.T) {
	client, server := vmPair(t)
	failed := make(chan error, 1)
	w := transport.NewWriter(client, func(err error) { failed <- err })
	defer w.Close()
	server.Close()
	require.NoError(t, w.Append(t.Context(), frame([]byte("x"))))
	assert.ErrorIs(t, <-failed, io.ErrClosedPipe)
	assert.ErrorIs(t, w.Flush(t.Context()), io.ErrClosedPipe)
}
