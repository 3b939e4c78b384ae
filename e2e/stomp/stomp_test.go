// Package stomp tries Petrel with a real STOMP client.
package stomp

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

func TestPythonClient(t *testing.T) {
	address := strings.TrimPrefix(peer.Petrel(t, "stomp").URL("stomp"), "stomp://")
	output, err := peer.Python(t, "stomp", "testdata/client.py", address).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
