package jms

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/internal/ctxsync"
)

// State is a connection's condition.
type State uint8

const (
	// Connected means that the broker is there, as far as is known.
	Connected State = iota + 1
	// Reconnecting means that it was lost and is being looked for.
	Reconnecting
	// Closed is final, whether the program or a failure brought it about.
	Closed
)

func (s State) String() string {
	switch s {
	case Connected:
		return "connected"
	case Reconnecting:
		return "reconnecting"
	case Closed:
		return "closed"
	}
	return fmt.Sprintf("State(%d)", s)
}

// ConnectionStats counts what a connection has done since it was opened.
type ConnectionStats struct {
	Sent     uint64
	Received uint64
	// AckFrames counts acknowledgements; one may cover many messages.
	AckFrames uint64
	// Expired counts messages that were dropped because they expired while prefetched.
	Expired uint64
	// Duplicates counts those that [CheckForDuplicates] dropped.
	Duplicates uint64
	// Discarded counts those that ran out of redeliveries on a protocol with no
	// dead letters. Each is also reported to [OnError].
	Discarded  uint64
	Reconnects uint64
}

// Connection is a login at a broker. It is live as soon as it is returned, and
// if it reconnects it outlives any one socket. Goroutines may share it.
type Connection struct {
	factory  *ConnectionFactory
	settings settings
	id       string
	log      *slog.Logger
	notifier notifier
	// life ends when the connection starts to close, and done when it has.
	life   context.Context
	cancel context.CancelFunc
	done   chan struct{}
	// hurry cuts a back-off short for a caller that will not wait.
	hurry chan struct{}

	// link is nil while reconnecting. It changes only under mu.
	link atomic.Pointer[link]
	// serial numbers producers, consumers, temporary destinations and transactions.
	serial atomic.Int64
	// sendOrder numbers the sends that await an answer, across producers.
	sendOrder atomic.Int64

	sent, received, ackFrames, expired, duplicates, discarded, reconnects atomic.Uint64

	mu      sync.Mutex
	changed ctxsync.Cond
	state   State
	err     error
	// failures counts the attempts to reconnect that failed.
	failures int
	// closing bounds the goodbye that Close or Shutdown asked for.
	closing     context.Context
	closeErr    error
	endpoints   []*endpoint
	moveTo      []*endpoint
	producers   map[*Producer]struct{}
	consumers   map[*Consumer]struct{}
	temporaries map[Destination]struct{}
}

var errConnectionClosed = fmt.Errorf("the connection is %w", ErrClosed)

// connect makes the first link. The caller starts supervise.
func connect(ctx context.Context, f *ConnectionFactory, s settings) (*Connection, error) {
	c := &Connection{
		factory:     f,
		settings:    s,
		id:          "ID:go-" + strings.ToLower(rand.Text()[:20]),
		done:        make(chan struct{}),
		hurry:       make(chan struct{}, 1),
		endpoints:   f.endpoints,
		producers:   map[*Producer]struct{}{},
		consumers:   map[*Consumer]struct{}{},
		temporaries: map[Destination]struct{}{},
	}
	c.log = s.logger.With("connection", c.id)
	l, err := c.dialFirst(ctx)
	if err != nil {
		return nil, err
	}
	c.life, c.cancel = context.WithCancel(context.Background())
	c.enter(Connected, l, nil)
	return c, nil
}

// State returns the connection's condition now.
func (c *Connection) State() State {
	state, _ := c.status()
	return state
}

// Err says why the connection is reconnecting or closed, and is nil if it is neither.
func (c *Connection) Err() error {
	_, err := c.status()
	return err
}

func (c *Connection) status() (State, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.link.Load(); c.state == Connected && l.isLost() {
		if c.settings.reconnect.enabled {
			return Reconnecting, l.err
		}
		return Closed, l.err
	}
	return c.state, c.err
}

// Done is closed once the connection has ended for good.
func (c *Connection) Done() <-chan struct{} { return c.done }

// Stats returns the connection's counters.
func (c *Connection) Stats() ConnectionStats {
	return ConnectionStats{
		Sent: c.sent.Load(), Received: c.received.Load(), AckFrames: c.ackFrames.Load(),
		Expired: c.expired.Load(), Duplicates: c.duplicates.Load(), Discarded: c.discarded.Load(),
		Reconnects: c.reconnects.Load(),
	}
}

// NewTemporaryQueue makes a queue that only this connection can consume, and
// that goes when it closes. A reconnect keeps the name but not the messages.
func (c *Connection) NewTemporaryQueue(ctx context.Context) (Destination, error) {
	return c.newTemporary(ctx, temporaryQueue)
}

// NewTemporaryTopic is [Connection.NewTemporaryQueue] for a topic.
func (c *Connection) NewTemporaryTopic(ctx context.Context) (Destination, error) {
	return c.newTemporary(ctx, temporaryTopic)
}

func (c *Connection) newTemporary(ctx context.Context, named func(string) Destination) (Destination, error) {
	if err := c.factory.require(TemporaryDestinations); err != nil {
		return Destination{}, err
	}
	d := named(fmt.Sprintf("%s:%d", c.id, c.serial.Add(1)))
	err := c.do(ctx, func(l *link) error {
		if err := l.conn.CreateTemporary(ctx, d.toDriver()); err != nil {
			return err
		}
		return c.register(l, func() { c.temporaries[d] = struct{}{} })
	})
	if err != nil {
		return Destination{}, fmt.Errorf("create a temporary destination: %w", err)
	}
	return d, nil
}

