package amqp

import (
	"context"
	"sync"
	"sync/atomic"
)

// tap is what the socket sees of one receiving link.
type tap struct {
	initialCount uint32
	// channel and handle are the link's, in the frames that leave.
	channel uint16
	handle  uint32
	// limit is how many messages in all the credit that has left allows. go-amqp
	// sends credit when it gets round to it, and not at all if told to drain first.
	limit gauge
	// arrived counts whole messages, which then pass through go-amqp's queues.
	arrived atomic.Uint32
	// detached is closed when the broker has ended the link or its session.
	detached chan struct{}

	// oversize holds the size of each message that was cut short, by its place among those that arrived.
	oversize sync.Map
	requests requests
	// answered is called when one of the requests has its answer.
	answered func()

	// These are under the socket's lock. allowed is the highest that limit has been.
	allowed uint32
	// partial is the bytes of the message that is arriving, and excess those that came without credit.
	partial, excess int64
	// frames counts the transfers of the message that is arriving.
	frames int64
}

// gauge is a count that wraps around, and that can be waited for.
type gauge struct {
	mu    sync.Mutex
	value uint32
	ended bool
	// changed, if set, is closed at the next change.
	changed chan struct{}
}

func (g *gauge) set(value uint32) { g.update(func() { g.value = value }) }

// end releases all who wait, now or later.
func (g *gauge) end() { g.update(func() { g.ended = true }) }

func (g *gauge) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// pending returns nil if the count has reached target, or else what to wait on.
func (g *gauge) pending(target uint32) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended || int32(g.value-target) >= 0 {
		return nil
	}
	if g.changed == nil {
		g.changed = make(chan struct{})
	}
	return g.changed
}

func (c *conn) reach(ctx context.Context, g *gauge, target uint32) error {
	for changed := g.pending(target); changed != nil; changed = g.pending(target) {
		if _, err := receiveFrom(ctx, c, changed); err != nil {
			return err
		}
	}
	return nil
}

func receiveFrom[T any](ctx context.Context, c *conn, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
	case <-ctx.Done():
		err = ctx.Err()
	case <-c.client.Done():
		err = c.lost()
	}
	return value, err
}
