package container

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/petrel/petrel/internal/ctxsync"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// declaration knows whether a container's queue or durable subscription exists
// at the broker. Its zero value is ready for use.
type declaration struct {
	exists      atomic.Bool
	subscribing ctxsync.Mutex
}

// during runs one attempt to subscribe at a time, because a durable
// subscription refuses a second consumer.
func (d *declaration) during(ctx context.Context, subscribe func() error) error {
	if err := d.subscribing.Lock(ctx); err != nil {
		return err
	}
	defer d.subscribing.Unlock()
	err := subscribe()
	// The process that holds the client id is the one that subscribes.
	if err == nil || errors.Is(err, jms.ErrClientIDInUse) {
		d.exists.Store(true)
	}
	return err
}

// Declare creates the container's queue or durable subscription at the broker,
// and takes no message. From then on what is published for it is kept, even
// before Run. It does nothing once the container has subscribed, or for a topic
// subscription that is not durable.
func (c *Container) Declare(ctx context.Context) error {
	if c.nonDurable() || c.from.IsTemporary() || c.declared.exists.Load() {
		return nil
	}
	err := c.declared.during(ctx, func() error {
		if c.declared.exists.Load() {
			return nil
		}
		return c.subscribeBriefly(ctx)
	})
	if err == nil || errors.Is(err, jms.ErrClientIDInUse) {
		return nil
	}
	return fmt.Errorf("declare listener %s: %w", c.name, err)
}

// subscribeBriefly uses the container's own options, since a durable
// subscription with another selector would be a new one.
func (c *Container) subscribeBriefly(ctx context.Context) error {
	conn, disconnect, err := connect(ctx, c.factory, c.clientID)
	if err != nil {
		return err
	}
	session, err := conn.NewSession(jms.IndividualAcknowledge)
	if err == nil {
		_, err = session.NewConsumer(ctx, c.from, append(slices.Clone(c.consumerOpts), framework.LeastPrefetch(c.factory))...)
		err = errors.Join(err, session.Close())
	}
	return errors.Join(err, disconnect(ctx))
}
