package jolokia

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// maxName bounds the work of compiling a pattern.
const maxName = 16 << 10

// Name is a JMX object name, or a pattern for such names.
type Name struct {
	domain part
	// properties are sorted by key.
	properties []property
	// open says that the pattern also matches names with more keys.
	open bool
}

type property struct {
	key string
	part
}

// part is a domain or a value. Its glob is set if the text has a wildcard.
type part struct {
	text string
	glob *regexp.Regexp
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

func parsePart(text string) (p part, err error) {
	p.text = text
	if strings.ContainsAny(text, "*?") {
		p.glob, err = regexp.Compile("(?s)^" + wildcards.Replace(regexp.QuoteMeta(text)) + "$")
	}
	return p, err
}

func (p part) matches(text string) bool {
	if p.glob != nil {
		return p.glob.MatchString(text)
	}
	return p.text == text
}

// NewName returns a name with no keys.
func NewName(domain string) Name { return Name{domain: part{text: domain}} }

// With returns the name with more keys and values, which it takes in turn.
func (n Name) With(pairs ...string) Name {
	n.properties = append(make([]property, 0, len(n.properties)+len(pairs)/2), n.properties...)
	for pair := range slices.Chunk(pairs, 2) {
		n.properties = append(n.properties, property{pair[0], part{text: pair[1]}})
	}
	slices.SortFunc(n.properties, byKey)
	return n
}

func byKey(a, b property) int { return cmp.Compare(a.key, b.key) }

// firstProperty matches a key with its plain or quoted value, or the asterisk that opens a pattern.
var firstProperty = regexp.MustCompile(`^(?:([^:,=*?]+)=("(?:[^"\\]|\\.)*"|[^:,="]*)|\*)(?:,|$)`)

func malformed(name string) error {
	return malformedName.errorf("%q is not of the form domain:key=value,key=value", name)
}

func parseName(text string) (n Name, err error) {
	if len(text) > maxName {
		return n, malformedName.errorf("a name may have %d KiB", maxName>>10)
	}
	domain, rest, _ := strings.Cut(text, ":")
	n.domain, err = parsePart(domain)
	if err != nil || rest == "" || strings.HasSuffix(rest, ",") {
		return n, malformed(text)
	}
	for rest != "" {
		found := firstProperty.FindStringSubmatch(rest)
		if found == nil {
			return n, malformed(text)
		}
		rest = rest[len(found[0]):]
		if found[1] == "" {
			n.open = true
			continue
		}
		if _, twice := n.find(found[1]); twice {
			return n, malformedName.errorf("%q has the key %s twice", text, found[1])
		}
		value, err := parsePart(found[2])
		if err != nil {
			return n, malformed(text)
		}
		n.properties = append(n.properties, property{found[1], value})
	}
	slices.SortFunc(n.properties, byKey)
	return n, nil
}

func (n Name) find(key string) (part, bool) {
	for _, p := range n.properties {
		if p.key == key {
			return p.part, true
		}
	}
	return part{}, false
}

// Value returns the value of a key, unless the key is absent or its value has a wildcard.
func (n Name) Value(key string) (string, bool) {
	p, found := n.find(key)
	return p.text, found && p.glob == nil
}

// MayHave reports whether a name that has the key can match the pattern n.
func (n Name) MayHave(key string) bool {
	_, found := n.find(key)
	return found || n.open
}

func (n Name) isPattern() bool {
	return n.open || n.domain.glob != nil || slices.ContainsFunc(n.properties, func(p property) bool { return p.glob != nil })
}

func (n Name) matches(other Name) bool {
	if !n.domain.matches(other.domain.text) || !n.open && len(n.properties) != len(other.properties) {
		return false
	}
	return !slices.ContainsFunc(n.properties, func(p property) bool {
		value, found := other.find(p.key)
		return !found || !p.matches(value.text)
	})
}

// String returns the canonical form, which has the keys sorted.
func (n Name) String() string { return n.domain.text + ":" + n.keyList() }

func (n Name) keyList() string {
	list := make([]string, 0, len(n.properties)+1)
	for _, p := range n.properties {
		list = append(list, p.key+"="+p.text)
	}
	if n.open {
		list = append(list, "*")
	}
	return strings.Join(list, ",")
}
