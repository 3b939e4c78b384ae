package wiring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/container"
)

// defaultShutdownTimeout leaves some of Kubernetes' 30 seconds for the process to exit.
const defaultShutdownTimeout = 25 * time.Second

// ErrShutdownTimeout means that something had not stopped within its part of
// the [ShutdownTimeout], and was left behind.
var ErrShutdownTimeout = errors.New("did not stop within its part of the shutdown timeout")

// Each step of a shutdown ends by this percentage of the timeout. A step passes
// on the time that it does not use, and one that hangs leaves the rest theirs.
const (
	lateRunnersEnd  = 40
	handlersEnd     = 70
	listenersEnd    = 76
	earlyRunnersEnd = 86
	servicesEnd     = 90
	flushEnd        = 95
	callbacksEnd    = 100
)

func percent(d time.Duration, n int) time.Duration { return d / 100 * time.Duration(n) }

// budget is the time for one shutdown. It runs from its first use.
type budget struct {
	total time.Duration
	once  sync.Once
	began time.Time
}

func (b *budget) deadline(step int) time.Time {
	b.once.Do(func() { b.began = time.Now() })
	return b.began.Add(percent(b.total, step))
}

// task is a goroutine that a shutdown may have to leave behind.
type task struct {
	name   string
	cancel context.CancelFunc
	cutOff func() error // if not nil, it ends the task by force
	done   chan struct{}
	err    error // set before done closes
}

// startTask gives run the values of ctx, and a cancellation of its own.
func startTask(ctx context.Context, name string, run func(context.Context) error) *task {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	t := &task{name: name, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = run(ctx)
	}()
	return t
}

// stop cancels the task, and returns its result if that comes by the deadline.
func (t *task) stop(deadline time.Time) error {
	t.cancel()
	select {
	case <-t.done:
	case <-time.After(time.Until(deadline)):
	}
	select {
	case <-t.done:
		return t.err
	default:
	}
	err := fmt.Errorf("%s %w", t.name, ErrShutdownTimeout)
	if t.cutOff != nil {
		err = errors.Join(err, t.cutOff())
	}
	return err
}

// stopInReverse gives each task an equal part of the time that is left.
func stopInReverse(tasks []*task, deadline time.Time) (err error) {
	for i, t := range slices.Backward(tasks) {
		err = errors.Join(err, t.stop(time.Now().Add(time.Until(deadline)/time.Duration(i+1))))
	}
	return err
}

func stopTogether(tasks []*task, deadline time.Time) (err error) {
	for _, t := range tasks {
		t.cancel()
	}
	for _, t := range tasks {
		err = errors.Join(err, t.stop(deadline))
	}
	return err
}

func (a *App) drain(listeners []*task) error {
	overdue := time.AfterFunc(time.Until(a.budget.deadline(handlersEnd)), func() {
		for _, listener := range a.listeners {
			listener.CutDrainShort()
		}
	})
	defer overdue.Stop()
	return stopTogether(listeners, a.budget.deadline(listenersEnd))
}

// closeServices shuts down the injector and then the connections, even if a service fails or hangs.
func (a *App) closeServices(ctx context.Context) error {
	for _, c := range a.connections {
		c.closedByApp.Store(true)
	}
	err := startTask(ctx, "a service of the injector", func(context.Context) error {
		a.awaitHealthChecks()
		return a.injector.Shutdown()
	}).stop(a.budget.deadline(servicesEnd))

	var closing []*task
	for _, c := range a.connections {
		closing = append(closing, startTask(ctx, "the connection to "+c.factory.URL(), func(context.Context) error { return c.close() }))
	}
	return errors.Join(err, stopTogether(closing, a.budget.deadline(callbacksEnd)))
}

// fitBudget makes room for a listener that asks for longer than the default gives it.
func (p *plan) fitBudget(at place, listener *container.Container) {
	switch asked := listener.ShutdownTimeout(); {
	case asked <= percent(p.budget.total, handlersEnd):
	case p.shutdownTimeout == nil:
		p.budget.total = (asked/handlersEnd + 1) * 100
	default:
		p.mistakes.add(at, "listener %q: its shutdownTimeout of %v is more than the %v that handlers get of the application's %v",
			listener.Name(), asked, percent(p.budget.total, handlersEnd), p.budget.total)
	}
}
