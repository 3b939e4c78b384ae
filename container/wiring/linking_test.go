package wiring_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheFrameworkAloneLinksNoWiringBrokerOrTelemetry(t *testing.T) {
	linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../jms", "../../template", "..").Output()
	require.NoError(t, err)
	require.Contains(t, string(linked), "petrel/container\n")
	for _, unwanted := range []string{"petrel/broker", "yaml", "samber/do", "opentelemetry"} {
		assert.NotContains(t, string(linked), unwanted)
	}
}
