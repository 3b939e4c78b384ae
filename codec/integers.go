package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
)

// maxExactInteger is where a float64 starts to skip integers.
const maxExactInteger = 1 << 53

// hasLongNumber reports whether data has as many digits in a row as maxExactInteger.
func hasLongNumber(data []byte) bool {
	digits := 0
	for _, b := range data {
		digits++
		if b < '0' || b > '9' {
			digits = 0
		}
		if digits == len("9007199254740992") {
			return true
		}
	}
	return false
}

// unmarshalUnrounded is json.Unmarshal, except for the numbers that [anyNumber]
// keeps whole. It reports whether it succeeded.
func unmarshalUnrounded(data []byte, into any) bool {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	if !json.Valid(data) || d.Decode(into) != nil {
		return false
	}
	var c numberConverter
	c.convert(reflect.ValueOf(into))
	return !c.failed
}

// anyNumber gives a number to an any as a float64, unless it is an integer beyond
// maxExactInteger. That becomes an int64, or stays as it is if it is too large for that too.
func anyNumber(number json.Number) (any, error) {
	if !strings.ContainsAny(string(number), ".eE") {
		n, err := number.Int64()
		if err != nil {
			return number, nil
		}
		if n > maxExactInteger || n < -maxExactInteger {
			return n, nil
		}
	}
	return number.Float64()
}

// numberConverter applies [anyNumber] to each json.Number that a decoder has put in an any.
type numberConverter struct {
	// visited guards against a cycle in what the target held already.
	visited map[reference]bool
	failed  bool
}

type reference struct {
	t       reflect.Type
	address uintptr
}

var textUnmarshaler = reflect.TypeFor[encoding.TextUnmarshaler]()

func decodesItself(pointer reflect.Type) bool {
	return pointer.Implements(unmarshaler) || pointer.Implements(textUnmarshaler)
}

func (c *numberConverter) convert(v reflect.Value) {
	t := v.Type()
	if !traitsOf(t).hasInterface || decodesItself(t) && t.Kind() == reflect.Pointer || t.Name() != "" && decodesItself(reflect.PointerTo(t)) {
		return
	}
	switch v.Kind() {
	case reflect.Interface:
		if number, ok := v.Interface().(json.Number); ok && v.CanSet() && t.NumMethod() == 0 {
			converted, err := anyNumber(number)
			v.Set(reflect.ValueOf(converted))
			c.failed = c.failed || err != nil
		} else if !v.IsNil() {
			c.convert(v.Elem())
		}
	case reflect.Pointer:
		if c.visit(v) {
			c.convert(v.Elem())
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			c.convert(v.Index(i))
		}
	case reflect.Map:
		if !c.visit(v) {
			return
		}
		entry := reflect.New(t.Elem()).Elem() // a map's own cannot be set
		for key, value := range v.Seq2() {
			entry.Set(value)
			c.convert(entry)
			v.SetMapIndex(key, entry)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if isInJSON(field) {
				c.convert(value)
			}
		}
	}
}

// visit reports whether a pointer or map is neither nil nor met before.
func (c *numberConverter) visit(v reflect.Value) bool {
	r := reference{v.Type(), v.Pointer()}
	if v.IsNil() || c.visited[r] {
		return false
	}
	if c.visited == nil {
		c.visited = map[reference]bool{}
	}
	c.visited[r] = true
	return true
}
