package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"sync"
	"unicode/utf8"

	fast "github.com/goccy/go-json"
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
	if traits := traitsOf(reflect.TypeOf(v)); !traits.unusual && !traits.hasInterface {
		if data, err := fast.Marshal(v); err == nil {
			return data, nil
		}
	}
	return json.Marshal(v)
}

// jsonReader decodes by encoding/json's rules, except for times and large integers.
type jsonReader struct {
	jackson     bool
	timeReaders *sync.Pool
}

func newJSONReader(jackson bool) jsonReader {
	return jsonReader{jackson, &sync.Pool{New: func() any { return newTimeReader(jackson) }}}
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

// decode looks for Java's times once encoding/json has refused one, or at once if they are expected.
func (r jsonReader) decode(data []byte, into any) error {
	pointer := reflect.ValueOf(into)
	if pointer.Kind() != reflect.Pointer || pointer.IsNil() {
		return json.Unmarshal(data, into)
	}
	value := pointer.Elem()
	t := jsonTarget{into: into, value: value, blank: value.IsZero(), traits: traitsOf(value.Type())}
	t.mayRound = t.hasInterface && hasLongNumber(data)
	// The fast library ignores a null for bytes that a repeated key has already set.
	t.unusual = t.unusual || t.hasBytes && bytes.Contains(data, []byte("null"))
	if timesFirst := r.jackson && t.hasTime && t.suitsFastLibrary(); !timesFirst {
		if err := t.fill(data); err == nil || !isStandardTimeError(err) {
			return err
		}
		t.reset()
	}

	times := r.timeReaders.Get().(*timeReader)
	defer r.timeReaders.Put(times)
	err := times.unmarshal(data, into)
	if _, noTime := errors.AsType[*timeError](err); noTime || err == nil && t.suitsFastLibrary() {
		return err
	}
	t.reset()
	return t.fill(times.standardize(data))
}

// jsonTarget is what one message is decoded into.
type jsonTarget struct {
	traits
	into  any
	value reflect.Value // that into points to
	// blank means that it was zero at first, and mayRound that it may get a large integer in an any.
	blank, mayRound bool
}

func (t *jsonTarget) suitsFastLibrary() bool { return t.blank && !t.unusual && !t.mayRound }

// reset undoes an attempt, if that can be done.
func (t *jsonTarget) reset() {
	if t.blank {
		t.value.SetZero()
	}
}

// fill leaves every failure to encoding/json, whose error types programs test for.
func (t *jsonTarget) fill(data []byte) error {
	if t.mayRound && unmarshalUnrounded(data, t.into) || t.suitsFastLibrary() && fast.Unmarshal(data, t.into) == nil {
		return nil
	}
	t.reset()
	return json.Unmarshal(data, t.into)
}

func isCollection(into any) bool {
	kind := reflect.Indirect(reflect.ValueOf(into)).Kind()
	return kind == reflect.Slice || kind == reflect.Map
}
