// Package uri reads the addresses that ActiveMQ's users write, such as
// stomp+nio+ssl://host:61612?x=1 and failover:(tcp://a,tcp://b)?y=2.
// No string or error that it makes holds a password.
package uri

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	maxLength = 64 << 10
	maxDepth  = 8
)

// URI is a parsed address. Printing or logging one hides its passwords.
type URI struct {
	// Scheme is the whole scheme in lower case, such as "stomp+nio+ssl".
	Scheme string
	// Host is a name or an IP address, without brackets.
	Host string
	// Port is empty if none was given.
	Port string
	// Path is empty or starts with a slash.
	Path string
	// User is the login before the host, or nil.
	User *url.Userinfo
	// Components are the members of a composite URI, which has no Host.
	Components []URI

	options []option
	// foldCase says that the options' names count in any letter case.
	foldCase bool
}

type option struct{ name, value string }

var (
	schemePattern = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*):(//)?`)
	// nestedPattern is how a composite's members start, with or without brackets.
	nestedPattern = regexp.MustCompile(`^\s*(\(|[a-zA-Z][a-zA-Z0-9+.-]*://)`)
)

// Parse reads a plain or composite URI. Space around it, and around the
// members of a composite, is ignored.
func Parse(text string) (URI, error) {
	if len(text) > maxLength {
		return URI{}, fmt.Errorf("URI of %d bytes is longer than the limit of %d", len(text), maxLength)
	}
	var u URI
	var err error
	if prefix := nmsPattern.FindString(text); prefix != "" {
		u, err = parseNMS(text[len(prefix):])
	} else {
		u, err = parse(text, 0)
	}
	if err != nil {
		return URI{}, fmt.Errorf("URI %q: %w", Redact(text), err)
	}
	return u, nil
}

func parse(text string, depth int) (URI, error) {
	text = strings.TrimSpace(text)
	match := schemePattern.FindStringSubmatch(text)
	if match == nil {
		return URI{}, errNoScheme
	}
	u := URI{Scheme: strings.ToLower(match[1])}
	rest := text[len(match[0]):]
	var query string
	var err error
	switch {
	case nestedPattern.MatchString(rest):
		query, err = u.parseComponents(strings.TrimSpace(rest), depth)
	case match[2] == "":
		err = errNoScheme
	default:
		rest, query, _ = strings.Cut(rest, "?")
		err = u.parseLocation(rest)
	}
	if err != nil {
		return URI{}, err
	}
	u.options, err = parseQuery(query)
	return u, err
}

var errNoScheme = errors.New("want scheme://host:port, as in tcp://localhost:61616")

// parseComponents reads "(a,b)?query" or "a,b", and returns the query.
func (u *URI) parseComponents(text string, depth int) (query string, err error) {
	if depth == maxDepth {
		return "", fmt.Errorf("nested more than %d deep", maxDepth)
	}
	if text[0] == '(' {
		end := indexOutsideBrackets(text[1:], ')')
		if end < 0 {
			return "", errors.New(`a "(" is never closed`)
		}
		after := strings.TrimPrefix(strings.TrimSpace(text[end+2:]), "/")
		if after != "" && after[0] != '?' {
			return "", errors.New(`only "?" and options may follow the ")"`)
		}
		text, query = text[1:end+1], strings.TrimPrefix(after, "?")
	}
	for text != "" {
		member := text
		text = ""
		if comma := indexOutsideBrackets(member, ','); comma >= 0 {
			member, text = member[:comma], member[comma+1:]
		}
		if strings.TrimSpace(member) == "" {
			continue
		}
		component, err := parse(member, depth+1)
		if err != nil {
			return "", fmt.Errorf("member %d: %w", len(u.Components)+1, err)
		}
		u.Components = append(u.Components, component)
	}
	if len(u.Components) == 0 {
		return "", errors.New("lists no address")
	}
	return query, nil
}

func indexOutsideBrackets(text string, wanted byte) int {
	depth := 0
	for i := range len(text) {
		switch {
		case text[i] == wanted && depth == 0:
			return i
		case text[i] == '(':
			depth++
		case text[i] == ')':
			depth--
		}
	}
	return -1
}

// parseLocation reads "user:password@host:port/path". It does not pass on
// net/url's errors, which quote the text.
func (u *URI) parseLocation(text string) error {
	parsed, err := url.Parse("//" + text)
	if err != nil || strings.Contains(text, "#") || strings.Contains(parsed.EscapedPath(), "@") {
		return errors.New("bad host or port (in a login, write characters such as / ? # , and % as %2F %3F %23 %2C and %25)")
	}
	u.Host, u.Port, u.Path, u.User = parsed.Hostname(), parsed.Port(), parsed.Path, parsed.User
	if _, err := strconv.ParseUint(u.Port, 10, 16); u.Port != "" && err != nil {
		return errors.New("the port must be from 0 to 65535")
	}
	return nil
}

func parseQuery(query string) ([]option, error) {
	var options []option
	for pair := range strings.SplitSeq(query, "&") {
		pair = strings.TrimSpace(pair)
		if pair == "" {
			continue
		}
		name, value, hasValue := strings.Cut(pair, "=")
		if !hasValue {
			if strings.Contains(name, "@") {
				return nil, errors.New(`write "?" in a login as %3F`)
			}
			if n := len(options); n > 0 && isSecret(options[n-1].name) {
				return nil, fmt.Errorf(`option %q: write "&" in a value as %%26`, options[n-1].name)
			}
			return nil, fmt.Errorf("option %q has no value", name)
		}
		value, err := url.QueryUnescape(value)
		if err != nil {
			return nil, fmt.Errorf(`option %q: write "%%" in a value as %%25`, name)
		}
		options = append(options, option{name, value})
	}
	return options, nil
}

// Composite reports whether u lists other URIs.
func (u URI) Composite() bool { return len(u.Components) > 0 }

// Address returns host:port, or the host alone if there is no port.
func (u URI) Address() string {
	if u.Port == "" && !strings.Contains(u.Host, ":") {
		return u.Host
	}
	return strings.TrimSuffix(net.JoinHostPort(u.Host, u.Port), ":")
}

// Bare returns u without its login and options.
func (u URI) Bare() URI {
	u.User, u.options = nil, nil
	return u
}

// With returns u with an option added, unless it has that option already.
func (u URI) With(name, value string) URI {
	if !slices.ContainsFunc(u.options, func(o option) bool { return o.name == name }) {
		u.options = append(slices.Clip(u.options), option{name, value})
	}
	return u
}

// String returns the URI with its passwords hidden.
func (u URI) String() string {
	var b strings.Builder
	b.WriteString(u.Scheme)
	if u.Composite() {
		members := make([]string, len(u.Components))
		for i, component := range u.Components {
			members[i] = component.String()
		}
		b.WriteString(":(" + strings.Join(members, ",") + ")")
	} else {
		b.WriteString("://")
		if u.User != nil {
			b.WriteString(url.User(u.User.Username()).String())
			if _, has := u.User.Password(); has {
				b.WriteString(":" + hidden)
			}
			b.WriteByte('@')
		}
		b.WriteString(u.Address() + u.Path)
	}
	separator := "?"
	for _, o := range u.options {
		value := url.QueryEscape(o.value)
		if isSecret(o.name) {
			value = hidden
		}
		b.WriteString(separator + o.name + "=" + value)
		separator = "&"
	}
	return b.String()
}

// GoString keeps passwords out of %#v.
func (u URI) GoString() string { return u.String() }

// MarshalText keeps passwords out of JSON and structured logs.
func (u URI) MarshalText() ([]byte, error) { return []byte(u.String()), nil }
