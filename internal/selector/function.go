package selector

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// call parses the arguments of one of ActiveMQ's functions, whose name and "(" have been read.
func (p *parser) call(name token) expression {
	var result expression
	switch name.text {
	case "REGEX":
		pattern := p.regexp()
		p.expect(",")
		result = predicate{&match{p.or(), pattern, no}} // as in ActiveMQ, never unknown
	case "REPLACE":
		r := &replace{operand: p.or()}
		p.expect(",")
		r.pattern = p.regexp()
		if r.pattern.NumSubexp() > maxGroups {
			p.fail(name.offset, "the pattern of REPLACE may have %d groups", maxGroups)
		}
		p.expect(",")
		r.template = groupReference.ReplaceAllString(p.string(), "$${$1}")
		result = r
	case "INLIST":
		list := p.list()
		p.expect(",")
		result = predicate{&inList{list, p.or()}}
	case "MAKELIST", "SPLIT":
		p.fail(name.offset, "%s can only be the first argument of INLIST", name.text)
	default:
		p.fail(name.offset, "unknown function %s; there are REGEX, REPLACE, INLIST, MAKELIST and SPLIT", name)
	}
	p.expect(")")
	return result
}

// groupReference finds Java's $1, which Go would misread before a letter.
var groupReference = regexp.MustCompile(`\$(\d)`)

// A few characters, such as a{999}, can compile to a large program, and each match keeps all its groups.
const (
	maxPatternLength = 4096
	maxPatternBytes  = 1 << 20
	maxGroups        = 32
)

func (p *parser) regexp() *regexp.Regexp {
	offset := p.next.offset
	text := p.string()
	if len(text) > maxPatternLength {
		p.fail(offset, "a regular expression may have %d bytes", maxPatternLength)
	}
	if tree, err := syntax.Parse(text, syntax.Perl); err == nil {
		p.patternBytes += compiledSize(tree)
		if p.patternBytes > maxPatternBytes {
			p.fail(offset, "the regular expressions would take over %d bytes to compile", maxPatternBytes)
		}
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		p.failUnsupported(offset, "%.200v", err)
	}
	return pattern
}

// compiledSize estimates the bytes of a pattern's program, in which a repeat is written out.
func compiledSize(tree *syntax.Regexp) int {
	const instruction, classRune = 128, 8
	size := instruction + classRune*len(tree.Rune)
	if tree.Op == syntax.OpLiteral {
		size = instruction * len(tree.Rune)
	}
	for _, part := range tree.Sub {
		size += compiledSize(part) * max(tree.Min, tree.Max, 1)
	}
	return min(size, maxPatternBytes+1)
}

func (p *parser) list() list {
	name := p.take()
	if name.kind != nameToken || name.text != "MAKELIST" && name.text != "SPLIT" {
		p.fail(name.offset, "expected MAKELIST or SPLIT, found %s", name)
	}
	p.expect("(")
	first := p.or()
	if name.text == "SPLIT" {
		p.expect(",")
		s := &split{first, p.regexp()}
		p.expect(")")
		return s
	}
	elements := makeList{first}
	for p.accept(",") {
		elements = append(elements, p.or())
	}
	p.expect(")")
	return elements
}

type replace struct {
	operand  expression
	pattern  *regexp.Regexp
	template string
}

func (r *replace) evaluate(m Fields) value {
	v := r.operand.evaluate(m)
	if v.kind != stringKind || len(v.text) > maxComputedString {
		return value{}
	}
	var result []byte
	end, references := 0, strings.Count(r.template, "$")
	for _, groups := range r.pattern.FindAllStringSubmatchIndex(v.text, -1) {
		if len(result)+references*(groups[1]-groups[0]) > maxComputedString {
			return value{}
		}
		result = r.pattern.ExpandString(append(result, v.text[end:groups[0]]...), r.template, v.text, groups)
		end = groups[1]
	}
	return concatenate(string(result), stringValue(v.text[end:]))
}

type list interface {
	contains(Fields, value) truth
}

type inList struct {
	list    list
	element expression
}

func (i *inList) test(m Fields) truth { return i.list.contains(m, i.element.evaluate(m)) }

type makeList []expression

func (elements makeList) contains(m Fields, v value) truth {
	result := no
	for _, element := range elements {
		result = max(result, equal.holds(element.evaluate(m), v, false))
	}
	return result
}

type split struct {
	operand   expression
	separator *regexp.Regexp
}

func (s *split) contains(m Fields, v value) truth {
	whole := s.operand.evaluate(m)
	if whole.kind != stringKind || v.kind == nullKind {
		return unknown
	}
	return truthOf(v.kind == stringKind && slices.Contains(s.separator.Split(whole.text, -1), v.text))
}
