package codec_test

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	fast "github.com/goccy/go-json"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

// The library under the codec compiles code for each type, so its faults depend on
// the type as much as on the input. These tests make up both.

type (
	// verbatim is written as it is, valid or not.
	verbatim string
	// both has every method, and each leaves its own mark.
	both struct{ Mark string }
	// tag is a string whose text form, on its pointer, is another.
	tag string
	// set and digit have methods on kinds that are treated specially.
	set   map[string]bool
	digit uint8
	// blank is zero by its own account.
	blank struct{ N int8 }
	// contextual has methods that encoding/json does not know, and that panic if they are called.
	contextual struct {
		A                       int
		fast.MarshalerContext   `json:"-"`
		fast.UnmarshalerContext `json:"-"`
	}
	// careful fails on what encoding/json would never give it.
	careful struct{ Calls int }

	stamped struct {
		time.Time
		A int
	}
	Mixed  struct{ AB, K int }
	Tagged struct {
		Ab int `json:"ab"`
	}
	hidden   struct{ A int }
	Indirect struct {
		*hidden
		Z int
	}
	tree struct {
		A *tree
		B []tree `json:"b,omitempty"`
	}
)

func (v verbatim) MarshalJSON() ([]byte, error)     { return []byte(v), nil }
func (v *verbatim) UnmarshalJSON(data []byte) error { *v = verbatim(data); return nil }

func (b both) MarshalJSON() ([]byte, error)     { return json.Marshal("json" + b.Mark) }
func (b both) MarshalText() ([]byte, error)     { return []byte("text" + b.Mark), nil }
func (b *both) UnmarshalJSON(data []byte) error { b.Mark += "json" + string(data); return nil }
func (b *both) UnmarshalText(text []byte) error { b.Mark += "text" + string(text); return nil }

func (t *tag) MarshalText() ([]byte, error)    { return []byte("#" + *t), nil }
func (t *tag) UnmarshalText(text []byte) error { *t = "#" + tag(text); return nil }

func (s set) MarshalJSON() ([]byte, error)   { return json.Marshal(len(s)) }
func (d digit) MarshalJSON() ([]byte, error) { return json.Marshal(int(d % 10)) }
func (b blank) IsZero() bool                 { return b.N > 0 }

func (c *careful) UnmarshalJSON(data []byte) error {
	c.Calls++
	if !json.Valid(data) {
		panic(fmt.Sprintf("UnmarshalJSON was given %q", data))
	}
	return nil
}

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	timeType   = reflect.TypeFor[time.Time]()
	plainTypes = append(typesOf(false, 0, int8(0), uint8(0), int64(0), uint64(0), 0.0, "", []byte{}, time.Time{}, time.Second, tree{}), reflect.TypeFor[any]())
	otherTypes = append(typesOf(float32(0), json.Number(""), json.RawMessage{}, netip.Addr{}, big.Int{}, shout{}, level(0), verbatim(""), both{}, tag(""),
		set{}, digit(0), blank{}, contextual{}, careful{}, stamped{}, Indirect{}, uintptr(0), complex64(0)),
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]())
	keyTypes      = typesOf("", "", "", "", 0, int8(0), uint64(0), level(0), tag(""), both{}, verbatim(""), digit(0), netip.Addr{}, time.Time{}, 0.0, new(tag))
	embeddedTypes = typesOf(Inner{}, Mixed{}, Tagged{}, Indirect{})

	fieldNames = strings.Fields("A B K Ab AB Shadowed")
	tagNames   = []string{"", "", "", "", "", "", "b", "k_s", "a", "ab", "K", "-", "é", "a<b", `a'b`, "ſ"}
	tagOptions = []string{"", "", "", "", "", "", "", "", "", "", "", ",omitempty", "", "", "", "", ",omitempty", ",omitempty", ",omitzero", ",omitempty,omitzero", ",string", ",", ",inline", ",case:strict", ",format:unix"}
	numbers    = strings.Fields("0 -0 1 7 127 255 -1 1.5 1e2 0.1 1e-7 1e21 3.4028235e38 1.0000000596046447753906250000000001 4.9e-324 9007199254740992")
)

