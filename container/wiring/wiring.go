// Package wiring declares connections and listeners, in YAML or in Go, and runs
// them as services of a samber/do injector.
//
// Register handlers with [Handle], [Reply], [HandleBatch] or [ProvideHandler],
// pass the declarations to [New], and call [App.Run]:
//
//	injector := do.New()
//	do.Provide(injector, NewWarehouse)
//	wiring.Handle(injector, "ship", (*Warehouse).Ship)
//	app, err := wiring.New(injector, wiring.File("petrel.yaml"))
//	...
//	err = app.Run(ctx)
//
// The file names the broker, and gives each handler a listener:
//
//	connections:
//	  default: {url: "tcp://localhost:61616"}
//	listeners:
//	  ship: {destination: orders, concurrency: 3-10}
package wiring

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/samber/do"
	"go.yaml.in/yaml/v3"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// plan gathers declarations, checks them and builds an App.
type plan struct {
	declarations
	injector        *do.Injector
	sources         []func()
	lookupEnv       func(string) (string, bool)
	replaceAll      *jms.ConnectionFactory
	replacements    map[string]*jms.ConnectionFactory
	factoryOptions  []jms.Option
	templateOptions []template.Option
	listenerOptions []container.Option
	shutdownTimeout *time.Duration
	allowUnused     bool

	reader     *reader
	documents  []*document
	budget     *budget
	mistakes   mistakes
	unreadable bool                          // a whole file is missing, so unknown names prove nothing
	built      map[string]*connectionService // nil for a connection with a mistake
}

// New checks the declarations and builds the listeners, without connecting. If
// anything is wrong, the error lists every [Mistake], and no provider has run.
//
// It adds these services to the injector: the [*App], and the default
// connection's [*jms.ConnectionFactory] and [*template.Template] unless it has
// such services already. [Factory] and [Template] give those of other connections.
func New(injector *do.Injector, options ...Option) (*App, error) {
	if injector == nil {
		return nil, errors.New("wiring.New needs an injector, from do.New")
	}
	if len(registered(injector, connectionPrefix)) > 0 {
		return nil, errors.New("the injector is already wired; give all declarations to one wiring.New")
	}
	p := &plan{
		injector: injector, lookupEnv: os.LookupEnv,
		replacements: map[string]*jms.ConnectionFactory{}, built: map[string]*connectionService{},
	}
	for _, option := range options {
		option.apply(p)
	}
	p.reader = &reader{files: map[*yaml.Node]string{}, lookup: p.lookupEnv, mistakes: &p.mistakes}
	for _, read := range p.sources {
		read()
	}
	p.declareFiles()
	if p.unreadable {
		return nil, p.mistakes.err()
	}
	app := p.build()
	if err := p.mistakes.err(); err != nil {
		for _, c := range p.built {
			if c != nil {
				_ = c.Shutdown()
			}
		}
		return nil, err
	}
	return app, nil
}

func (p *plan) build() *App {
	checkUnique(&p.mistakes, "connection", p.connections)
	checkUnique(&p.mistakes, "executor", p.executors)
	checkUnique(&p.mistakes, "listener", p.listeners)
	p.budget = &budget{total: *cmp.Or(p.shutdownTimeout, new(defaultShutdownTimeout))}
	if p.budget.total <= 0 {
		p.mistakes.add(place{}, "the application's shutdownTimeout is %v, and must be more than 0", p.budget.total)
		return nil
	}
	p.buildConnections()
	var drafts []draft
	for _, l := range p.listeners {
		if d, ok := p.draft(l); ok && !p.mistakes.full() {
			drafts = append(drafts, d)
		}
	}
	for _, d := range drafts {
		if d.standIn != nil {
			p.fitBudget(d.at, d.standIn)
		}
	}
	p.checkHandlersAreUsed()
	if len(p.mistakes) > 0 {
		return nil
	}

	// A provider may send already, so the stand-ins declare until the listeners exist.
	var standIns []*container.Container
	for _, d := range drafts {
		standIns = append(standIns, d.standIn)
	}
	var subscriptions declarer
	subscriptions.use(drafts, standIns)
	for _, c := range p.built {
		subscriptions.guard(c.factory)
	}

	// do shuts down in reverse order of first use, so the order here is
	// connections, then the handlers' services, then the listeners.
	app := &App{injector: p.injector, connections: p.provideConnections(), budget: p.budget, drained: make(chan struct{})}
	for _, d := range drafts {
		if handler, err := d.provideHandler(p.injector); err != nil {
			p.mistakes.add(d.at, "listener %q: %w", d.name, err)
		} else {
			app.listeners = append(app.listeners, p.newListener(d, handler))
		}
	}
	if len(p.mistakes) > 0 {
		subscriptions.use(nil, nil)
		return nil
	}
	subscriptions.use(drafts, app.listeners)
	do.ProvideValue(p.injector, app)
	do.MustInvoke[*App](p.injector)
	return app
}

