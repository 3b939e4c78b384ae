package wiring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/samber/do"

	"github.com/petrel/petrel/container"
)

// App is all the listeners and runners, as one service of the injector. Goroutines may share it.
type App struct {
	injector    *do.Injector
	connections []*connectionService
	listeners   []*container.Container
	budget      *budget

	// health is held while the injector is read, which is not safe once it is shutting down.
	health   sync.RWMutex
	stopping atomic.Bool
	external atomic.Bool   // the injector's Shutdown was called from outside Run
	drained  chan struct{} // closed when the listeners and runners have stopped

	mu            sync.Mutex
	before, after []namedRunner
	started       bool               // every runner has started
	stop          context.CancelFunc // nil until Run
}

// Run runs the listeners and runners until ctx ends or one of them fails for
// good. It then shuts down in order, within the [ShutdownTimeout]: the runners
// that started after the listeners, all listeners together, the other runners,
// and the injector's services in reverse order of first use. Last, pending sends
// are flushed and the connections close. Every error on the way is returned.
// Run may be called once.
func (a *App) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	a.mu.Lock()
	if a.stop != nil || a.stopping.Load() {
		a.mu.Unlock()
		return errors.New("the application has already been run or shut down")
	}
	a.stop = stop
	a.mu.Unlock()

	early := a.startRunners(ctx, a.before)
	listeners := a.startListeners(ctx)
	late := a.startRunners(ctx, a.after)
	a.mu.Lock()
	a.started = ctx.Err() == nil
	a.mu.Unlock()

	<-ctx.Done()
	a.stopping.Store(true)
	err := errors.Join(
		stopInReverse(late, a.budget.deadline(lateRunnersEnd)),
		a.drain(listeners),
		stopInReverse(early, a.budget.deadline(earlyRunnersEnd)),
	)
	external := a.external.Load()
	close(a.drained)
	if external {
		return err
	}
	return errors.Join(err, a.closeServices(ctx))
}

// startRunners starts runners one after another, until ctx ends.
func (a *App) startRunners(ctx context.Context, runners []namedRunner) (tasks []*task) {
	for _, r := range runners {
		if ctx.Err() != nil {
			break
		}
		started := make(chan struct{})
		t := startTask(ctx, r.name, func(ctx context.Context) error {
			err := r.startAndRun(ctx, started)
			if err == nil || ctx.Err() != nil && errors.Is(err, context.Canceled) {
				return nil
			}
			a.stop()
			return fmt.Errorf("%s: %w", r.name, err)
		})
		if h, ok := r.Runner.(*httpServer); ok {
			t.cutOff = h.server.Close
		}
		tasks = append(tasks, t)
		select {
		case <-started:
		case <-ctx.Done():
		}
	}
	return tasks
}

func (a *App) startListeners(ctx context.Context) (tasks []*task) {
	if ctx.Err() != nil {
		return nil
	}
	for _, listener := range a.listeners {
		tasks = append(tasks, startTask(ctx, "listener "+listener.Name(), func(ctx context.Context) error {
			defer a.stop() // it returns early only with an error
			return listener.Run(ctx)
		}))
	}
	return tasks
}

// Shutdown stops the listeners and runners; the injector's Shutdown calls it. It
// always returns nil, because do would stop at an error and leave the
// connections open. [App.Run] returns their errors.
func (a *App) Shutdown() error {
	a.mu.Lock()
	a.external.Store(true)
	a.stopping.Store(true)
	stop := a.stop
	a.mu.Unlock()
	if stop != nil {
		stop()
		<-a.drained
	}
	a.awaitHealthChecks()
	return nil
}

// Listeners returns the containers: first those declared in Go, then those of
// each file in order.
func (a *App) Listeners() []*container.Container { return slices.Clone(a.listeners) }

// Runners returns the runners in the order that they start.
func (a *App) Runners() (runners []interface{ Run(context.Context) error }) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range slices.Concat(a.before, a.after) {
		runners = append(runners, r.Runner)
	}
	return runners
}

// Listener returns the container of that name, or nil. Through it a listener is
// paused, stopped, resized and measured.
func (a *App) Listener(name string) *container.Container {
	for _, listener := range a.listeners {
		if listener.Name() == name {
			return listener
		}
	}
	return nil
}
