package openwire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

var errEvicted = errors.New("it was closed as a slow consumer, or by an administrator")

// read is the connection's one reader. It waits for nothing but the socket.
func (c *conn) read(reader *wire.Reader) error {
	var in inbound
	for {
		cmd, err := reader.Next()
		if err != nil {
			return readError(err)
		}
		switch cmd := cmd.(type) {
		case *wire.MessageDispatch:
			err = c.dispatch(cmd, &in, reader.Oversize())
		case *wire.Response:
			c.confirm(cmd.CorrelationID, nil)
		case *wire.ExceptionResponse:
			if refusal := brokerError(cmd.Exception); errors.Is(refusal, driver.ErrConnectionLost) {
				err = refusal
			} else {
				c.confirm(cmd.CorrelationID, refusal)
			}
		case *wire.BrokerInfo:
			c.mu.Lock()
			c.brokerID = cmd.BrokerID
			c.mu.Unlock()
		case *wire.ProducerAck:
			c.freeWindow(cmd)
		case *wire.ConnectionError:
			err = c.connectionError(cmd)
		case *wire.ConsumerControl:
			c.consumerControl(cmd)
		case *wire.ConnectionControl:
			c.connectionControl(cmd)
		case *wire.KeepAliveInfo:
			if cmd.ResponseRequired {
				c.sendKeepAlive()
			}
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) confirm(commandID int32, err error) {
	c.mu.Lock()
	receipt := c.waiting[commandID]
	delete(c.waiting, commandID)
	c.mu.Unlock()
	if receipt != nil {
		receipt.Confirm(err)
	}
}

// findConsumer returns nil for one that is closed, whose messages the broker takes back.
func (c *conn) findConsumer(id wire.ConsumerID) *consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.consumers[id.Value]
}

func (c *conn) dispatch(d *wire.MessageDispatch, in *inbound, oversize error) error {
	consumer := c.findConsumer(d.ConsumerID)
	switch {
	case consumer == nil:
	case d.Message == nil:
		consumer.sink.Drained()
	default:
		consumer.arrivals++
		delivery := in.translate(d, consumer.arrivals)
		if !c.dialect.classic {
			delivery.BrokerSequence = 0
			c.alias.restore(&delivery.Destination)
			c.alias.restore(&delivery.ReplyTo)
		}
		if oversize != nil {
			drivers.MarkOversize(delivery, oversize)
		}
		if err := consumer.sink.Deliver(delivery); err != nil {
			return fmt.Errorf("%w: %w", driver.ErrProtocol, err)
		}
	}
	return nil
}

func (c *conn) connectionError(e *wire.ConnectionError) error {
	failure := brokerError(e.Exception)
	if errors.Is(failure, driver.ErrConnectionLost) {
		return failure
	}
	c.resetWindows()
	c.events.Failed(failure)
	return nil
}

func (c *conn) consumerControl(control *wire.ConsumerControl) {
	switch consumer := c.findConsumer(control.ConsumerID); {
	case consumer == nil:
	case control.Close:
		consumer.sink.Lost(errEvicted)
	default:
		consumer.sink.PrefetchChanged(int(control.Prefetch))
	}
}

func (c *conn) connectionControl(control *wire.ConnectionControl) {
	if control.ConnectedBrokers != "" {
		c.events.Redirected(strings.Split(control.ConnectedBrokers, ","), false)
	}
	switch {
	case control.ReconnectTo != "":
		c.events.Redirected([]string{control.ReconnectTo}, true)
	case control.RebalanceConnection && control.ConnectedBrokers != "":
		c.events.Redirected(strings.Split(control.ConnectedBrokers, ","), true)
	}
}

// watchedReader notes that bytes arrive, so a large frame on a slow line is not silence.
type watchedReader struct {
	source io.Reader
	heard  atomic.Bool
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.heard.Store(true)
	return n, err
}

// keepAlive looks four times in each agreed period. It so writes at least every
// half period, and gives a silent broker a quarter more than the whole.
func (c *conn) keepAlive(source *watchedReader, format wire.Format) {
	const looks = 4
	ticker := time.NewTicker(max(format.MaxInactivity/looks, time.Millisecond))
	defer ticker.Stop()
	counting := time.Now().Add(format.InitialDelay)
	var written uint64
	for silent := 0; silent <= looks; {
		select {
		case <-c.life.Done():
			return
		case <-ticker.C:
		}
		if c.writer.Queued() == written {
			c.sendKeepAlive()
		}
		written = c.writer.Queued()
		silent++
		if source.heard.Swap(false) || time.Now().Before(counting) {
			silent = 0
		}
	}
	c.fail(fmt.Errorf("the broker was silent for longer than wireFormat.maxInactivityDuration (%v)", format.MaxInactivity))
}

// sendKeepAlive does nothing if the writer is full, as it then has better proof of life.
func (c *conn) sendKeepAlive() {
	now, cancel := context.WithCancel(c.life)
	cancel()
	_ = c.send(now, &wire.KeepAliveInfo{}, nil)
}
