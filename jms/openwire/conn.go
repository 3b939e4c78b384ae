package openwire

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// session is the one that all producers and consumers are in. On the wire a
// session does nothing but group them: transactions belong to the connection.
const session = 1

type conn struct {
	id       wire.ConnectionID
	clientID string
	extended bool
	// dialect and alias are set once the login is answered, before there is any consumer.
	dialect *dialect
	alias   alias
	events  driver.Events
	socket  net.Conn
	writer  *transport.Writer
	// life ends, with the reason as its cause, when the socket does.
	life    context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup

	// The writer's lock guards these.
	encoder   *wire.Encoder
	commandID int32
	ack       wire.MessageAck

	mu sync.Mutex
	// open is set from a successful login until Close: only then is an end reported.
	open         bool
	brokerID     wire.BrokerID
	waiting      map[int32]driver.Receipt
	consumers    map[int64]*consumer
	lastConsumer int64
	windows      map[int64]*window
}

func start(socket net.Conn, source *watchedReader, reader *wire.Reader, format wire.Format, id wire.ConnectionID, events driver.Events) *conn {
	c := &conn{
		id: id, extended: format.Extended, events: events, socket: socket, encoder: wire.NewEncoder(format),
		waiting: map[int32]driver.Receipt{}, consumers: map[int64]*consumer{}, windows: map[int64]*window{},
	}
	c.life, c.cancel = context.WithCancelCause(context.Background())
	c.writer = transport.NewWriter(socket, c.fail)
	c.workers.Go(func() {
		c.fail(c.read(reader))
		c.writer.Close()
	})
	if format.MaxInactivity > 0 {
		c.workers.Go(func() { c.keepAlive(source, format) })
	}
	return c
}

