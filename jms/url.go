package jms

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/uri"
)

// readConnectionOptions takes the login and ActiveMQ's "jms." options from a URL.
func (s *settings) readConnectionOptions(u uri.URI, o *uri.Options) {
	user, password := u.User.Username(), ""
	if u.User != nil {
		password, _ = u.User.Password()
	}
	o.String("jms.username", &user) // as Qpid JMS spells it
	o.String("jms.userName", &user)
	o.String("jms.password", &password)
	if user != "" || password != "" {
		s.credentials = fixedCredentials(user, password)
	}
	o.String("jms.clientID", &s.clientID)
	readPositive(o, "jms.closeTimeout", &s.closeTimeout)
	readPositive(o, "jms.connectTimeout", &s.connectTimeout)
	readPositive(o, "jms.connectResponseTimeout", &s.connectTimeout)
	o.Bool("jms.checkForDuplicates", &s.checkForDuplicates)
	o.Int("jms.auditDepth", &s.auditDepth, 1)
	o.Bool("jms.copyMessageOnSend", &s.copyOnSend)

	send := &s.producer.send
	o.Bool("jms.forceAsyncSend", &send.useAsync)
	o.Bool("jms.forceSyncSend", &send.alwaysSync)
	o.Bool("jms.useAsyncSend", &send.useAsync)
	o.Bool("jms.alwaysSyncSend", &send.alwaysSync)
	o.Bool("jms.useCompression", &send.compress)
	readPositive(o, "jms.sendTimeout", &send.timeout)
	readBounded(o, "jms.producerWindowSize", &s.producer.window, math.MaxInt32)

	s.consumer.readOptions(o)
	ignoreJavaOptions(o)
}

// ignoreJavaOptions takes those of ActiveMQ's client and of Qpid JMS that mean nothing here.
func ignoreJavaOptions(o *uri.Options) {
	o.Ignore("a session has no thread of its own", "jms.alwaysSessionAsync", "jms.useDedicatedTaskRunner",
		"jms.maxThreadPoolSize", "jms.optimizedMessageDispatch", "jms.warnAboutUnstartedConnectionTimeout", "jms.useDaemonThread")
	o.Ignore("an acknowledgement never waits; Close and Ping confirm that the broker has it", "jms.sendAcksAsync", "jms.forceAsyncAcks")
	o.Ignore("the broker says whether a temporary destination exists", "jms.watchTopicAdvisories")
	o.Ignore("duplicates are remembered for each consumer, whoever sent them", "jms.auditMaximumProducerNumber")
	o.Ignore("object bodies are never deserialized", "jms.trustAllPackages", "jms.trustedPackages", "jms.objectMessageSerializationDefered",
		"jms.deserializationPolicy.allowList", "jms.deserializationPolicy.denyList")
	o.Ignore("ids are made at random", "jms.clientIDPrefix", "jms.connectionIDPrefix")
	o.Ignore("a connection always keeps its Stats", "jms.statsEnabled")
	o.Ignore("maps and lists may always nest in a body", "jms.nestedMapAndListEnabled")
	o.Ignore("a transaction that a failure interrupts is rolled back at once", "jms.consumerFailoverRedeliveryWaitPeriod")
	o.Ignore("every message has a timestamp", "jms.disableTimeStampsByDefault")
	o.Ignore("an acknowledgement names exactly the messages that it covers", "jms.transactedIndividualAck")
	o.Ignore("the client has no XA transactions", "jms.rmIdFromConnectionId", "jms.xaAckMode")
	o.Ignore("the client has no blob messages or input streams", "jms.prefetchPolicy.inputStreamPrefetch", "jms.blobTransferPolicy.uploadUrl",
		"jms.blobTransferPolicy.brokerUploadUrl", "jms.blobTransferPolicy.defaultUploadUrl", "jms.blobTransferPolicy.bufferSize")
	o.Ignore("a call's context bounds it", "jms.requestTimeout")
	o.Ignore("a connection has its client id from the start", "jms.awaitClientID")
}

func (s *consumerSettings) readOptions(o *uri.Options) {
	var all int
	if o.Int("jms.prefetchPolicy.all", &all, 0) {
		s.setPrefetch(all)
	}
	o.Int("jms.prefetchPolicy.queuePrefetch", &s.queuePrefetch, 0)
	o.Int("jms.prefetchPolicy.queueBrowserPrefetch", &s.browserPrefetch, 0)
	o.Int("jms.prefetchPolicy.topicPrefetch", &s.topicPrefetch, 0)
	if o.Int("jms.prefetchPolicy.durableTopicPrefetch", &s.durablePrefetch, 0) {
		o.Ignore("durableTopicPrefetch applies in every mode", "jms.prefetchPolicy.optimizeDurableTopicPrefetch")
	} else {
		o.Int("jms.prefetchPolicy.optimizeDurableTopicPrefetch", &s.durablePrefetch, 0)
	}
	readBounded(o, "jms.prefetchPolicy.maximumPendingMessageLimit", &s.pendingLimit, math.MaxInt32)

	o.Bool("jms.optimizeAcknowledge", &s.optimizeAcknowledge)
	// One timer does the work of both of these, so the shorter wins.
	var interval time.Duration
	readPositive(o, "jms.optimizeAcknowledgeTimeOut", &s.acknowledgeInterval)
	readPositive(o, "jms.optimizedAckScheduledAckInterval", &interval)
	s.acknowledgeInterval = min(s.acknowledgeInterval, cmp.Or(interval, s.acknowledgeInterval))

	o.Bool("jms.dispatchAsync", &s.dispatchAsync)
	o.Bool("jms.consumerExpiryCheckEnabled", &s.checkExpiry)
	o.Bool("jms.messagePrioritySupported", &s.sortByPriority)
	o.Bool("jms.exclusiveConsumer", &s.exclusive)
	o.Bool("jms.useRetroactiveConsumer", &s.retroactive)
	s.readRedeliveryOptions(o)
}

