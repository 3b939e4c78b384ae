package config_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/policy"
)

func TestNetworkConnector(t *testing.T) {
	file := loadText(t, `<broker brokerId="north" useVirtualDestSubs="true"><networkConnectors>
<networkConnector name="south" uri="masterslave:(tcp://127.0.0.1:1,tcp://127.0.0.1:2)?maxReconnectAttempts=3" duplex="true"
  userName="link" password="pw" networkTTL="3" consumerTTL="-1" prefetchSize="10" conduitSubscriptions="false" consumerPriorityBase="0"
  useCompression="true">
  <dynamicallyIncludedDestinations><topic physicalName="prices?forceDurable=true"/></dynamicallyIncludedDestinations>
  <staticallyIncludedDestinations><queue physicalName="orders.>"/></staticallyIncludedDestinations>
  <excludedDestinations><queue physicalName="orders.local"/></excludedDestinations>
</networkConnector></networkConnectors>
<destinationPolicy><policyMap><policyEntries><policyEntry queue=">"><networkBridgeFilterFactory>
  <conditionalNetworkBridgeFilterFactory replayWhenNoConsumers="true" replayDelay="500"/>
</networkBridgeFilterFactory></policyEntry></policyEntries></policyMap></destinationPolicy></broker>`)
	prices := []address.Address{address.Topic("prices")}
	require.Equal(t, []policy.NetworkConnector{{
		Name: "south", URI: "masterslave:(tcp://127.0.0.1:1,tcp://127.0.0.1:2)?maxReconnectAttempts=3", Duplex: true,
		User: "link", Password: "pw", MessageTTL: 3, ConsumerTTL: -1, Prefetch: 10, NoConduit: true, Priority: new(0),
		Included: prices, ForceDurable: prices,
		Static: []address.Address{address.Queue("orders.>")}, Excluded: []address.Address{address.Queue("orders.local")},
	}}, file.Broker.NetworkConnectors)
	require.Equal(t, "north", file.Broker.ID)
	require.True(t, file.Broker.AdviseVirtualDemand)
	require.True(t, file.Broker.Policies[0].ReplayWhenNoConsumers)
	require.Equal(t, 500*time.Millisecond, file.Broker.Policies[0].ReplayDelay)
	assertReported(t, file, 2, config.Applied, "as long as it takes")
	assertReported(t, file, 4, config.Unsupported, "compressed")
}

func TestNetworkConnectorMistakes(t *testing.T) {
	for attributes, want := range map[string]string{
		`uri="multicast://default"`:                           "any host that answered",
		`uri="tcp://127.0.0.1:1"`:                             "it must be static:",
		`uri="static:(stomp://127.0.0.1:1)"`:                  "speaks OpenWire",
		`uri="static:(tcp://ann:secret@127.0.0.1:1)"`:         "belongs in userName",
		`uri="static:(tcp://127.0.0.1:1)?maxReconectDelay=1"`: "maxReconnectDelay",
		`uri="static:(tcp://127.0.0.1:1)" networkTTL="0"`:     "1 or more",
		`uri="static:(tcp://127.0.0.1:1)" dupelx="true"`:      "duplex",
		`name="nowhere"`:                                      "uri",
	} {
		xml := inBroker("<networkConnectors><networkConnector " + attributes + "/></networkConnectors>")
		got := refusals(t, files(t, "activemq.xml", xml), env{}.options())
		require.Len(t, got, 1, attributes)
		require.Contains(t, got[0], want)
		require.NotContains(t, got[0], "secret")
	}
}
