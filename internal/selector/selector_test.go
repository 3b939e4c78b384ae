package selector

import (
	"math"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type fields map[string]any

func (f fields) Field(name string) any { return f[name] }

var sample = fields{
	"colour": "red", "quote": "it's", "sku": "AB1-x", "odd": "5%_", "größe": "grün", "tags": "a,b,c",
	"tiny": int8(3), "small": int16(300), "size": int32(7), "big": int64(1) << 40, "least": int64(math.MinInt64),
	"ratio": float32(0.1), "price": 20.5, "nan": math.NaN(), "urgent": true, "late": false,
	"digits": "42", "decimal": "4.5", "yes": "TRUE", "content-type": "json", "blob": []byte{1},
}

var verdicts = map[truth][]string{
	yes: {
		"colour = 'red'", "colour <> 'Red'", "quote = 'it''s'", "größe LIKE 'gr_n'", "urgent", "NOT late", "TRUE",
		"urgent = true aNd late = False", "size > 5 = TRUE", "NOT size = 8", "late AND late OR urgent",
		"tiny < small AND small > size AND big > size AND price > tiny", "size = 7.0", "size = 0x7 AND size = 07 AND size = 7L",
		"010 = 8", "price = 205e-1 AND price > .5 AND size = 7. AND size = 7d", "ratio = 0.1f", "ratio <> 0.1",
		"1 + 2 * 3 = size", "(1 + 2) * 3 = 9", "10 - 2 - 1 = size", "size / 2 = 3.5", "size % 4 = 3", "price % 2 = 0.5",
		"-size = -7", "--size = +7", "-price < 0", "2147483647 + 1 < 0", "2147483647 + 1L > 0", "size / 0 > big",
		"least = -9223372036854775808", "nan <> nan", "colour + '-' + size = 'red-7'",
		"size BETWEEN 7 AND 7.5", "size NOT BETWEEN 8 AND 9", "size NOT BETWEEN 8 AND missing",
		"colour IN ('blue', 'red')", "colour NOT IN ('blue')", "sku LIKE 'AB_-%'", "sku NOT LIKE 'ab%'",
		`odd LIKE '5\%\_' ESCAPE '\'`, "missing IS NULL", "blob IS NOT NULL", "missing + 1 IS NULL", "Colour IS NULL",
		"missing = 1 OR urgent", "size /* seven */ = 7 -- really\r\n AND urgent",
		"REGEX('^A.\\d', sku)", "REPLACE(sku, '(\\d)-', '$1z') = 'AB1zx'", "INLIST(SPLIT(tags, ','), 'b')",
		"INLIST(MAKELIST(1, size), 7)",
		"convert_string_expressions:digits = 42 AND 4 < decimal AND size = '7' AND yes = TRUE AND yes",
		"convert_string_expressions:digits + 1 = 43 AND -digits < 0 AND digits BETWEEN 5 AND 50 AND digits = '42'",
		"hyphenated_props:convert_string_expressions:content-type = 'json' AND digits - 2 = 40",
	},
	no: {
		"colour = 'blue'", "late", "colour", "digits = 42", "digits <> 42", "digits > 1", "urgent = 1", "blob = blob",
		"colour BETWEEN 1 AND 2", "colour NOT BETWEEN 1 AND 2", "size LIKE '7'", "sku LIKE 'AB'", "sku LIKE 'A.%'",
		"nan = nan", "nan < 1", "missing = 1 AND late", "size IS NULL", "REGEX('^B', sku)", "REGEX('', missing)", "INLIST(SPLIT(tags, ','), 'z')",
		"convert_string_expressions:colour > 1", "convert_string_expressions:digits = '042'",
	},
	unknown: {
		"missing", "NULL", "NOT missing", "missing = 1", "1 <> missing", "missing = absent", "missing + 1 > 0", "-colour < 0",
		"colour * 2 = 4", "missing IN ('a')", "missing NOT IN ('a')", "size IN ('7')", "missing NOT LIKE '%'",
		"missing BETWEEN 1 AND 2", "missing = 1 AND urgent", "missing = 1 OR late", "content-type = 'json'",
	},
}

func TestVerdicts(t *testing.T) {
	for want, texts := range verdicts {
		for _, text := range texts {
			s, err := Compile(text)
			require.NoError(t, err, text)
			assert.Equal(t, want, s.root.test(sample), text)
			assert.Equal(t, want == yes, s.Matches(sample), text)
		}
	}
}

func TestBlankTextMatchesEverything(t *testing.T) {
	for _, text := range []string{"", " \t\r\n", "convert_string_expressions: "} {
		s, err := Compile(text)
		require.NoError(t, err)
		assert.Nil(t, s)
		assert.True(t, s.Matches(sample))
	}
}

func TestErrorsGiveThePosition(t *testing.T) {
	for text, want := range map[string]string{
		"a =":                     "4: expected a name or a value, found the end",
		"größe = = 1":             `9: expected a name or a value, found "="`,
		"a = 'x":                  "5: the string is never closed",
		`a = "x"`:                 "5: strings take single quotes",
		"a != 1":                  `3: "not equal" is written <>`,
		"a = 1 b":                 `7: unexpected "b"`,
		"(a = 1":                  `7: expected ")"`,
		"a = NULL":                "3: nothing compares with NULL",
		"a > 'x'":                 `3: ">" needs numbers`,
		"a * TRUE = 1":            `3: "*" needs numbers`,
		"a AND 5":                 "7: expected a condition",
		"a + 1":                   "1: expected a condition",
		"a IN (1)":                "7: expected a string",
		"1 LIKE 'x'":              `3: "LIKE" needs a string`,
		"a NOT NULL":              "7: expected BETWEEN, LIKE or IN",
		"a LIKE 'x' ESCAPE 'ab'":  "19: ESCAPE takes exactly one character",
		"a = 09":                  "5: 09 is not a valid number",
		"a = 9223372036854775808": "5: 9223372036854775808 is out of range",
		"a /* b":                  "3: the comment is never closed",
		"XPATH '//a'":             "1: XPATH is not supported",
		"UPPER(a) = 'A'":          `1: unknown function "UPPER"`,
		"REGEX('(', a)":           "7: error parsing regexp",
		"hyphenated_props:a-b # ": "22: unexpected character '#'",
	} {
		_, err := Compile(text)
		assert.ErrorContains(t, err, "invalid selector at position "+want, text)
	}
}

func TestLimits(t *testing.T) {
	for _, text := range []string{
		strings.Repeat("(", MaxNesting+1) + "a" + strings.Repeat(")", MaxNesting+1),
		strings.Repeat("NOT ", MaxNesting+1) + "a",
		strings.Repeat("- ", MaxNesting+1) + "a = 1",
		"a" + strings.Repeat(" = a", MaxNesting+1),
		strings.Repeat("REGEX('a', ", MaxNesting+1),
	} {
		_, err := Compile(text)
		assert.ErrorContains(t, err, "nested deeper than the limit")
	}
	_, err := Compile(strings.Repeat(" ", MaxLength) + "a")
	assert.ErrorContains(t, err, "longer than the limit")

	chain, err := Compile(strings.Repeat("size = 1 OR ", 5000) + strings.Repeat("0 + ", 5000) + "size = 7")
	require.NoError(t, err)
	assert.True(t, chain.Matches(sample))
}

func TestComputedStringsAreBounded(t *testing.T) {
	long := fields{"a": strings.Repeat("x", maxComputedString/2+1)}
	for _, text := range []string{"a + a IS NULL", "REPLACE(a, 'x', 'yyy') IS NULL", "REPLACE(a, '(.*)', '$1$1') IS NULL"} {
		s, err := Compile(text)
		require.NoError(t, err)
		assert.True(t, s.Matches(long), text)
	}
}

func TestLikeAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringOfN(rapid.RuneFrom([]rune("aé%_")), 0, 6, -1).Draw(t, "pattern")
		model := regexp.MustCompile("^" + strings.NewReplacer("%", ".*", "_", ".").Replace(pattern) + "$")
		like := compileLike(pattern, noEscape)
		for _, text := range rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom([]rune("aé")), 0, 6, -1), 20, 20).Draw(t, "texts") {
			require.Equal(t, model.MatchString(text), like.MatchString(text), text)
		}
	})
}

