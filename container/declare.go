package container

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/jms"
)

// declaration knows whether a container's queue or durable subscription exists
// at the broker. Its zero value is ready for use.
type declaration struct {
	exists atomic.Bool
	setUp  sync.Once
	turn   chan struct{} // a lock that a context can abandon
}

// during runs one attempt to subscribe at a time, because a durable
// subscription refuses a second consumer.
func (d *declaration) during(ctx context.Context, subscribe func() error) error {
	d.setUp.Do(func() { d.turn = make(chan struct{}, 1) })
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := subscribe()
	// The process that holds the client id is the one that subscribes.
	if err == nil || errors.Is(err, jms.ErrClientIDInUse) {
		d.exists.Store(true)
	}
	return err
}
