package amqp

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func fromHex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	require.NoError(t, err)
	return b
}

var encodings = map[string]any{
	"40": nil, "41": true, "42": false, "56 01": true, "56 00": false,
	"50 ff": uint8(255), "60 ffff": uint16(65535),
	"43": uint32(0), "52 07": uint32(7), "70 00010000": uint32(65536),
	"44": uint64(0), "53 07": uint64(7), "80 ffffffffffffffff": uint64(1<<64 - 1),
	"51 ff": int8(-1), "61 fffe": int16(-2), "54 fd": int32(-3), "71 fffffffc": int32(-4),
	"55 fb": int64(-5), "81 fffffffffffffffa": int64(-6),
	"72 3fc00000": float32(1.5), "82 3ff8000000000000": 1.5,
	"73 0001f600": Char('😀'), "83 0000013167adb8a1": Timestamp(1311704463521),
	"74 01020304": Decimal{1, 2, 3, 4}, "84 0102030405060708": Decimal{1, 2, 3, 4, 5, 6, 7, 8},
	"94 00000000000000000000000000000001": Decimal{15: 1},
	"98 00000000000000000000000000000001": UUID{15: 1},
	"a0 02 0102":                          []byte{1, 2}, "b0 00000001 09": []byte{9},
	"a1 02 6869": "hi", "b1 00000002 6869": "hi", "a3 01 78": Symbol("x"), "b3 00000001 78": Symbol("x"),
	"45": []any{}, "c0 03 02 41 40": []any{true, nil}, "d0 00000005 00000001 43": []any{uint32(0)},
	"c1 05 02 a1016b 41":     Map{{"k", true}},
	"e0 04 02 51 01 02":      []any{int8(1), int8(2)},
	"e0 02 03 41":            []any{true, true, true},
	"e0 06 01 00 5301 51 05": []any{int8(5)},
	"00 a3 01 64 52 01":      Described{Symbol("d"), uint32(1)},
}

func TestEveryEncodingDecodesAndEncodesBack(t *testing.T) {
	for encoded, want := range encodings {
		got, err := Value(fromHex(t, encoded)).Decode()
		require.NoError(t, err, encoded)
		require.Equal(t, want, got, encoded)
		again, err := Value(Append(nil, got)).Decode()
		require.NoError(t, err, encoded)
		require.Equal(t, want, again, encoded)
	}
}

func TestSizesAroundTheShortFormRoundTrip(t *testing.T) {
	for size := 240; size < 270; size++ {
		want := []any{Map{{"k", strings.Repeat("x", size)}}, make([]any, size)}
		got, err := Value(Append(nil, want)).Decode()
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestBadValuesAreRefusedWithTheCause(t *testing.T) {
	var nested any
	for range MaxDepth + 1 {
		nested = []any{nested}
	}
	for cause, inputs := range map[string][][]byte{
		"cut short":           {fromHex(t, "b0 ffffffff 00"), fromHex(t, "71 00"), fromHex(t, "c0 00"), fromHex(t, "c0 02 02 40")},
		"too many":            {fromHex(t, "f0 00000005 ffffffff 40"), fromHex(t, "d0 00000004 7fffffff")},
		"nest more than":      {Append(nil, nested), append(bytes.Repeat(fromHex(t, "00 44"), 100000), codeNull)},
		"not UTF-8":           {fromHex(t, "a1 01 ff")},
		"unknown format code": {{0x01}, {0x46}, fromHex(t, "00 00 44 44 44")},
		"without a value":     {fromHex(t, "c1 02 01 40")},
		"follow":              {fromHex(t, "40 40"), fromHex(t, "c0 03 01 40 40")},
	} {
		for _, input := range inputs {
			_, err := Value(input).Decode()
			require.ErrorIs(t, err, ErrMalformed)
			require.ErrorContains(t, err, cause)
			require.Equal(t, err, Value(input).Check())
		}
	}
}

func TestCheckDoesNotAllocate(t *testing.T) {
	v := Value(Append(nil, Map{{"k", []any{int64(1 << 40), "text", Described{uint64(1), 1.5}}}}))
	require.Zero(t, testing.AllocsPerRun(10, func() { _ = v.Check() }))
}

func FuzzValue(f *testing.F) {
	for encoded := range encodings {
		f.Add(fromHex(f, encoded))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		v := Value(input)
		_ = v.Entries(func(_, _ Value) error { return nil })
		decoded, err := v.Decode()
		require.Equal(t, err, v.Check())
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		encoded := Append(nil, decoded)
		again, err := Value(encoded).Decode()
		require.NoError(t, err)
		require.Equal(t, encoded, Append(nil, again))
	})
}
