package config

import (
	"cmp"
	"log/slog"
	"path/filepath"
	"regexp"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store/memory"
)

// The reasons that many settings share.
const (
	tunesJava = "it tunes the Java implementation"
	noJMX     = "there is no JMX, and no JMX port opens; the console and /metrics show the same"
	replaced  = "it is replaced from outside the file"
)

var unsafeInPath = regexp.MustCompile(`[^\pL\pN._-]|^\.`)

func (l *loader) readBroker(n *node) {
	n.used = true
	config := &l.file.Broker
	config.Logger, config.AllowAnonymous = l.options.Logger, l.options.AllowAnonymous
	config.Name = cmp.Or(n.text("brokerName"), "localhost")
	if l.options.DataDir != "" {
		n.pass(NotNeeded, replaced, "dataDirectory dataDirectoryFile")
	}
	// As in ActiveMQ, brokers with different names can share a data directory.
	base := l.options.DataDir
	if base == "" {
		base = cmp.Or(n.directory("dataDirectory"), n.directory("dataDirectoryFile"), DefaultDataDir)
	}
	config.DataDir = filepath.Join(base, unsafeInPath.ReplaceAllString(config.Name, "_"))

	readMessaging(n, &config.Messaging)
	l.readPlugins(n)
	readInterceptors(n, &config.Messaging)
	l.readStore(n)
	l.readPorts(n)
	l.readNetwork(n)
	refuseBridges(n)
	passBrokerTuning(n)
}

func readMessaging(n *node, m *policy.Messaging) {
	m.NoScheduler = !n.flag("schedulerSupport", true)
	m.NoAdvisories = !n.flag("advisorySupport", true)
	m.NoStandardVirtualTopic = !n.flag("useVirtualTopics", true)
	m.NoStatistics = true // until the plugin is met
	m.StampUser = n.flag("populateJMSXUserID", false)
	m.NoDurableSubscriptions = n.flag("rejectDurableConsumers", false)
	m.OfflineSubscriptionTimeout = n.duration("offlineDurableSubscriberTimeout", 0)
	m.Limits.ScheduleRepeats = n.count("maxSchedulerRepeatAllowed", 0)
	m.Limits.KeyWindow = n.duration("keyWindow", 0)
	for _, child := range n.objects("destinations") {
		if destination := child.destination(); !destination.IsZero() {
			child.check(policy.Messaging{Destinations: []address.Address{destination}})
			m.Destinations = append(m.Destinations, destination)
		}
	}
	readPolicies(n, m)
	if usage := n.one("systemUsage", "systemUsage"); usage != nil {
		readUsage(usage, &m.Limits)
	}
}

// check has the broker judge what one node adds, so that a refusal has a line.
func (n *node) check(part policy.Messaging) {
	_, err := trial(broker.Config{Messaging: part})
	n.refuseFor(err)
}

// trial makes a broker that is never run, and so touches no file and no port.
func trial(config broker.Config) (*broker.Broker, error) {
	config.Store, config.DataDir, config.Logger = memory.New(), "", slog.New(slog.DiscardHandler)
	return broker.New(config)
}

func readUsage(n *node, limits *policy.Limits) {
	limits.FailIfNoSpace = n.flag("sendFailIfNoSpace", false)
	limits.FailIfNoSpaceAfter = n.duration("sendFailIfNoSpaceAfterTimeout", 0)
	for name, limit := range map[string]*int64{
		"memoryUsage": &limits.Memory, "storeUsage": &limits.Store, "tempUsage": &limits.Temp, "jobSchedulerUsage": &limits.Schedule,
	} {
		usage := n.one(name, name)
		if usage == nil {
			continue
		}
		if size := usage.size("limit", -1); size >= 0 {
			*limit = cmp.Or(size, largest)
		}
		if heap := n.loader.options.Heap; name == "memoryUsage" && *limit == 0 && heap > 0 {
			*limit = heap / 100 * usage.number("percentOfJvmHeap", 0, 0, 100)
		} else {
			usage.pass(NotNeeded, "it is a part of a container's memory, and counts only in one and with no limit beside it", "percentOfJvmHeap")
		}
		usage.pass(Unsupported, "limit sets a size, and the store stops taking messages before its disk is full", "percentLimit total")
		usage.pass(NotNeeded, "it means nothing", "name")
		usage.pass(NotNeeded, tunesJava, "percentUsageMinDelta pollingTime usagePortion executor limiter store")
	}
	n.pass(NotNeeded, tunesJava, "name checkLimitsLogLevel executor adapter tempStore jobSchedulerStore sendFailIfNoSpaceExplicitySet")
}

