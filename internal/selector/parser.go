package selector

import (
	"math"
	"strings"
	"unicode/utf8"
)

// parser descends through the grammar, one method for each level of precedence.
type parser struct {
	lexer
	next  token
	depth int
	// patternBytes is about how much memory the regular expressions take.
	patternBytes int
	// nodeBytes is about how much memory the rest of the tree takes.
	nodeBytes int
}

func (p *parser) selector() (root condition, err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case *Error:
			err = failure
		default:
			panic(failure)
		}
	}()
	p.take()
	start := p.next.offset
	whole := p.or()
	if p.next.kind != endToken {
		p.fail(p.next.offset, "unexpected %s", p.next)
	}
	return p.asCondition(whole, start), nil
}

func (p *parser) take() token {
	taken := p.next
	p.next = p.scan()
	p.nodeBytes += taken.weight()
	return taken
}

func (p *parser) at(symbol string) bool { return p.next.kind == symbolToken && p.next.text == symbol }

func (p *parser) accept(symbol string) bool {
	found := p.at(symbol)
	if found {
		p.take()
	}
	return found
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		p.fail(p.next.offset, "expected %q, found %s", symbol, p.next)
	}
}

func (p *parser) string() string {
	if p.next.literal.kind != stringKind {
		p.fail(p.next.offset, "expected a string in single quotes, found %s", p.next)
	}
	return p.take().literal.text
}

func (p *parser) nested(parse func() expression) expression {
	p.depth++
	if p.depth > MaxNesting {
		p.fail(p.next.offset, "nested deeper than the limit of %d", MaxNesting)
	}
	defer func() { p.depth-- }()
	return parse()
}

// staticKind returns the type that e has whatever the message, or otherKind.
func staticKind(e expression) kind {
	switch e := e.(type) {
	case *constant:
		return e.kind
	case predicate:
		return boolKind
	case *negation:
		return doubleKind
	}
	return otherKind
}

func (p *parser) asCondition(e expression, offset int) condition {
	if e, ok := e.(predicate); ok {
		return e.condition
	}
	if _, isField := e.(*field); !isField && staticKind(e) != boolKind && staticKind(e) != nullKind {
		p.fail(offset, "expected a condition, found a value that is neither true nor false")
	}
	return &flag{e, p.convertStrings}
}

func (p *parser) requireNumber(e expression, operator token) {
	if k := staticKind(e); k != otherKind && k < intKind {
		p.fail(operator.offset, "%s needs numbers", operator)
	}
}

func (p *parser) requireString(e expression, operator token) {
	if k := staticKind(e); k != otherKind && k != stringKind {
		p.fail(operator.offset, "%s needs a string on its left", operator)
	}
}

func (p *parser) or() expression  { return logical[or](p, "OR", p.and) }
func (p *parser) and() expression { return logical[and](p, "AND", p.not) }

func logical[Chain interface {
	and | or
	condition
}](p *parser, keyword string, operand func() expression) expression {
	start := p.next.offset
	first := operand()
	if !p.at(keyword) {
		return first
	}
	chain := extend(Chain(nil), p.asCondition(first, start))
	for p.accept(keyword) {
		start = p.next.offset
		chain = extend(chain, p.asCondition(operand(), start))
	}
	return predicate{chain}
}

// extend adds an operand to a chain. It takes in a chain of the same operator, whose parentheses mean nothing.
func extend[Chain and | or](chain Chain, operand condition) Chain {
	if inner, ok := any(operand).(Chain); ok {
		return append(chain, inner...)
	}
	return append(chain, operand)
}

func (p *parser) not() expression {
	if !p.accept("NOT") {
		return p.comparisons(p.sum())
	}
	start := p.next.offset
	return predicate{&not{p.asCondition(p.nested(p.not), start)}}
}

// comparisons parses the tests that follow left, as in "a > 1" or "a > 1 = TRUE".
func (p *parser) comparisons(left expression) expression {
	test := p.test(left)
	if test == nil {
		return left
	}
	return p.nested(func() expression { return p.comparisons(predicate{test}) })
}

