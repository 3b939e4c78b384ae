package wiring

import (
	"io"
	"strings"

	"github.com/petrel/petrel/container"
)

// extensionPrefix starts the top-level keys that only hold anchors, as in Compose files.
const extensionPrefix = "x-"

// declarations is all that the files and the Go code have declared.
type declarations struct {
	connections []*connectionSpec
	executors   []*executorSpec
	listeners   []*listenerSpec
}

// document is one file being read. Its defaults apply to its own listeners.
type document struct {
	*declarations
	plan     *plan
	defaults listenerSpec
	pending  []entry // listeners, read last because the defaults may come after them
}

var fileSettings = settings[document]{
	{
		name:   "connections",
		schema: byName(connectionSettings.schema()).described(`Connection factories by name. Listeners use "default" unless they name another.`),
		read: func(r *reader, e entry, d *document) {
			for _, e := range r.entries(e) {
				d.connections = append(d.connections, readConnection(r, e, d.plan.replacement(e.name()) != nil))
			}
		},
	},
	{
		name:   "executors",
		schema: byName(executorSettings.schema()).described("Pools that bound how many handlers run at once across several listeners."),
		read: func(r *reader, e entry, d *document) {
			for _, e := range r.entries(e) {
				spec := &executorSpec{reference: reference{e.name(), r.at(e.key)}}
				if _, ok := executorSettings.read(r, e, spec)["size"]; !ok {
					r.fail(e.key, "executor %q needs a size", e.name())
				}
				d.executors = append(d.executors, spec)
			}
		},
	},
	{
		name:   "defaults",
		schema: listenerReference.described("Settings for every listener in this file that does not give its own."),
		read:   func(r *reader, e entry, d *document) { d.defaults.read(r, e) },
	},
	{
		name:   "listeners",
		schema: byName(listenerReference).described("Listener containers by name."),
		read:   func(r *reader, e entry, d *document) { d.pending = r.entries(e) },
	},
}

var listenerReference = schema{Ref: "#/definitions/listener"}

type executorSpec struct {
	reference
	executor *container.Executor
}

var executorSettings = settings[executorSpec]{
	value("size", "How many handlers may run at once.", integer(1), func(s *executorSpec, size int) {
		s.executor = container.NewExecutor(size)
	}),
}

func (p *plan) readFile(name string, source io.Reader) {
	r := &reader{file: name, lookup: p.lookupEnv, mistakes: &p.mistakes}
	root := r.parse(source)
	if root == nil {
		p.unreadable = true
		return
	}
	title := *root
	title.Value = "a wiring file"
	var sections []entry
	for _, e := range r.entries(entry{&title, root}) {
		if !strings.HasPrefix(e.name(), extensionPrefix) {
			sections = append(sections, e)
		}
	}
	d := document{declarations: &p.declarations, plan: p}
	fileSettings.readEntries(r, sections, &d)
	for _, e := range d.pending {
		spec := d.defaults.inherit(reference{e.name(), r.at(e.key)})
		spec.read(r, e)
		p.listeners = append(p.listeners, spec)
	}
}
