package template

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/internal/ctxsync"
	"github.com/petrel/petrel/jms"
)

// lazy is something made on the shared sending connection at first use, and
// made again once that connection has died for good.
type lazy[T any] struct {
	factory *jms.ConnectionFactory
	open    func(context.Context, *jms.Connection) (*opened[T], error)

	current atomic.Pointer[opened[T]]
	closed  atomic.Bool
	opening ctxsync.Mutex
}

type opened[T any] struct {
	value T
	dead  <-chan struct{}
	close func() error
}

func (l *lazy[T]) init(f *jms.ConnectionFactory, open func(context.Context, *jms.Connection) (*opened[T], error)) {
	l.factory, l.open = f, open
}

func (l *lazy[T]) live() *opened[T] {
	if o := l.current.Load(); o != nil && !l.closed.Load() && !isClosed(o.dead) {
		return o
	}
	return nil
}

func (l *lazy[T]) get(ctx context.Context) (none T, err error) {
	if o := l.live(); o != nil {
		return o.value, nil
	}
	if err := l.opening.Lock(ctx); err != nil {
		return none, err
	}
	defer l.opening.Unlock()
	if o := l.live(); o != nil {
		return o.value, nil
	}
	if l.closed.Load() {
		return none, errClosed
	}
	conn, err := l.factory.Shared(ctx, jms.ForSending)
	if err != nil {
		return none, err
	}
	o, err := l.open(ctx, conn)
	if err != nil {
		return none, err
	}
	o.close = sync.OnceValue(o.close)
	if old := l.current.Swap(o); old != nil {
		_ = old.close() // it is dead, and its users have been told why
	}
	if l.closed.Load() {
		_ = l.close() // Close came too early to see it
		return none, errClosed
	}
	return o.value, nil
}

// close leaves the value in current, so that Flush can still ask what became of its sends.
func (l *lazy[T]) close() error {
	l.closed.Store(true)
	if o := l.current.Load(); o != nil {
		return o.close()
	}
	return nil
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
