package snapshot

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/petrel/petrel/broker/store"
)

// Live is an engine that can be exported while a broker is using it.
type Live struct {
	store.Engine

	// gate is held for each Submit, since an export submits too.
	gate    sync.Mutex
	current store.Store
}

// NewLive wraps an engine. Give the result to the broker.
func NewLive(engine store.Engine) *Live { return &Live{Engine: engine} }

// Acquire implements [store.Engine].
func (l *Live) Acquire(ctx context.Context) (store.Store, error) {
	s, err := l.Engine.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	l.gate.Lock()
	defer l.gate.Unlock()
	l.current = s
	return gated{s, l}, nil
}

// Export writes the store as it is between two batches, which is a state that a
// broker can restart from and holds all that has been confirmed. The broker goes
// on meanwhile, but its store cannot reclaim space, so w should be a local file.
// Only a store that is no [store.Snapshotter] makes the broker's writes wait.
func (l *Live) Export(ctx context.Context, w io.Writer) (Totals, error) {
	summary, err := l.ExportAs(ctx, w, "")
	return summary.Totals, err
}

// ExportAs is [Live.Export] with the broker's name in the export's origin.
func (l *Live) ExportAs(ctx context.Context, w io.Writer, broker string) (summary Summary, err error) {
	l.gate.Lock()
	release := sync.OnceFunc(l.gate.Unlock)
	defer release()
	s := l.current
	if s == nil {
		return summary, errors.New("this broker does not hold the store: export the master")
	}
	// An empty batch waits for those under way, and fails on a deposed master.
	if err := store.Apply(s); err != nil {
		return summary, err
	}
	origin := OriginOf(broker, l.Status())
	if source, ok := s.(store.Snapshotter); ok {
		release()
		err = source.ReadSnapshot(func(moment store.Snapshot) (err error) {
			summary, err = ExportFrom(ctx, w, moment, origin)
			return err
		})
		return summary, err
	}
	summary, err = ExportFrom(ctx, w, s, origin)
	if err != nil {
		return summary, err
	}
	// Had the term ended meanwhile, another master could have changed the store.
	return summary, store.Apply(s)
}

type gated struct {
	store.Store
	live *Live
}

func (g gated) Submit(batch *store.Batch, done func(error)) {
	g.live.gate.Lock()
	defer g.live.gate.Unlock()
	g.Store.Submit(batch, done)
}

// Memory implements [store.MemoryReporter].
func (g gated) Memory() int64 { return store.MemoryOf(g.Store) }

func (g gated) Close() error {
	g.live.gate.Lock()
	defer g.live.gate.Unlock()
	g.live.current = nil
	return g.Store.Close()
}