// sampleTime and javaTime are one instant, and as long as each other.
const sampleTime, javaTime = "2026-03-04T05:06:07.5+01:00", "2026-03-04T05:06:07.50+0100"

type chooser struct{ *rand.Rand }

func pick[T any](c chooser, from []T) T { return from[c.IntN(len(from))] }

func (c chooser) anyType(depth int) reflect.Type {
	switch n := c.IntN(4 + 5*depth); {
	case n < 2 && depth < 3 || depth == 0 && c.IntN(2) == 0:
		return c.structType(depth + 1)
	case n == 2:
		return pick(c, []func(reflect.Type) reflect.Type{reflect.PointerTo, reflect.SliceOf})(c.anyType(depth + 1))
	case n == 3 && c.IntN(3) == 0:
		return reflect.ArrayOf(c.IntN(3), c.anyType(depth+1))
	case n == 3:
		return reflect.MapOf(pick(c, keyTypes), c.anyType(depth+1))
	case n == 4:
		return reflect.PointerTo(c.anyType(depth + 2))
	case c.IntN(3) == 0:
		return pick(c, otherTypes)
	}
	return pick(c, plainTypes)
}

func (c chooser) structType(depth int) reflect.Type {
	var fields []reflect.StructField
	for _, i := range c.Perm(len(fieldNames))[:1+c.IntN(3)] {
		tag := fmt.Sprintf("json:%q", pick(c, tagNames)+pick(c, tagOptions))
		fields = append(fields, reflect.StructField{Name: fieldNames[i], Type: c.anyType(depth), Tag: reflect.StructTag(tag)})
	}
	if c.IntN(6) == 0 {
		t := pick(c, embeddedTypes)
		embedded := reflect.StructField{Name: t.Name(), Type: pick(c, []reflect.Type{t, reflect.PointerTo(t)}), Anonymous: true}
		fields = append(fields, embedded)
		c.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
	}
	return reflect.StructOf(fields)
}

// document returns JSON that mostly fits t.
func (c chooser) document(t reflect.Type, depth int) string {
	several := func(open, end string, one func() string) string {
		parts := make([]string, c.IntN(4))
		for i := range parts {
			parts[i] = one()
		}
		return open + strings.Join(parts, pick(c, []string{",", " , "})) + end
	}
	switch kind := t.Kind(); {
	case c.IntN(15) == 0 || depth > 5:
		return pick(c, []string{"null", pick(c, someValues)})
	case t == timeType:
		return `"` + sampleTime + `"`
	case kind == reflect.Pointer:
		return c.document(t.Elem(), depth+1)
	case kind == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return several("{", "}", func() string {
			field := pick(c, reflect.VisibleFields(t))
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			name = pick(c, []string{name, name, field.Name, strings.ToLower(field.Name), "aB"})
			value := c.document(field.Type, depth+1)
			if options == "string" && c.IntN(4) > 0 {
				value = strconv.Quote(value)
			}
			return strconv.Quote(name) + ":" + value
		})
	case kind == reflect.Map:
		return several("{", "}", func() string {
			return `"` + pick(c, []string{"1", "1", "2", "-0", "+1", "300", "a", "", "null", `\u0031`, "::1", sampleTime}) + `": ` + c.document(t.Elem(), depth+1)
		})
	case kind == reflect.Array || kind == reflect.Slice && (t.Elem().Kind() != reflect.Uint8 || c.IntN(3) == 0):
		return several("[", "]", func() string { return c.document(t.Elem(), depth+1) })
	case kind == reflect.Interface:
		return pick(c, []string{randomJSON(c.Rand, 1), pick(c, numbers)})
	case kind == reflect.Bool:
		return pick(c, []string{"true", "false"})
	case kind <= reflect.Float64:
		return pick(c, numbers[:pick(c, []int{5, len(numbers)})])
	}
	return pick(c, []string{`""`, `"YQ=="`, `"1"`, `"::1"`, `"<é>\n"`, `"\ud83d"`})
}

