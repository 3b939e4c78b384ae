package jms

import (
	"context"
	"errors"
)

// mayHold reports whether the producer's asynchronous sends may wait in its
// outbox for a reconnect. A transaction ends with its link, so its sends may not.
func (p *Producer) mayHold() bool {
	return p.conn.settings.reconnect.failover && p.session.mode != Transacted
}

// whileReconnecting calls record, under the connection's lock, if it has lost its
// link and will look for another.
func (c *Connection) whileReconnecting(record func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.link.Load(); c.state == Closed || l != nil && !l.isLost() {
		return false
	}
	record()
	return true
}

// lockToSend takes the send lock and returns the link to send on. No send passes one
// that is held: it waits or, if it may be held too, gets no link.
func (p *Producer) lockToSend(ctx context.Context, mayHold bool) (l *link, err error) {
	for {
		l = p.conn.link.Load()
		if !mayHold {
			if l, err = p.await(ctx); err != nil {
				return nil, err
			}
		}
		if err := p.sendLock.LockOrQuit(ctx, p.outbox.closed); err != nil {
			return nil, err
		}
		holding := p.holding
		if mayHold && (holding != nil || l == nil || l.isLost()) {
			return nil, nil
		}
		if holding == nil {
			return l, nil
		}
		p.sendLock.Unlock()
		select {
		case <-holding:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// hold accepts a send that will leave after the reconnect. It needs the send lock.
func (p *Producer) hold(pending *pendingSend) error {
	if state, err := p.conn.status(); state == Closed {
		return err
	}
	p.number(&pending.result)
	if _, err := p.encode(&pending.result, p.sequence, false); err != nil {
		return err
	}
	pending.sequence, pending.held = p.sequence, true
	if err := p.outbox.add(pending); err != nil {
		return err
	}
	if p.holding == nil {
		p.holding = make(chan struct{})
		go p.releaseHeld()
	}
	return nil
}

// releaseHeld sends the held sends once there is a link. They fail if the
// failover timeout passes first, or the connection ends.
func (p *Producer) releaseHeld() {
	for {
		l, err := p.await(p.outbox.life)
		_ = p.sendLock.Lock(context.Background()) // it cannot fail without a context that ends
		if err == nil {
			err = p.sendHeld(l)
			if errors.Is(err, ErrConnectionLost) {
				l.Closed(err)
				p.sendLock.Unlock()
				continue
			}
		}
		for _, pending := range p.outbox.heldSends() {
			p.outbox.complete(pending, err)
		}
		close(p.holding)
		p.holding = nil
		p.sendLock.Unlock()
		return
	}
}

// sendHeld needs the send lock. It leaves sends held only if it fails.
func (p *Producer) sendHeld(l *link) error {
	if l.isLost() {
		return l.err
	}
	handle, err := p.bind(p.outbox.life, l)
	if err != nil {
		return err
	}
	for _, pending := range p.outbox.heldSends() {
		p.outbox.unhold(pending)
		switch err := p.sendFromOutbox(p.outbox.life, handle, pending); {
		case errors.Is(err, ErrConnectionLost):
			return err
		case err != nil:
			p.outbox.complete(pending, err)
		default:
			p.conn.sent.Add(1)
		}
	}
	return nil
}
