package broker_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// After refusing a body, net/http sleeps half a second before it closes the socket.
func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait"))
}

var quiet = slog.New(slog.DiscardHandler)

func inMemory(uris ...string) broker.Config {
	config := broker.Config{Store: memory.New(), Logger: quiet}
	for _, uri := range uris {
		config.Connectors = append(config.Connectors, broker.Connector{URI: uri})
	}
	return config
}

func start(t *testing.T, config broker.Config) *broker.Broker {
	t.Helper()
	b, err := broker.Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, b.Close()) })
	return b
}

func admin(t *testing.T, b *broker.Broker) broker.Admin {
	t.Helper()
	a, err := b.Admin()
	require.NoError(t, err)
	return a
}

func factory(t *testing.T, url string) *jms.ConnectionFactory {
	t.Helper()
	f, err := jms.NewConnectionFactory(url, jms.Logger(quiet))
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func connect(t *testing.T, url string) (*jms.Connection, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return factory(t, url).Connect(ctx)
}

func depth(t *testing.T, b *broker.Broker, queue string) int64 {
	stats, _ := admin(t, b).Destination(address.Queue(queue))
	return stats.Messages
}

func TestTheDefaultStoreSurvivesARestart(t *testing.T) {
	config := broker.Config{DataDir: t.TempDir(), Logger: quiet}
	first := start(t, config)
	require.NoError(t, admin(t, first).Publish(t.Context(), nil, &broker.Message{Destination: address.Queue("orders"), Persistent: true}))
	_, err := broker.Start(t.Context(), config)
	require.ErrorIs(t, err, store.ErrInUse)
	require.NoError(t, first.Close())
	_, err = first.Admin()
	require.ErrorIs(t, err, broker.ErrNotServing)

	assert.EqualValues(t, 1, depth(t, start(t, config), "orders"))
}

func TestNewReportsEveryMistakeAndTouchesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	config := inMemory("tcp://0.0.0.0:61616", "stomp://127.0.0.1:1?maximumConections=5", "amqp+ssl://127.0.0.1:1",
		"xmpp://127.0.0.1:1", "auto://127.0.0.1:1?auto.protocols=stomp,smtp")
	config.Store = nil
	_, err := broker.New(config)
	require.ErrorIs(t, err, broker.ErrAnonymous)
	for _, want := range []string{"--allow-anonymous", `did you mean "maximumConnections"`, "--tls-cert", `"xmpp"`, `"smtp"`} {
		assert.ErrorContains(t, err, want)
	}
	files, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Empty(t, files)
}

// These brokers are only checked, and never run.
func TestOnlyLoopbackIsOpenToEveryone(t *testing.T) {
	for host, local := range map[string]bool{"127.0.0.2": true, "[::1]": true, "LocalHost": true, "": false, "[::]": false, "mq.example": false} {
		config := inMemory("ws://" + host + ":61614")
		_, err := broker.New(config)
		assert.Equal(t, local, err == nil, host)

		config.AllowAnonymous = true
		_, err = broker.New(config)
		assert.NoError(t, err)

		config.AllowAnonymous, config.Authenticate = false, clerkOnly
		_, err = broker.New(config)
		assert.NoError(t, err)
	}
}

func TestOptionsWithoutEffectAreNoted(t *testing.T) {
	b, err := broker.New(inMemory("nio://127.0.0.1:1?transport.closeAsync=false&wireformat.maxFrameSize=1000"))
	require.NoError(t, err)
	notes := strings.Join(b.Notes(), "\n")
	assert.Contains(t, notes, `"transport.closeAsync" has no effect`)
	assert.Contains(t, notes, `is read as "wireFormat.maxFrameSize"`)
}

func TestAPortInUseStopsTheStartAndFreesTheOthers(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	_, err = broker.Start(t.Context(), inMemory("vm://first", "tcp://"+taken.Addr().String()))
	require.ErrorContains(t, err, "open tcp://"+taken.Addr().String())
	start(t, inMemory("vm://first"))
}

// leased is an engine whose terms the test grants and revokes.
type leased struct {
	store.Engine
	grants chan chan struct{}
}

type lease struct {
	store.Store
	lost chan struct{}
}

