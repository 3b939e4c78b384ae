package primitive

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func everyValue() map[string]any {
	return map[string]any{
		"null": nil, "bool": true, "byte": int8(-1), "char": Char('é'), "short": int16(-2),
		"int": int32(-3), "long": int64(-4), "float": float32(1.5), "double": -2.5,
		"string": "a\x00é€😀", "big": strings.Repeat("é", 40000), "bytes": []byte{1, 2}, "no bytes": []byte{},
		"map": map[string]any{"😀": "\x00😀"}, "list": []any{int32(1), []any{}, nil}, "key😀": "", "": false,
	}
}

func TestMapRoundTripsAndLookupFindsEveryEntry(t *testing.T) {
	want := everyValue()
	encoded, err := EncodeMap(want)
	require.NoError(t, err)
	require.NoError(t, CheckMap(encoded))
	got, err := DecodeMap(encoded)
	require.NoError(t, err)
	require.Equal(t, want, got)
	for key, value := range want {
		found, ok := Lookup(encoded, key)
		require.True(t, ok, key)
		require.Equal(t, value, found, key)
	}
	_, ok := Lookup(encoded, "absent")
	require.False(t, ok)
}

func TestMapBytes(t *testing.T) {
	encoded, err := EncodeMap(map[string]any{"b": "😀", "a": int32(1)})
	require.NoError(t, err)
	require.Equal(t, "00000002"+"000161"+"0500000001"+"000162"+"090004f09f9880", hex.EncodeToString(encoded))

	encoded, err = EncodeMap(nil)
	require.NoError(t, err)
	require.Nil(t, encoded)

	_, err = EncodeMap(map[string]any{"n": 1})
	require.ErrorIs(t, err, ErrUnsupportedType)
	require.ErrorContains(t, err, `"n"`)
}

func TestMerge(t *testing.T) {
	encoded, err := EncodeMap(map[string]any{"keep": "k", "replace": "old", "drop": true})
	require.NoError(t, err)
	merged, err := Merge(encoded, map[string]any{"replace": "new", "add": int64(1)}, "drop")
	require.NoError(t, err)
	got, err := DecodeMap(merged)
	require.NoError(t, err)
	require.Equal(t, map[string]any{"keep": "k", "replace": "new", "add": int64(1)}, got)

	merged, err = Merge(encoded, nil, "keep", "replace", "drop")
	require.NoError(t, err)
	require.Nil(t, merged)
}

func TestStreamRoundTrips(t *testing.T) {
	want := []any{nil, "😀", int8(1), []byte{7}, Char('x')}
	encoded, err := EncodeStream(want)
	require.NoError(t, err)
	got, err := DecodeStream(encoded)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestTextIsModifiedUTF8(t *testing.T) {
	for text, want := range map[string]string{
		"":                    "00000000",
		"é":                   "00000002c3a9",
		"😀":                   "00000006eda0bdedb880",
		"1234567\x0012345678": "0000001131323334353637c0803132333435363738",
	} {
		encoded := EncodeText(text)
		require.Equal(t, want, hex.EncodeToString(encoded))
		got, err := DecodeText(encoded)
		require.NoError(t, err)
		require.Equal(t, text, got)
	}
	lone, err := DecodeModifiedUTF8([]byte("\xed\xa0\xbdx"))
	require.NoError(t, err)
	require.Equal(t, "\ufffdx", lone)
	_, err = DecodeModifiedUTF8([]byte{'a', 0xff})
	require.ErrorIs(t, err, ErrMalformed)
}

func TestTruncatedMapIsRefused(t *testing.T) {
	values := everyValue()
	delete(values, "big")
	encoded, err := EncodeMap(values)
	require.NoError(t, err)
	for n := 1; n < len(encoded); n++ {
		_, err := DecodeMap(encoded[:n])
		require.ErrorIs(t, err, ErrMalformed, "%d bytes", n)
		require.ErrorIs(t, CheckMap(encoded[:n]), ErrMalformed, "%d bytes", n)
	}
}

func TestNestingIsBounded(t *testing.T) {
	_, err := DecodeStream(bytes.Repeat([]byte{codeList, 0, 0, 0, 1}, 10*MaxDepth))
	require.ErrorIs(t, err, ErrTooLarge)

	cycle := map[string]any{}
	cycle["self"] = cycle
	_, err = EncodeMap(cycle)
	require.ErrorIs(t, err, ErrTooLarge)
}

func TestInflateKeepsToItsLimit(t *testing.T) {
	body := bytes.Repeat([]byte("petrel"), 1000)
	for _, c := range []struct {
		compressed []byte
		inflate    func([]byte, int) ([]byte, error)
	}{{Compress(body), Inflate}, {CompressBytes(body), InflateBytes}} {
		got, err := c.inflate(c.compressed, len(body))
		require.NoError(t, err)
		require.Equal(t, body, got)
		_, err = c.inflate(c.compressed, len(body)-1)
		require.ErrorIs(t, err, ErrTooLarge)
		_, err = c.inflate(c.compressed[:12], len(body))
		require.ErrorIs(t, err, ErrMalformed)
	}
}

func FuzzDecodeMap(f *testing.F) {
	seed, err := EncodeMap(map[string]any{"a": []any{map[string]any{"b": "c"}}, "d": 1.5})
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		Lookup(data, "d")
		if m, err := DecodeMap(data); err == nil {
			require.NoError(t, CheckMap(data))
			_, err = Merge(data, m)
			require.NoError(t, err)
		}
	})
}