// refuseBridges refuses all that moves or guards messages in ways that Petrel lacks.
func refuseBridges(n *node) {
	for _, name := range []string{"jmsBridgeConnectors", "proxyConnectors"} {
		for _, bridge := range n.objects(name) {
			bridge.dismiss(Refused, "Petrel forwards messages only over a networkConnector, so they would not arrive")
		}
	}
	n.pass(Refused, "a slave that copies its master is not supported; a cluster does that", "masterConnectorURI")
	n.pass(Refused, javaGuard, "messageAuthorizationPolicy")
	n.pass(Refused, "Petrel cannot run a Java class", "destinationFactory regionBroker")
	for _, service := range n.objects("services") {
		service.dismiss(Refused, "Petrel cannot run a Java service, and cannot tell what would be lost without it")
	}
}

func passBrokerTuning(n *node) {
	for _, hook := range n.objects("shutdownHooks") {
		if hook.kind == "springContextHook" {
			hook.dismiss(NotNeeded, "SIGTERM stops the broker cleanly")
		} else {
			hook.dismiss(Unsupported, "Petrel cannot run a Java class")
		}
	}
	n.pass(NotNeeded, noJMX, "useJmx managementContext brokerObjectName adminView mbeanInvocationTimeout populateUserNameInMBeans")
	n.pass(NotNeeded, "a broker that loses its store closes its ports, and acquires the store again", "ioExceptionHandler restartAllowed")
	n.pass(NotNeeded, "scheduled messages are in the same store as the rest", "schedulerDirectory schedulerDirectoryFile jobSchedulerStore")
	n.pass(NotNeeded, "JMSXUserID is always the name that logged in", "useAuthenticatedPrincipalForJMSXUserID")
	n.pass(NotNeeded, tunesJava, `adjustUsageLimits brokerContext cacheTempDestinations consumerSystemUsagePortion
		producerSystemUsagePortion splitSystemUsageForProducersConsumers dedicatedTaskRunner diskUsageCheckRegrowThreshold
		destroyApplicationContextOnStop destroyApplicationContextOnShutdown enableStatistics maxPurgedDestinationsPerSweep
		enableMessageExpirationOnActiveDurableSubs keepDurableSubsActive offlineDurableSubscriberTaskSchedule passiveSlave
		persistenceTaskRunnerFactory persistenceThreadPriority rollbackOnlyOnAsyncException schedulePeriodForDiskUsageCheck
		shutdownOnMasterFailure shutdownOnSlaveFailure start startAsync storeOpenWireVersion supportFailOver systemExitOnShutdown
		systemExitOnShutdownExitCode taskRunnerFactory taskRunnerPriority tempDataStore timeBeforePurgeTempDestinations
		useLoggingForShutdownErrors useShutdownHook vmConnectorURI waitForSlave waitForSlaveTimeout`)
	n.pass(Unsupported, "backlogs that outgrow memory wait in the data directory", "tmpDataDirectory")
	n.pass(Unsupported, "systemUsage is for producers and consumers alike", "producerSystemUsage consumerSystemUsage")
	n.pass(Unsupported, "memoryUsage bounds the size of open transactions", "maxUncommittedCount")
	n.passIf(true, Unsupported, "stored messages are kept; `petrel purge` deletes them", "deleteAllMessagesOnStartup")
	n.passIf(true, Unsupported, "a send to a temporary destination that has gone is refused", "allowTempAutoCreationOnSend")
	n.passIf(true, Unsupported, "brokerName names the broker", "useLocalHostBrokerName")
	n.passIf(true, Unsupported, "a producer without a destination causes no advisory", "anonymousProducerAdvisorySupport")
}
