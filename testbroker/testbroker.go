// Package testbroker runs the real broker inside a test.
//
// [Start] needs no container, port or disk, and is so quick that
// every test can have a broker of its own. The test seeds and inspects its
// destinations, moves its clock and injects faults, and never sleeps. It works
// under t.Parallel and inside testing/synctest.
//
//	func TestShouting(t *testing.T) {
//		b := testbroker.Start(t)
//		requests, replies := b.Queue("requests"), b.Queue("replies")
//		b.Listen(requests, container.Reply(func(_ context.Context, s string) (string, error) {
//			return strings.ToUpper(s), nil
//		}), container.SendTo(replies))
//
//		b.Send(requests, "hello")
//
//		assert.Equal(t, "HELLO", testbroker.Receive[string](b, replies))
//	}
//
// Give [Broker.Factory] to the code under test, and start that with [Broker.Run].
// [Broker.WaitUntilHandled] waits for its handlers, and [Broker.Advance] moves the
// clock through delays and retries. [Explore] runs a test again with a fault at
// each point where one can fall.
package testbroker

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/uri"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Broker is one test's broker. Its methods fail the test instead of returning
// errors, so as with t.Fatal, call them from the test's own goroutine. Its
// factories and its clock may be used from any.
type Broker struct {
	settings
	t      testing.TB
	log    *slog.Logger
	clock  *clock.Movable
	server *server // nil for an external broker
	faults faults
	suffix string // of the names that Queue and Topic give

	factory *jms.ConnectionFactory
	tmpl    *template.Template // the test broker's own client, on a factory of its own
	topics  recorder

	mu        sync.Mutex
	factories []*jms.ConnectionFactory
	listeners []*container.Container
	relays    []*[]relay               // those of each Run
	made      map[jms.Destination]bool // on an external broker
}

// Start starts a broker that keeps its messages in memory, and stops it when
// the test ends. If the test has failed, it first logs what each destination holds.
func Start(t testing.TB, options ...Option) *Broker {
	t.Helper()
	b := &Broker{t: t, clock: clock.NewMovable(), made: map[jms.Destination]bool{}, settings: settings{
		external: os.Getenv(ExternalVariable), protocol: OpenWire,
		timeout: 30 * time.Second, logLevel: slog.LevelWarn, codec: codec.Default(),
	}}
	for _, option := range options {
		option(&b.settings)
	}
	b.must("start", b.err)
	b.log = newLogger(t, b.logLevel)
	switch {
	case b.external == "":
		b.server = newServer(b)
	case b.configure != nil || b.protocol != OpenWire:
		b.control("Configure or Over")
	default:
		b.suffix = "-" + rand.Text()[:10]
	}
	t.Cleanup(b.close)
	if b.server != nil {
		b.must("start", b.server.start(nil))
	}
	b.factory = b.Factory()
	b.makeOwnClient()
	return b
}

// makeOwnClient replaces the test broker's own client with one that has yet to connect.
func (b *Broker) makeOwnClient() {
	b.t.Helper()
	if b.tmpl != nil {
		_ = b.tmpl.Factory().Close() // its broker is gone
	}
	own := []jms.Option{jms.ClientID("")}
	if b.server != nil {
		own = append(own, jms.Credentials(ownUser{}.Name(), ownPassword))
	}
	var err error
	b.tmpl, err = template.New(b.newFactory(b.ownURL(), own...), template.Codec(b.codec),
		template.Defaults(template.With(jms.AlwaysSyncSend(true))))
	b.must("start", err)
}

func (b *Broker) close() {
	if b.t.Failed() {
		b.t.Log(b.report())
	}
	b.liftFaults()
	for _, factory := range b.allFactories() {
		if b.tmpl == nil || factory != b.tmpl.Factory() {
			_ = factory.Close() // a test may well end with its connections broken
		}
	}
	if b.tmpl != nil {
		b.removeMade()
		_ = b.tmpl.Factory().Close()
	}
	if b.server != nil {
		if err := b.server.stop(); err != nil {
			b.t.Errorf("testbroker: stop: %v", err)
		}
	}
}