// checkHandlersAreUsed runs only if there is no other mistake, since a misspelt
// name would be reported twice.
func (p *plan) checkHandlersAreUsed() {
	if p.allowUnused || len(p.mistakes) > 0 {
		return
	}
	used := p.handlersInFiles()
	for _, l := range p.listeners {
		used[cmp.Or(l.handler.name, l.name)] = true
	}
	for _, name := range slices.Sorted(slices.Values(registered(p.injector, handlerPrefix))) {
		if !used[name] {
			p.mistakes.add(place{}, "no listener uses the handler %q, so it would never run; declare one, or pass wiring.AllowUnusedHandlers()", name)
		}
	}
}

func (r reference) declaration() reference { return r }

func checkUnique[D interface{ declaration() reference }](ms *mistakes, kind string, all []D) {
	first := map[string]place{}
	for _, d := range all {
		d := d.declaration()
		if d.name == "" {
			ms.add(d.at, "every %s needs a name", kind)
		} else if at, repeated := first[d.name]; !repeated {
			first[d.name] = d.at
		} else if at.file == "" {
			ms.add(d.at, "%s %q is already declared in Go", kind, d.name)
		} else {
			ms.add(d.at, "%s %q is already declared at %s:%d", kind, d.name, at.file, at.line)
		}
	}
}

func (p *plan) replacement(connection string) *jms.ConnectionFactory {
	if factory := p.replacements[connection]; factory != nil {
		return factory
	}
	return p.replaceAll
}

func (p *plan) buildConnections() {
	for _, spec := range p.connections {
		if _, repeated := p.built[spec.name]; repeated {
			continue
		}
		if factory := p.replacement(spec.name); factory != nil {
			p.addConnection(spec, &connectionService{factory: factory, clientID: spec.clientID})
		} else {
			p.addConnection(spec, &connectionService{factory: spec.factory(p.factoryOptions, &p.mistakes), owned: true})
		}
	}
	if factory := p.replacement(DefaultConnection); factory != nil && p.built[DefaultConnection] == nil {
		p.addConnection(&connectionSpec{reference: reference{name: DefaultConnection}}, &connectionService{factory: factory})
	}
	for name := range p.replacements {
		if _, declared := p.built[name]; !declared {
			p.mistakes.add(place{}, "UseFactory: unknown connection %q%s", name, hint(name, slices.Sorted(maps.Keys(p.built))))
		}
	}
}

func (p *plan) addConnection(spec *connectionSpec, c *connectionService) {
	name := spec.name
	c.budget = p.budget
	p.built[name] = nil
	if c.factory == nil {
		return
	}
	var err error
	c.template, err = template.New(c.factory, slices.Concat(p.templateOptions, spec.template)...)
	if err != nil {
		p.mistakes.addEach(spec.at, fmt.Sprintf("template of connection %q", name), err)
		return
	}
	p.built[name] = c
}

func (p *plan) provideConnections() []*connectionService {
	for name, c := range p.built {
		provideInvoked(p.injector, connectionPrefix+name, c)
	}
	if c := p.built[DefaultConnection]; c != nil {
		provideUnlessPresent(p.injector, c.factory)
		provideUnlessPresent(p.injector, c.template)
	}
	return slices.Collect(maps.Values(p.built))
}

