package jms

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxNesting bounds maps and lists within a body, and so catches one that contains itself.
const maxNesting = 32

// Properties are a message's own headers, which selectors can test.
//
// Values are nil, bool, string, and int8, int16, int32, int64, float32 and
// float64, which are Java's byte, short, int, long, float and double. Any other
// integer is sent as an int if it fits and as a long if not, since Java reads
// an int as a long but not the reverse.
//
// The methods convert as JMS does, so they also read protocols that carry only
// strings. They report false for a value that is missing or does not convert.
type Properties map[string]any

// String returns any property as text.
func (p Properties) String(name string) (string, bool) {
	switch v := p[name].(type) {
	case nil:
		return "", false
	case string:
		return v, true
	default:
		return fmt.Sprint(v), true
	}
}

// Int returns an integer property, or a string that holds one.
func (p Properties) Int(name string) (int64, bool) {
	switch v := reflect.ValueOf(p[name]); {
	case v.CanInt():
		return v.Int(), true
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return int64(v.Uint()), true
	case v.Kind() == reflect.String:
		if n, err := strconv.ParseInt(v.String(), 10, 64); err == nil {
			return n, true
		}
	}
	return 0, false
}

// Float returns a numeric property, or a string that holds a number.
func (p Properties) Float(name string) (float64, bool) {
	switch v := reflect.ValueOf(p[name]); {
	case v.CanFloat():
		return v.Float(), true
	case v.Kind() == reflect.String:
		f, err := strconv.ParseFloat(v.String(), 64)
		return f, err == nil
	}
	n, ok := p.Int(name)
	return float64(n), ok
}

// Bool returns a boolean property, or a string that is "true" or "false".
func (p Properties) Bool(name string) (value, ok bool) {
	switch v := p[name].(type) {
	case bool:
		return v, true
	case string:
		value = strings.EqualFold(v, "true")
		return value, value || strings.EqualFold(v, "false")
	}
	return false, false
}

func isPortable(value any) bool {
	switch v := value.(type) {
	case nil, bool, int8, int16, int32, int64, float32, float64:
		return true
	case string:
		return utf8.ValidString(v)
	}
	return false
}

// portableScalar gives a boolean, number or string the type that it travels as.
func portableScalar(value any) (any, error) {
	if isPortable(value) {
		return value, nil
	}
	if n, ok := value.(int); ok {
		return portableInt(int64(n)), nil
	}
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Bool:
		return v.Bool(), nil
	case v.Kind() == reflect.String && utf8.ValidString(v.String()):
		return v.String(), nil
	case v.Kind() == reflect.String:
		return nil, fmt.Errorf("%.40q is not valid UTF-8", value)
	case v.CanFloat():
		return v.Float(), nil
	case v.CanInt():
		return portableInt(v.Int()), nil
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return portableInt(int64(v.Uint())), nil
	case v.CanUint():
		return nil, fmt.Errorf("%d does not fit in a long", value)
	}
	return nil, fmt.Errorf("JMS has no type for %T", value)
}

func portableInt(n int64) any {
	if n == int64(int32(n)) {
		return int32(n)
	}
	return n
}

// portableValue returns a copy of a value in a map or stream body.
func portableValue(value any, depth int) (any, error) {
	switch v := value.(type) {
	case Char:
		return v, nil
	case []byte:
		return bytes.Clone(v), nil
	case map[string]any:
		return portableMap(v, depth+1)
	case []any:
		return portableList(v, depth+1)
	}
	if plain, ok := plainCollection(reflect.ValueOf(value)); ok {
		return portableValue(plain, depth)
	}
	scalar, err := portableScalar(value)
	if err != nil {
		return nil, fmt.Errorf("%w: in its body: %w", ErrInvalidMessage, err)
	}
	return scalar, nil
}

// plainCollection converts a slice, an array or a map with string keys, such as a
// []string, to []byte, []any or map[string]any.
func plainCollection(v reflect.Value) (plain any, ok bool) {
	switch kind := v.Kind(); {
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return v.Bytes(), true
	case kind == reflect.Slice || kind == reflect.Array && v.Type().Elem().Kind() != reflect.Uint8:
		values := make([]any, v.Len())
		for i := range values {
			values[i] = v.Index(i).Interface()
		}
		return values, true
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		entries := make(map[string]any, v.Len())
		for key, value := range v.Seq2() {
			entries[key.String()] = value.Interface()
		}
		return entries, true
	}
	return nil, false
}

var errTooDeep = fmt.Errorf("%w: its body nests more than %d deep", ErrInvalidMessage, maxNesting)

func portableMap(entries map[string]any, depth int) (portable map[string]any, err error) {
	if depth > maxNesting {
		return nil, errTooDeep
	}
	portable = make(map[string]any, len(entries))
	for key, value := range entries {
		if !utf8.ValidString(key) {
			return nil, fmt.Errorf("%w: in its body: key %.40q is not valid UTF-8", ErrInvalidMessage, key)
		}
		portable[key], err = portableValue(value, depth)
		if err != nil {
			if depth == 0 {
				err = fmt.Errorf("%w (entry %q)", err, key)
			}
			return nil, err
		}
	}
	return portable, nil
}

func portableList(values []any, depth int) (portable []any, err error) {
	if depth > maxNesting {
		return nil, errTooDeep
	}
	portable = make([]any, len(values))
	for i, value := range values {
		portable[i], err = portableValue(value, depth)
		if err != nil {
			return nil, err
		}
	}
	return portable, nil
}
