package wiring

import (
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
