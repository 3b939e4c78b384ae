package interop

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/tests/conformance"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/testbroker"
)

// Petrel's column has a protocol exactly where a conformance case that needs the
// feature has passed, and a driver claims no more than that. The other columns
// are what each driver allows on a broker that the URL names.
func TestConformanceAndTheTableOfFeatures(t *testing.T) {
	t.Parallel()
	petrel := map[testbroker.Protocol]jms.Capabilities{}
	for _, protocol := range protocols {
		t.Run(string(protocol), func(t *testing.T) {
			b := testbroker.Start(t, testbroker.Over(protocol), testbroker.LogLevel(slog.LevelError),
				testbroker.Configure(func(c *broker.Config) { c.Policies = conformance.PetrelPolicies() }))
			shown := conformance.Run(t, conformance.Target{URL: b.InProcessURL(), Configured: true, Extended: protocol != testbroker.MQTT})
			require.Empty(t, (b.Factory().Capabilities() &^ shown).String(), "claimed, but shown by no case")
			petrel[protocol] = shown
		})
	}
	if len(petrel) < len(protocols) {
		t.Skip("the table needs every protocol's result")
	}

	columns := [][4]jms.Capabilities{
		{petrel[testbroker.OpenWire], petrel[testbroker.AMQP], petrel[testbroker.STOMP], petrel[testbroker.MQTT]},
		allowed("activemq", "activemq", "activemq"),
		allowed("artemis", "artemis", "artemis"),
		allowed("", "rabbitmq", "rabbitmq"),
		allowed("generic", "generic", "plain"),
	}
	// Features with the same cells share a row.
	var rows []string
	features := map[string][]string{}
	for feature := jms.Capabilities(1); feature < driver.AllCapabilities; feature <<= 1 {
		var row string
		for _, column := range columns {
			cell := ""
			for i, capabilities := range column {
				if capabilities.Has(feature) {
					cell += " " + "OASM"[i:i+1]
				}
			}
			row += cmp.Or(cell, " none") + " |"
		}
		if features[row] == nil {
			rows = append(rows, row)
		}
		features[row] = append(features[row], feature.String())
	}
	var table strings.Builder
	table.WriteString("| Feature | Petrel | ActiveMQ Classic | Artemis | RabbitMQ 4 | Unknown |\n|---|---|---|---|---|---|\n")
	for _, row := range rows {
		fmt.Fprintf(&table, "| %s |%s\n", strings.Join(features[row], ", "), row)
	}
	page := strings.ReplaceAll(string(must(os.ReadFile("../../../docs/protocols.md"))), "\r\n", "\n")
	require.True(t, strings.Contains(page, table.String()+"\n"), "docs/protocols.md should have this table:\n%s", &table)
}

// allowed takes a broker's name in each driver's option, or none if it lacks the protocol.
func allowed(openWire, amqp, stomp string) (column [4]jms.Capabilities) {
	for i, url := range []string{"tcp://h?openwire.broker=" + openWire, "amqp://h?amqp.broker=" + amqp, "stomp://h?stomp.dialect=" + stomp, "mqtt://h"} {
		if !strings.HasSuffix(url, "=") {
			factory := must(jms.NewConnectionFactory(url))
			column[i] = factory.Capabilities()
			factory.Close()
		}
	}
	return column
}
