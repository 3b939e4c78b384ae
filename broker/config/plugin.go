package config

import (
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

const javaGuard = "Petrel cannot run a Java plugin, and this one may guard access"

func (l *loader) readPlugins(n *node) {
	if l.options.SkipPlugins {
		n.pass(NotNeeded, "only the store is wanted", "plugins")
		return
	}
	m := &l.file.Broker.Messaging
	var access access
	for _, plugin := range n.objects("plugins") {
		switch plugin.kind {
		case "simpleAuthenticationPlugin", "jaasAuthenticationPlugin", "jaasCertificateAuthenticationPlugin", "jaasDualAuthenticationPlugin":
			access.readLogin(plugin)
		case "authorizationPlugin":
			access.readPermissions(plugin)
		case "statisticsBrokerPlugin":
			m.NoStatistics = false
		case "forcePersistencyModeBrokerPlugin":
			m.ForcePersistent = new(plugin.flag("persistenceFlag", false))
		case "timeStampingBrokerPlugin":
			m.Restamp = &policy.Restamp{
				MaxTimeToLive: plugin.duration("ttlCeiling", 0), DefaultTimeToLive: plugin.duration("zeroExpirationOverride", 0),
				FutureOnly: plugin.flag("futureOnly", false), Forwarded: plugin.flag("processNetworkMessages", false),
			}
		case "redeliveryPlugin":
			readRedeliveries(plugin, m)
		case "discardingDLQBrokerPlugin":
			readDiscarding(plugin, m)
		case "destinationsPlugin":
			plugin.dismiss(NotNeeded, "the store remembers its queues")
		case "loggingBrokerPlugin", "traceBrokerPathPlugin", "udpTraceBrokerPlugin", "multicastTraceBrokerPlugin",
			"connectionDotFilePlugin", "destinationDotFilePlugin":
			plugin.dismiss(Unsupported, "nothing is traced; the console shows connections and destinations")
		case "runtimeConfigurationPlugin":
			l.file.CheckPeriod = plugin.duration("checkPeriod", 0)
			if l.file.CheckPeriod <= 0 {
				plugin.mark(Applied, "with no checkPeriod, only SIGHUP or `petrel reload` applies a change")
			}
		case "virtualSelectorCacheBrokerPlugin":
			m.SelectorCache = &policy.SelectorCache{LatestOnly: plugin.flag("singleSelectorPerDestination", false)}
			plugin.pass(NotNeeded, "selectors are in the store from the moment of subscribing; ActiveMQ's file is not read", "persistFile persistInterval")
			plugin.passIf(true, Unsupported, "a selector with LIKE is remembered too", "ignoreWildcardSelectors")
		case "destinationPathSeparatorPlugin":
			plugin.dismiss(Refused, "the separator is always a dot, so wildcards would match other destinations")
		default:
			if plugin.element.name == "bean" {
				plugin.dismiss(Refused, javaGuard)
			}
			plugin.is("simpleAuthenticationPlugin", "jaasAuthenticationPlugin", "authorizationPlugin", "statisticsBrokerPlugin", "redeliveryPlugin")
		}
	}
	l.applyAccess(n, access)
}

func readRedeliveries(n *node, m *policy.Messaging) {
	if m.NoScheduler {
		n.refuse("it needs the scheduler, which schedulerSupport turns off")
	}
	discard := !n.flag("sendToDlqIfMaxRetriesExceeded", true)
	n.passIf(false, Unsupported, "a message that no policy matches becomes a dead letter, and is not dropped", "fallbackToDeadLetter")
	policies := n.one("redeliveryPolicyMap", "redeliveryPolicyMap")
	if policies == nil {
		return
	}
	for _, entry := range policies.all("redeliveryPolicyEntries", "redeliveryPolicy") {
		match, _ := entry.requiredPattern()
		m.Redeliveries = append(m.Redeliveries, readRedelivery(entry, match, discard))
		if match.Kind == address.KindTopic {
			entry.mark(Unsupported, "only a queue's messages are scheduled again")
		}
	}
	if entry := policies.one("defaultEntry", "redeliveryPolicy"); entry != nil {
		entry.pass(NotNeeded, "the default entry is for whatever no other matches", "queue topic")
		m.Redeliveries = append(m.Redeliveries, readRedelivery(entry, address.Address{}, discard))
	}
}

func readRedelivery(n *node, match address.Address, discard bool) policy.Redelivery {
	rule := policy.Redelivery{
		Match: match, Discard: discard, Max: n.limit("maximumRedeliveries", 6),
		InitialDelay: n.duration("initialRedeliveryDelay", time.Second), Delay: n.duration("redeliveryDelay", time.Second),
	}
	if n.flag("useExponentialBackOff", false) {
		rule.Multiplier, rule.MaxDelay = n.factor("backOffMultiplier", 5), n.duration("maximumRedeliveryDelay", 0)
	} else {
		n.pass(NotNeeded, "as in ActiveMQ, it has no effect without useExponentialBackOff", "backOffMultiplier maximumRedeliveryDelay")
	}
	if n.flag("useCollisionAvoidance", false) {
		rule.Jitter = float64(n.number("collisionAvoidancePercent", 15, 0, 100)) / 100
	} else {
		n.pass(NotNeeded, "as in ActiveMQ, it has no effect without useCollisionAvoidance", "collisionAvoidancePercent")
	}
	n.pass(NotNeeded, "it is for clients", "preDispatchCheck")
	return rule
}

func readDiscarding(n *node, m *policy.Messaging) {
	if !n.flag("dropAll", true) {
		n.dismiss(Unsupported, "dead letters are kept; <discarding/> as a policyEntry's deadLetterStrategy drops those of some destinations")
		return
	}
	n.pass(NotNeeded, "all dead letters are dropped, and counted", "dropOnly dropTemporaryQueues dropTemporaryTopics reportInterval")
	if !slices.ContainsFunc(m.Policies, func(p policy.Destination) bool { return p.Match.IsZero() }) {
		m.Policies = append(m.Policies, policy.Destination{})
	}
	for i := range m.Policies {
		m.Policies[i].DeadLetter.Discard = true
	}
}
