package selector

import (
	"strings"
	"unicode/utf8"
)

// likePattern is a LIKE pattern cut at each %. The leftmost place that a
// segment fits is always a right one, so matching never backtracks across a %.
type likePattern []segment

// segment is a run of literal text, cut at each _.
type segment []string

// noEscape is the escape character of a pattern that has none.
const noEscape rune = -1

func compileLike(text string, escape rune) likePattern {
	var (
		pattern likePattern
		current segment
		literal strings.Builder
	)
	endLiteral := func() {
		current = append(current, literal.String())
		literal.Reset()
	}
	runes := []rune(text)
	for i := 0; i < len(runes); i++ {
		switch r := runes[i]; {
		case r == escape && i+1 < len(runes) && (runes[i+1] == '%' || runes[i+1] == '_' || runes[i+1] == escape):
			i++
			literal.WriteRune(runes[i])
		case r == '_':
			endLiteral()
		case r == '%':
			endLiteral()
			pattern, current = append(pattern, current), nil
		default:
			literal.WriteRune(r)
		}
	}
	endLiteral()
	return append(pattern, current)
}

func (p likePattern) MatchString(s string) bool {
	s, ok := p[0].cutPrefix(s)
	if !ok || len(p) == 1 {
		return ok && s == ""
	}
	for _, middle := range p[1 : len(p)-1] {
		s, ok = middle.cutFirst(s)
		if !ok {
			return false
		}
	}
	return p[len(p)-1].ends(s)
}

func (g segment) cutPrefix(s string) (rest string, ok bool) {
	for i, literal := range g {
		if i > 0 {
			if s == "" {
				return "", false
			}
			_, size := utf8.DecodeRuneInString(s)
			s = s[size:]
		}
		s, ok = strings.CutPrefix(s, literal)
		if !ok {
			return "", false
		}
	}
	return s, true
}

// cutFirst returns what follows the first place in s where the segment fits.
func (g segment) cutFirst(s string) (rest string, ok bool) {
	for {
		start := strings.Index(s, g[0])
		if start < 0 {
			return "", false
		}
		s = s[start:]
		rest, ok = g.cutPrefix(s)
		if ok || s == "" {
			return rest, ok
		}
		_, size := utf8.DecodeRuneInString(s)
		s = s[size:]
	}
}

func (g segment) ends(s string) (ok bool) {
	for i := len(g) - 1; ; i-- {
		s, ok = strings.CutSuffix(s, g[i])
		if !ok || i == 0 {
			return ok
		}
		if s == "" {
			return false
		}
		_, size := utf8.DecodeLastRuneInString(s)
		s = s[:len(s)-size]
	}
}
