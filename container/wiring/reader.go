package wiring

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxFileSize = 1 << 20
	maxMerges   = 64 // uses of << that one mapping may draw on
)

// reader walks YAML files, noting each mistake and carrying on.
type reader struct {
	files    map[*yaml.Node]string // the file of each node, since files are merged
	lookup   func(string) (string, bool)
	mistakes *mistakes
}

func (r *reader) at(n *yaml.Node) place { return place{r.files[n], n.Line} }

func (r *reader) noteFile(n *yaml.Node, file string) {
	r.files[n] = file
	for _, child := range n.Content {
		r.noteFile(child, file)
	}
}

func (r *reader) fail(n *yaml.Node, format string, args ...any) {
	r.mistakes.add(r.at(n), format, args...)
}

// parse returns the file's one document, or nil after noting why it cannot.
func (r *reader) parse(file string, source io.Reader) *yaml.Node {
	whole := place{file: file}
	content, err := io.ReadAll(io.LimitReader(source, maxFileSize+1))
	if err != nil {
		r.mistakes.add(whole, "%w", err)
		return nil
	}
	if len(content) > maxFileSize {
		r.mistakes.add(whole, "the file is larger than the limit of 1 MiB")
		return nil
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		r.noteFile(&document, file)
		switch {
		case errors.Is(err, io.EOF):
			if root == nil {
				r.mistakes.add(whole, "the file is empty")
			}
			return root
		case err != nil:
			r.failSyntax(file, err, content)
			return nil
		case isNull(document.Content[0]):
		case root != nil:
			r.fail(&document, "a second YAML document starts here, but a wiring file holds one")
			return root
		default:
			root = document.Content[0]
		}
	}
}

var (
	syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	pastedBadly = regexp.MustCompile("^```|^[ \\w-]*:?\u00a0")
	cComment    = regexp.MustCompile(`^\s*/[/*]`)
)

func (r *reader) failSyntax(file string, err error, content []byte) {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	reason := parts[2]
	lines := strings.Split(string(content), "\n")
	pasted, comment := slices.IndexFunc(lines, pastedBadly.MatchString), slices.IndexFunc(lines, cComment.MatchString)
	switch {
	case pasted >= 0:
		line, reason = pasted+1, "the line has a no-break space or a ``` fence, as text copied from a web page may"
	case comment >= 0:
		line, reason = comment+1, "a comment starts with #, not with // or /*"
	case strings.Contains(reason, "UTF-8"):
		reason += "; save the file as UTF-8"
	case strings.HasPrefix(reason, "unknown anchor"): // which would quote a password that starts with *
		reason = "a value that starts with * must be in quotes, unless it names an earlier &anchor"
	case line > 0 && line <= len(lines) && strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t"):
		reason = "the line is indented with a tab; use spaces"
	}
	r.mistakes.add(place{file, line}, "not valid YAML: %s", reason)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// entry is one "key: value" of a mapping.
type entry struct {
	key, value *yaml.Node
}

func (e entry) name() string { return e.key.Value }

// entries lists a mapping. What it merges with << comes first, less what it overrides.
func (r *reader) entries(e entry) []entry {
	budget := maxMerges
	return r.collect(e, map[string]bool{}, &budget)
}

func (r *reader) collect(e entry, taken map[string]bool, budget *int) []entry {
	mapping := resolved(e.value)
	if isNull(mapping) || r.mistakes.full() {
		return nil
	}
	if mapping.Kind != yaml.MappingNode {
		r.fail(e.key, `%s must hold "name: value" lines, not %s`, e.name(), describe(mapping))
		return nil
	}
	var own, merges []entry
	lines := map[string]int{}
	for i := 0; i < len(mapping.Content) && !r.mistakes.full(); i += 2 {
		child := entry{resolved(mapping.Content[i]), resolved(mapping.Content[i+1])}
		switch first, repeated := lines[child.name()]; {
		case repeated:
			r.fail(child.key, "%q is already given on line %d", child.name(), first)
		case child.key.Tag == "!!merge":
			merges = append(merges, child)
		case !taken[child.name()]:
			own, taken[child.name()] = append(own, child), true
		}
		lines[child.name()] = child.key.Line
	}
	for _, merge := range merges {
		sources := []*yaml.Node{merge.value}
		if merge.value.Kind == yaml.SequenceNode {
			sources = merge.value.Content
		}
		for _, source := range sources {
			*budget--
			if *budget < 0 {
				r.fail(merge.key, "<< merges more than the limit of %d mappings, or a mapping into itself", maxMerges)
				return own
			}
			own = append(r.collect(entry{merge.key, source}, taken, budget), own...)
		}
	}
	return own
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "a mapping"
	}
	if strings.Contains(n.Value, ":\u00a0") {
		return "text with a no-break space after its colon"
	}
	return "a single value"
}

// scalar returns an entry's text with its placeholders replaced. A placeholder
// that comes to nothing leaves the setting unset, and is no mistake.
func (r *reader) scalar(e entry) (text string, ok bool) {
	switch {
	case e.value.Kind != yaml.ScalarNode:
		r.fail(e.key, "%s takes a single value, not %s", e.name(), describe(e.value))
	case !strings.HasPrefix(e.value.Tag, "!!"):
		r.fail(e.key, "%s: a value that starts with ! must be in quotes", e.name())
	case isNull(e.value):
		r.fail(e.key, "%s has no value", e.name())
	default:
		text, err := expand(e.value.Value, r.lookup, 0)
		if err != nil {
			r.fail(e.key, "%s: %w", e.name(), err)
		}
		return text, text != ""
	}
	return "", false
}
