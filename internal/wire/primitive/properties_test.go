package primitive_test

import (
	"bytes"
	"compress/zlib"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/wire/primitive"
)

func TestAPropertyDecoderSetsOneStringApartAndSharesNothingMutable(t *testing.T) {
	var d primitive.PropertyDecoder
	for _, text := range []string{"é😀", "é😀", "a", "b", strings.Repeat("x", 9000)} {
		rest := map[string]any{"a\x00😀": text, "n": int32(1), "z": []any{"\x00😀"}}
		encoded, err := primitive.EncodeMap(rest)
		require.NoError(t, err)
		encoded, err = primitive.AddString(encoded, "type", text)
		require.NoError(t, err)
		got, apart, err := d.Decode(encoded, "type")
		require.NoError(t, err)
		assert.Equal(t, rest, got)
		assert.Equal(t, text, apart)
		got["z"].([]any)[0] = "changed"

		_, _, err = d.Decode(encoded[:len(encoded)-1], "type")
		assert.ErrorIs(t, err, primitive.ErrMalformed)
	}
}

func TestAWholeTextInflatesFromAStreamWithNoEnd(t *testing.T) {
	inflate := func(content []byte) ([]byte, error) {
		var stream bytes.Buffer
		w := zlib.NewWriter(&stream)
		_, err := w.Write(content)
		require.NoError(t, err)
		require.NoError(t, w.Flush())
		return primitive.Inflate(stream.Bytes(), primitive.DefaultInflateLimit)
	}
	text := primitive.EncodeText("hello")
	got, err := inflate(text)
	require.NoError(t, err)
	assert.Equal(t, text, got)
	_, err = inflate(text[:len(text)-1])
	assert.ErrorIs(t, err, primitive.ErrMalformed)
}