// fill sets v at random, which reaches values that no decoding gives.
func (c chooser) fill(v reflect.Value, depth int) {
	if !v.CanSet() || depth > 5 || c.IntN(5) == 0 {
		return
	}
	filled := func(t reflect.Type) reflect.Value {
		v := reflect.New(t).Elem()
		c.fill(v, depth+1)
		return v
	}
	switch t, kind := v.Type(), v.Kind(); {
	case t == timeType:
		v.Set(reflect.ValueOf(time.Date(pick(c, []int{1, 2026, 2026, 10000}), 3, 4, 5, 6, 7, c.IntN(2)*5000, time.FixedZone("", pick(c, []int{0, 3600, 3601})))))
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(pick(c, []int64{1, -1, math.MinInt64, c.Int64()}))
	case v.CanUint():
		v.SetUint(c.Uint64() >> c.IntN(64))
	case v.CanFloat():
		v.SetFloat(pick(c, []float64{1, math.Copysign(0, -1), 1e-7, 1e21, 1e20, c.Float64(), math.Float64frombits(c.Uint64())}))
	case kind == reflect.String:
		v.SetString(pick(c, []string{"a", "1", "\xff", "<\u2028\b\x7f", pick(c, someValues), ` { "a" : "<" } `}))
	case kind == reflect.Pointer:
		v.Set(filled(t.Elem()).Addr())
	case kind == reflect.Interface:
		if held := filled(pick(c, []reflect.Type{pick(c, plainTypes), pick(c, otherTypes), reflect.PointerTo(pick(c, otherTypes))})); held.Type().Implements(t) {
			v.Set(held)
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range c.IntN(3) {
			v.SetMapIndex(filled(t.Key()), filled(t.Elem()))
		}
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 0, 0))
		for range c.IntN(3) {
			v.Set(reflect.Append(v, filled(t.Elem())))
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			c.fill(v.Index(i), depth+1)
		}
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			c.fill(field, depth+1)
		}
	}
}

// outcome spells out a call's error or panic.
func outcome(call func() error) (text string) {
	defer func() {
		if p := recover(); p != nil {
			text = fmt.Sprint("panic: ", p)
		}
	}()
	err := call()
	return fmt.Sprintf("%T %[1]v", err)
}

var success = outcome(func() error { return nil })

func written(marshal func(any) ([]byte, error), v any) (text, result string) {
	result = outcome(func() error {
		data, err := marshal(v)
		text = string(data)
		return err
	})
	return text, result
}

// readsNoJavaTime matches a time with an UnmarshalJSON of its own, and the tags that
// the library, which finds Java's times, reads otherwise. Such a time is then an error.
var readsNoJavaTime = regexp.MustCompile(`stamped|a'b|,inline|,case:|,format:`)

func readsTypeAsStandard(t *testing.T, typ reflect.Type, data string) {
	read := func(unmarshal func([]byte, any) error, data string) (any, string) {
		into, buffer := reflect.New(typ).Interface(), []byte(data)
		defer clear(buffer) // no result may share its memory
		return into, outcome(func() error { return unmarshal(buffer, into) })
	}
	want, wantResult := read(json.Unmarshal, data)
	got, result := read(codec.JSON.Unmarshal, data)
	switch {
	case strings.TrimSpace(data) == "null":
		return
	case strings.Contains(wantResult, "time.ParseError") || strings.Contains(wantResult, "Time.UnmarshalJSON"):
		require.NotContains(t, result, "panic", "%v from %s", typ, data)
		return // it may be one of Java's, and if not the error names the field
	case strings.Contains(data, "18446744073709551615") && strings.Contains(strings.TrimSuffix(typ.String(), "Any interface {} }"), "interface {}"):
		return // an any keeps it whole
	case strings.Contains(wantResult, "number 1e999") && longInteger.MatchString(data) && result == success:
		return // a repeated key replaced it before it was converted
	}
	require.Equal(t, wantResult, result, "%v from %s", typ, data)
	require.Equal(t, want, got, "%v from %s", typ, data)
	if wantResult != success {
		return
	}

	got, result = read(func(data []byte, into any) error {
		return jackson.Decode(&jms.Message{Body: jms.TextBytes(data)}, into)
	}, data)
	if typ.Kind() == reflect.Struct { // the codec has other rules for a string, bytes or an interface
		require.Equal(t, success, result, "Jackson: %v from %s", typ, data)
		require.Equal(t, want, got, "Jackson: %v from %s", typ, data)
	}

	// A time in Java's form changes nothing else.
	data = strings.ReplaceAll(data, ":"+strconv.Quote(sampleTime), ":"+strconv.Quote(javaTime))
	got, result = read(codec.JSON.Unmarshal, data)
	if result != success && readsNoJavaTime.MatchString(typ.String()) {
		return
	}
	require.Equal(t, success, result, "%v from %s", typ, data)
	wantText, _ := written(json.Marshal, want)
	text, _ := written(json.Marshal, got)
	require.Equal(t, sortedBytes(wantText), sortedBytes(strings.ReplaceAll(text, javaTime, sampleTime)), "%v from %s\nwant %s\n got %s", typ, data, wantText, text)
}

