package wiring

import (
	"cmp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// settingDepth is how deep the mappings of a listener or connection go: its
// settings, and those of a group such as redelivery.
const settingDepth = 2

// override returns the earlier entries as a later file changes them. Mappings
// are merged for depth more levels. What is replaced is never read, so its
// placeholders need not be set.
func (r *reader) override(earlier, later []entry, depth int) []entry {
	merged := slices.Clone(earlier)
	index := make(map[string]int, len(earlier))
	for i, e := range earlier {
		index[e.name()] = i
	}
	for _, e := range later {
		i, known := index[e.name()]
		switch {
		case known && r.comesToNothing(e.value):
		case !known:
			merged = append(merged, e)
		case isNull(e.value):
			merged[i] = entry{}
		case depth > 0 && e.value.Kind == yaml.MappingNode && earlier[i].value.Kind == yaml.MappingNode:
			merged[i].value = mappingOf(r.overrideSettings(r.entries(earlier[i]), r.entries(e), depth-1))
		default:
			merged[i] = e
		}
	}
	return slices.DeleteFunc(merged, func(e entry) bool { return e == entry{} })
}

// overrideSettings is override, where a setting also replaces its rival.
func (r *reader) overrideSettings(earlier, later []entry, depth int) []entry {
	given := map[string]bool{}
	for _, e := range later {
		given[e.name()] = !r.comesToNothing(e.value)
	}
	earlier = slices.DeleteFunc(slices.Clone(earlier), func(e entry) bool {
		return slices.ContainsFunc(rivals, func(pair [2]string) bool {
			return e.name() == pair[0] && given[pair[1]] || e.name() == pair[1] && given[pair[0]]
		})
	})
	return r.override(earlier, later, depth)
}

// comesToNothing reports whether a value is blank, or a placeholder with nothing in its place.
func (r *reader) comesToNothing(n *yaml.Node) bool {
	text, err := expand(n.Value, r.lookup, 0)
	return n.Kind == yaml.ScalarNode && text == "" && err == nil
}

func mappingOf(entries []entry) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, e := range entries {
		mapping.Content = append(mapping.Content, e.key, e.value)
	}
	return mapping
}

// handlersInFiles returns the handlers that the listeners of any file use, even
// where a later file removes the listener or gives it another: that is on purpose.
func (p *plan) handlersInFiles() map[string]bool {
	// What is overridden is never checked, so these mistakes are thrown away.
	r := &reader{lookup: p.lookupEnv, mistakes: new(mistakes)}
	handlerIn := func(settings []entry) (name string) {
		if i := slices.IndexFunc(settings, func(e entry) bool { return e.name() == "handler" }); i >= 0 {
			name, _ = r.scalar(settings[i])
		}
		return name
	}
	used, added := map[string]bool{}, map[string]bool{}
	for _, d := range p.documents {
		for _, e := range d.listeners {
			name := handlerIn(r.entries(e))
			if !added[e.name()] {
				name = cmp.Or(name, handlerIn(d.defaults), e.name())
			}
			used[name], added[e.name()] = true, true
		}
	}
	return used
}
