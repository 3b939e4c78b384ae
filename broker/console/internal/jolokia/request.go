package jolokia

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// maxItems bounds the attributes of a request, and the steps of its path.
const maxItems = 1000

// request is one request of a GET or a POST.
type request struct {
	Type      string         `json:"type"`
	MBean     string         `json:"mbean"`
	Attribute stringOrList   `json:"attribute"`
	Path      stringOrList   `json:"path"`
	Config    map[string]any `json:"config"`
	// Target asks the agent to be a proxy.
	Target *struct{} `json:"target"`

	query url.Values
	// inURL says that a plus in MBean may stand for a space.
	inURL bool
}

// stringOrList is a field that has either form.
type stringOrList struct {
	text string
	list []string
}

func (s *stringOrList) UnmarshalJSON(encoded []byte) error {
	if encoded[0] == '[' {
		return json.Unmarshal(encoded, &s.list)
	}
	return json.Unmarshal(encoded, &s.text)
}

// parseURL reads what follows the agent's base in the path of a GET.
func parseURL(path string, query url.Values) request {
	steps := splitPath(cmp.Or(query.Get("p"), path))
	next := func() (step string) {
		if len(steps) > 0 {
			step, steps = steps[0], steps[1:]
		}
		return step
	}
	r := request{Type: strings.ToLower(cmp.Or(next(), "version")), query: query, inURL: true}
	if r.Type != "list" {
		r.MBean = next()
	}
	if r.Type == "read" {
		r.Attribute.text = next()
	}
	r.Path.list = steps
	return r
}

// splitPath splits at each slash. An exclamation mark takes the next character as it is.
func splitPath(path string) []string {
	var steps []string
	var step []byte
	for i := 0; i < len(path); i++ {
		switch {
		case path[i] == '!' && i+1 < len(path):
			i++
			step = append(step, path[i])
		case path[i] != '/':
			step = append(step, path[i])
		case len(step) > 0:
			steps, step = append(steps, string(step)), nil
		}
	}
	if len(step) > 0 {
		steps = append(steps, string(step))
	}
	return steps
}

func (r request) steps() []string {
	if r.Path.list != nil {
		return r.Path.list
	}
	return splitPath(r.Path.text)
}

// attributes is empty for all of them. If single, the answer is the bare value of the one.
func (r request) attributes() (names []string, single bool) {
	if r.Attribute.list != nil || r.Attribute.text == "" || r.Attribute.text == "*" {
		return slices.DeleteFunc(slices.Clone(r.Attribute.list), func(name string) bool { return name == "" || name == "*" }), false
	}
	names = strings.Split(r.Attribute.text, ",")
	return names, len(names) == 1
}

// option returns a processing parameter. A request's own comes before that of the URL.
func (r request) option(name string) string {
	if value, set := r.Config[name]; set {
		return strings.ToLower(fmt.Sprint(value))
	}
	return strings.ToLower(r.query.Get(name))
}

var pathEscapes = strings.NewReplacer("!", "!!", "/", "!/")

// echo is the request as an answer repeats it. Collectors find their place in a bulk answer by it.
func (r request) echo() object {
	pairs := []any{"type", strings.ToLower(r.Type)}
	if name, err := parseName(r.MBean); err == nil && (name.isPattern() || r.option("canonicalNaming") != "false") {
		pairs = append(pairs, "mbean", name.String())
	} else if r.MBean != "" {
		pairs = append(pairs, "mbean", r.MBean)
	}
	if names, single := r.attributes(); single {
		pairs = append(pairs, "attribute", names[0])
	} else if len(names) > 0 {
		pairs = append(pairs, "attribute", names)
	}
	var path []string
	for _, step := range r.steps() {
		path = append(path, pathEscapes.Replace(step))
	}
	if path != nil {
		pairs = append(pairs, "path", strings.Join(path, "/"))
	}
	return objectOf(pairs...)
}
