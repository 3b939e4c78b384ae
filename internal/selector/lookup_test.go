package selector

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/petrel/petrel/internal/tests/liveheap"
)

func compiled(t *testing.T, text string) *Selector {
	t.Helper()
	s, err := Compile(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return s
}

func TestLookupFindsTheFieldsComparedWithLiterals(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "",
		"a = 1":                                  "a:1",
		"-1 = a":                                 "a:1",
		"a IN ('x', 'y')":                        "a:2",
		"a = 'x' OR (a IN ('x', 'y') OR a = 3)":  "a:3",
		"b > 1 AND (a = 1 OR a = 2) AND c = 1.5": "a:2 c:1",
		"a = 1 AND b = 1 OR b = 2 AND c = 1":     "b:2",
		"a = 1 OR b = 1":                         "",
		"a = 1 OR a > 5":                         "",
		"a <> 1":                                 "",
		"NOT a = 1":                              "",
		"a NOT IN ('x')":                         "",
		"a = b":                                  "",
		"JMSXDeliveryCount = 2":                  "",
		"JMSRedelivered = TRUE AND a = TRUE":     "a:1",
	} {
		var got []string
		for field, keys := range compiled(t, text).Lookups() {
			got = append(got, fmt.Sprintf("%s:%d", field, len(keys)))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, want %s", text, got, want)
		}
	}
}

func TestEveryMatchingMessageHasOneOfTheKeys(t *testing.T) {
	literals := strings.Fields(`0 -0.0 5 -5 5.0 5f 0.1 0.1f 16777216f 16777217 9007199254740993 9007199254740992.0
		9223372036854775807 -9223372036854775808 1e30 TRUE FALSE 'x' '' '5' '05' '5.0' 'true' 'inf' '16777217' '1e30'`)
	values := []any{nil, []byte("x"), true, false, int8(5), int16(-5), int32(0), int32(16777217), int64(16777216),
		int64(9007199254740993), int64(9007199254740992), int64(math.MaxInt64), int64(math.MinInt64),
		float32(5), float32(0.1), float32(16777216), float32(1 << 53), float32(1 << 63), 0.1, float64(float32(0.1)), 5.0,
		math.Copysign(0, -1), float64(1 << 53), float64(1 << 63), 1e30, math.Inf(1), math.NaN(),
		"x", "", "5", "+5", "05", "5.0", "0_5", "0x5p0", "TRUE", "true", "inf", "1e30", "9007199254740993", "9223372036854775808"}
	random := rand.New(rand.NewPCG(1, 2))
	var condition func(depth int) string
	condition = func(depth int) string {
		name, literal := string("ab"[random.IntN(2)]), literals[random.IntN(len(literals))]
		switch choice := random.IntN(3 + 4*min(depth, 1)); choice {
		case 0:
			return name + " = " + literal
		case 1:
			return literal + " = " + name
		case 2:
			return name + " IN ('x', '5', 'true')"
		case 3:
			return "NOT " + condition(depth-1)
		default:
			return "(" + condition(depth-1) + []string{" AND ", " OR "}[choice%2] + condition(depth-1) + ")"
		}
	}
	checked := 0
	for i := range 2000 {
		s := compiled(t, []string{"", "convert_string_expressions:"}[i%2]+condition(i%3))
		for field, keys := range s.Lookups() {
			for _, v := range values {
				m := fields{"a": values[random.IntN(len(values))], "b": values[random.IntN(len(values))]}
				m[field] = v
				if !s.Matches(m) {
					continue
				}
				checked++
				if key, ok := KeyOf(v); !ok || !slices.Contains(keys, key) {
					t.Fatalf("%s matches %T %v, whose key is not listed", s, v, v)
				}
			}
		}
	}
	if checked < 1000 {
		t.Fatalf("only %d matches were checked", checked)
	}
}

func TestNeighbouringValuesHaveDistinctKeys(t *testing.T) {
	seen := map[uint64]bool{}
	for i := range int64(1000) {
		for _, v := range []any{i, 1<<60 + i, float64(i) + 0.5, fmt.Sprint("id-", i), fmt.Sprintf("20270101070607000000%04d", i)} {
			key, _ := KeyOf(v)
			if seen[key] {
				t.Fatalf("%v has the key of another value", v)
			}
			seen[key] = true
		}
	}
}

func TestSameIgnoresOnlySpelling(t *testing.T) {
	groups := [][]string{
		{"", "  "},
		{"a=1 AND b='x' AND c>2", " ( a = 1 and b = 'x' )\n\tAnd (c > 2) /* why */", "a=1 AND (b='x' AND c>2)"},
		{"a=1 AND (b='x' OR c>2)"}, {"a=1 AND b='x' OR c>2", "(a=1 AND b='x') OR c>2"},
		{"a = 'x y'"}, {"a = 'x  y'"}, {"a = 'X y'"}, {"A = 'x y'"},
		{"a IN ('x','y')", "a in ('y', 'x')"}, {"a NOT IN ('x','y')"},
		{"a LIKE 'x%'", "(a) like 'x%'"}, {"a LIKE 'x_'"},
		{"REGEX('x+', a)", "REGEX( 'x+',a )"}, {"REGEX('x*', a)"},
		{"a-b-c > 0", "((a - b) - c) > 0"}, {"a-(b-c) > 0"}, {"(a-b)*c > 0"}, {"a-b*c > 0", "a-(b*c) > 0"},
		{"a = 1"}, {"convert_string_expressions:a = 1"},
	}
	for i, group := range groups {
		for j, other := range groups {
			for _, a := range group {
				for _, b := range other {
					if got := compiled(t, a).Same(compiled(t, b)); got != (i == j) {
						t.Errorf("%q and %q: Same is %v", a, b, got)
					}
				}
			}
		}
	}
}

func TestWeightIsNearTheHeapThatSelectorsTake(t *testing.T) {
	long := "a IN ('x'"
	for i := range 100 {
		long += fmt.Sprintf(", 'customer-%d'", i)
	}
	for _, text := range []string{"tenant = 1234", "kind = 'order' AND total > 100 AND region LIKE 'eu-%'", long + ")"} {
		kept := make([]*Selector, 2000)
		before := liveheap.Bytes()
		for i := range kept {
			kept[i] = compiled(t, strings.Clone(text))
		}
		taken := float64(liveheap.Bytes()-before) / float64(len(kept))
		if ratio := float64(kept[0].Weight()) / taken; ratio < 0.7 || ratio > 1.3 {
			t.Errorf("%.40s weighs %d and takes %.0f bytes", text, kept[0].Weight(), taken)
		}
	}
}
