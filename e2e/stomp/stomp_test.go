// Package stomp tries Petrel with real STOMP clients.
package stomp

import (
	"net/url"
	"os/exec"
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

// PETREL_NODE_MODULES is a node_modules directory with stompjs, @stomp/stompjs and ws.
func TestJavaScriptClients(t *testing.T) {
	node, modules := peer.Program(t, "node"), peer.Env(t, "PETREL_NODE_MODULES")
	b := peer.Petrel(t, "stomp", "ws")
	address, err := url.Parse(b.URL("stomp"))
	require.NoError(t, err)
	script := exec.CommandContext(t.Context(), node, "testdata/client.js", address.Port(), b.URL("ws"))
	script.Env = append(script.Environ(), "NODE_PATH="+modules)
	output, err := script.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
