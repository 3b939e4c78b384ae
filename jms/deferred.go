package jms

import (
	"context"
	"errors"
)

// mayDefer reports whether the producer's asynchronous sends may wait for a
// reconnect. A transaction ends with its link, so its sends may not.
func (p *Producer) mayDefer() bool {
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
// that is deferred: it waits or, if it may be deferred too, gets no link.
func (p *Producer) lockToSend(ctx context.Context, mayDefer bool) (l *link, err error) {
	for {
		l = p.conn.link.Load()
		if !mayDefer {
			l, err = p.await(ctx)
			if err != nil {
				return nil, err
			}
		}
		if err := p.sendLock.LockOrQuit(ctx, p.tracker.closed); err != nil {
			return nil, err
		}
		deferredSent := p.deferredSent
		if mayDefer && (deferredSent != nil || l == nil || l.isLost()) {
			return nil, nil
		}
		if deferredSent == nil {
			return l, nil
		}
		p.sendLock.Unlock()
		select {
		case <-deferredSent:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// deferSend accepts a send that will leave after the reconnect. It needs the send lock.
func (p *Producer) deferSend(pending *pendingSend) error {
	if state, err := p.conn.status(); state == Closed {
		return err
	}
	p.number(&pending.result)
	if _, err := p.encode(&pending.result, p.sequence, false); err != nil {
		return err
	}
	pending.sequence, pending.deferred = p.sequence, true
	if err := p.tracker.add(pending); err != nil {
		return err
	}
	if p.deferredSent == nil {
		p.deferredSent = make(chan struct{})
		go p.sendDeferredOnReconnect()
	}
	return nil
}

// sendDeferredOnReconnect sends the deferred sends once there is a link.
// They fail if the failover timeout passes first, or the connection ends.
func (p *Producer) sendDeferredOnReconnect() {
	for {
		l, err := p.await(p.tracker.life)
		_ = p.sendLock.Lock(context.Background()) // it cannot fail without a context that ends
		if err == nil {
			err = p.sendDeferred(l)
			if errors.Is(err, ErrConnectionLost) {
				l.Closed(err)
				p.sendLock.Unlock()
				continue
			}
		}
		for _, pending := range p.tracker.deferredSends() {
			p.tracker.complete(pending, err)
		}
		close(p.deferredSent)
		p.deferredSent = nil
		p.sendLock.Unlock()
		return
	}
}

// sendDeferred needs the send lock. It leaves sends deferred only if it fails.
func (p *Producer) sendDeferred(l *link) error {
	if l.isLost() {
		return l.err
	}
	handle, err := p.bind(p.tracker.life, l)
	if err != nil {
		return err
	}
	for _, pending := range p.tracker.deferredSends() {
		p.tracker.markSent(pending)
		switch err := p.sendNumbered(p.tracker.life, handle, pending); {
		case errors.Is(err, ErrConnectionLost):
			return err
		case err != nil:
			p.tracker.complete(pending, err)
		default:
			p.conn.sent.Add(1)
		}
	}
	return nil
}