func (c *conn) logIn(ctx context.Context, login driver.Login) error {
	c.clientID = cmp.Or(login.ClientID, login.ConnectionID)
	err := c.request(ctx, &wire.ConnectionInfo{
		ConnectionID: c.id, ClientID: c.clientID, UserName: login.User, Password: login.Password,
		Manageable: true, ClientMaster: true,
		// Any connection may resend a message, and brokers look for duplicates only if warned.
		FaultTolerant: true, FailoverReconnect: login.Reconnect,
	})
	if refusal, ok := errors.AsType[*driver.BrokerError](err); ok && errors.Is(err, driver.ErrForbidden) {
		refusal.Kind = driver.ErrLoginRefused
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.open = true
	c.mu.Unlock()
	return cmp.Or(c.post(&wire.SessionInfo{SessionID: wire.SessionID{ConnectionID: c.id, Value: session}}, nil), c.lostErr())
}

// fail ends the connection. Only the first cause counts.
func (c *conn) fail(cause error) {
	cause = drivers.Lost(cause)
	c.cancel(cause)
	c.mu.Lock()
	report := c.open
	c.open = false
	c.mu.Unlock()
	if report {
		c.events.Closed(c.lostErr())
	}
	c.socket.Close()
}

func (c *conn) lostErr() error { return context.Cause(c.life) }

func (c *conn) stop() {
	c.fail(net.ErrClosed)
	c.workers.Wait()
}

// encode numbers a command and appends its frame. It runs under the writer's
// lock, so the receipt is in place before the frame can leave.
func (c *conn) encode(frames []byte, cmd wire.Command, receipt driver.Receipt) ([]byte, error) {
	c.commandID++
	*cmd.Head() = wire.Header{CommandID: c.commandID, ResponseRequired: receipt != nil}
	frames, err := c.encoder.Append(frames, cmd)
	if err != nil {
		return frames, encodeError(err)
	}
	if receipt != nil {
		c.mu.Lock()
		c.waiting[c.commandID] = receipt
		c.mu.Unlock()
	}
	return frames, nil
}

// post queues a small command, which a blocked producer must not hold up.
func (c *conn) post(cmd wire.Command, receipt driver.Receipt) error {
	return c.writeError(c.writer.AppendNow(func(frames []byte) ([]byte, error) { return c.encode(frames, cmd, receipt) }))
}

// send queues a command once the writer has room.
func (c *conn) send(ctx context.Context, cmd wire.Command, receipt driver.Receipt) error {
	err := c.writer.Append(ctx, func(frames []byte) ([]byte, error) { return c.encode(frames, cmd, receipt) })
	if err != nil && errors.Is(err, ctx.Err()) {
		return err
	}
	return c.writeError(err)
}

func (c *conn) writeError(err error) error {
	if err == nil || errors.Is(err, driver.ErrTooLarge) || errors.Is(err, driver.ErrInvalidMessage) {
		return err
	}
	return cmp.Or(c.lostErr(), drivers.Lost(err))
}

// answer is the receipt of a request.
type answer chan error

func newAnswer() answer { return make(answer, 1) }

func (a answer) Confirm(err error) { a <- err }

func (c *conn) request(ctx context.Context, cmd wire.Command) error {
	answered := newAnswer()
	if err := c.post(cmd, answered); err != nil {
		return err
	}
	select {
	case err := <-answered:
		return err
	case <-c.life.Done():
	case <-ctx.Done():
	}
	select {
	case err := <-answered:
		return err
	default:
		return cmp.Or(c.lostErr(), ctx.Err())
	}
}

// create makes a request, and undoes it if the caller gives up before the answer.
func (c *conn) create(ctx context.Context, cmd, undo wire.Command) error {
	err := c.request(ctx, cmd)
	if err != nil && errors.Is(err, ctx.Err()) {
		// Asking for an answer keeps a refusal from being reported as a failure.
		_ = c.post(undo, newAnswer())
	}
	return err
}

func (c *conn) Unsubscribe(ctx context.Context, name string) error {
	return c.request(ctx, &wire.RemoveSubscriptionInfo{ConnectionID: c.id, SubscriptionName: name, ClientID: c.clientID})
}

func (c *conn) destinationInfo(d driver.Destination, op wire.DestinationOp) *wire.DestinationInfo {
	return &wire.DestinationInfo{ConnectionID: c.id, Destination: c.alias.toWire(d), OperationType: op}
}

func (c *conn) CreateTemporary(ctx context.Context, d driver.Destination) error {
	return c.create(ctx, c.destinationInfo(d, wire.DestinationAdd), c.destinationInfo(d, wire.DestinationRemove))
}

func (c *conn) DeleteDestination(ctx context.Context, d driver.Destination) error {
	return c.request(ctx, c.destinationInfo(d, wire.DestinationRemove))
}

func (c *conn) transactionID(tx driver.TxID) wire.TransactionID {
	if tx == 0 {
		return wire.TransactionID{}
	}
	return wire.LocalTransaction(c.id, int64(tx))
}

func (c *conn) transactionInfo(tx driver.TxID, op wire.TransactionOp) *wire.TransactionInfo {
	return &wire.TransactionInfo{ConnectionID: c.id, TransactionID: c.transactionID(tx), Type: op}
}

func (c *conn) Begin(tx driver.TxID) error { return c.post(c.transactionInfo(tx, wire.TxBegin), nil) }

func (c *conn) Commit(ctx context.Context, tx driver.TxID) error {
	return c.request(ctx, c.transactionInfo(tx, wire.TxCommitOnePhase))
}

func (c *conn) Rollback(ctx context.Context, tx driver.TxID) error {
	return c.request(ctx, c.transactionInfo(tx, wire.TxRollback))
}

// Ping repeats what the login said, as Artemis refuses a FlushCommand.
func (c *conn) Ping(ctx context.Context) error {
	return c.request(ctx, &wire.ConnectionControl{FaultTolerant: true})
}

func (c *conn) Close(ctx context.Context) error {
	defer c.stop()
	c.mu.Lock()
	c.open = false
	goodbye := &wire.RemoveInfo{ObjectID: c.id, LastDeliveredSequenceID: wire.NothingDelivered}
	if len(c.consumers) > 0 {
		goodbye.LastDeliveredSequenceID = wire.UnknownDelivered
	}
	c.mu.Unlock()
	if c.lostErr() != nil {
		return nil
	}
	// After a goodbye the broker forgets which messages it has had, so with a
	// send still in doubt, which may be resent, it is safer to just hang up.
	if c.hasUnconfirmedSends() {
		if err := c.Ping(ctx); err != nil || c.hasUnconfirmedSends() {
			return err
		}
	}
	if err := c.request(ctx, goodbye); err != nil {
		return err
	}
	// The broker has all that matters, and may hang up before this is written.
	if c.post(&wire.ShutdownInfo{}, nil) == nil {
		_ = c.writer.Flush(ctx)
	}
	return nil
}

func (c *conn) hasUnconfirmedSends() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, receipt := range c.waiting {
		if _, isRequest := receipt.(answer); !isRequest {
			return true
		}
	}
	return false
}
