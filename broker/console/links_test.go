package console_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/policy"
)

func TestLinksAreShownToThoseWhoSeeEveryDestination(t *testing.T) {
	settings := brokerConfig(t)
	settings.NetworkConnectors = []policy.NetworkConnector{{Name: "south", URI: "static:(vm://absent)"}}
	settings.Authenticate = realm(t, &auth.Permissions{Rules: []auth.Rule{
		grant("root", address.Queue(">,topic://>"), true, true), grant("clerk", address.Queue("shop.>"), true, true),
	}}, "root", "clerk")
	s := start(t, settings, console.Config{})
	require.Contains(t, s.as("root").ok("GET /metrics"), `petrel_link_up{link="south",peer="vm://absent"} 0`)
	require.Contains(t, s.as("root").ok("GET broker"), "south")
	require.NotContains(t, s.as("clerk").ok("GET /metrics")+s.as("clerk").ok("GET broker"), "south")
}
