package selector

import (
	"hash/maphash"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/petrel/petrel/internal/wellknown"
)

// Lookup returns the first of [Selector.Lookups], or "" if there is none.
func (s *Selector) Lookup() (field string, keys []uint64) {
	for field, keys := range s.Lookups() {
		return field, keys
	}
	return "", nil
}

// Lookups yields each field by which an index can find the selector's messages:
// in every message that matches, [KeyOf] the field's value is among the keys,
// which are distinct. The reverse does not hold, so the caller still calls Matches.
//
// A field qualifies when the selector, or one operand of its AND, compares it
// with literals by =, IN, or an OR of those.
func (s *Selector) Lookups() iter.Seq2[string, []uint64] {
	return func(yield func(string, []uint64) bool) {
		if s == nil {
			return
		}
		for _, l := range lookupsOf(s.root) {
			slices.Sort(l.keys)
			if !yield(l.field, slices.Compact(l.keys)) {
				return
			}
		}
	}
}

type lookup struct {
	field string
	keys  []uint64
}

// maxLookups bounds the lookups that are kept for one AND, so that an OR of them takes linear time.
const maxLookups = 8

func lookupsOf(c condition) []lookup {
	switch c := c.(type) {
	case *comparison:
		if c.relation != equal {
			return nil
		}
		return append(equality(c.left, c.right, c.convertStrings), equality(c.right, c.left, c.convertStrings)...)
	case *in:
		name, ok := fixedField(c.operand)
		if !ok {
			return nil
		}
		keys := make([]uint64, 0, len(c.set))
		for text := range c.set {
			keys = append(keys, stringValue(text).key())
		}
		return []lookup{{name, keys}}
	case and:
		var all []lookup
		for _, operand := range c {
			all = append(all, lookupsOf(operand)...)
		}
		return all[:min(len(all), maxLookups)]
	case or:
		common := lookupsOf(c[0])
		for _, operand := range c[1:] {
			common = union(common, lookupsOf(operand))
		}
		return common
	}
	return nil
}

// union keeps the fields that both sides have, with the keys of either.
func union(left, right []lookup) []lookup {
	both := left[:0]
	for _, l := range left {
		if i := slices.IndexFunc(right, func(r lookup) bool { return r.field == l.field }); i >= 0 {
			both = append(both, lookup{l.field, append(l.keys, right[i].keys...)})
		}
	}
	return both
}

// fixedField returns the name of e, if it is a field that keeps its value from one delivery to the next.
func fixedField(e expression) (name string, ok bool) {
	f, ok := e.(*field)
	if !ok || f.name == "JMSRedelivered" || f.name == wellknown.DeliveryCount {
		return "", false
	}
	return f.name, true
}

func literalOf(e expression) (v value, ok bool) {
	switch e := e.(type) {
	case *constant:
		return e.value, true
	case *negation:
		if _, ok := e.operand.(*constant); ok {
			return e.evaluate(nil), true
		}
	}
	return value{}, false
}

func equality(left, right expression, convertStrings bool) []lookup {
	name, isField := fixedField(left)
	literal, isLiteral := literalOf(right)
	if !isField || !isLiteral {
		return nil
	}
	keys := []uint64{literal.key()}
	if convertStrings {
		literal = literal.convertedFor(longKind)
	}
	switch literal.kind {
	case intKind, longKind:
		// A comparison with a float or a double rounds the integer.
		keys = append(keys, doubleValue(literal.promoted(floatKind)).key(), doubleValue(literal.promoted(doubleKind)).key())
	case floatKind:
		if math.Abs(literal.float) >= 1<<24 { // many integers round to it
			return nil
		}
	case doubleKind:
		if math.Abs(literal.float) >= 1<<53 {
			return nil
		}
	}
	return []lookup{{name, keys}}
}

// KeyOf returns a well-mixed key for a field's value, or false for a value that
// equals no literal. One number has one key, whatever its type, and so has a
// string that spells it. Keys differ from one process to the next.
func KeyOf(field any) (key uint64, ok bool) {
	v := valueOf(field)
	return v.key(), v.kind > otherKind
}

var keySeed = maphash.MakeSeed()

func (v value) key() uint64 {
	if v.kind == stringKind {
		v = v.spelled()
	}
	switch {
	case v.kind == stringKind:
		return maphash.String(keySeed, v.text)
	case v.kind == boolKind:
		return maphash.Comparable(keySeed, truth(v.integer))
	case v.kind < floatKind:
		return maphash.Comparable(keySeed, v.integer)
	case v.float == math.Trunc(v.float) && v.float >= math.MinInt64 && v.float < 1<<63:
		return maphash.Comparable(keySeed, int64(v.float))
	}
	return ^maphash.Comparable(keySeed, math.Float64bits(v.float))
}

// spelled returns the boolean or number that a string spells, or else the string.
// A number past the range of a long stays a string, so that long ids keep distinct keys.
func (v value) spelled() value {
	// A failed parse allocates, so most strings are ruled out by their characters.
	decimal := strings.Trim(v.text, "0123456789+-._eE") == ""
	hexadecimal := strings.ContainsAny(v.text[:min(len(v.text), 3)], "xX") && strings.ContainsAny(v.text, "pP")
	if !decimal && !hexadecimal {
		return v.convertedFor(boolKind)
	}
	if number := v.convertedFor(longKind); math.Abs(number.float) <= 1<<63 {
		return number
	}
	return v
}
