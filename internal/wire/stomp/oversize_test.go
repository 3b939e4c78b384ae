package stomp

import (
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestAnOversizeMessageKeepsWhatAcknowledgesIt(t *testing.T) {
	for name, rest := range map[string]string{
		"a body":               "ack:7\n\n" + strings.Repeat("x", 200_000),
		"a body with a length": "ack:7\ncontent-length:200000\n\n" + strings.Repeat("\x00", 200_000),
		"a long header":        "h:" + strings.Repeat("v", 2*MaxHeaderBytes) + "\nack:7\n\nbody",
		"many headers":         strings.Repeat("h:v\r\n", 50_000) + "ack:7\r\n\r\nbody",
	} {
		t.Run(name, func(t *testing.T) {
			r := NewReader(iotest.HalfReader(strings.NewReader("MESSAGE\n"+rest+"\x00MESSAGE\n\nnext\x00")), 4096)
			r.Version, r.SkipUpTo = V12, 1<<30
			frame, err := r.Read()
			require.NoError(t, err)
			require.ErrorIs(t, frame.Oversize, ErrTooLarge)
			require.Equal(t, "7", frame.Get(HeaderAck))
			require.Empty(t, frame.Body)

			frame, err = r.Read()
			require.NoError(t, err)
			require.NoError(t, frame.Oversize)
			require.Equal(t, "next", string(frame.Body))
		})
	}
}
