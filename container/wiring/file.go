package wiring

import (
	"cmp"
	"io"
	"strings"
	"time"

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

// document is the sections of one file, which a later file may override.
type document struct {
	connections, executors, listeners, defaults []entry
	defaultsAt                                  place
	shutdownTimeout                             *time.Duration
	// adds is whether it is the first to name one of its listeners.
	adds bool
}

var fileSettings = settings[document]{
	{
		name:   "connections",
		schema: byName(connectionSettings.schema()).described(`Connection factories by name. Listeners use "default" unless they name another.`),
		read:   func(r *reader, e entry, d *document) { d.connections = r.entries(e) },
	},
	{
		name:   "executors",
		schema: byName(executorSettings.schema()).described("Pools that bound how many handlers run at once across several listeners."),
		read:   func(r *reader, e entry, d *document) { d.executors = r.entries(e) },
	},
	{
		name:   "defaults",
		schema: listenerReference.described("Settings for the listeners that this file adds or, if it adds none, for those of every file."),
		read:   func(r *reader, e entry, d *document) { d.defaults, d.defaultsAt = r.entries(e), r.at(e.key) },
	},
	{
		name:   "listeners",
		schema: byName(listenerReference).described("Listener containers by name."),
		read:   func(r *reader, e entry, d *document) { d.listeners = r.entries(e) },
	},
	value("shutdownTimeout", "How long the whole application may take to stop.", duration,
		func(d *document, timeout time.Duration) { d.shutdownTimeout = &timeout }),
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
	r := p.reader
	root := r.parse(name, source)
	if root == nil {
		p.unreadable = true
		return
	}
	title := *root
	title.Value = "a wiring file"
	r.files[&title] = name
	var sections []entry
	for _, e := range r.entries(entry{&title, root}) {
		if !strings.HasPrefix(e.name(), extensionPrefix) {
			sections = append(sections, e)
		}
	}
	d := new(document)
	fileSettings.readEntries(r, sections, d)
	p.documents = append(p.documents, d)
}

// declareFiles merges the files, each over those before it, and declares the result.
func (p *plan) declareFiles() {
	r := p.reader
	var all document
	addedBy := map[string]*document{}
	for _, d := range p.documents {
		all.connections = r.override(all.connections, d.connections, settingDepth)
		all.executors = r.override(all.executors, d.executors, settingDepth)
		all.listeners = r.override(all.listeners, d.listeners, settingDepth)
		p.shutdownTimeout = cmp.Or(d.shutdownTimeout, p.shutdownTimeout)
		for _, e := range d.listeners {
			if addedBy[e.name()] == nil {
				addedBy[e.name()], d.adds = d, true
			}
		}
	}
	for _, e := range all.connections {
		p.connections = append(p.connections, readConnection(r, e, p.replacement(e.name()) != nil))
	}
	for _, e := range all.executors {
		spec := &executorSpec{reference: reference{e.name(), r.at(e.key)}}
		if _, ok := executorSettings.read(r, e, spec)["size"]; !ok {
			r.fail(e.key, "executor %q needs a size", e.name())
		}
		p.executors = append(p.executors, spec)
	}
	defaults := map[*document]listenerSpec{}
	for _, d := range p.documents {
		if d.adds || len(all.listeners) == 0 {
			defaults[d] = p.defaultsFor(d)
		}
		if len(d.defaults) > 0 && len(all.listeners) == 0 {
			p.mistakes.add(d.defaultsAt, "defaults apply to nothing, because no file has a listener; for those declared in Go, use ListenerOptions")
		}
	}
	for _, e := range all.listeners {
		spec := defaults[addedBy[e.name()]].inherit(reference{e.name(), r.at(e.key)})
		spec.read(r, r.entries(e))
		p.listeners = append(p.listeners, spec)
	}
}

// defaultsFor reads the defaults of the listeners that one file adds.
func (p *plan) defaultsFor(adder *document) (defaults listenerSpec) {
	var merged []entry
	for _, d := range p.documents {
		if d == adder || !d.adds {
			merged = p.reader.overrideSettings(merged, d.defaults, settingDepth-1)
		}
	}
	defaults.read(p.reader, merged)
	return defaults
}
