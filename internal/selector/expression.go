package selector

// expression is a node that yields a value.
type expression interface {
	evaluate(Fields) value
}

// condition is a node that yields a truth.
type condition interface {
	test(Fields) truth
}

type constant struct{ value }

func (c *constant) evaluate(Fields) value { return c.value }

type field struct{ name string }

func (f *field) evaluate(m Fields) value { return valueOf(m.Field(f.name)) }

// predicate is a condition in a place that takes a value.
type predicate struct{ condition }

func (p predicate) evaluate(m Fields) value { return truthValue(p.test(m)) }

// flag is a value in a place that takes a condition.
type flag struct {
	operand        expression
	convertStrings bool
}

func (f *flag) test(m Fields) truth {
	return equal.holds(f.operand.evaluate(m), truthValue(yes), f.convertStrings)
}

type not struct{ operand condition }

func (n *not) test(m Fields) truth { return -n.operand.test(m) }

type and []condition

func (operands and) test(m Fields) truth {
	result := yes
	for _, operand := range operands {
		result = min(result, operand.test(m))
		if result == no {
			break
		}
	}
	return result
}

type or []condition

func (operands or) test(m Fields) truth {
	result := no
	for _, operand := range operands {
		result = max(result, operand.test(m))
		if result == yes {
			break
		}
	}
	return result
}

type comparison struct {
	relation       relation
	left, right    expression
	convertStrings bool
}

func (c *comparison) test(m Fields) truth {
	return c.relation.holds(c.left.evaluate(m), c.right.evaluate(m), c.convertStrings)
}

type between struct {
	operand, low, high expression
	negated            bool
	convertStrings     bool
}

func (b *between) test(m Fields) truth {
	v, low, high := b.operand.evaluate(m), b.low.evaluate(m), b.high.evaluate(m)
	if b.negated { // not the same as NOT (...), because unlike types are false both ways
		return max(less.holds(v, low, b.convertStrings), greater.holds(v, high, b.convertStrings))
	}
	return min((greater|equal).holds(v, low, b.convertStrings), (less|equal).holds(v, high, b.convertStrings))
}

type isNull struct{ operand expression }

func (n *isNull) test(m Fields) truth { return truthOf(n.operand.evaluate(m).kind == nullKind) }

type in struct {
	operand expression
	set     map[string]bool
}

func (i *in) test(m Fields) truth {
	v := i.operand.evaluate(m)
	if v.kind != stringKind {
		return unknown
	}
	return truthOf(i.set[v.text])
}

// match tests a string against a LIKE pattern or a regular expression.
type match struct {
	operand expression
	pattern interface{ MatchString(string) bool }
	ifNull  truth
}

func (p *match) test(m Fields) truth {
	v := p.operand.evaluate(m)
	if v.kind == nullKind {
		return p.ifNull
	}
	return truthOf(v.kind == stringKind && p.pattern.MatchString(v.text))
}

// arithmetic is a chain of operators, applied left to right.
type arithmetic struct {
	first          expression
	steps          []step
	convertStrings bool
}

type step struct {
	operator byte
	operand  expression
}

func (a *arithmetic) evaluate(m Fields) value {
	left := a.first.evaluate(m)
	for _, s := range a.steps {
		right := s.operand.evaluate(m)
		if a.convertStrings {
			if x, y := left.convertedFor(longKind), right.convertedFor(longKind); x.isNumber() && y.isNumber() {
				left, right = x, y
			}
		}
		if s.operator == '+' && left.kind == stringKind {
			left = concatenate(left.text, right)
		} else {
			left = calculate(s.operator, left, right)
		}
	}
	return left
}

type negation struct {
	operand        expression
	convertStrings bool
}

func (n *negation) evaluate(m Fields) value {
	v := n.operand.evaluate(m)
	if n.convertStrings {
		v = v.convertedFor(longKind)
	}
	if v.kind >= floatKind {
		v.float = -v.float
		return v
	}
	return calculate('-', value{kind: intKind}, v)
}
