package payload_test

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/internal/wire/primitive"
)

func TestConsumersShareALargeInflatedBody(t *testing.T) {
	inflate := func(fill string) []byte {
		plain := bytes.Repeat([]byte(fill), 2<<20)
		body, err := payload.Inflated(&message.Message{Kind: message.BodyBytes, Compressed: true, Body: primitive.CompressBytes(plain)})
		require.NoError(t, err)
		require.True(t, bytes.Equal(plain, body))
		runtime.GC()
		return body
	}
	first := inflate("a")
	inflate("b")
	require.Same(t, &first[0], &inflate("a")[0])
	inflate("b") // after its bytes were collected
}
