package stomp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
	"github.com/petrel/petrel/jms/internal/heartbeat"
)

// conn is one STOMP connection.
type conn struct {
	terms
	writer *transport.Writer
	events driver.Events
	// lastID numbers receipts, subscriptions and pings.
	lastID  atomic.Int64
	workers sync.WaitGroup
	// refused is the last ERROR frame.
	refused atomic.Pointer[driver.BrokerError]
	// done is closed once err is set.
	done chan struct{}
	end  sync.Once
	err  error

	mu        sync.Mutex
	receipts  map[int64]driver.Receipt
	consumers map[string]*consumer
	// temporaries holds this connection's own; false marks a deleted one.
	temporaries map[driver.Destination]bool
	// declared holds queues that are known to exist, on RabbitMQ only.
	declared map[string]bool
	// subscribing holds the receipts that SUBSCRIBE frames await.
	subscribing map[int64]struct{}
}

func startConn(socket net.Conn, reader *wire.Reader, agreed terms, events driver.Events) *conn {
	c := &conn{
		terms: agreed, events: events, done: make(chan struct{}),
		receipts: map[int64]driver.Receipt{}, consumers: map[string]*consumer{}, temporaries: map[driver.Destination]bool{},
		declared: map[string]bool{}, subscribing: map[int64]struct{}{},
	}
	// A failed write closes the socket, and the reader then reports the end,
	// perhaps with the broker's own account of it.
	c.writer = transport.NewWriter(socket, func(error) {})
	c.workers.Go(func() {
		c.finish(c.readFrames(reader))
		events.Closed(c.err)
	})
	if agreed.heartBeat.Send > 0 {
		c.workers.Go(func() { heartbeat.Send(c.writer, []byte(wire.HeartBeatFrame), agreed.heartBeat.Send, c.done) })
	}
	return c
}

func (c *conn) finish(cause error) {
	c.end.Do(func() {
		c.err = drivers.Lost(cause)
		close(c.done)
		c.writer.Close()
	})
}

func (c *conn) readFrames(reader *wire.Reader) error {
	var delivery driver.Delivery
	// By the specification an ERROR is a broker's last frame, but ActiveMQ often goes on.
	var lastWords error
	for {
		frame, err := reader.Read()
		switch {
		case errors.Is(err, wire.ErrTooLarge):
			return fmt.Errorf("%w: %w; raise wireFormat.maxFrameSize", driver.ErrTooLarge, err)
		case errors.Is(err, wire.ErrMalformed):
			return fmt.Errorf("%w: %w", driver.ErrProtocol, err)
		case err != nil && lastWords != nil:
			// Only the words: the refusal was of one frame, not of all that now fail.
			return errors.New(lastWords.Error())
		case err != nil:
			return err
		}
		lastWords = nil
		switch frame.Command {
		case wire.Message:
			if err := c.deliver(frame, &delivery); err != nil {
				return err
			}
		case wire.Receipt:
			c.confirm(frame, nil)
		case wire.Error:
			if found, stranded := c.withheld(frame); stranded {
				return errors.New("RabbitMQ keeps a message for a consumer that has closed, until the connection ends")
			} else if found {
				continue
			}
			c.refused.Store(refusal(frame))
			lastWords = c.refused.Load()
			if !c.confirm(frame, lastWords) {
				c.events.Failed(lastWords)
			}
		default:
			return fmt.Errorf("%w: the broker sent %s", driver.ErrProtocol, frame.Command)
		}
	}
}

// confirm reports whether anyone was waiting for the frame.
func (c *conn) confirm(frame *wire.Frame, outcome error) bool {
	id, _ := strconv.ParseInt(frame.Get(wire.HeaderReceiptID), 10, 64)
	if id == 0 && (c.dialect == artemis || c.dialect == rabbitMQ) && errors.Unwrap(outcome) != nil {
		id = c.oldestSubscribe() // they do not say which SUBSCRIBE they refuse
	}
	receipt := c.takeReceipt(id)
	if receipt != nil {
		receipt.Confirm(outcome)
	}
	return receipt != nil
}

func (c *conn) oldestSubscribe() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.subscribing) == 0 {
		return 0
	}
	return slices.Min(slices.Collect(maps.Keys(c.subscribing)))
}

func (c *conn) expect(receipt driver.Receipt) int64 {
	id := c.lastID.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.receipts[id] = receipt
	return id
}

func (c *conn) takeReceipt(id int64) driver.Receipt {
	c.mu.Lock()
	defer c.mu.Unlock()
	receipt := c.receipts[id]
	delete(c.receipts, id)
	delete(c.subscribing, id)
	return receipt
}

// post queues a frame that has no body, without waiting for room.
func (c *conn) post(command wire.Command, headers ...wire.Header) error {
	frame := wire.Frame{Command: command, Headers: headers}
	return c.postEncoded(func(buf []byte) ([]byte, error) { return frame.Append(buf, c.version), nil })
}

func (c *conn) postEncoded(encode func([]byte) ([]byte, error)) error {
	err := c.writer.AppendNow(encode)
	if err == nil {
		return nil
	}
	select {
	case <-c.done:
		return c.err
	default:
		return drivers.Lost(err)
	}
}

type answer chan error

func (a answer) Confirm(err error) { a <- err }

// request posts a frame and waits for its receipt.
func (c *conn) request(ctx context.Context, command wire.Command, headers ...wire.Header) error {
	outcome := make(answer, 1)
	id := c.expect(outcome)
	defer c.takeReceipt(id)
	if command == wire.Subscribe {
		c.mu.Lock()
		c.subscribing[id] = struct{}{}
		c.mu.Unlock()
	}
	if err := c.post(command, append(headers, header(wire.HeaderReceipt, strconv.FormatInt(id, 10)))...); err != nil {
		return err
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
		if len(outcome) > 0 {
			return <-outcome
		}
		return c.err
	}
}

func header(name, value string) wire.Header { return wire.Header{Name: name, Value: value} }

func txHeader(tx driver.TxID) wire.Header {
	return header(wire.HeaderTransaction, strconv.FormatInt(int64(tx), 10))
}

func (c *conn) Begin(tx driver.TxID) error {
	if err := c.require(driver.Transactions); err != nil {
		return err
	}
	return c.post(wire.Begin, txHeader(tx))
}

func (c *conn) Commit(ctx context.Context, tx driver.TxID) error {
	return c.request(ctx, wire.Commit, txHeader(tx))
}

func (c *conn) Rollback(ctx context.Context, tx driver.TxID) error {
	return c.request(ctx, wire.Abort, txHeader(tx))
}

// Ping aborts an empty transaction, as only Petrel has a frame that does nothing.
func (c *conn) Ping(ctx context.Context) error {
	if c.petrel {
		return c.request(ctx, wire.Begin, header(wire.HeaderPing, "true"))
	}
	tx := driver.TxID(-c.lastID.Add(1))
	if err := c.post(wire.Begin, txHeader(tx)); err != nil {
		return err
	}
	return c.Rollback(ctx, tx)
}

func (c *conn) Close(ctx context.Context) error {
	err := c.request(ctx, wire.Disconnect)
	c.hangUp()
	if errors.Is(err, driver.ErrConnectionLost) {
		return nil
	}
	return err
}

func (c *conn) hangUp() {
	c.finish(net.ErrClosed)
	c.workers.Wait()
}
