package interop

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/conformance"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/testbroker"
)

// The table says yes exactly where a conformance case that needs the feature has
// passed, and a driver claims no more than that.
func TestConformanceAndTheTableOfFeatures(t *testing.T) {
	t.Parallel()
	var columns []jms.Capabilities
	for _, protocol := range protocols {
		t.Run(string(protocol), func(t *testing.T) {
			b := testbroker.Start(t, testbroker.Over(protocol), testbroker.LogLevel(slog.LevelError),
				testbroker.Configure(func(c *broker.Config) { c.Policies = conformance.PetrelPolicies() }))
			shown := conformance.Run(t, conformance.Target{URL: b.InProcessURL(), Configured: true, Extended: protocol != testbroker.MQTT})
			require.Empty(t, (b.Factory().Capabilities() &^ shown).String(), "claimed, but shown by no case")
			columns = append(columns, shown)
		})
	}
	if len(columns) < len(protocols) {
		t.Skip("the table needs every protocol's result")
	}

	var table strings.Builder
	table.WriteString("| Feature | OpenWire | AMQP | STOMP | MQTT |\n|---|---|---|---|---|\n")
	for feature := jms.Capabilities(1); feature < driver.AllCapabilities; feature <<= 1 {
		fmt.Fprintf(&table, "| %s |", feature)
		for _, shown := range columns {
			if shown.Has(feature) {
				table.WriteString(" yes |")
			} else {
				table.WriteString(" no |")
			}
		}
		table.WriteString("\n")
	}
	page := strings.ReplaceAll(string(must(os.ReadFile("../../docs/protocols.md"))), "\r\n", "\n")
	require.True(t, strings.Contains(page, table.String()+"\n"), "docs/protocols.md should have this table:\n%s", &table)
}
