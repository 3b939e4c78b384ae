package amqp

import (
	"context"
	"time"
)

// grant gives credit, and returns once it is on its way to the broker or the
// link has died, which the next call on it shows.
func (r *consumer) grant(ctx context.Context, credit int) error {
	r.mu.Lock()
	r.credit += credit
	limit := r.taken + uint32(r.credit)
	r.mu.Unlock()
	if err := r.link.IssueCredit(uint32(credit)); err != nil {
		return err
	}
	return r.conn.reach(ctx, &r.tap.limit, limit)
}

func (r *consumer) drain(ctx context.Context) error {
	if err := r.link.DrainCredit(ctx, nil); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.credit = 0
	return nil
}

// refillLocked tops the window up. Unless it is urgent, that waits until it at
// least doubles the credit, and a sliver waits a moment to grow: the broker
// would otherwise feed a slow program one message at a time.
func (r *consumer) refillLocked(urgent bool) {
	room := r.window - r.held - r.credit
	switch {
	case r.spec.Browser:
		signal(r.roomMade)
	case room <= 0 || r.closing || !urgent && room < r.credit:
	case urgent || room >= r.window/4:
		r.credit += room
		_ = r.link.IssueCredit(uint32(room)) // it fails only during a drain, which follows closing
	case r.refill == nil:
		r.refill = time.AfterFunc(batchLinger, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.refill = nil
			r.refillLocked(true)
		})
	}
}

// flushCredit returns once a pushed consumer's broker is about to have all the
// credit that is due.
func (r *consumer) flushCredit(ctx context.Context) error {
	if r.spec.Browser || r.spec.Prefetch == 0 {
		return nil
	}
	r.mu.Lock()
	r.refillLocked(true)
	limit := r.taken + uint32(r.credit)
	r.mu.Unlock()
	return r.conn.reach(ctx, &r.tap.limit, limit)
}
