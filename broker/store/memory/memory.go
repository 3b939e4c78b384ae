// Package memory is a store that lives in the process's memory. Its contents
// survive Close and a new Acquire, so a test can restart a broker on it.
package memory

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/petrel/petrel/broker/store"
)

// Engine holds the data between terms. It starts no goroutine, and goroutines
// may share it.
type Engine struct {
	mu      sync.RWMutex
	current *term
	data    contents
}

// New returns an empty engine.
func New() *Engine {
	return &Engine{data: contents{
		lists:  map[store.ListID]*list{},
		values: map[string]map[string][]byte{},
	}}
}

// Acquire returns the store, waiting until any earlier term is closed.
func (e *Engine) Acquire(ctx context.Context) (store.Store, error) {
	for ctx.Err() == nil {
		e.mu.Lock()
		holder := e.current
		if holder == nil {
			t := &term{engine: e, closed: make(chan struct{}), lost: make(chan struct{})}
			e.current = t
			e.mu.Unlock()
			return t, nil
		}
		e.mu.Unlock()
		select {
		case <-holder.closed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// Status reports the master role while a term is open.
func (e *Engine) Status() store.Status {
	e.mu.RLock()
	defer e.mu.RUnlock()
	if e.current == nil {
		return store.Status{Kind: "memory", Role: store.Standby}
	}
	return store.Status{Kind: "memory", Role: store.Master}
}

// Close does nothing: the data stays for the next Acquire.
func (e *Engine) Close() error { return nil }

type term struct {
	engine *Engine
	closed chan struct{}
	lost   chan struct{} // never closed: memory has no lock to lose
}

func (t *term) Submit(batch *store.Batch, done func(error)) { done(t.apply(batch)) }

func (t *term) apply(batch *store.Batch) error {
	t.engine.mu.Lock()
	defer t.engine.mu.Unlock()
	if t.engine.current != t {
		return store.ErrClosed
	}
	for i := range batch.Ops {
		t.engine.data.apply(&batch.Ops[i])
	}
	return nil
}

// read calls view with the data, unless the term is over.
func (t *term) read(view func(*contents)) error {
	t.engine.mu.RLock()
	defer t.engine.mu.RUnlock()
	if t.engine.current != t {
		return store.ErrClosed
	}
	view(&t.engine.data)
	return nil
}

func (t *term) Catalog() (catalog store.Catalog, err error) {
	err = t.read(func(c *contents) { catalog = c.catalog() })
	return catalog, err
}

func (t *term) Scan(query store.Query) (entries []store.Entry, err error) {
	err = t.read(func(c *contents) { entries = c.scan(query) })
	return entries, err
}

func (t *term) Values(space string, visit func(name string, value []byte) error) error {
	var values []store.Value
	err := t.read(func(c *contents) {
		values = slices.Grow(values, len(c.values[space]))
		for name, data := range c.values[space] {
			values = append(values, store.Value{Name: name, Data: data})
		}
	})
	for _, value := range values {
		if err := visit(value.Name, bytes.Clone(value.Data)); err != nil {
			return err
		}
	}
	return err
}

func (t *term) Spaces() (spaces []string, err error) {
	err = t.read(func(c *contents) {
		for space, values := range c.values {
			if len(values) > 0 {
				spaces = append(spaces, space)
			}
		}
	})
	slices.Sort(spaces)
	return spaces, err
}

// ReadSnapshot copies the index, and shares the payloads, which never change.
func (t *term) ReadSnapshot(read func(store.Snapshot) error) error {
	frozen := &term{engine: &Engine{}}
	frozen.engine.current = frozen
	if err := t.read(func(c *contents) { frozen.engine.data = c.clone() }); err != nil {
		return err
	}
	return read(frozen)
}

func (t *term) Usage() store.Usage {
	t.engine.mu.RLock()
	defer t.engine.mu.RUnlock()
	return store.Usage{Live: t.engine.data.live}
}

func (t *term) Lost() <-chan struct{} { return t.lost }

func (t *term) Err() error { return nil }

func (t *term) Close() error {
	t.engine.mu.Lock()
	defer t.engine.mu.Unlock()
	if t.engine.current == t {
		t.engine.current = nil
		close(t.closed)
	}
	return nil
}
