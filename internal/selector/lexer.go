package selector

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken tokenKind = iota
	nameToken
	symbolToken // an operator, punctuation, or a keyword in upper case
	literalToken
)

type token struct {
	kind    tokenKind
	text    string
	literal value
	offset  int
}

func (t token) String() string {
	if t.kind == endToken {
		return "the end"
	}
	return fmt.Sprintf("%.40q", t.text)
}

// weight is about how many bytes the token adds to the compiled tree.
func (t token) weight() int {
	switch {
	case t.kind == nameToken:
		return 16
	case t.kind == endToken, t.text == ",", t.text == "(", t.text == ")":
		return 0
	case t.text == "AND", t.text == "OR":
		return 24
	}
	return 48
}

var keywords = map[string]bool{
	"AND": true, "BETWEEN": true, "ESCAPE": true, "FALSE": true, "IN": true, "IS": true, "LIKE": true,
	"NOT": true, "NULL": true, "OR": true, "TRUE": true, "XPATH": true, "XQUERY": true,
}

// symbols lists longer operators before their prefixes.
var symbols = []string{"<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-", "*", "/", "%"}

var numberSyntax = regexp.MustCompile(`^(?i:0x[0-9a-f]+l?|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?[lfd]?)`)

type lexer struct {
	text   string
	offset int
	// lastBreak is the offset of the last line break, or -1.
	lastBreak      int
	hyphens        bool
	convertStrings bool
}

// fail abandons the parse; parser.selector turns the panic into an error.
func (l *lexer) fail(offset int, format string, args ...any) {
	panic(errorAt(l.text, offset, format, args...))
}

func (l *lexer) failUnsupported(offset int, format string, args ...any) {
	err := errorAt(l.text, offset, format, args...)
	err.Unsupported = true
	panic(err)
}

func (l *lexer) skip(prefix string) bool {
	found := strings.HasPrefix(l.text[l.offset:], prefix)
	if found {
		l.offset += len(prefix)
	}
	return found
}

func (l *lexer) readPrefixes() {
	for {
		switch {
		case l.skip("convert_string_expressions:"):
			l.convertStrings = true
		case l.skip("hyphenated_props:"):
			l.hyphens = true
		default:
			return
		}
	}
}

func (l *lexer) skipSpace() {
	for {
		l.offset = len(l.text) - len(strings.TrimLeftFunc(l.text[l.offset:], unicode.IsSpace))
		rest := l.text[l.offset:]
		switch {
		case strings.HasPrefix(rest, "/*"):
			end := strings.Index(rest[2:], "*/")
			if end < 0 {
				l.fail(l.offset, "the comment is never closed")
			}
			l.offset += end + 4
		case strings.HasPrefix(rest, "--") && l.offset < l.lastBreak:
			// Only a line break ends a comment; without one these are two minus signs.
			l.offset += strings.IndexAny(rest, "\r\n")
		default:
			return
		}
	}
}

func (l *lexer) scan() token {
	l.skipSpace()
	start, rest := l.offset, l.text[l.offset:]
	first, _ := utf8.DecodeRuneInString(rest)
	switch {
	case rest == "":
		return token{kind: endToken, offset: start}
	case first == '\'':
		return l.scanString()
	case startsName(first):
		return l.scanName()
	}
	for _, symbol := range symbols {
		if l.skip(symbol) {
			return token{kind: symbolToken, text: symbol, offset: start}
		}
	}
	if text := numberSyntax.FindString(rest); text != "" {
		number, err := parseNumber(text)
		if err != nil {
			l.fail(start, "%.40s is not a valid number, or is out of range", text)
		}
		l.offset += len(text)
		return token{kind: literalToken, text: text, literal: number, offset: start}
	}
	switch first {
	case '"':
		l.fail(start, "strings take single quotes")
	case '!':
		l.fail(start, `"not equal" is written <>`)
	}
	l.fail(start, "unexpected character %q", first)
	return token{}
}

func startsName(r rune) bool {
	return r == '_' || unicode.IsLetter(r) || unicode.Is(unicode.Sc, r)
}

func (l *lexer) scanName() token {
	start := l.offset
	l.offset = len(l.text) - len(strings.TrimLeftFunc(l.text[start:], func(r rune) bool {
		return startsName(r) || unicode.IsDigit(r) || unicode.IsMark(r) || l.hyphens && r == '-'
	}))
	name := l.text[start:l.offset]
	if upper := strings.ToUpper(name); keywords[upper] && len(upper) == len(name) {
		return token{kind: symbolToken, text: upper, offset: start}
	}
	return token{kind: nameToken, text: name, offset: start}
}

func (l *lexer) scanString() token {
	start := l.offset
	for l.skip("'") {
		end := strings.IndexByte(l.text[l.offset:], '\'')
		if end < 0 {
			l.fail(start, "the string is never closed")
		}
		l.offset += end + 1
	}
	text := l.text[start:l.offset]
	content := strings.ReplaceAll(text[1:len(text)-1], "''", "'")
	return token{kind: literalToken, text: text, literal: stringValue(content), offset: start}
}

// parseNumber reads a literal in Java's syntax.
func parseNumber(text string) (value, error) {
	text = strings.ToLower(text)
	if !strings.HasPrefix(text, "0x") && strings.ContainsAny(text, ".efd") {
		if digits, single := strings.CutSuffix(text, "f"); single {
			f, err := strconv.ParseFloat(digits, 32)
			return value{kind: floatKind, float: f}, err
		}
		f, err := strconv.ParseFloat(strings.TrimSuffix(text, "d"), 64)
		return doubleValue(f), err
	}
	digits, long := strings.CutSuffix(text, "l")
	n, err := strconv.ParseUint(digits, 0, 64)
	switch {
	case err != nil:
		return value{}, err
	case n > 1<<63: // 1<<63 itself is allowed after a minus sign, which the parser checks
		return value{}, strconv.ErrRange
	case long || n > math.MaxInt32:
		return value{kind: longKind, integer: int64(n)}, nil
	}
	return value{kind: intKind, integer: int64(n)}, nil
}