func (s *consumerSettings) readRedeliveryOptions(o *uri.Options) {
	const prefix = "jms.redeliveryPolicy."
	p := &s.redelivery
	exponential, spread, precheck := false, false, true
	multiplier, percent := 5.0, 15
	o.Int(prefix+"maximumRedeliveries", &p.MaxRedeliveries, -1)
	o.Duration(prefix+"initialRedeliveryDelay", &p.InitialDelay)
	if o.Duration(prefix+"redeliveryDelay", &p.Delay) && p.Delay <= 0 && p.InitialDelay > 0 {
		p.Delay = time.Nanosecond // in a URL 0 means no wait, and in the policy that the first is repeated
	}
	o.Duration(prefix+"maximumRedeliveryDelay", &p.MaxDelay)
	o.Bool(prefix+"useExponentialBackOff", &exponential)
	o.Float(prefix+"backOffMultiplier", &multiplier, 1)
	o.Bool(prefix+"useCollisionAvoidance", &spread)
	readBounded(o, prefix+"collisionAvoidancePercent", &percent, 100)
	o.Bool(prefix+"preDispatchCheck", &precheck)
	o.Bool("jms.nonBlockingRedelivery", &p.NonBlocking)
	p.InitialDelay, p.Delay, p.MaxDelay = max(p.InitialDelay, 0), max(p.Delay, 0), max(p.MaxDelay, 0)
	p.SkipPreDispatchCheck = !precheck
	if exponential {
		p.Multiplier = multiplier
	} else {
		o.Ignore("useExponentialBackOff is off", prefix+"backOffMultiplier", prefix+"maximumRedeliveryDelay")
	}
	if spread {
		p.Jitter = float64(percent) / 100
	} else {
		o.Ignore("useCollisionAvoidance is off", prefix+"collisionAvoidancePercent")
	}
}

// readFailoverOptions takes the options that follow failover:(...).
func (s *reconnectSettings) readFailoverOptions(o *uri.Options) {
	s.enabled, s.failover = true, true
	s.randomize, s.acceptURLs, s.acceptMoves = true, true, true
	readPositive(o, "initialReconnectDelay", &s.delays.First)
	readPositive(o, "reconnectDelay", &s.delays.First)
	readPositive(o, "maxReconnectDelay", &s.delays.Longest)
	o.Float("reconnectDelayExponent", &s.delays.Factor, 1)
	o.Float("backOffMultiplier", &s.delays.Factor, 1)
	exponential := true
	if o.Bool("useExponentialBackOff", &exponential) && !exponential {
		s.delays.Factor = 1
	}
	o.Int("maxReconnectAttempts", &s.maxAttempts, -1)
	o.Int("startupMaxReconnectAttempts", &s.startupAttempts, -1)
	o.Int("warnAfterReconnectAttempts", &s.warnAfter, -1)
	o.Duration("timeout", &s.sendWait)
	o.Bool("randomize", &s.randomize)
	o.Bool("trackMessages", &s.trackMessages)
	o.Bool("priorityBackup", &s.returnToPreferred)
	o.Bool("updateURIsSupported", &s.acceptURLs)
	o.Bool("reconnectSupported", &s.acceptMoves)
	o.Ignore("a spare connection would save only one handshake", "backup", "backupPoolSize")
	o.Ignore("a tracked send is kept until the broker confirms it, within MaxInFlight", "maxCacheSize")
	o.Ignore("producers are always restored", "trackTransactionProducers")
	o.Ignore("addresses come only from this URL and from the brokers", "updateURIsURL", "rebalanceUpdateURIs")
}

// readDestinationOptions takes the options of a name such as "Q?consumer.exclusive=true".
func (s *consumerSettings) readDestinationOptions(d Destination) error {
	_, query, found := strings.Cut(d.name, "?")
	if !found {
		return nil
	}
	u, err := uri.Parse("destination://options?" + query)
	if err != nil {
		return fmt.Errorf("%w in %s: %w", ErrInvalidOption, d, err)
	}
	o := u.Options()
	var prefetch int
	if o.Int("consumer.prefetchSize", &prefetch, 0) {
		s.setPrefetch(prefetch)
	}
	o.Bool("consumer.dispatchAsync", &s.dispatchAsync)
	o.Bool("consumer.exclusive", &s.exclusive)
	o.Bool("consumer.noLocal", &s.noLocal)
	o.Bool("consumer.retroactive", &s.retroactive)
	o.String("consumer.selector", &s.selector)
	readBounded(o, "consumer.priority", &s.priority, math.MaxInt8)
	readBounded(o, "consumer.maximumPendingMessageLimit", &s.pendingLimit, math.MaxInt32)
	if err := o.Err(); err != nil {
		return fmt.Errorf("%w in %s: %w", ErrInvalidOption, d, errors.Unwrap(err))
	}
	return nil
}

// readPositive keeps the default for ActiveMQ's 0 and -1, which mean "not set".
func readPositive(o *uri.Options, name string, target *time.Duration) {
	var d time.Duration
	if o.Duration(name, &d) && d > 0 {
		*target = d
	}
}

func readBounded(o *uri.Options, name string, target *int, most int) bool {
	given := o.Int(name, target, 0)
	if given && *target > most {
		o.Reject(name, fmt.Sprintf("want at most %d, not %d", most, *target))
	}
	return given
}
