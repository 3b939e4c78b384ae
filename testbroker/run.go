package testbroker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
)

// Runner works until its context ends. A container, an outbox and a wired application are each one.
type Runner interface {
	Run(context.Context) error
}

// Listen makes a container on [Broker.Factory], and gives it to [Broker.Run].
func (b *Broker) Listen(d jms.Destination, handler container.Handler, options ...container.Option) *container.Container {
	b.t.Helper()
	listener, err := container.New(b.factory, d, handler, append([]container.Option{container.Codec(b.codec)}, options...)...)
	b.must("Listen", err)
	b.Run(listener)
	return listener
}

// Run runs r in the background until stop is called or the test ends, and fails
// the test if r does. It returns once r's listeners have subscribed, so a
// message that is then published to a topic reaches them.
func (b *Broker) Run(r Runner) (stop func()) {
	b.t.Helper()
	var listeners []*container.Container
	switch r := r.(type) {
	case *container.Container:
		listeners = append(listeners, r)
	case interface{ Listeners() []*container.Container }:
		listeners = r.Listeners()
	}
	b.mu.Lock()
	b.listeners = append(b.listeners, listeners...)
	b.mu.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	stopWatching := b.watchRelays(r)
	go func() {
		defer stopWatching()
		result <- r.Run(ctx)
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-result:
			if err != nil && !errors.Is(err, context.Canceled) {
				b.t.Errorf("testbroker: Run: %v", err)
			}
		case <-time.After(b.timeout):
			b.t.Errorf("testbroker: Run has not returned %v after its context ended: %v", b.timeout, b.busy())
		}
	})
	b.t.Cleanup(func() {
		b.liftFaults() // or a handler might wait for ever on a send that is held
		stop()
	})

	b.wait("the listeners to subscribe", func(context.Context) error {
		for _, listener := range listeners {
			if state := listener.Stats().State; len(result) == 0 && (state == container.NotRunning || state == container.Connecting) {
				return errors.New("listener " + listener.Name() + " is " + state.String())
			}
		}
		return nil
	})
	if len(listeners) > 0 && len(result) > 0 {
		stop()
		b.t.Fatal("testbroker: Run returned before its listeners had subscribed")
	}
	return stop
}

func (b *Broker) allListeners() []*container.Container {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.listeners)
}
