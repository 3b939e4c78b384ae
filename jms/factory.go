package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/internal/ctxsync"
	"github.com/petrel/petrel/internal/uri"
)

// ConnectionFactory holds a URL and settings, makes connections, and closes
// those that are still open when it is closed. Goroutines may share it.
type ConnectionFactory struct {
	url          string
	settings     settings
	endpoints    []*endpoint
	capabilities knownCapabilities
	// life ends when the factory closes, and with it any Connect under way.
	life   context.Context
	cancel context.CancelFunc

	idleOptimization sync.Once // logs that OptimizeAcknowledge has no effect

	mu          sync.Mutex
	connections map[*Connection]struct{}
	shared      [2]sharedConnection
	// preparations are the functions of beforeSending that have yet to succeed.
	preparations map[*func(context.Context) error]struct{}
}

// Role says what a shared connection is for. Sending and receiving are kept
// apart because a full ActiveMQ stalls a sender's whole connection, and with it
// the acknowledgements that would make room.
type Role uint8

// The roles of [ConnectionFactory.Shared].
const (
	ForSending Role = iota
	ForReceiving
)

type sharedConnection struct {
	dialling ctxsync.Mutex
	conn     *Connection // guarded by the factory's mu
}

// NewConnectionFactory checks a URL and the options, without connecting. The
// URL is ActiveMQ's, as in "tcp://host:61616?jms.useAsyncSend=true" or
// "failover:(ssl://a:61617,ssl://b:61617)".
func NewConnectionFactory(url string, opts ...Option) (*ConnectionFactory, error) {
	f := &ConnectionFactory{settings: defaultSettings(), connections: map[*Connection]struct{}{}}
	var err error
	f.endpoints, err = f.settings.openEndpoints(url, opts)
	if err != nil {
		return nil, err
	}
	parsed, err := uri.Parse(url)
	if err != nil {
		return nil, err
	}
	f.url = parsed.String()
	for _, e := range f.endpoints {
		f.capabilities.narrow(e.expected())
	}
	if err := f.require(f.settings.producer.needs()); err != nil {
		return nil, err
	}
	f.life, f.cancel = context.WithCancel(context.Background())
	return f, nil
}

// URL returns the URL with its passwords hidden.
func (f *ConnectionFactory) URL() string { return f.url }

// String returns the URL with its passwords hidden.
func (f *ConnectionFactory) String() string { return f.url }

// Clock returns the time source for expiry and redelivery delays.
func (f *ConnectionFactory) Clock() clock.Clock { return f.settings.clock }

// Logger returns where the factory's connections log.
func (f *ConnectionFactory) Logger() *slog.Logger { return f.settings.logger }

// ClientID returns the id that Connect uses unless it is given another.
func (f *ConnectionFactory) ClientID() string { return f.settings.clientID }

func (f *ConnectionFactory) producerSettings(s producerSettings, d Destination, opts []ProducerOption) (producerSettings, error) {
	if err := applyAll(&s, opts, ProducerOption.configureProducer); err != nil {
		return s, err
	}
	if !d.IsZero() {
		// A consumer's options mean nothing here, but a mistyped one is still a mistake.
		if err := cmp.Or(d.check(), new(consumerSettings).readDestinationOptions(d)); err != nil {
			return s, err
		}
	}
	return s, f.require(s.needs() | d.needs())
}

func (f *ConnectionFactory) consumerSettings(s consumerSettings, d Destination, opts []ConsumerOption) (consumerSettings, error) {
	if err := d.check(); err != nil {
		return s, err
	}
	if err := applyAll(&s, opts, ConsumerOption.configureConsumer); err != nil {
		return s, err
	}
	if err := s.readDestinationOptions(d); err != nil {
		return s, err
	}
	if s.durable != "" && (!d.IsTopic() || d.IsTemporary()) {
		return s, fmt.Errorf("%w: a durable subscription needs a topic, not %s", ErrInvalidDestination, d)
	}
	if s.browser && !d.IsQueue() {
		return s, fmt.Errorf("%w: only a queue can be browsed, not %s", ErrInvalidDestination, d)
	}
	return s, f.require(s.needs(d))
}

// Connect opens a new connection. On a failover: URL it keeps trying until ctx
// ends or the URL's attempts run out. ctx bounds only this call.
func (f *ConnectionFactory) Connect(ctx context.Context, opts ...Option) (*Connection, error) {
	s := f.settings
	if err := applyAll(&s, opts, Option.configure); err != nil {
		return nil, err
	}
	if s.tls != f.settings.tls {
		return nil, fmt.Errorf("%w: give TLS to the factory, not to Connect", ErrInvalidOption)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.life, cancel)()

	err := f.life.Err()
	var c *Connection
	if err == nil {
		c, err = connect(ctx, f, s)
	}
	f.mu.Lock()
	closed := f.life.Err() != nil
	if err == nil && !closed {
		f.connections[c] = struct{}{}
	}
	f.mu.Unlock()
	if err == nil {
		go c.supervise()
	}
	if closed {
		if err == nil {
			err = c.Close()
		}
		return nil, errors.Join(errFactoryClosed, ignoreCanceled(err))
	}
	return c, err
}

var errFactoryClosed = fmt.Errorf("the connection factory is %w", ErrClosed)

func ignoreCanceled(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// Shared returns the factory's one pooled connection for a role, opening it if
// need be. It has no client id and it reconnects. Close the sessions that you
// make on it, and leave the connection to the factory.
func (f *ConnectionFactory) Shared(ctx context.Context, role Role) (*Connection, error) {
	shared := &f.shared[role]
	if c := f.liveShared(shared); c != nil {
		return c, nil
	}
	if err := shared.dialling.Lock(ctx); err != nil {
		return nil, fmt.Errorf("%w to %s: %w", ErrUnreachable, f.url, err)
	}
	defer shared.dialling.Unlock()
	if c := f.liveShared(shared); c != nil {
		return c, nil
	}
	c, err := f.Connect(ctx, ClientID(""), Reconnect(true))
	f.mu.Lock()
	defer f.mu.Unlock()
	shared.conn = c
	return c, err
}

func (f *ConnectionFactory) liveShared(shared *sharedConnection) *Connection {
	f.mu.Lock()
	defer f.mu.Unlock()
	if shared.conn == nil || shared.conn.life.Err() != nil {
		return nil
	}
	return shared.conn
}

// Ping calls [Connection.Ping] on each open connection.
func (f *ConnectionFactory) Ping(ctx context.Context) error {
	return f.eachConnection(func(c *Connection) error {
		if err := c.Ping(ctx); !errors.Is(err, ErrClosed) {
			return err
		}
		return nil
	})
}

// Shutdown calls [Connection.Shutdown] on each open connection, and refuses new ones.
func (f *ConnectionFactory) Shutdown(ctx context.Context) error {
	f.cancel()
	return f.eachConnection(func(c *Connection) error { return c.shutdown(ctx) })
}

// Close calls [Connection.Close] on each open connection, and refuses new ones.
func (f *ConnectionFactory) Close() error {
	f.cancel()
	return f.eachConnection((*Connection).Close)
}

func (f *ConnectionFactory) eachConnection(do func(*Connection) error) error {
	f.mu.Lock()
	connections := slices.Collect(maps.Keys(f.connections))
	f.mu.Unlock()
	errs := make([]error, len(connections))
	var group sync.WaitGroup
	for i, c := range connections {
		group.Go(func() { errs[i] = do(c) })
	}
	group.Wait()
	return errors.Join(errs...)
}

func (f *ConnectionFactory) forget(c *Connection) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.connections, c)
}
