package wiring

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
)

// Runner is something that an [App] runs beside its listeners, such as an HTTP
// server or an outbox's relay. Run should return soon after ctx ends. An error
// before that stops the application, and nil only means that the work is done.
//
// If a Runner has the method Start(context.Context) error, that is called before
// Run, and nothing later starts until it returns. If it has Ready() error, that
// counts toward [App.Ready].
type Runner interface {
	Run(ctx context.Context) error
}

// RunnerFunc is a function that is a [Runner].
type RunnerFunc func(ctx context.Context) error

// Run calls f.
func (f RunnerFunc) Run(ctx context.Context) error { return f(ctx) }

type namedRunner struct {
	Runner
	name string
}

func (r namedRunner) startAndRun(ctx context.Context, started chan<- struct{}) error {
	if starter, ok := r.Runner.(interface{ Start(context.Context) error }); ok {
		if err := starter.Start(ctx); err != nil {
			return err
		}
	}
	close(started)
	return r.Run(ctx)
}

// StartBeforeListeners adds a runner that handlers depend on. Runners start in
// the order that they were added and stop in reverse, so this one stops after
// the listeners have drained. It panics if r is nil or [App.Run] has been called.
func (a *App) StartBeforeListeners(name string, r Runner) { a.add(&a.before, name, r) }

// StartAfterListeners is [App.StartBeforeListeners] for a runner that brings
// work in, and so stops before the listeners do. It does not wait for a broker.
func (a *App) StartAfterListeners(name string, r Runner) { a.add(&a.after, name, r) }

func (a *App) add(to *[]namedRunner, name string, r Runner) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r == nil || a.stop != nil {
		panic("wiring: runner " + name + " is nil, or was added after Run")
	}
	*to = append(*to, namedRunner{r, name})
}

// HTTPServer runs server on its Addr, with TLS if it has a TLSConfig. At the
// start Addr becomes the address that was bound. At the stop, requests in
// progress get the runner's part of the [ShutdownTimeout] and are then cut off.
func HTTPServer(server *http.Server) Runner { return &httpServer{server: server} }

type httpServer struct {
	server   *http.Server
	listener net.Listener
}

func (h *httpServer) Start(ctx context.Context) (err error) {
	standard := ":http"
	if h.server.TLSConfig != nil {
		standard = ":https"
	}
	h.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(h.server.Addr, standard))
	if err == nil {
		h.server.Addr = h.listener.Addr().String()
	}
	return err
}

func (h *httpServer) Run(ctx context.Context) error {
	if h.listener == nil {
		if err := h.Start(ctx); err != nil {
			return err
		}
	}
	defer h.listener.Close() // ServeTLS leaves it open if the certificate is missing
	drained := make(chan error, 1)
	keepOpen := context.AfterFunc(ctx, func() { drained <- h.server.Shutdown(context.WithoutCancel(ctx)) })
	var err error
	if h.server.TLSConfig != nil {
		err = h.server.ServeTLS(h.listener, "", "")
	} else {
		err = h.server.Serve(h.listener)
	}
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	if keepOpen() {
		return err
	}
	return errors.Join(err, <-drained)
}
