package mqtt_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/protocol/protocoltest"
)

// FuzzConnection reaches the session's state machines with packets in any order.
func FuzzConnection(f *testing.F) {
	var seed bytes.Buffer
	require.NoError(f, connectPacket("c", persistent, will("w", true)).Write(&seed))
	seed.WriteString("\x82\x06\x00\x01\x00\x01#\x02" + "\x35\x06\x00\x01t\x00\x01x" + "\x62\x02\x00\x01" +
		"\x50\x02\x00\x02" + "\x70\x02\x00\x02" + "\x40\x02\x00\x03" + "\xa2\x05\x00\x02\x00\x01#" + "\xc0\x00")
	f.Add(seed.Bytes())
	f.Add([]byte("\x00\x00M\x00\x01")) // the start of an OpenWire frame
	f.Fuzz(func(t *testing.T, input []byte) { protocoltest.Feed(t, "mqtt", input) })
}