// Factory returns a connection factory for the code under test. It shares the
// broker's clock, and is closed when the test ends. Without options it is always
// the same factory; with options it is a new one.
func (b *Broker) Factory(options ...jms.Option) *jms.ConnectionFactory {
	b.t.Helper()
	if len(options) == 0 && b.factory != nil {
		return b.factory
	}
	url := b.InProcessURL()
	if b.failover && !strings.HasPrefix(url, "failover:") {
		url = "failover:(" + url + ")"
	}
	return b.newFactory(url, options...)
}

func (b *Broker) newFactory(url string, options ...jms.Option) *jms.ConnectionFactory {
	b.t.Helper()
	factory, err := jms.NewConnectionFactory(url, slices.Concat([]jms.Option{jms.Clock(b.clock), jms.Logger(b.log)}, b.client, options)...)
	b.must("make a factory", err)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.factories = append(b.factories, factory)
	return factory
}

func (b *Broker) allFactories() []*jms.ConnectionFactory {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.factories)
}

// URL returns a tcp:// address on loopback, for another process. The port opens
// at the first call, and stays the same across restarts. Sockets do not work
// inside testing/synctest.
func (b *Broker) URL() string {
	b.t.Helper()
	return cmp.Or(b.external, b.listen("tcp"))
}

// URLFor is [Broker.URL] for another protocol.
func (b *Broker) URLFor(p Protocol) string {
	b.t.Helper()
	if p == OpenWire {
		return b.URL()
	}
	b.control("URLFor")
	return b.listen(string(p))
}

func (b *Broker) listen(scheme string) string {
	b.t.Helper()
	if b.server == nil {
		return ""
	}
	url, err := b.server.listen(scheme)
	b.must("open a port", err)
	return url
}

// InProcessURL returns the vm:// address that the factories use, for code that
// makes its own factory. [Broker.Settle] cannot see such a factory's connections.
func (b *Broker) InProcessURL() string {
	switch {
	case b.server == nil:
		return b.external
	case b.protocol == OpenWire:
		return b.server.public
	}
	return string(b.protocol) + "+" + b.server.public
}

func (b *Broker) ownURL() string {
	if b.server == nil {
		return b.external
	}
	return b.server.private
}

// Queue returns the queue of that name. On an external broker the name gains a
// suffix, so that tests keep apart, and the queue is deleted afterwards.
func (b *Broker) Queue(name string) jms.Destination { return b.own(jms.Queue(name + b.suffix)) }

// Topic is [Broker.Queue] for a topic.
func (b *Broker) Topic(name string) jms.Destination { return b.own(jms.Topic(name + b.suffix)) }

func (b *Broker) own(d jms.Destination) jms.Destination {
	if b.server == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.made[d] = true
	}
	return d
}

func (b *Broker) removeMade() {
	if len(b.made) == 0 {
		return
	}
	b.topics.disconnect()
	ctx, cancel := b.deadline()
	defer cancel()
	connection, err := b.tmpl.Factory().Shared(ctx, jms.ForSending)
	for d := range b.made {
		if err == nil {
			err = connection.DeleteDestination(ctx, d)
		}
	}
	if err != nil {
		b.t.Logf("testbroker: the test's destinations stay on the external broker: %v", err)
	}
}

// control skips the test unless the broker is its own.
func (b *Broker) control(what string) {
	b.t.Helper()
	if b.external != "" {
		b.t.Skipf("testbroker: %s needs control of the broker, and %s is external", what, uri.Redact(b.external))
	}
}

func (b *Broker) must(what string, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("testbroker: %s: %v", what, err)
	}
}

// deadline does not come from the test's context, which has ended by the time of its cleanups.
func (b *Broker) deadline() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), b.timeout)
}
