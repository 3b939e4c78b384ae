package wiring

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/samber/do"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// An injector has one space of names for all types, so these keep to their own corner of it.
const (
	handlerPrefix    = "petrel.handler."
	connectionPrefix = "petrel.connection."
)

// handlerService is a registered handler.
type handlerService struct {
	provide do.Provider[container.Handler]
	standIn container.Handler // of the same kind, so that settings are checked before any provider runs
	options []container.Option
}

// ProvideHandler registers a handler under a name that listeners can use. The
// options, such as [container.OrderBy] or [container.Codec], go to each of them.
// Like do.Provide, it panics if the name is taken.
func ProvideHandler(i *do.Injector, name string, provide do.Provider[container.Handler], options ...container.Option) {
	do.ProvideNamedValue(i, handlerPrefix+name, handlerService{provide, anyHandler, options})
}

// anyHandler stands in for a handler of unknown kind. No setting is refused for a batch handler.
var anyHandler = container.HandleBatch(func(context.Context, []*jms.Message) error { return nil })

// Handle registers a method of the service S as a handler of messages of type T:
//
//	wiring.Handle(injector, "ship", (*Warehouse).Ship)
func Handle[S, T any](i *do.Injector, name string, method func(S, context.Context, T) error, options ...container.Option) {
	provideMethod(i, name, options, func(service S) container.Handler {
		return container.Handle(func(ctx context.Context, v T) error { return method(service, ctx, v) })
	})
}

// Reply is [Handle] for a method whose result is sent as the reply.
func Reply[S, T, R any](i *do.Injector, name string, method func(S, context.Context, T) (R, error), options ...container.Option) {
	provideMethod(i, name, options, func(service S) container.Handler {
		return container.Reply(func(ctx context.Context, v T) (R, error) { return method(service, ctx, v) })
	})
}

// HandleBatch is [Handle] for a method that takes several messages at once.
func HandleBatch[S, T any](i *do.Injector, name string, method func(S, context.Context, []T) error, options ...container.Option) {
	provideMethod(i, name, options, func(service S) container.Handler {
		return container.HandleBatch(func(ctx context.Context, vs []T) error { return method(service, ctx, vs) })
	})
}

func provideMethod[S any](i *do.Injector, name string, options []container.Option, bind func(S) container.Handler) {
	provide := func(i *do.Injector) (container.Handler, error) {
		service, err := do.Invoke[S](i)
		if err != nil {
			return nil, err
		}
		return bind(service), nil
	}
	var absent S
	do.ProvideNamedValue(i, handlerPrefix+name, handlerService{provide, bind(absent), options})
}

// registered lists the names of one kind of service.
func registered(i *do.Injector, prefix string) []string {
	var names []string
	for _, service := range i.ListProvidedServices() {
		if name, ok := strings.CutPrefix(service, prefix); ok {
			names = append(names, name)
		}
	}
	return names
}

// Factory returns a connection's factory, for the provider of a service that
// needs one. That of the default connection is also a service in its own right.
func Factory(i *do.Injector, connection string) (*jms.ConnectionFactory, error) {
	c, err := invokeConnection(i, connection)
	if err != nil {
		return nil, err
	}
	return c.factory, nil
}

// Template returns a connection's template, for the provider of a service that
// sends. That of the default connection is also a service in its own right.
func Template(i *do.Injector, connection string) (*template.Template, error) {
	c, err := invokeConnection(i, connection)
	if err != nil {
		return nil, err
	}
	return c.template, nil
}

func invokeConnection(i *do.Injector, name string) (*connectionService, error) {
	c, err := do.InvokeNamed[*connectionService](i, connectionPrefix+name)
	if err != nil {
		return nil, fmt.Errorf("unknown connection %q%s", name, hint(name, registered(i, connectionPrefix)))
	}
	return c, nil
}

// connectionService is a factory and its template, in the shape that do can shut down.
type connectionService struct {
	factory  *jms.ConnectionFactory
	template *template.Template
	clientID string // of a declared connection that was replaced
	owned    bool
	budget   *budget

	closedByApp atomic.Bool
	closing     sync.Once
}

// Shutdown returns no error, because do would stop at it and leave the other connections open.
func (c *connectionService) Shutdown() error {
	if !c.closedByApp.Load() {
		_ = c.close() // it is logged
	}
	return nil
}

func (c *connectionService) close() (err error) {
	c.closing.Do(func() {
		// Nothing bounds the services when the injector leads the shutdown, so the flush keeps its own part.
		left := max(time.Until(c.budget.deadline(flushEnd)), percent(c.budget.total, flushEnd-servicesEnd))
		ctx, cancel := context.WithTimeout(context.Background(), left)
		defer cancel()
		err = c.template.Flush(ctx)
		if c.owned {
			err = errors.Join(err, c.factory.Shutdown(ctx))
		}
		if err != nil {
			c.factory.Logger().Error("connection did not shut down cleanly", "url", c.factory.URL(), "error", err)
		}
	})
	return err
}
