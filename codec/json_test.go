package codec_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

// shout has methods on its pointer, which encoding/json calls only where it has an address.
type shout struct{ Text string }

var errQuiet = errors.New("too quiet")

func (s *shout) MarshalJSON() ([]byte, error) {
	if s.Text == "fail" {
		return nil, errQuiet
	}
	return json.MarshalIndent([]string{s.Text + "<!>"}, "", " ")
}

func (s *shout) UnmarshalJSON(data []byte) error {
	if string(data) == "false" {
		return errQuiet
	}
	s.Text += string(data)
	return nil
}

type level int

func (l level) MarshalText() ([]byte, error) { return bytes.Repeat([]byte("*"), int(l&7)), nil }

func (l *level) UnmarshalText(text []byte) error { *l = level(len(text)); return nil }

type (
	Inner struct {
		A, Shadowed int
		K           string `json:"k,omitempty"`
	}
	Optional struct{ P *float32 }
	scalars  struct {
		Inner
		*Optional
		Shadowed string
		B        bool        `json:"b,omitempty"`
		I        int8        `json:"i"`
		U        uint64      `json:"u"`
		F        float64     `json:"f"`
		S        string      `json:"s"`
		N        json.Number `json:"n,omitempty"`
		Skipped  int         `json:"-"`
		D        time.Duration
	}
	quoted struct {
		Q int      `json:"q,string"`
		R *bool    `json:"r,string"`
		F *float64 `json:"f,string"`
	}
	// open makes a long number choose the decoder that keeps large integers.
	open[T any] struct {
		V   T
		Any any
	}
	collections struct {
		A []int             `json:"a"`
		B []byte            `json:"b"`
		I [2]string         `json:"i"`
		S map[string]*Inner `json:"s,omitempty"`
		U map[int]bool      `json:"u"`
		F any               `json:"f"`
		K []collections     `json:"k,omitzero"`
	}
	marshalers struct {
		A shout            `json:"a"`
		B *shout           `json:"b"`
		I []shout          `json:"i"`
		S map[string]shout `json:"s"`
		U map[level]level  `json:"u"`
		F json.RawMessage  `json:"f"`
		K netip.Addr       `json:"k,omitzero"`
		N *big.Int         `json:"n"`
		T time.Time        `json:"t,omitzero"`
		P *time.Time       `json:"p"`
	}
)

var (
	longInteger = regexp.MustCompile(`\d{16}`)
	beyondFloat = regexp.MustCompile(`cannot unmarshal number .* type float64`)
	someDate    = regexp.MustCompile(`\d-\d\dT`)
	jackson     = codec.New(codec.Jackson())
)

// sameAsStandard holds the codec to encoding/json's values, errors and output,
// apart from the differences that it documents.
func sameAsStandard[T any](t *testing.T, data []byte) {
	if !utf8.Valid(data) || string(bytes.TrimSpace(data)) == "null" {
		return
	}
	var want, got T
	wantErr, err := json.Unmarshal(data, &want), codec.JSON.Unmarshal(data, &got)
	if _, badTime := errors.AsType[*time.ParseError](wantErr); badTime || strings.Contains(fmt.Sprint(wantErr), "Time.UnmarshalJSON") {
		return
	}
	if err != nil && strings.Contains(err.Error(), "time") {
		require.Error(t, wantErr, "%T from %s", want, data) // which of two faults is named may differ
		return
	}
	if wantErr == nil && err == nil && longInteger.Match(data) && strings.Contains(fmt.Sprintf("%#v", want), "e+") {
		return // an integer was rounded in an any
	}
	if err == nil && longInteger.Match(data) && beyondFloat.MatchString(fmt.Sprint(wantErr)) {
		return // an any kept an integer that no float64 holds, or a repeated key replaced such a number
	}
	require.Equal(t, fmt.Sprintf("%T %[1]v", wantErr), fmt.Sprintf("%T %[1]v", err), "%T from %s", want, data)
	if err != nil {
		return
	}
	require.True(t, reflect.DeepEqual(want, got), "from %s\nwant %#v\n got %#v", data, want, got)
	writesAsStandard(t, want)
	writesAsStandard(t, &want)
}

func writesAsStandard(t *testing.T, v any) {
	want, wantErr := json.Marshal(v)
	got, err := codec.JSON.Marshal(v)
	require.Equal(t, fmt.Sprintf("%T %[1]v", wantErr), fmt.Sprintf("%T %[1]v", err))
	require.Equal(t, string(want), string(got))
	if m, err := jackson.Encode(open[any]{V: v}); wantErr == nil && !someDate.Match(want) {
		require.NoError(t, err)
		respell := strings.NewReplacer(`\ufffd`, "\uFFFD").Replace // the same character, escaped or not
		require.Equal(t, respell(`{"V":`+string(want)+`,"Any":null}`), respell(m.Body.String()))
	}
}

