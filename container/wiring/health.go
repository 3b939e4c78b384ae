package wiring

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/backoff"
)

var (
	errStopped  = errors.New("the application is shutting down")
	errStarting = errors.New("the application is starting")
)

// HealthCheck names each listener and runner that is not ready; the injector's HealthCheck calls it.
func (a *App) HealthCheck() error { return joinProblems(a.ownProblems()) }

// Ready checks the listeners, the runners and every service in the injector.
// Unlike the injector's own HealthCheck, it is safe during shutdown.
func (a *App) Ready() error { return joinProblems(a.problems()) }

// WaitReady waits until [App.Ready] is nil. If ctx ends or the application
// stops first, its error says what was not ready.
func (a *App) WaitReady(ctx context.Context) error {
	// A service's health can only be polled.
	pauses := backoff.Policy{First: time.Millisecond, Longest: 250 * time.Millisecond}
	for asked := 1; ; asked++ {
		err := a.Ready()
		if err == nil || errors.Is(err, errStopped) {
			return err
		}
		if !pauses.Wait(ctx, asked) {
			return errors.Join(ctx.Err(), err)
		}
	}
}

// Readiness answers 200 while [App.Ready] is nil, and otherwise 503 with what
// is not ready and each such listener's state. It leaves out their errors,
// which may quote a message.
func (a *App) Readiness() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		var summaries []string
		for _, p := range a.problems() {
			summaries = append(summaries, p.summary)
		}
		if len(summaries) > 0 {
			http.Error(w, "not ready: "+strings.Join(summaries, ", "), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
}

// problem is something that is not ready. Only its summary may be shown to anyone.
type problem struct {
	summary string
	err     error
}

func joinProblems(problems []problem) (err error) {
	for _, p := range problems {
		err = errors.Join(err, p.err)
	}
	return err
}

func (a *App) problems() []problem {
	a.health.RLock()
	defer a.health.RUnlock()
	if a.stopping.Load() {
		return []problem{{errStopped.Error(), errStopped}}
	}
	problems := a.ownProblems()
	results := a.injector.HealthCheck()
	delete(results, fmt.Sprintf("%T", a))
	for _, service := range slices.Sorted(maps.Keys(results)) {
		if cause := results[service]; cause != nil {
			problems = append(problems, problem{service, fmt.Errorf("%s: %w", service, cause)})
		}
	}
	return problems
}

func (a *App) ownProblems() (problems []problem) {
	for _, listener := range a.listeners {
		if err := listener.Ready(); err != nil {
			problems = append(problems, problem{fmt.Sprintf("listener %s is %s", listener.Name(), listener.Stats().State), err})
		}
	}
	a.mu.Lock()
	runners, started := slices.Concat(a.before, a.after), a.started
	a.mu.Unlock()
	if len(runners) > 0 && !started {
		return append(problems, problem{errStarting.Error(), errStarting})
	}
	for _, r := range runners {
		if checked, ok := r.Runner.(interface{ Ready() error }); ok {
			if err := checked.Ready(); err != nil {
				problems = append(problems, problem{r.name, fmt.Errorf("%s: %w", r.name, err)})
			}
		}
	}
	return problems
}

// awaitHealthChecks returns once no check reads the injector. None starts after stopping is set.
func (a *App) awaitHealthChecks() {
	a.health.Lock()
	defer a.health.Unlock()
}
