package openwire

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

type producer struct {
	conn *conn
	id   wire.ProducerID
	// window is nil unless one-way sends are bounded.
	window *window
	out    outbound
}

// window counts the bytes of one-way sends that the broker has yet to accept.
type window struct {
	size   int64
	used   atomic.Int64
	freed  chan struct{}
	closed chan struct{}
}

func (c *conn) NewProducer(ctx context.Context, spec driver.ProducerSpec) (driver.Producer, error) {
	if err := checkLengths(spec.Destination.Name); err != nil {
		return nil, err
	}
	p := &producer{conn: c, id: wire.ProducerID{ConnectionID: c.id, SessionID: session, Value: spec.Number}, out: outbound{alias: c.alias}}
	info := &wire.ProducerInfo{ProducerID: p.id, Destination: c.alias.toWire(spec.Destination), WindowSize: int32(spec.Window)}
	if err := c.create(ctx, info, p.removal()); err != nil {
		return nil, err
	}
	if spec.Window > 0 {
		p.window = &window{size: int64(spec.Window), freed: make(chan struct{}, 1), closed: make(chan struct{})}
		c.mu.Lock()
		c.windows[spec.Number] = p.window
		c.mu.Unlock()
	}
	return p, nil
}

func (p *producer) Send(ctx context.Context, s *driver.Send) error {
	if !p.conn.dialect.classic {
		if err := drivers.Require(p.conn.Broker(), drivers.SendNeeds(s)); err != nil {
			return err
		}
	}
	if p.conn.dialect == artemis {
		if err := checkArtemisSend(s.Destination); err != nil {
			return err
		}
	}
	m, err := p.out.translate(s, p.id)
	if err != nil {
		return err
	}
	defer p.out.release()
	m.TransactionID = p.conn.transactionID(s.Tx)
	if p.window == nil || s.Receipt != nil {
		return p.conn.send(ctx, m, s.Receipt)
	}
	for p.window.used.Load() >= p.window.size {
		select {
		case <-p.window.freed:
		case <-p.window.closed:
			return errors.New("the producer was closed while its window was full")
		case <-p.conn.life.Done():
			return p.conn.lostErr()
		case <-ctx.Done():
			return fmt.Errorf("the producer's window is full: %w", ctx.Err())
		}
	}
	size := int64(m.WindowSize())
	p.window.used.Add(size)
	err = p.conn.send(ctx, m, nil)
	if err != nil {
		p.window.free(size)
	}
	return err
}

func (p *producer) Close(ctx context.Context) error {
	if p.window != nil {
		p.conn.mu.Lock()
		delete(p.conn.windows, p.id.Value)
		p.conn.mu.Unlock()
		close(p.window.closed)
	}
	return p.conn.request(ctx, p.removal())
}

func (p *producer) removal() *wire.RemoveInfo {
	return &wire.RemoveInfo{ObjectID: p.id, LastDeliveredSequenceID: wire.UnknownDelivered}
}

func (w *window) free(size int64) {
	if left := w.used.Add(-size); left < 0 {
		w.used.Add(-left)
	}
	select {
	case w.freed <- struct{}{}:
	default:
	}
}

func (c *conn) freeWindow(ack *wire.ProducerAck) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.windows[ack.ProducerID.Value]; w != nil && ack.Size > 0 {
		w.free(int64(ack.Size))
	}
}

// resetWindows follows a failure that names no command. If it was a one-way
// send's, the broker will never give that part of its window back.
func (c *conn) resetWindows() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.windows {
		w.free(w.size)
	}
}