func writesTypeAsStandard(t *testing.T, v any) {
	want, wantResult := written(json.Marshal, v)
	got, result := written(codec.JSON.Marshal, v)
	if mayRepeatKeys.MatchString(fmt.Sprintf("%T", v)) {
		want, got = sortedBytes(want), sortedBytes(got)
	}
	if wantResult != success && result != success && strings.Contains(fmt.Sprintf("%T", v), "map[") {
		return // which of two faults is met first is left to chance
	}
	require.Equal(t, wantResult+" "+want, result+" "+got, "%#v", v)
}

// mayRepeatKeys matches a map in which two keys may have one text, and so no set order.
var mayRepeatKeys = regexp.MustCompile(`map\[(\*|codec_test|time)`)

func sortedBytes(text string) string { return string(slices.Sorted(slices.Values([]byte(text)))) }

func compareType(t *testing.T, shape uint16, seed uint64) {
	typ := chooser{rand.New(rand.NewPCG(uint64(shape), 0))}.anyType(0)
	// A long number beside an any takes another path.
	open := reflect.StructOf([]reflect.StructField{{Name: "V", Type: typ}, {Name: "Any", Type: reflect.TypeFor[any]()}})
	c := chooser{rand.New(rand.NewPCG(seed, 1))}
	for range 8 {
		data := []byte(c.document(typ, 0))
		if i := c.IntN(len(data)); c.IntN(10) == 0 && data[i] < 128 {
			data[i] = pick(c, []byte("\"\\,:}] x\x00"))
		}
		readsTypeAsStandard(t, typ, string(data))
		readsTypeAsStandard(t, open, `{"V":`+string(data)+`,"Any":"1234567890123456"}`)

		v := reflect.New(typ)
		c.fill(v.Elem(), 0)
		writesTypeAsStandard(t, v.Interface())
		writesTypeAsStandard(t, v.Elem().Interface())
	}
}

func TestJSONGivesTheResultsOfEncodingJSONForAnyType(t *testing.T) {
	readsTypeAsStandard(t, reflect.TypeFor[struct{ B []byte }](), `{"b":"YQ==","b":null}`)
	readsTypeAsStandard(t, reflect.TypeFor[float32](), `1.0000000596046447753906250000000001`)
	readsTypeAsStandard(t, reflect.TypeFor[struct {
		Mixed
		Other int `json:"ab"`
	}](), `{"aB":1}`)
	writesTypeAsStandard(t, [1]big.Int{})
	writesTypeAsStandard(t, map[string]any{"a": contextual{}})
	for shape := range uint16(1000) {
		t.Run(fmt.Sprint(shape), func(t *testing.T) { compareType(t, shape, uint64(shape)) })
	}
}

func FuzzJSONTypes(f *testing.F) {
	f.Add(uint16(0), uint64(0))
	f.Fuzz(compareType)
}
