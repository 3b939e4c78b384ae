package selector

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

// truth is SQL's three-valued logic, ordered so that AND is min and OR is max.
type truth int8

const (
	no      truth = -1
	unknown truth = 0
	yes     truth = 1
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

// kind is a value's type. The numbers are in Java's order of promotion.
type kind uint8

const (
	nullKind kind = iota
	otherKind
	boolKind
	stringKind
	intKind
	longKind
	floatKind
	doubleKind
)

// value is a tagged union, so that evaluation does not allocate.
type value struct {
	kind    kind
	integer int64 // also a boolean's truth
	float   float64
	text    string
}

func stringValue(s string) value  { return value{kind: stringKind, text: s} }
func doubleValue(f float64) value { return value{kind: doubleKind, float: f} }

func truthValue(t truth) value {
	if t == unknown {
		return value{}
	}
	return value{kind: boolKind, integer: int64(t)}
}

func valueOf(field any) value {
	switch v := field.(type) {
	case nil:
		return value{}
	case string:
		return stringValue(v)
	case bool:
		return truthValue(truthOf(v))
	case int8:
		return value{kind: intKind, integer: int64(v)}
	case int16:
		return value{kind: intKind, integer: int64(v)}
	case int32:
		return value{kind: intKind, integer: int64(v)}
	case int64:
		return value{kind: longKind, integer: v}
	case float32:
		return value{kind: floatKind, float: float64(v)}
	case float64:
		return doubleValue(v)
	}
	return value{kind: otherKind}
}

func (v value) isNumber() bool { return v.kind >= intKind }

// promoted returns a number as a float or a double.
func (v value) promoted(to kind) float64 {
	switch {
	case v.kind >= floatKind:
		return v.float
	case to == floatKind:
		return float64(float32(v.integer))
	}
	return float64(v.integer)
}

// convertedFor reads a string as the type of other, if it spells one.
func (v value) convertedFor(other kind) value {
	switch {
	case v.kind != stringKind:
	case other == boolKind && strings.EqualFold(v.text, "true"):
		return truthValue(yes)
	case other == boolKind && strings.EqualFold(v.text, "false"):
		return truthValue(no)
	case other >= intKind:
		if n, err := strconv.ParseInt(v.text, 10, 64); err == nil {
			return value{kind: longKind, integer: n}
		}
		if f, err := strconv.ParseFloat(v.text, 64); err == nil {
			return doubleValue(f)
		}
	}
	return v
}

// relation is the set of outcomes for which a comparison holds.
type relation uint8

const (
	less relation = 1 << iota
	equal
	greater
)

var relations = map[string]relation{
	"=": equal, "<>": less | greater, "<": less, "<=": less | equal, ">": greater, ">=": greater | equal,
}

func (r relation) orders() bool { return r != equal && r != less|greater }

// holds compares two values. By JMS's rule, any comparison of unlike types is false.
func (r relation) holds(a, b value, convertStrings bool) truth {
	if a.kind == nullKind || b.kind == nullKind {
		return unknown
	}
	if convertStrings {
		a, b = a.convertedFor(b.kind), b.convertedFor(a.kind)
	}
	var order int
	switch wider := max(a.kind, b.kind); {
	case a.isNumber() && b.isNumber() && wider >= floatKind:
		x, y := a.promoted(wider), b.promoted(wider)
		if math.IsNaN(x) || math.IsNaN(y) {
			return truthOf(r == less|greater)
		}
		order = cmp.Compare(x, y)
	case a.isNumber() && b.isNumber(), a.kind == boolKind && b.kind == boolKind:
		order = cmp.Compare(a.integer, b.integer)
	case a.kind == stringKind && b.kind == stringKind:
		order = strings.Compare(a.text, b.text)
	default:
		return no
	}
	return truthOf(r&(less<<(order+1)) != 0)
}

// calculate applies one of + - * / %. The result is null unless both values are numbers.
func calculate(operator byte, a, b value) value {
	if !a.isNumber() || !b.isNumber() {
		return value{}
	}
	wider := max(a.kind, b.kind)
	x, y := a.promoted(doubleKind), b.promoted(doubleKind)
	switch {
	case operator == '/':
		return doubleValue(x / y)
	case operator == '%' && wider < floatKind && b.integer != 0:
		return value{kind: wider, integer: a.integer % b.integer}
	case operator == '%':
		return doubleValue(math.Mod(x, y))
	case wider >= floatKind:
		return doubleValue(apply(operator, x, y))
	case wider == longKind:
		return value{kind: longKind, integer: apply(operator, a.integer, b.integer)}
	}
	return value{kind: intKind, integer: int64(apply(operator, int32(a.integer), int32(b.integer)))}
}

func apply[N int32 | int64 | float64](operator byte, a, b N) N {
	switch operator {
	case '+':
		return a + b
	case '-':
		return a - b
	}
	return a * b
}

// maxComputedString bounds the strings that + and REPLACE build. A longer result is null.
const maxComputedString = 64 << 10

func concatenate(a string, b value) value {
	switch b.kind {
	case stringKind:
	case intKind, longKind:
		b.text = strconv.FormatInt(b.integer, 10)
	case boolKind:
		b.text = strconv.FormatBool(truth(b.integer) == yes)
	default:
		return value{}
	}
	if len(a)+len(b.text) > maxComputedString {
		return value{}
	}
	return stringValue(a + b.text)
}