func compareWithStandard(t *testing.T, data []byte) {
	sameAsStandard[scalars](t, data)
	sameAsStandard[collections](t, data)
	sameAsStandard[marshalers](t, data)
	sameAsStandard[map[string]any](t, data)
	sameAsStandard[[]*scalars](t, data)
	sameAsStandard[any](t, data)
	sameAsStandard[quoted](t, data)
	data = fmt.Appendf(nil, `{"v":%s,"any":"1234567890123456"}`, data)
	sameAsStandard[open[scalars]](t, data)
	sameAsStandard[open[collections]](t, data)
	sameAsStandard[open[marshalers]](t, data)
}

var (
	someKeys   = strings.Fields(`a A b i I s u f k K q r n t p P d shadowed Skipped - 1 -2 01 ** \u0061 ſ K é`)
	someValues = strings.Fields(`null true false 0 -0 1 -1 127 128 1.0 1.5 1e2 1E-7 1e21 3.5e38 1e999 18446744073709551615 9007199254740992 01 - 1. [] {}
		"" "a" "12" "+1" "1e2" "true" "null" "YQ==" "YQ" "<&>\u2028" "\ud83d\ude00" "\ud83d" "\u0000\b\f\/" "\x" "é😀" "::1" "2026-03-04T05:06:07.5+01:00"`)
)

func randomJSON(r *rand.Rand, depth int) string {
	if depth > 0 && r.IntN(4) >= 2/depth {
		return someValues[r.IntN(len(someValues))]
	}
	parts, isArray := make([]string, 1+r.IntN(3)), r.IntN(4) == 0
	for i := range parts {
		parts[i] = randomJSON(r, depth+1)
		if !isArray {
			parts[i] = `"` + someKeys[r.IntN(len(someKeys))] + `": ` + parts[i]
		}
	}
	if isArray {
		return "[" + strings.Join(parts, ",") + "]"
	}
	return "{" + strings.Join(parts, " ,") + "}"
}

func TestJSONGivesTheResultsOfEncodingJSON(t *testing.T) {
	for _, key := range someKeys {
		for _, value := range someValues {
			compareWithStandard(t, []byte(`{"`+key+`":`+value+`}`))
		}
	}
	r := rand.New(rand.NewPCG(1, 2))
	for range 1500 {
		data := []byte(randomJSON(r, 0))
		if r.IntN(8) == 0 {
			data[r.IntN(len(data))] = byte(r.IntN(128))
		}
		compareWithStandard(t, data)
	}
	type node struct{ Next *node }
	circular := &node{}
	circular.Next = circular
	for _, v := range []any{
		math.NaN(), float32(1e-7), "\xff\x7f", make(chan int), map[bool]int{true: 1}, circular, &shout{"fail"}, json.Number("x"),
		json.RawMessage("{"), time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC), []any{shout{"a"}, (*shout)(nil), level(2)}, [2]byte{1, 2},
	} {
		writesAsStandard(t, v)
	}
}

func FuzzJSON(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		f.Add([]byte(randomJSON(r, 0)))
	}
	f.Fuzz(compareWithStandard)
}

func TestALargeIntegerIsNotRoundedInAnAny(t *testing.T) {
	const body = `{"a":[9007199254740993,-9007199254740993,9007199254740992,1.5,123456789012345678901234567890]}`
	want := []any{int64(9007199254740993), int64(-9007199254740993), float64(1 << 53), 1.5, json.Number("123456789012345678901234567890")}
	for _, c := range []codec.Codec{codec.Default(), codec.New(codec.Jackson())} {
		m := &jms.Message{Body: jms.Text(body), ContentType: "application/json"}
		assert.Equal(t, map[string]any{"a": want}, decoded[any](t, c, m))
		assert.Equal(t, map[string]any{"a": want}, decoded[map[string]any](t, c, m))
		assert.Equal(t, want, decoded[struct{ A []any }](t, c, m).A)
		assert.Equal(t, want[0], decoded[struct{ A any }](t, c, jms.NewMapMessage(map[string]any{"a": want[0]})).A)
	}
}

func decoded[T any](t *testing.T, c codec.Codec, m *jms.Message) T {
	t.Helper()
	v, err := codec.As[T](c, m)
	require.NoError(t, err)
	return v
}

type shipment struct {
	Legs []struct{ Placed *time.Time }
}

func shipmentAt(value string) *jms.Message {
	return jms.NewTextMessage(`{"legs":[{"placed":` + value + `}]}`)
}