func (e leased) Acquire(ctx context.Context) (store.Store, error) {
	select {
	case lost := <-e.grants:
		held, err := e.Engine.Acquire(ctx)
		return lease{held, lost}, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l lease) Lost() <-chan struct{} { return l.lost }
func (l lease) Err() error            { return store.ErrLockLost }

func TestPortsAreOpenOnlyWhileTheStoreIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := leased{memory.New(), make(chan chan struct{})}
		config := inMemory("vm://")
		config.Store, config.DataDir = engine, t.TempDir()
		b, err := broker.New(config)
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- b.Run(ctx) }()

		for term := range int64(2) {
			time.Sleep(time.Hour)
			_, err = transport.Dial(ctx, b.URL("vm"))
			require.ErrorContains(t, err, "no broker named")
			_, err = b.Admin()
			require.ErrorIs(t, err, broker.ErrNotServing)

			lost := make(chan struct{})
			engine.grants <- lost
			require.NoError(t, b.Ready(ctx))
			assert.Equal(t, term, depth(t, b, "orders"))
			conn, err := connect(t, b.URL("vm"))
			require.NoError(t, err)
			require.NoError(t, admin(t, b).Publish(ctx, nil, &broker.Message{Destination: address.Queue("orders"), Persistent: true}))
			close(lost)
			<-conn.Done()
		}
		stop()
		require.NoError(t, <-result)
		assert.ErrorIs(t, b.Ready(t.Context()), broker.ErrNotServing)
		assert.ErrorContains(t, b.Run(t.Context()), "run before")
	})
}

func TestStartingAndStoppingWaitOnNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		b := start(t, inMemory())
		url, err := b.Listen(broker.Connector{URI: "vm://"})
		require.NoError(t, err)
		conn, err := connect(t, url)
		require.NoError(t, err)
		require.NoError(t, b.Close())
		<-conn.Done()
		assert.Zero(t, time.Since(began))
	})
}

func TestSettleWaitsForOneWaySends(t *testing.T) {
	b := start(t, inMemory("vm://"))
	socket, err := transport.Dial(t.Context(), b.URL("vm"))
	require.NoError(t, err)
	defer socket.Close()
	// The answer shows that the broker has accepted the connection, which Settle does not wait for.
	_, err = socket.Write([]byte("CONNECT\n\n\x00"))
	require.NoError(t, err)
	_, err = socket.Read(make([]byte, 1))
	require.NoError(t, err)
	go func() {
		for err := error(nil); err == nil; {
			_, err = socket.Read(make([]byte, 1024))
		}
	}()
	_, err = socket.Write([]byte(strings.Repeat("SEND\ndestination:/queue/q\n\nx\x00", 1000)))
	require.NoError(t, err)
	require.NoError(t, b.Settle(t.Context()))
	assert.EqualValues(t, 1000, depth(t, b, "q"))
}

func TestSettleDoesNotWaitForAClientThatStopsHalfWay(t *testing.T) {
	for _, c := range []struct{ port, input string }{
		{"auto+vm://", ""},
		{"auto+vm://", "CONN"},
		{"stomp+vm://", "CONNECT\nlogin:"},
		{"mqtt+vm://", "\x00\x00M\x00\x01"},
		{"mqtt+vm://", "CONNECT\n\n\x00"},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := start(t, inMemory(c.port))
			socket, err := transport.Dial(t.Context(), b.Connectors()[0].URI)
			require.NoError(t, err)
			defer socket.Close()
			go func() { _, _ = io.Copy(io.Discard, socket) }()
			_, err = io.WriteString(socket, c.input)
			require.NoError(t, err)
			synctest.Wait()
			before := time.Now()
			require.NoError(t, b.Settle(t.Context()))
			assert.Zero(t, time.Since(before), "%q on %s", c.input, c.port)
		})
	}
}

func TestDropConnectionsSparesTheNamedConnectors(t *testing.T) {
	b := start(t, inMemory("vm://", "tcp://127.0.0.1:0"))
	spared, err := connect(t, b.URL("vm"))
	require.NoError(t, err)
	dropped, err := connect(t, b.URL("openwire"))
	require.NoError(t, err)
	b.DropConnections("vm")
	<-dropped.Done()
	assert.NoError(t, spared.Ping(t.Context()))
}

func send(t *testing.T, url string, text string) error {
	sender, err := template.New(factory(t, url))
	require.NoError(t, err)
	_, err = sender.Send(t.Context(), jms.Queue("q"), text)
	return err
}

// clerk may do anything but touch the vault.
type clerk struct{}

func (clerk) Name() string                                   { return "clerk" }
func (clerk) May(_ broker.Operation, a address.Address) bool { return a.Name != "vault" }

func clerkOnly(c broker.Credentials) (broker.Identity, error) {
	if c.User == "clerk" && c.Password == "letmein" || len(c.Certificates) > 0 && c.Certificates[0].Subject.CommonName == "clerk" {
		return clerk{}, nil
	}
	return nil, errors.New("unknown user")
}

func BenchmarkStartAndStop(b *testing.B) {
	for b.Loop() {
		running, err := broker.Start(b.Context(), inMemory("vm://"))
		require.NoError(b, err)
		require.NoError(b, running.Close())
	}
}
