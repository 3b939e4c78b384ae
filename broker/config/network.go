package config

import (
	"math"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

// readNetwork follows readPorts, whose keys the links share.
func (l *loader) readNetwork(n *node) {
	config := &l.file.Broker
	config.ID = n.text("brokerId")
	config.AdviseVirtualDemand = n.flag("useVirtualDestSubs", false)
	n.passIf(true, Unsupported, "a virtual destination is asked for only while its queues have consumers; list it as statically included", "useVirtualDestSubsOnCreation")
	n.pass(NotNeeded, "links always connect in the background", "networkConnectorStartAsync")
	n.pass(NotNeeded, tunesJava, "monitorConnectionSplits")
	n.pass(Refused, "list the links as <networkConnector> elements", "networkConnectorURIs")
	for _, element := range n.objects("networkConnectors") {
		switch {
		case element.kind == "multicastNetworkConnector" || element.kind == "ldapNetworkConnector":
			element.dismiss(Refused, `brokers are not discovered; list them in a <networkConnector uri="static:(tcp://a:61616,tcp://b:61616)"/>`)
		case element.is("networkConnector", "discoveryNetworkConnector"):
			l.addNetworkConnector(element)
		}
	}
}

func (l *loader) addNetworkConnector(n *node) {
	config := &l.file.Broker
	connector := readNetworkConnector(n)
	passNetworkTuning(n)
	if !n.flag("autoStart", true) {
		n.about("autoStart").mark(Different, "the link is left out, since nothing could start it later")
		return
	}
	if connector.URI == "" {
		return
	}
	setting := n.about("uri")
	b, err := trial(broker.Config{NetworkConnectors: []policy.NetworkConnector{connector}, TLS: config.TLS})
	if err != nil {
		setting.refuseFor(err)
		return
	}
	for _, note := range b.Notes() {
		_, note, _ = strings.Cut(note, ": ")
		setting.Note = strings.TrimPrefix(setting.Note+"; "+note, "; ")
	}
	config.NetworkConnectors = append(config.NetworkConnectors, connector)
}

func readNetworkConnector(n *node) policy.NetworkConnector {
	ttl := readTTL(n, "networkTTL", 1)
	c := policy.NetworkConnector{
		Name: n.text("name"), URI: spaceAroundOptions.ReplaceAllString(n.required("uri"), "$1"), Duplex: n.flag("duplex", false),
		User: n.text("userName"), Password: n.secret("password"), RemoteUser: n.text("remoteUserName"), RemotePassword: n.secret("remotePassword"),
		MessageTTL: readTTL(n, "messageTTL", ttl), ConsumerTTL: readTTL(n, "consumerTTL", ttl),
		Prefetch:             int(n.number("prefetchSize", 0, 1, math.MaxInt32)),
		StaticOnly:           n.flag("staticBridge", false),
		NoTemporary:          !n.flag("bridgeTempDestinations", true),
		VirtualDemand:        n.flag("useVirtualDestSubs", false),
		AdvisoryTopics:       n.text("destinationFilter"),
		NoConduit:            !n.flag("conduitSubscriptions", true),
		ConduitNetworkQueues: n.flag("conduitNetworkQueueSubscriptions", false),
		KeepPriority:         !n.flag("decreaseNetworkConsumerPriority", true),
		ShortestQueueRoute:   n.flag("suppressDuplicateQueueSubscriptions", false),
		EveryTopicRoute:      !n.flag("suppressDuplicateTopicSubscriptions", true),
		DynamicOnly:          n.flag("dynamicOnly", false),
		SyncDurable:          n.flag("syncDurableSubs", false),
	}
	if n.has("consumerPriorityBase") {
		c.Priority = new(int(n.number("consumerPriorityBase", 0, math.MinInt8, math.MaxInt8)))
	}
	c.Included = readLinked(n, "dynamicallyIncludedDestinations", &c.ForceDurable)
	c.Static = readLinked(n, "staticallyIncludedDestinations", &c.ForceDurable)
	c.Excluded = readLinked(n, "excludedDestinations", new([]address.Address))
	return c
}

func readTTL(n *node, name string, fallback int) int {
	ttl := int(n.number(name, int64(fallback), -1, math.MaxInt32))
	if ttl == 0 {
		n.about(name).refuse("it must be 1 or more, or -1 for any number of links")
	}
	return ttl
}

// readLinked reads a list of destinations, and adds those with ?forceDurable=true to durable.
func readLinked(n *node, name string, durable *[]address.Address) (list []address.Address) {
	for _, element := range n.objects(name) {
		if element.kind == "tempQueue" || element.kind == "tempTopic" {
			element.dismiss(Unsupported, "bridgeTempDestinations decides for all temporary destinations, and needs advisories")
			continue
		}
		a := element.destination()
		if a.IsZero() {
			continue
		}
		list = append(list, a)
		if _, options, _ := strings.Cut(element.text("physicalName"), "?"); strings.Contains(options, "forceDurable=true") {
			element.about("physicalName").Note = ""
			*durable = append(*durable, a)
		}
	}
	return list
}

func passNetworkTuning(n *node) {
	n.pass(NotNeeded, "every message is confirmed, and many are under way at once", "alwaysSyncSend dispatchAsync")
	n.pass(NotNeeded, "resent messages are always recognised", "checkDuplicateMessagesOnDuplex")
	n.pass(NotNeeded, "the broker's own name and address are used", "brokerName brokerURL localUri")
	n.pass(NotNeeded, tunesJava, "advisoryAckPercentage advisoryPrefetchSize gcDestinationViews gcSweepTime useBrokerNamesAsIdSeed objectName")
	n.pass(Unsupported, "the parts of a link's client id are joined by _", "clientIdToken")
	n.pass(Refused, "Petrel cannot run a Java class", "bridgeFactory connectionFilter discoveryAgent")
	n.pass(Refused, "a link uses the broker's sslContext, or the keyStore and trustStore options of its address", "sslContext")
	n.passIf(true, Unsupported, "a message is forwarded as its producer sent it, compressed or not", "useCompression")
	n.passIf(true, Unsupported, "that advisory is not sent; the log and the link's figures show refusals", "advisoryForFailedForward")
}

func readNetworkPolicy(n *node, rules *policy.Destination) {
	n.passIf(true, Unsupported, "a destination is kept while another broker has consumers for it", "gcWithNetworkConsumers")
	n.passIf(false, Unsupported, "an expired message is never forwarded", "enableMessageExpirationOnNetwork")
	filter := n.object("networkBridgeFilterFactory")
	if filter == nil || !filter.is("conditionalNetworkBridgeFilterFactory", "defaultNetworkBridgeFilterFactory") {
		return
	}
	rules.ReplayWhenNoConsumers, rules.ReplayDelay = filter.flag("replayWhenNoConsumers", false), filter.duration("replayDelay", 0)
	filter.about("replayDelay").mark(Different, "it counts from when the last local consumer left, not from a message's arrival")
	filter.passIf(true, Unsupported, "any local consumer stops the replay, whatever its selector", "selectorAware")
	filter.pass(Unsupported, "a link forwards as fast as the other broker confirms", "rateLimit rateDuration")
}

func passNetworkOfPort(port *node) {
	port.pass(NotNeeded, "resent messages are always recognised", "auditNetworkProducers")
	port.passIf(true, Unsupported, "clients are not told of other brokers; list them in failover:", "updateClusterClients rebalanceClusterClients updateClusterClientsOnRemove")
	port.pass(NotNeeded, "clients are not told of other brokers", "updateClusterFilter publishedAddressPolicy")
}