func TestLikeDoesNotBacktrack(t *testing.T) {
	assert.False(t, compileLike(strings.Repeat("%a", 200)+"%b", noEscape).MatchString(strings.Repeat("a", 10000)))
}

const typical = "colour IN ('red', 'blue') AND price * 2 > 40 AND sku LIKE 'AB_-%' AND missing IS NULL"

func TestMatchingDoesNotAllocate(t *testing.T) {
	s, err := Compile(typical)
	require.NoError(t, err)
	assert.Zero(t, testing.AllocsPerRun(10, func() { s.Matches(sample) }))
}

func FuzzCompile(f *testing.F) {
	for _, text := range verdicts[yes] {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Compile(text)
		if err != nil {
			var invalid *Error
			require.ErrorAs(t, err, &invalid)
			require.LessOrEqual(t, invalid.Position, utf8.RuneCountInString(text)+1)
			return
		}
		matches := s.Matches(sample)
		if negated, err := Compile("NOT (" + text + ")"); err == nil {
			require.False(t, matches && negated.Matches(sample))
		}
	})
}

func BenchmarkCompile(b *testing.B) {
	for b.Loop() {
		_, _ = Compile(typical)
	}
}

func BenchmarkMatches(b *testing.B) {
	for name, text := range map[string]string{"equality": "colour = 'red'", "typical": typical} {
		s, err := Compile(text)
		require.NoError(b, err)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				s.Matches(sample)
			}
		})
	}
}
