package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/petrel/petrel/jms/driver"
)

// detach fails the unconfirmed sends that will not be replayed.
func (p *Producer) detach(l *link) {
	// A send that holds the send lock is about to fail, or to be tracked.
	if p.sendLock.Lock(p.conn.life) != nil {
		return
	}
	defer p.sendLock.Unlock()
	switch {
	case p.session.mode == Transacted:
		p.tracker.failAll(fmt.Errorf("%w: %w", ErrRolledBack, l.err))
	case !p.conn.settings.reconnect.failover:
		p.tracker.failAll(fmt.Errorf("%w: %w", ErrOutcomeUnknown, l.err))
	}
}

// replay sends again on l what was never confirmed, with the same ids and in
// the same order.
func replay(ctx context.Context, l *link, producers []*Producer) error {
	type owed struct {
		producer *Producer
		*pendingSend
	}
	var sends []owed
	for _, p := range producers {
		for _, pending := range p.tracker.unconfirmedSends() {
			sends = append(sends, owed{p, pending})
		}
	}
	slices.SortFunc(sends, func(a, b owed) int { return cmp.Compare(a.order, b.order) })
	for _, s := range sends {
		err := s.producer.replay(ctx, l, s.pendingSend)
		if errors.Is(err, ErrConnectionLost) || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if err != nil {
			s.Confirm(err)
		}
	}
	return nil
}

func (p *Producer) replay(ctx context.Context, l *link, pending *pendingSend) error {
	if err := p.sendLock.Lock(ctx); err != nil {
		return err
	}
	defer p.sendLock.Unlock()
	handle, err := p.bind(ctx, l)
	if err != nil {
		return err
	}
	return p.sendNumbered(ctx, handle, pending)
}

// sendNumbered sends what already has its number. It needs the send lock.
func (p *Producer) sendNumbered(ctx context.Context, handle driver.Producer, pending *pendingSend) error {
	sent, err := p.tracker.borrow(pending)
	if sent.Message == nil {
		return err
	}
	out, err := p.encode(&sent, pending.sequence, pending.resent)
	if err != nil {
		return err
	}
	out.Receipt = pending
	return handle.Send(ctx, out)
}
