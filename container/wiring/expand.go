package wiring

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var placeholderStart = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(\}|:-)`)

// maxPlaceholderNesting bounds defaults within defaults, as in ${A:-${B:-c}}.
const maxPlaceholderNesting = 16

var errPlaceholder = errors.New("a placeholder is written ${NAME} or ${NAME:-default}; for a literal ${ write $${")

// expand replaces the placeholders in one value. It runs after the YAML has
// been parsed, so a variable's content is never read as YAML. Its errors quote
// nothing but a variable's name, because the value may be a password.
func expand(text string, lookup func(string) (string, bool), depth int) (string, error) {
	if depth > maxPlaceholderNesting {
		return "", fmt.Errorf("placeholders are nested deeper than the limit of %d", maxPlaceholderNesting)
	}
	var out strings.Builder
	for {
		start := strings.Index(text, "${")
		if start < 0 {
			return out.String() + text, nil
		}
		out.WriteString(text[:start])
		if start > 0 && text[start-1] == '$' {
			out.WriteByte('{')
			text = text[start+2:]
			continue
		}
		text = text[start:]
		parts, end := placeholderStart.FindStringSubmatch(text), closingBrace(text)
		if parts == nil || end < 0 {
			return "", errPlaceholder
		}
		name, hasDefault := parts[1], parts[2] == ":-"
		value, set := lookup(name)
		if hasDefault && value == "" {
			var err error
			value, err = expand(text[len(parts[0]):end], lookup, depth+1)
			if err != nil {
				return "", err
			}
		} else if !set {
			return "", fmt.Errorf("the environment variable %s is not set, and has no default as in ${%s:-default}", name, name)
		}
		out.WriteString(value)
		text = text[end+1:]
	}
}

// closingBrace finds the brace that closes the first one in text, or returns -1.
func closingBrace(text string) int {
	open := 0
	for i, c := range text {
		switch c {
		case '{':
			open++
		case '}':
			open--
			if open == 0 {
				return i
			}
		}
	}
	return -1
}
