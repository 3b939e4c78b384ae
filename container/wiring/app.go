package wiring

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/samber/do"

	"github.com/petrel/petrel/container"
)

var errStopped = errors.New("the application is shutting down")

// App is all the listeners, as one service of the injector. Goroutines may share it.
type App struct {
	injector    *do.Injector
	connections []*connectionService
	listeners   []*container.Container

	// health is held while the injector is read, which is not safe once it is shutting down.
	health sync.RWMutex

	mu       sync.Mutex
	stop     context.CancelFunc // nil until Run
	stopping bool
	external bool // the injector's Shutdown was called from outside Run
	drained  chan struct{}
}

func newApp(injector *do.Injector, connections []*connectionService) *App {
	return &App{injector: injector, connections: connections, drained: make(chan struct{})}
}

// Run runs every listener until ctx ends or one of them fails for good. It then
// shuts down in order: all listeners drain together, the injector's services
// stop in reverse order of first use, pending sends are flushed, and the
// connections close. Every error on the way is returned. Run may be called once.
func (a *App) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	a.mu.Lock()
	if a.stop != nil || a.stopping {
		a.mu.Unlock()
		return errors.New("the application has already been run or shut down")
	}
	a.stop = stop
	a.mu.Unlock()

	errs := make([]error, len(a.listeners))
	var running sync.WaitGroup
	for i, listener := range a.listeners {
		running.Go(func() {
			if errs[i] = listener.Run(ctx); errs[i] != nil {
				stop()
			}
		})
	}
	<-ctx.Done()
	a.beginStopping(false)
	running.Wait()
	a.mu.Lock()
	external := a.external
	a.mu.Unlock()
	close(a.drained)
	if external {
		return errors.Join(errs...)
	}

	errs = append(errs, a.injector.Shutdown())
	for _, c := range a.connections {
		_ = c.Shutdown() // in case do stopped at a service's error
		errs = append(errs, c.err)
	}
	return errors.Join(errs...)
}

// beginStopping returns what stops Run, or nil if it was never called.
func (a *App) beginStopping(external bool) context.CancelFunc {
	a.health.Lock()
	defer a.health.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopping, a.external = true, a.external || external
	return a.stop
}

// Shutdown drains the listeners; the injector's Shutdown calls it. It always
// returns nil, because do would stop at an error and leave the connections
// open. [App.Run] returns the listeners' errors.
func (a *App) Shutdown() error {
	if stop := a.beginStopping(true); stop != nil {
		stop()
		<-a.drained
	}
	return nil
}

// Listeners returns the containers: first those declared in Go, then those of
// each file in order.
func (a *App) Listeners() []*container.Container { return slices.Clone(a.listeners) }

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

// HealthCheck names each listener that is not ready; the injector's HealthCheck calls it.
func (a *App) HealthCheck() error {
	var errs []error
	for _, listener := range a.listeners {
		errs = append(errs, listener.Ready())
	}
	return errors.Join(errs...)
}

// Ready checks the health of every service in the injector, the listeners
// included. Unlike the injector's own HealthCheck, it is safe during shutdown.
func (a *App) Ready() error {
	_, err := a.unhealthy()
	return err
}

func (a *App) unhealthy() (services []string, err error) {
	a.health.RLock()
	defer a.health.RUnlock()
	if a.stopping {
		return []string{errStopped.Error()}, errStopped
	}
	results := a.injector.HealthCheck()
	for _, service := range slices.Sorted(maps.Keys(results)) {
		if cause := results[service]; cause != nil {
			services, err = append(services, service), errors.Join(err, fmt.Errorf("%s: %w", service, cause))
		}
	}
	return services, err
}

// Readiness answers 200 while [App.Ready] is nil, and otherwise 503 with the
// unhealthy services. It leaves out their errors, which may quote a message.
func (a *App) Readiness() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if services, err := a.unhealthy(); err != nil {
			http.Error(w, "not ready: "+strings.Join(services, ", "), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
}
