package testbroker_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLinksNoDatabaseOrConsensusLibrary(t *testing.T) {
	linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(linked), "petrel/broker\n")
	for _, unwanted := range []string{"mysql", "pgx", "pebble", "raft"} {
		assert.NotContains(t, string(linked), unwanted)
	}
}
