//go:build unix

package console

import (
	"os/exec"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// PETREL_NODE_MODULES is a node_modules directory with jolokia.js.
func jolokiaFlow(r rig) {
	const queue = "a/b! c:é"
	node, modules := peer.Program(r.t, "node"), peer.Env(r.t, "PETREL_NODE_MODULES")
	session := r.session(jms.ClientID("till"))
	_, err := session.NewConsumer(r.t.Context(), jms.Queue(queue))
	require.NoError(r.t, err)
	r.send(session, jms.Queue(queue), "one")
	r.send(session, jms.Queue(queue), "two")
	script := exec.CommandContext(r.t.Context(), node, "testdata/jolokia.cjs", r.site+"/api/jolokia")
	script.Env = append(script.Environ(), "NODE_PATH="+modules)
	output, err := script.CombinedOutput()
	require.NoError(r.t, err, "%s", output)
	r.remove(queue)
}
