// Package selector compiles and evaluates JMS message selectors.
//
// The grammar is that of the JMS specification, with ActiveMQ's additions: the
// % operator, string concatenation, comments, and the functions REGEX, REPLACE,
// INLIST, MAKELIST and SPLIT. As in ActiveMQ, division is never truncated.
package selector

import (
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
	"unsafe"
)

const (
	// MaxLength is the longest selector that Compile accepts, in bytes.
	MaxLength = 256 << 10
	// MaxNesting bounds how deeply parentheses, signs, NOT and calls may nest.
	// A chain of AND, OR or arithmetic operators is one level however long.
	MaxNesting = 500
)

// Fields is a message as a selector sees it.
type Fields interface {
	// Field returns a header or property: nil when it is absent, or a bool, int8,
	// int16, int32, int64, float32, float64 or string. A value of any other type
	// is present, but compares with nothing.
	Field(name string) any
}

// Selector is a compiled selector. Goroutines may share one.
type Selector struct {
	text   string
	root   condition
	weight int
}

// Error says what is wrong with a selector, and where.
type Error struct {
	Position int // in characters, from 1
	Reason   string
	// Unsupported marks what ActiveMQ may accept: XPATH, XQUERY or a pattern of Java's.
	Unsupported bool
}

func (e *Error) Error() string {
	return fmt.Sprintf("invalid selector at position %d: %s", e.Position, e.Reason)
}

// Compile parses text. Blank text gives a nil Selector, which matches every
// message. Any error is an [*Error].
//
// The prefix "convert_string_expressions:" lets a string that spells a number
// or a boolean be used as one, for STOMP, whose properties are all strings. The
// prefix "hyphenated_props:" allows "-" inside names.
func Compile(text string) (*Selector, error) {
	if len(text) > MaxLength {
		return nil, errorAt(text, MaxLength, "longer than the limit of %d bytes", MaxLength)
	}
	p := parser{lexer: lexer{text: text, lastBreak: strings.LastIndexAny(text, "\r\n")}}
	p.readPrefixes()
	if strings.TrimSpace(text[p.offset:]) == "" {
		return nil, nil
	}
	root, err := p.selector()
	if err != nil {
		return nil, err
	}
	return &Selector{text: text, root: root, weight: int(unsafe.Sizeof(Selector{})) + len(text) + p.nodeBytes + p.patternBytes}, nil
}

// Matches reports whether the selector is true of a message; unknown is not true.
func (s *Selector) Matches(message Fields) bool {
	return s == nil || s.root.test(message) == yes
}

// String returns the text that was compiled.
func (s *Selector) String() string {
	if s == nil {
		return ""
	}
	return s.text
}

// Same reports whether two selectors differ only in spelling: in space, comments,
// the case of keywords, the order of an IN list, or parentheses that change nothing.
func (s *Selector) Same(other *Selector) bool {
	if s == nil || other == nil {
		return s == other
	}
	return s.text == other.text || reflect.DeepEqual(s.root, other.root)
}

// Weight is about how many bytes of memory the selector takes.
func (s *Selector) Weight() int {
	if s == nil {
		return 0
	}
	return s.weight
}

func errorAt(text string, offset int, format string, args ...any) *Error {
	return &Error{Position: utf8.RuneCountInString(text[:offset]) + 1, Reason: fmt.Sprintf(format, args...)}
}