// provideInvoked gives a value its place in the order of shutdown, which do learns from use.
func provideInvoked[T any](i *do.Injector, name string, service T) {
	do.ProvideNamedValue(i, name, service)
	do.MustInvokeNamed[T](i, name)
}

func provideUnlessPresent[T any](i *do.Injector, service *T) {
	if !slices.Contains(i.ListProvidedServices(), fmt.Sprintf("%T", service)) {
		do.ProvideValue(i, service)
	}
}

// draft is a listener that has been checked, and lacks only its handler.
type draft struct {
	reference
	factory     *jms.ConnectionFactory
	destination jms.Destination
	handler     handlerService
	options     []container.Option
	standIn     *container.Container // has the listener's settings, and is never run
}

// provideHandler turns a failed do.MustInvoke into an error, as do does in its own providers.
func (d draft) provideHandler(i *do.Injector) (handler container.Handler, err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case error:
			err = failure
		default:
			panic(failure)
		}
	}()
	return d.handler.provide(i)
}

// or returns r or, if it was not given, the default name at the listener's place.
func (r reference) or(name string, at place) reference {
	if r.name == "" {
		return reference{name, at}
	}
	return r
}

func (p *plan) draft(l *listenerSpec) (draft, bool) {
	name := l.handler.or(l.name, l.at)
	handler, err := do.InvokeNamed[handlerService](p.injector, handlerPrefix+name.name)
	if err != nil {
		p.mistakes.add(name.at, "no handler is registered as %q%s", name.name, hint(name.name, registered(p.injector, handlerPrefix)))
		handler.standIn = anyHandler
	}
	name = l.connection.or(DefaultConnection, l.at)
	connection, declared := p.built[name.name]
	if !declared {
		p.mistakes.add(name.at, "no connection is declared as %q%s", name.name, hint(name.name, slices.Sorted(maps.Keys(p.built))))
	}
	executor := p.executorOption(l.executor)
	if l.destination.IsZero() && !l.badDestination {
		p.mistakes.add(l.at, "listener %q needs a destination", l.name)
	}
	if connection == nil || l.destination.IsZero() {
		return draft{}, false
	}

	own := []container.Option{
		container.Name(l.name), container.ReplyTemplate(connection.template), container.ShutdownTimeout(percent(p.budget.total, handlersEnd)),
	}
	if l.durable && connection.clientID != "" {
		own = append(own, container.ClientID(connection.clientID))
	}
	// Its error, if any, comes again from container.New.
	consumer, _ := framework.CheckConsumer(connection.factory, l.destination)
	d := draft{l.reference, connection.factory, l.destination, handler, slices.Concat(
		own, p.listenerOptions, l.inherited, handler.options, l.options, executor,
		edited(consumer.Redelivery, l.redelivery, redeliveryOption),
		edited(container.DefaultRecoveryPolicy(), l.recovery, container.Recovery),
		edited(container.DefaultBreakerPolicy(), l.breaker, container.Breaker),
	), nil}
	d.standIn = p.newListener(d, handler.standIn)
	return d, true
}

func (p *plan) newListener(d draft, handler container.Handler) *container.Container {
	listener, err := container.New(d.factory, d.destination, handler, d.options...)
	p.mistakes.addEach(d.at, fmt.Sprintf("listener %q", d.name), cmp.Or(errors.Unwrap(err), err)) // less its own mention of the name
	return listener
}

func (p *plan) executorOption(name reference) []container.Option {
	if name.name == "" {
		return nil
	}
	var names []string
	for _, e := range p.executors {
		if e.name == name.name { // its executor is nil after a mistake, and then the option does nothing
			return []container.Option{container.TaskExecutor(e.executor)}
		}
		names = append(names, e.name)
	}
	p.mistakes.add(name.at, "no executor is declared as %q%s", name.name, hint(name.name, names))
	return nil
}
