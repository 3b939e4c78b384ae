package wiring

import (
	"bytes"
	"io/fs"
	"os"
	"time"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Option declares something to [New]. Their order does not matter, except that
// of two which set the same thing the later wins.
type Option interface {
	apply(*plan)
}

type optionFunc func(*plan)

func (f optionFunc) apply(p *plan) { f(p) }

// File reads declarations from a YAML file. A later file overrides an earlier
// one a setting at a time.
func File(path string) Option {
	return source(path, func() (fs.File, error) { return os.Open(path) })
}

// FS reads declarations from a YAML file in fsys, such as an [embed.FS].
func FS(fsys fs.FS, name string) Option {
	return source(name, func() (fs.File, error) { return fsys.Open(name) })
}

// YAML reads declarations from content. Mistakes call it name.
func YAML(name string, content []byte) Option {
	return optionFunc(func(p *plan) {
		p.sources = append(p.sources, func() { p.readFile(name, bytes.NewReader(content)) })
	})
}

func source(name string, open func() (fs.File, error)) Option {
	return optionFunc(func(p *plan) {
		p.sources = append(p.sources, func() {
			file, err := open()
			if err != nil {
				p.unreadable = true
				p.mistakes.add(place{}, "%w", err)
				return
			}
			defer file.Close()
			p.readFile(name, file)
		})
	})
}

// Env gives ${NAME} placeholders values that take the place of the process's
// own. Parallel tests need it, since they cannot set variables.
func Env(variables map[string]string) Option {
	return optionFunc(func(p *plan) {
		outer := p.lookupEnv
		p.lookupEnv = func(name string) (string, bool) {
			if value, ok := variables[name]; ok {
				return value, true
			}
			return outer(name)
		}
	})
}

// Connection declares a connection factory in Go.
type Connection struct {
	// Name is [DefaultConnection] if empty.
	Name    string
	URL     string
	Options []jms.Option
}

func (c Connection) apply(p *plan) {
	if c.Name == "" {
		c.Name = DefaultConnection
	}
	p.connections = append(p.connections, &connectionSpec{
		reference: reference{name: c.Name}, url: reference{name: c.URL}, options: c.Options,
	})
}

// Listener declares a listener container in Go.
type Listener struct {
	Name        string
	Destination jms.Destination
	// Handler is the name of a registered handler; if empty, the listener's own.
	Handler string
	// Connection is [DefaultConnection] if empty.
	Connection string
	Options    []container.Option
}

func (l Listener) apply(p *plan) {
	p.listeners = append(p.listeners, &listenerSpec{
		reference: reference{name: l.Name}, handler: reference{name: l.Handler}, connection: reference{name: l.Connection},
		destination: l.Destination, options: l.Options,
	})
}

// UseFactory puts factory in the place of the named connections or, if none is
// named, of them all. It is how a test runs the production file on a test
// broker. The caller still owns the factory, and closes it.
func UseFactory(factory *jms.ConnectionFactory, connections ...string) Option {
	return optionFunc(func(p *plan) {
		if len(connections) == 0 {
			p.replaceAll = factory
		}
		for _, name := range connections {
			p.replacements[name] = factory
		}
	})
}

// AllowUnusedHandlers is for a program that runs with a different file for each
// of its roles. Without it, [New] refuses a handler that no listener uses, unless
// a later file has removed that listener or given it another handler.
func AllowUnusedHandlers() Option { return optionFunc(func(p *plan) { p.allowUnused = true }) }

// ShutdownTimeout is how long [App.Run] may take to stop everything, unless a
// file sets it. The default is 25 seconds, which fits Kubernetes' 30, or as much
// longer as a listener's own [container.ShutdownTimeout] needs.
func ShutdownTimeout(d time.Duration) Option {
	return optionFunc(func(p *plan) { p.shutdownTimeout = &d })
}

// ListenerOptions are applied to every listener before its own settings. They
// carry what YAML cannot: middleware, a codec, an error handler.
func ListenerOptions(options ...container.Option) Option {
	return optionFunc(func(p *plan) { p.listenerOptions = append(p.listenerOptions, options...) })
}

// TemplateOptions are applied to the template of every connection.
func TemplateOptions(options ...template.Option) Option {
	return optionFunc(func(p *plan) { p.templateOptions = append(p.templateOptions, options...) })
}

// FactoryOptions are applied to every declared connection before its own settings.
func FactoryOptions(options ...jms.Option) Option {
	return optionFunc(func(p *plan) { p.factoryOptions = append(p.factoryOptions, options...) })
}