func TestJavasDates(t *testing.T) {
	for value, want := range map[string]struct {
		time      string
		ambiguous bool
	}{
		`"2026-03-04T05:06:07.089+0000"`:            {"2026-03-04T05:06:07.089Z", false},
		`"2026-03-04T06:06:07+01"`:                  {"2026-03-04T05:06:07Z", false},
		`"2026-03-04T05:06Z"`:                       {"2026-03-04T05:06:00Z", false},
		`"2026-03-04T06:06:07+01:00[Europe/Paris]"`: {"2026-03-04T05:06:07Z", false},
		`1772600767089`:                             {"2026-03-04T05:06:07.089Z", true},
		`1772600767.123456789`:                      {"2026-03-04T05:06:07.123456789Z", true},
		`-1.5`:                                      {"1969-12-31T23:59:58.5Z", true},
		`[2026,3,4]`:                                {"2026-03-04T00:00:00Z", true},
		`[2026,3,4,5,6,7,8]`:                        {"2026-03-04T05:06:07.000000008Z", true},
		`"2026-03-04T05:06:07.5"`:                   {"2026-03-04T05:06:07.5Z", true},
		`"2026-03-04"`:                              {"2026-03-04T00:00:00Z", true},
	} {
		read := func(c codec.Codec) string {
			return decoded[shipment](t, c, shipmentAt(value)).Legs[0].Placed.UTC().Format(time.RFC3339Nano)
		}
		assert.Equal(t, want.time, read(jackson), value)
		if !want.ambiguous {
			assert.Equal(t, want.time, read(codec.Default()), value)
			continue
		}
		_, err := codec.As[shipment](codec.Default(), shipmentAt(value))
		assert.ErrorContains(t, err, `"legs/0/placed"`)
		assert.ErrorContains(t, err, "codec.Jackson()")
	}
	for _, value := range []string{`"soon"`, `[2026,13,1]`, `[2026]`, `true`, `{}`} {
		_, err := codec.As[shipment](jackson, shipmentAt(value))
		assert.ErrorContains(t, err, `field "legs/0/placed" is `+value+", which is not a time")
	}
	assert.Nil(t, decoded[shipment](t, jackson, shipmentAt("null")).Legs[0].Placed)
}

func TestJavasDatesAndLargeIntegersInATypeThatEncodingJSONReads(t *testing.T) {
	type reading struct {
		Inner
		At    []time.Time
		Level float32
		Extra map[string]any
	}
	m := jms.NewTextMessage(`{"a":1,"at":[1772600767089, "2026-03-04T05:06:07.089+0000"],"level":3.4028235e38,"extra":{"n":9007199254740993}}`)
	at := time.UnixMilli(1772600767089).UTC()
	assert.Equal(t, reading{Inner{A: 1}, []time.Time{at, at}, math.MaxFloat32, map[string]any{"n": int64(9007199254740993)}}, decoded[reading](t, jackson, m))

	var held shipment
	require.NoError(t, jackson.Decode(jms.NewTextMessage(`{"v":{"legs":[{"placed":1772600767089}]}}`), &open[any]{V: &held}))
	assert.Equal(t, &at, held.Legs[0].Placed)
}

func TestJacksonWritesMilliseconds(t *testing.T) {
	type event struct {
		At    time.Time
		Later *time.Time
		Extra any
		ByDay map[time.Time]int
	}
	at := time.UnixMilli(1772600767089).UTC()
	c := codec.New(codec.Jackson(), codec.Write(codec.JSON))
	m, err := c.Encode(event{at, &at, at, map[time.Time]int{at: 1}})
	require.NoError(t, err)
	assert.Equal(t, `{"At":1772600767089,"Later":1772600767089,"Extra":1772600767089,"ByDay":{"2026-03-04T05:06:07.089Z":1}}`, m.Body.String())
	assert.Equal(t, event{at, &at, 1772600767089.0, map[time.Time]int{at: 1}}, decoded[event](t, c, m))
}

func BenchmarkJSON(b *testing.B) {
	type line struct {
		SKU, Name string
		Count     int
		Price     float64
	}
	type invoice struct {
		ID     int64
		Placed time.Time
		Lines  []line
	}
	v := invoice{ID: 7, Placed: time.Now()}
	for i := range 12 {
		v.Lines = append(v.Lines, line{fmt.Sprint("SKU-", i), "A kettle of stainless steel", i, 19.99})
	}
	for name, f := range map[string]codec.Format{"codec": codec.JSON, "standard": {Marshal: json.Marshal, Unmarshal: json.Unmarshal}} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				data, err := f.Marshal(v)
				if err := errors.Join(err, f.Unmarshal(data, new(invoice))); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
