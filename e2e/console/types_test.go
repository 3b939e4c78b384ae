package console

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

func TestTheScriptsAgreeWithTheirTypes(t *testing.T) {
	compiler := filepath.Join(peer.Env(t, "PETREL_NODE_MODULES"), "typescript", "bin", "tsc")
	output, err := exec.CommandContext(t.Context(), peer.Program(t, "node"), compiler, "-p", "../../broker/console/ui/jsconfig.json").CombinedOutput()
	require.NoError(t, err, "%s", output)
}
