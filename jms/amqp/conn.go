package amqp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// conn gives each link a session of its own. Ending the session is the only way
// that go-amqp has to leave a link without closing it, and RabbitMQ answers one
// link's mistake by ending the session that it is in.
type conn struct {
	endpoint    *endpoint
	sock        *socket
	client      *goamqp.Conn
	dialect     *dialect
	events      driver.Events
	settlements worker[settlement]
	// confirmations takes the consumers that have new answers.
	confirmations worker[*consumer]
	goroutines    sync.WaitGroup
	extended      bool

	mu        sync.Mutex
	sessions  map[*goamqp.Session]struct{}
	consumers map[*consumer]struct{}
	producers map[*producer]struct{}
	aborted   bool
	// temporaries are the dynamic nodes, and aliases leads back to their names.
	temporaries map[driver.Destination]temporary
	aliases     map[string]driver.Destination
	// durables are the subscriptions that this connection has attached to.
	durables map[string]driver.ConsumerSpec
}

// temporary is a dynamic node, which lasts as long as the link that made it.
type temporary struct {
	session *goamqp.Session
	link    *goamqp.Sender
}

func newConn(e *endpoint, sock *socket, client *goamqp.Conn, events driver.Events) *conn {
	c := &conn{
		endpoint: e, sock: sock, client: client, events: events,
		dialect:     recognize(e.broker, client.Properties()),
		sessions:    map[*goamqp.Session]struct{}{},
		consumers:   map[*consumer]struct{}{},
		producers:   map[*producer]struct{}{},
		temporaries: map[driver.Destination]temporary{},
		aliases:     map[string]driver.Destination{},
		durables:    map[string]driver.ConsumerSpec{},
	}
	c.extended = client.Properties()[wire.Extensions] == int32(extension.Version)
	c.settlements.handle, c.confirmations.handle = settlement.send, (*consumer).confirmDue
	return c
}

func (c *conn) Broker() driver.Broker { return c.dialect.broker() }

// spawn runs f on a goroutine that Close waits for. Once it waits, f can only
// find the connection ended, and returns at once.
func (c *conn) spawn(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.aborted {
		go f()
	} else {
		c.goroutines.Go(f)
	}
}

func (c *conn) start() {
	c.spawn(func() { c.sock.output.run(c.client.Done()) })
	c.spawn(func() {
		<-c.client.Done()
		c.events.Closed(c.lost())
	})
}

// lost returns nil while the connection lives.
func (c *conn) lost() error {
	select {
	case <-c.client.Done():
	default:
		return nil
	}
	if violation := c.sock.violated(); violation != nil {
		return drivers.Lost(violation)
	}
	if err := c.client.Err(); err != nil {
		return translate(err)
	}
	return fmt.Errorf("%w: the connection was closed", driver.ErrConnectionLost)
}