func (p *parser) test(left expression) condition {
	if relation, ok := relations[p.next.text]; ok {
		return p.comparison(left, relation)
	}
	if p.accept("IS") {
		negated := p.accept("NOT")
		p.expect("NULL")
		return negatedIf(negated, &isNull{left})
	}
	negated := p.accept("NOT")
	switch operator := p.next; {
	case p.accept("BETWEEN"):
		low := p.sum()
		p.expect("AND")
		high := p.sum()
		for _, operand := range []expression{left, low, high} {
			p.requireNumber(operand, operator)
		}
		return &between{left, low, high, negated, p.convertStrings}
	case p.accept("LIKE"):
		p.requireString(left, operator)
		return negatedIf(negated, &match{left, p.like(), unknown})
	case p.accept("IN"):
		p.requireString(left, operator)
		return negatedIf(negated, &in{left, p.stringSet()})
	case negated:
		p.fail(operator.offset, "expected BETWEEN, LIKE or IN, found %s", operator)
	}
	return nil
}

func negatedIf(negated bool, c condition) condition {
	if negated {
		return &not{c}
	}
	return c
}

func (p *parser) comparison(left expression, r relation) condition {
	operator := p.take()
	right := p.sum()
	for _, operand := range []expression{left, right} {
		if staticKind(operand) == nullKind {
			p.fail(operator.offset, "nothing compares with NULL; use IS NULL or IS NOT NULL")
		}
		if r.orders() {
			p.requireNumber(operand, operator)
		}
	}
	return &comparison{r, left, right, p.convertStrings}
}

func (p *parser) like() likePattern {
	pattern, escape := p.string(), noEscape
	if p.accept("ESCAPE") {
		offset := p.next.offset
		text := p.string()
		if utf8.RuneCountInString(text) != 1 {
			p.fail(offset, "ESCAPE takes exactly one character")
		}
		escape, _ = utf8.DecodeRuneInString(text)
	}
	p.nodeBytes += len(pattern) + 48*strings.Count(pattern, "%") + 20*strings.Count(pattern, "_")
	return compileLike(pattern, escape)
}

func (p *parser) stringSet() map[string]bool {
	p.expect("(")
	set := map[string]bool{p.string(): true}
	for p.accept(",") {
		set[p.string()] = true
	}
	p.expect(")")
	return set
}

func (p *parser) sum() expression     { return p.arithmetic("+-", p.product) }
func (p *parser) product() expression { return p.arithmetic("*/%", p.unary) }

func (p *parser) arithmetic(operators string, operand func() expression) expression {
	first := operand()
	var steps []step
	for p.next.kind == symbolToken && strings.Contains(operators, p.next.text) {
		operator := p.take()
		right := operand()
		if operator.text != "+" { // which also joins strings
			p.requireNumber(first, operator)
			p.requireNumber(right, operator)
		}
		steps = append(steps, step{operator.text[0], right})
	}
	if steps == nil {
		return first
	}
	if inner, ok := first.(*arithmetic); ok { // steps apply from the left, with parentheses or without
		first, steps = inner.first, append(inner.steps, steps...)
	}
	return &arithmetic{first, steps, p.convertStrings}
}

func (p *parser) unary() expression {
	sign := p.next
	if !p.accept("-") && !p.accept("+") {
		return p.primary()
	}
	if sign.text == "-" && p.next.literal.integer == math.MinInt64 {
		return &constant{p.take().literal}
	}
	operand := p.nested(p.unary)
	p.requireNumber(operand, sign)
	if sign.text == "+" {
		return operand
	}
	return &negation{operand, p.convertStrings}
}

func (p *parser) primary() expression {
	switch t := p.take(); {
	case t.literal.integer == math.MinInt64:
		p.fail(t.offset, "%s is out of range", t.text)
	case t.kind == literalToken:
		return &constant{t.literal}
	case t.kind == nameToken && p.accept("("):
		return p.nested(func() expression { return p.call(t) })
	case t.kind == nameToken:
		return &field{t.text}
	case t.text == "(":
		inner := p.nested(p.or)
		p.expect(")")
		return inner
	case t.text == "TRUE", t.text == "FALSE":
		return &constant{truthValue(truthOf(t.text == "TRUE"))}
	case t.text == "NULL":
		return &constant{}
	case t.text == "XPATH", t.text == "XQUERY":
		p.failUnsupported(t.offset, "%s is not supported: a selector reads headers and properties, not the body", t.text)
	default:
		p.fail(t.offset, "expected a name or a value, found %s", t)
	}
	return nil
}