// DeleteDestination deletes a queue or topic, temporary or not, with its
// messages. A broker refuses while it has consumers.
func (c *Connection) DeleteDestination(ctx context.Context, d Destination) error {
	if err := cmp.Or(d.check(), c.factory.require(d.needs()|when(!d.IsTemporary(), DestinationRemoval))); err != nil {
		return err
	}
	err := c.do(ctx, func(l *link) error {
		if err := l.conn.DeleteDestination(ctx, d.toDriver()); err != nil {
			return err
		}
		return c.register(l, func() { delete(c.temporaries, d) })
	})
	if err != nil {
		return fmt.Errorf("delete %s: %w", d, err)
	}
	return nil
}

// Unsubscribe deletes a durable subscription of this client id, with its
// backlog. Close its consumer first.
func (c *Connection) Unsubscribe(ctx context.Context, name string) error {
	if err := cmp.Or(c.factory.require(DurableSubscriptions), c.requireClientID()); err != nil {
		return err
	}
	if err := c.do(ctx, func(l *link) error { return l.conn.Unsubscribe(ctx, name) }); err != nil {
		return fmt.Errorf("unsubscribe %q: %w", name, err)
	}
	return nil
}

func (c *Connection) requireClientID() error {
	if c.settings.clientID == "" {
		return fmt.Errorf("%w: a durable subscription needs a connection with a ClientID", ErrInvalidOption)
	}
	return nil
}

// Ping sends any batched acknowledgements and makes one round trip, after which
// the broker has taken in all that was sent before. It does not wait for a
// connection that is down.
func (c *Connection) Ping(ctx context.Context) error {
	l := c.link.Load()
	if l == nil || l.isLost() {
		return cmp.Or(c.Err(), ErrConnectionLost)
	}
	_, consumers := c.children()
	for _, consumer := range consumers {
		consumer.flush()
	}
	err := l.conn.Ping(ctx)
	if err != nil && c.life.Err() != nil {
		return c.Err()
	}
	return err
}

// Shutdown waits until every asynchronous send is confirmed and its callback
// has run, and then closes the connection. It closes it even if ctx ends first.
func (c *Connection) Shutdown(ctx context.Context) error { return c.shutdown(ctx) }

// Close sends pending acknowledgements, gives back unacknowledged messages,
// rolls back open transactions and wakes every call that waits. Sends that the
// broker has still not confirmed fail with [ErrOutcomeUnknown]. It waits for
// the broker at most the [CloseTimeout], and never for a listener or callback.
func (c *Connection) Close() error { return c.close(context.Background()) }

func (c *Connection) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.settings.closeTimeout)
	defer cancel()
	c.mu.Lock()
	first := c.closing == nil
	if first {
		c.closing = ctx
	}
	c.mu.Unlock()
	c.cancel()
	<-c.done
	if first {
		return c.closeErr
	}
	return nil
}

// closeContext bounds the goodbye of one of the connection's parts.
func (c *Connection) closeContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), c.settings.closeTimeout)
}

// enter changes the state, and tells whoever waits or watches.
func (c *Connection) enter(state State, l *link, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state, c.err = state, err
	c.link.Store(l)
	c.changed.Broadcast()
	if watch := c.settings.onStateChange; watch != nil {
		c.notifier.post(func() { watch(state, err) })
	}
}

// report hands on a failure that no call can return.
func (c *Connection) report(err error) {
	handle := c.settings.onError
	if handle == nil || !c.notifier.post(func() { handle(err) }) {
		c.log.Error("messaging failure", "error", err)
	}
}

// await returns a link that was alive just now. Without failover it waits for
// only one attempt to reconnect.
func (c *Connection) await(ctx context.Context) (*link, error) {
	if l := c.link.Load(); l != nil && !l.isLost() {
		return l, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	failover := c.settings.reconnect.failover
	for failures := c.failures; ; {
		if l := c.link.Load(); l != nil && !l.isLost() {
			return l, nil
		}
		if c.state == Closed || !failover && c.failures > failures {
			return nil, c.err
		}
		if !failover {
			select {
			case c.hurry <- struct{}{}:
			default:
			}
		}
		if err := c.changed.Wait(ctx, &c.mu); err != nil {
			return nil, fmt.Errorf("%w while reconnecting: %w", err, cmp.Or(c.err, ErrConnectionLost))
		}
	}
}

// maxPlainTries bounds how often a call is repeated, without failover, on a
// broker that accepts each new connection and then drops it.
const maxPlainTries = 3

// do runs a request that is safe to repeat, again if its link fails.
func (c *Connection) do(ctx context.Context, request func(*link) error) error {
	for tries := 1; ; tries++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		l, err := c.await(ctx)
		if err != nil {
			return err
		}
		err = request(l)
		if !errors.Is(err, ErrConnectionLost) {
			return err
		}
		l.Closed(err)
		if !c.settings.reconnect.failover && tries == maxPlainTries {
			return err
		}
	}
}

// register records something that was made on l, unless it is too late for the
// next reconnect to restore it.
func (c *Connection) register(l *link, record func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link.Load() != l {
		return ErrConnectionLost
	}
	record()
	return nil
}

// children returns the open producers, and the consumers oldest first.
func (c *Connection) children() ([]*Producer, []*Consumer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.producers)),
		slices.SortedFunc(maps.Keys(c.consumers), func(a, b *Consumer) int { return cmp.Compare(a.number, b.number) })
}
