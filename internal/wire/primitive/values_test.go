package primitive_test

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/wire/primitive"
)

func TestTheNumberOfValuesIsBounded(t *testing.T) {
	nulls := make([]byte, primitive.MaxValues+1)
	values, err := primitive.DecodeStream(nulls[1:])
	require.NoError(t, err)
	require.Len(t, values, primitive.MaxValues)
	_, err = primitive.DecodeStream(nulls)
	require.ErrorIs(t, err, primitive.ErrTooLarge)

	const oneList = "\x00\x00\x00\x01\x00\x01k\x0c"
	encoded := append(binary.BigEndian.AppendUint32([]byte(oneList), uint32(len(nulls))), nulls...)
	_, err = primitive.DecodeMap(encoded)
	require.ErrorIs(t, err, primitive.ErrTooLarge)
	require.ErrorIs(t, primitive.CheckMap(encoded), primitive.ErrTooLarge)
}
