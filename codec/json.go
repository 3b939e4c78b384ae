package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"unicode/utf8"

	fast "github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"
	custom "github.com/goccy/go-json/v2"
)

// JSON follows encoding/json, with two additions: it reads any ISO 8601 time
// that has an offset, and it does not round an integer that goes into an any.
// It also reads content types that end in "+json".
var JSON = Format{
	ContentType: "application/json",
	Aliases:     []string{"text/json"},
	Marshal:     marshalJSON,
	Unmarshal:   plainJSON.unmarshal,
}

var plainJSON = newJSONReader(false)

// marshalJSON leaves a failure to encoding/json, whose error types programs test for.
func marshalJSON(v any) ([]byte, error) {
	if data, err := fast.Marshal(v); err == nil {
		return data, nil
	}
	return json.Marshal(v)
}

// jsonReader decodes by encoding/json's rules, except for times and large integers.
type jsonReader struct {
	jackson bool
	options custom.Options
}

func newJSONReader(jackson bool) jsonReader {
	return jsonReader{jackson, custom.JoinOptions(fast.DefaultOptionsV1(), custom.WithUnmarshalers(custom.JoinUnmarshalers(
		custom.UnmarshalFromFunc(timeReader(jackson)),
		custom.UnmarshalFromFunc(readLargeInteger),
		custom.UnmarshalFunc(func(data []byte, n *json.Number) error { return json.Unmarshal(data, n) }),
	)))}
}

// unmarshal refuses two inputs for which encoding/json quietly gives a wrong
// value: null, which leaves it zero, and bad UTF-8, which it replaces. For a
// slice or map null is right, being how an empty one is often written.
func (r jsonReader) unmarshal(data []byte, into any) error {
	if string(bytes.TrimSpace(data)) == "null" && !isCollection(into) {
		return errors.New("the body is JSON null")
	}
	if !utf8.Valid(data) {
		return errNotUTF8
	}
	return r.decode(data, into)
}

// decode uses the fastest decoder that gives the right result. After a failure it
// asks encoding/json, whose error types programs test for.
func (r jsonReader) decode(data []byte, into any) error {
	target := reflect.ValueOf(into)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return json.Unmarshal(data, into)
	}
	target = target.Elem()
	traits, blank := traitsOf(target.Type()), target.IsZero()
	if r.jackson || traits.hasInterface && hasLongNumber(data) {
		return r.decodeExtended(data, into)
	}
	if blank && !traits.hasQuoted {
		if fast.Unmarshal(data, into) == nil {
			return nil
		}
		target.SetZero()
	}
	err := json.Unmarshal(data, into)
	if err == nil || !isStandardTimeError(err) {
		return err
	}
	if blank {
		target.SetZero()
	}
	return r.decodeExtended(data, into)
}

// decodeExtended is the decoder that knows Java's times and large integers.
func (r jsonReader) decodeExtended(data []byte, into any) error {
	err := custom.Unmarshal(data, into, r.options)
	if _, ours := errors.AsType[*timeError](err); err == nil || ours {
		return err
	}
	if standard := json.Unmarshal(data, into); standard != nil && !isStandardTimeError(standard) {
		return standard
	}
	return err
}

func isCollection(into any) bool {
	kind := reflect.Indirect(reflect.ValueOf(into)).Kind()
	return kind == reflect.Slice || kind == reflect.Map
}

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

// readLargeInteger gives a number to an any as a float64, unless it is an integer
// beyond maxExactInteger. That becomes an int64, or a json.Number if it is too
// large for that too.
func readLargeInteger(d *jsontext.Decoder, into *any) error {
	if d.PeekKind() != '0' || reflect.ValueOf(*into).Kind() == reflect.Pointer {
		return errors.ErrUnsupported // which selects the usual decoding
	}
	text, err := d.ReadValue()
	if err != nil {
		return err
	}
	if !bytes.ContainsAny(text, ".eE") {
		n, err := strconv.ParseInt(string(text), 10, 64)
		switch {
		case err != nil:
			*into = json.Number(text)
			return nil
		case n > maxExactInteger || n < -maxExactInteger:
			*into = n
			return nil
		}
	}
	*into, err = strconv.ParseFloat(string(text), 64)
	return err
}
