package primitive_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/wire/primitive"
)

func TestAddedStringsAreReadBackAsText(t *testing.T) {
	encoded, err := primitive.EncodeMap(map[string]any{"n": int64(7), "null": nil, "c": primitive.Char('é')})
	require.NoError(t, err)
	encoded, err = primitive.AddString(encoded, "😀", "a😀")
	require.NoError(t, err)

	got := map[string]string{}
	require.NoError(t, primitive.EachAsText(encoded, func(key, value []byte) { got[string(key)] = string(value) }))
	require.Equal(t, map[string]string{"n": "7", "c": "é", "😀": "a😀"}, got)
	require.ErrorIs(t, primitive.EachAsText(encoded[:len(encoded)-1], func(_, _ []byte) {}), primitive.ErrMalformed)
}