// begin starts a session, after the settlements that were asked for earlier.
func (c *conn) begin(ctx context.Context) (*goamqp.Session, error) {
	if err := c.settlements.wait(ctx); err != nil {
		return nil, err
	}
	session, err := await(ctx, c, func() (*goamqp.Session, error) {
		return c.client.NewSession(context.Background(), nil)
	}, func(late *goamqp.Session) { _ = late.Close(context.Background()) })
	if err != nil {
		return nil, translate(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sessions[session] = struct{}{}
	return session, nil
}

// await obeys ctx on behalf of a call that cannot be given it: go-amqp ends the
// whole connection when the answer to an abandoned request arrives. A result
// that comes too late goes to discard.
func await[T any](ctx context.Context, c *conn, call func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	c.spawn(func() {
		value, err := call()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil {
				discard(value)
			}
		}
	})
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

func (c *conn) end(ctx context.Context, session *goamqp.Session) error {
	c.mu.Lock()
	delete(c.sessions, session)
	c.mu.Unlock()
	if c.dialect.dropsEnd {
		c.spawn(func() { _ = session.Close(context.Background()) }) // nothing depends on it
		return nil
	}
	return translate(session.Close(ctx))
}

// attach makes a link in a new session.
func attach[Link any](ctx context.Context, c *conn, newLink func(*goamqp.Session) (Link, error)) (*goamqp.Session, Link, error) {
	var link Link
	session, err := c.begin(ctx)
	if err != nil {
		return nil, link, err
	}
	link, err = await(ctx, c, func() (Link, error) { return newLink(session) }, func(Link) {})
	if err != nil {
		_ = c.end(ctx, session) // err is the one that explains
		return nil, link, translate(err)
	}
	return session, link, nil
}

func (c *conn) Ping(ctx context.Context) error {
	for _, r := range members(c, c.consumers) {
		if err := r.flushCredit(ctx); err != nil {
			return err
		}
	}
	session, err := c.begin(ctx)
	if err != nil {
		return err
	}
	if err := c.end(ctx, session); err != nil {
		return err
	}
	// The answer may have overtaken messages inside go-amqp.
	for _, r := range members(c, c.consumers) {
		if err := c.reach(ctx, &r.delivered, r.tap.arrived.Load()); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) CreateTemporary(ctx context.Context, d driver.Destination) error {
	if err := c.dialect.require(driver.TemporaryDestinations); err != nil {
		return err
	}
	if c.dialect.managed {
		return c.declareTemporary(ctx, d)
	}
	session, link, err := attach(ctx, c, func(s *goamqp.Session) (*goamqp.Sender, error) {
		return s.NewSender(context.Background(), "", &goamqp.SenderOptions{
			DynamicAddress:     true,
			TargetCapabilities: capabilityOf(d),
			TargetExpiryPolicy: goamqp.ExpiryPolicyLinkDetach,
			Properties:         map[string]any{wire.LinkNodeName: d.Name},
		})
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.temporaries[d], c.aliases[link.Address()] = temporary{session, link}, d
	return nil
}

func (c *conn) DeleteDestination(ctx context.Context, d driver.Destination) error {
	if c.dialect.managed {
		return c.deleteTemporary(ctx, d)
	}
	c.mu.Lock()
	node, ok := c.temporaries[d]
	if ok {
		delete(c.temporaries, d)
		delete(c.aliases, node.link.Address())
	}
	c.mu.Unlock()
	if !ok {
		return fmt.Errorf("%w: %s is not a temporary destination of this connection", driver.ErrInvalidDestination, d.Name)
	}
	return c.closeLink(ctx, node.session, node.link.Close)
}

// closeLink sends a closing detach, which deletes what the link leads to.
func (c *conn) closeLink(ctx context.Context, session *goamqp.Session, closeLink func(context.Context) error) error {
	err := translate(closeLink(ctx))
	if endErr := c.end(ctx, session); err == nil {
		err = endErr
	}
	return err
}

func (c *conn) Unsubscribe(ctx context.Context, name string) error {
	if err := c.dialect.require(driver.DurableSubscriptions); err != nil {
		return err
	}
	// Petrel finds a subscription by name. Others do that only for a link with no
	// source, which go-amqp cannot make, so they have to be told the topic again.
	address, options := "", &goamqp.ReceiverOptions{Name: name, Credit: -1}
	if c.dialect != petrel {
		c.mu.Lock()
		spec, known := c.durables[name]
		c.mu.Unlock()
		if !known {
			return fmt.Errorf("%w: %s deletes durable subscription %q over AMQP only for a connection that has consumed from it",
				driver.ErrUnsupported, c.dialect.product, name)
		}
		address, options = c.address(spec.Destination), c.receiverOptions(spec)
	}
	session, link, err := attach(ctx, c, func(s *goamqp.Session) (*goamqp.Receiver, error) {
		return s.NewReceiver(context.Background(), address, options)
	})
	if err != nil {
		return err
	}
	return c.closeLink(ctx, session, link.Close)
}

func (c *conn) address(d driver.Destination) string {
	if d.Kind == driver.TempQueue || d.Kind == driver.TempTopic {
		c.mu.Lock()
		defer c.mu.Unlock()
		if node, ok := c.temporaries[d]; ok {
			return node.link.Address()
		}
	}
	return c.dialect.address(d)
}

func (c *conn) destination(address string, kind driver.DestinationKind) driver.Destination {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d, ok := c.aliases[address]; ok {
		return d
	}
	return c.dialect.destination(address, kind)
}

var errNoTransactions = fmt.Errorf("%w: transactions over AMQP", driver.ErrUnsupported)

func (c *conn) Begin(driver.TxID) error                     { return errNoTransactions }
func (c *conn) Commit(context.Context, driver.TxID) error   { return errNoTransactions }
func (c *conn) Rollback(context.Context, driver.TxID) error { return errNoTransactions }

func (c *conn) Close(ctx context.Context) error {
	defer c.abort()
	if c.lost() != nil {
		return nil
	}
	defer context.AfterFunc(ctx, c.sock.abort)()
	if err := c.leave(ctx); err != nil {
		return cmp.Or(ctx.Err(), err) // the end of ctx closes the socket
	}
	return nil
}

func (c *conn) leave(ctx context.Context) error {
	if err := c.settlements.wait(ctx); err != nil {
		return err
	}
	for _, p := range members(c, c.producers) {
		if err := p.Close(ctx); err != nil {
			return err
		}
	}
	for _, r := range members(c, c.consumers) {
		if err := r.confirmSettlements(ctx); err != nil {
			return err
		}
	}
	// The answer to each end shows that the broker has read all before it.
	var ending sync.WaitGroup
	for _, session := range members(c, c.sessions) {
		ending.Go(func() { _ = c.end(ctx, session) }) // one that failed has been reported by its link
	}
	ending.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.lost(); err != nil {
		return err
	}
	if c.sock.sayGoodbye() == nil { // either way nothing is left to lose
		<-c.client.Done()
	}
	return nil
}

func (c *conn) abort() {
	c.sock.abort()
	_ = c.client.Close() // it reports only that the socket is closed
	c.mu.Lock()
	c.aborted = true
	c.mu.Unlock()
	c.goroutines.Wait()
}

// members lists one of the connection's sets.
func members[T comparable](c *conn, set map[T]struct{}) []T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(set))
}
