package wiring

import (
	"context"
	"errors"
	"sync"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// declarer creates the listeners' queues and durable subscriptions before the
// application's first send, which a topic would otherwise keep for none of them.
type declarer struct {
	// mu is read-locked while declaring, so that a listener which has been
	// replaced is never subscribed at the same time as its replacement.
	mu sync.RWMutex
	// byURL groups the listeners by broker. Another broker's trouble holds up no send.
	byURL map[string][]*container.Container
}

// guard has the sends of a factory wait for the listeners on its broker.
func (d *declarer) guard(factory *jms.ConnectionFactory) {
	framework.BeforeSending(factory, func(ctx context.Context) error {
		d.mu.RLock()
		defer d.mu.RUnlock()
		listeners := d.byURL[factory.URL()]
		errs := make([]error, len(listeners))
		var declaring sync.WaitGroup
		for i, listener := range listeners {
			declaring.Go(func() { errs[i] = listener.Declare(ctx) })
		}
		declaring.Wait()
		return errors.Join(errs...)
	})
}

// use replaces the listeners. Each was made from the draft at its index.
func (d *declarer) use(drafts []draft, listeners []*container.Container) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.byURL = map[string][]*container.Container{}
	for i, listener := range listeners {
		url := drafts[i].factory.URL()
		d.byURL[url] = append(d.byURL[url], listener)
	}
}
