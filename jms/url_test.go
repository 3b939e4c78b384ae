package jms

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	must "github.com/stretchr/testify/require"
)

const ms = time.Millisecond

// optionEffects gives, for each option of a failover: URL, all that it changes.
var optionEffects = map[string]func(*settings){
	"jms.clientID=app":                                   func(s *settings) { s.clientID = "app" },
	"jms.closeTimeout=5":                                 func(s *settings) { s.closeTimeout = 5 * ms },
	"jms.connectResponseTimeout=2s":                      func(s *settings) { s.connectTimeout = 2000 * ms },
	"jms.checkForDuplicates=false":                       func(s *settings) { s.checkForDuplicates = false },
	"jms.auditDepth=9":                                   func(s *settings) { s.auditDepth = 9 },
	"jms.copyMessageOnSend=false":                        func(s *settings) { s.copyOnSend = false },
	"jms.useAsyncSend=TRUE":                              func(s *settings) { s.producer.send.useAsync = true },
	"jms.alwaysSyncSend=true":                            func(s *settings) { s.producer.send.alwaysSync = true },
	"jms.useCompression=true":                            func(s *settings) { s.producer.send.compress = true },
	"jms.sendTimeout=7":                                  func(s *settings) { s.producer.send.timeout = 7 * ms },
	"jms.producerWindowSize=1024":                        func(s *settings) { s.producer.window = 1024 },
	"jms.prefetchPolicy.all=0":                           func(s *settings) { s.consumer.setPrefetch(0) },
	"jms.prefetchPolicy.queuePrefetch=1":                 func(s *settings) { s.consumer.queuePrefetch = 1 },
	"jms.prefetchPolicy.queueBrowserPrefetch=2":          func(s *settings) { s.consumer.browserPrefetch = 2 },
	"jms.prefetchPolicy.topicPrefetch=3":                 func(s *settings) { s.consumer.topicPrefetch = 3 },
	"jms.prefetchPolicy.durableTopicPrefetch=4":          func(s *settings) { s.consumer.durablePrefetch = 4 },
	"jms.prefetchPolicy.optimizeDurableTopicPrefetch=5":  func(s *settings) { s.consumer.durablePrefetch = 5 },
	"jms.prefetchPolicy.maximumPendingMessageLimit=6":    func(s *settings) { s.consumer.pendingLimit = 6 },
	"jms.optimizeAcknowledge=true":                       func(s *settings) { s.consumer.optimizeAcknowledge = true },
	"jms.optimizeAcknowledgeTimeOut=900":                 func(s *settings) { s.consumer.acknowledgeInterval = 900 * ms },
	"jms.optimizedAckScheduledAckInterval=50":            func(s *settings) { s.consumer.acknowledgeInterval = 50 * ms },
	"jms.dispatchAsync=false":                            func(s *settings) { s.consumer.dispatchAsync = false },
	"jms.consumerExpiryCheckEnabled=false":               func(s *settings) { s.consumer.checkExpiry = false },
	"jms.messagePrioritySupported=true":                  func(s *settings) { s.consumer.sortByPriority = true },
	"jms.exclusiveConsumer=true":                         func(s *settings) { s.consumer.exclusive = true },
	"jms.useRetroactiveConsumer=true":                    func(s *settings) { s.consumer.retroactive = true },
	"jms.nonBlockingRedelivery=true":                     func(s *settings) { s.consumer.redelivery.NonBlocking = true },
	"jms.redeliveryPolicy.maximumRedeliveries=-1":        func(s *settings) { redelivery(s).MaxRedeliveries = -1 },
	"jms.redeliveryPolicy.initialRedeliveryDelay=0":      func(s *settings) { redelivery(s).InitialDelay = 0 },
	"jms.redeliveryPolicy.redeliveryDelay=8":             func(s *settings) { redelivery(s).Delay = 8 * ms },
	"jms.redeliveryPolicy.preDispatchCheck=false":        func(s *settings) { redelivery(s).SkipPreDispatchCheck = true },
	"jms.redeliveryPolicy.useExponentialBackOff=true":    func(s *settings) { redelivery(s).Multiplier = 5 },
	"jms.redeliveryPolicy.useCollisionAvoidance=true":    func(s *settings) { redelivery(s).Jitter = 0.15 },
	"jms.redeliveryPolicy.redeliveryDelay=0":             func(s *settings) { redelivery(s).Delay = time.Nanosecond },
	"initialReconnectDelay=20":                           func(s *settings) { s.reconnect.delays.First = 20 * ms },
	"maxReconnectDelay=40":                               func(s *settings) { s.reconnect.delays.Longest = 40 * ms },
	"useExponentialBackOff=false":                        func(s *settings) { s.reconnect.delays.Factor = 1 },
	"backOffMultiplier=1.5":                              func(s *settings) { s.reconnect.delays.Factor = 1.5 },
	"maxReconnectAttempts=0":                             func(s *settings) { s.reconnect.maxAttempts = 0 },
	"startupMaxReconnectAttempts=3":                      func(s *settings) { s.reconnect.startupAttempts = 3 },
	"warnAfterReconnectAttempts=4":                       func(s *settings) { s.reconnect.warnAfter = 4 },
	"timeout=0":                                          func(s *settings) { s.reconnect.sendWait = 0 },
	"randomize=false":                                    func(s *settings) { s.reconnect.randomize = false },
	"trackMessages=true":                                 func(s *settings) { s.reconnect.trackMessages = true },
	"priorityBackup=true&priorityURIs=tcp://127.0.0.1:2": func(s *settings) { s.reconnect.returnToPreferred = true },
	"updateURIsSupported=false":                          func(s *settings) { s.reconnect.acceptURLs = false },
	"reconnectSupported=false":                           func(s *settings) { s.reconnect.acceptMoves = false },
	"jms.redeliveryPolicy.useExponentialBackOff=true&jms.redeliveryPolicy.backOffMultiplier=2&jms.redeliveryPolicy.maximumRedeliveryDelay=60": func(s *settings) {
		redelivery(s).Multiplier, redelivery(s).MaxDelay = 2, 60*ms
	},
	"jms.redeliveryPolicy.useCollisionAvoidance=true&jms.redeliveryPolicy.collisionAvoidancePercent=50": func(s *settings) {
		redelivery(s).Jitter = 0.5
	},
}

func redelivery(s *settings) *RedeliveryPolicy { return &s.consumer.redelivery }

const twoBrokers = "failover:(tcp://127.0.0.1:1,tcp://127.0.0.1:2)"

func TestEachURLOptionHasItsEffectAndNoOther(t *testing.T) {
	plain, err := NewConnectionFactory(twoBrokers)
	must.NoError(t, err)
	for query, effect := range optionEffects {
		factory, err := NewConnectionFactory(twoBrokers + "?" + query)
		must.NoError(t, err)
		want := plain.settings
		effect(&want)
		must.False(t, reflect.DeepEqual(plain.settings, want), query)
		assert.Equal(t, want, factory.settings, query)
	}
}

func TestTheManualNamesEachOption(t *testing.T) {
	manual, err := os.ReadFile("../docs/client.md")
	must.NoError(t, err)
	for query := range optionEffects {
		for _, name := range regexp.MustCompile(`(\w+)=`).FindAllStringSubmatch(query, -1) {
			assert.Contains(t, string(manual), name[1]+"`")
		}
	}
}

func TestOptionsWithNoEffectAreLogged(t *testing.T) {
	for _, option := range []string{
		"jms.alwaysSessionAsync", "jms.sendAcksAsync", "jms.watchTopicAdvisories", "jms.auditMaximumProducerNumber",
		"jms.optimizedMessageDispatch", "jms.redeliveryPolicy.backOffMultiplier", "backup", "backupPoolSize", "maxCacheSize",
		"nested.wireFormat.sizePrefixDisabled",
	} {
		var log bytes.Buffer
		_, err := NewConnectionFactory(twoBrokers+"?"+option+"=1", Logger(slog.New(slog.NewTextHandler(&log, nil))))
		must.NoError(t, err)
		assert.Contains(t, log.String(), strings.TrimPrefix(option, "nested.")+`\" has no effect`)
	}
}

func TestABadURLIsRefusedWithItsCause(t *testing.T) {
	for url, cause := range map[string]string{
		"":                                            "",
		"localhost:61616":                             "localhost",
		"carrier-pigeon://h":                          "carrier-pigeon",
		"tcp://h?jms.useAsyncSnd=true":                "jms.useAsyncSend",
		"tcp://h?jms.useAsyncSend=yes":                "true or false",
		"tcp://h?jms.prefetchPolicy.all=-2":           "0 or more",
		"tcp://h?wireFormat.version=3":                "oldest",
		"tcp://h?maxReconnectAttempts=1":              "maxReconnectAttempts",
		"failover:(tcp://h)?randomise=false":          "randomize",
		"failover:(tcp://h)?nested.nothing=1":         "nothing",
		"failover:(tcp://h?jms.clientID=a)":           "after the closing bracket",
		"failover:()":                                 "",
		"failover:(tcp://a:1@h,tcp://b:1@h)":          "different logins",
		"failover:(tcp://h)?priorityURIs=tcp://other": "tcp://other",
	} {
		_, err := NewConnectionFactory(url)
		assert.ErrorIs(t, err, ErrInvalidOption, url)
		assert.ErrorContains(t, err, cause, url)
		assert.False(t, Retryable(err))
	}
	_, err := NewConnectionFactory("mqtt+ssl://h")
	assert.ErrorIs(t, err, ErrUnsupported)
	assert.ErrorContains(t, err, `import _ "github.com/petrel/petrel/jms/mqtt"`)
}

func TestAPasswordIsUsedButNeverPrinted(t *testing.T) {
	for _, url := range []string{
		"tcp://app:hunter2@h", "tcp://h?jms.userName=app&jms.password=hunter2",
		"failover:(tcp://app:hunter2@a,tcp://b)", "failover:(tcp://a)?jms.userName=app&jms.password=hunter2",
	} {
		factory, err := NewConnectionFactory(url)
		must.NoError(t, err)
		user, password, _ := factory.settings.credentials(t.Context())
		assert.Equal(t, "app:hunter2", user+":"+password)
		assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", factory, factory, factory, factory.URL()), "hunter2")

		separator := map[bool]string{true: "&", false: "?"}[strings.Contains(url, "?")]
		_, err = NewConnectionFactory(url + separator + "typo=1")
		must.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestLaterSettingsWin(t *testing.T) {
	prefetch := func(url string, factoryOpts []Option, d Destination, opts ...ConsumerOption) string {
		factory, err := NewConnectionFactory(url, factoryOpts...)
		must.NoError(t, err)
		s, err := factory.checkConsumer(d, opts...)
		must.NoError(t, err)
		return fmt.Sprint(s.Prefetch, s.PrefetchSet)
	}
	const url = "tcp://h?jms.prefetchPolicy.queuePrefetch=1"
	assert.Equal(t, "1000 false", prefetch("tcp://h", nil, Queue("q")))
	assert.Equal(t, "32767 false", prefetch(url, nil, Topic("t")))
	assert.Equal(t, "32767 true", prefetch(url, nil, Queue("q"), Prefetch(50_000)))
	assert.Equal(t, "1 true", prefetch(url, nil, Queue("q")))
	assert.Equal(t, "2 true", prefetch(url, []Option{Prefetch(2)}, Queue("q")))
	assert.Equal(t, "0 true", prefetch(url, []Option{Prefetch(2)}, Queue("q"), Prefetch(0)))
	assert.Equal(t, "4 true", prefetch(url, nil, Queue("q?consumer.prefetchSize=4"), Prefetch(3)))
}

func TestImpossibleSettingsAreRefusedBeforeConnecting(t *testing.T) {
	factory, err := NewConnectionFactory("tcp://h")
	must.NoError(t, err)
	for _, opt := range []ProducerOption{Priority(10), TimeToLive(-1), Delay(-1), Repeat(0, 1), Repeat(ms, -2), Cron("* * *"), MaxInFlight(0, 1)} {
		assert.ErrorIs(t, factory.checkSend(Queue("q"), opt), ErrInvalidOption)
	}
	for _, opt := range []ConsumerOption{
		Prefetch(-1), Durable(""), ConsumerPriority(128),
		Redelivery(RedeliveryPolicy{Jitter: 2}), Redelivery(RedeliveryPolicy{Multiplier: 0.5}),
	} {
		_, err = factory.checkConsumer(Topic("t"), opt)
		assert.ErrorIs(t, err, ErrInvalidOption)
	}
	_, err = factory.checkConsumer(Queue("q?consumer.prefetch=1"))
	assert.ErrorContains(t, err, `unknown option "consumer.prefetch"`)
	assert.ErrorIs(t, factory.checkSend(Queue("q?consumer.prefetch=1")), ErrInvalidOption)
	_, err = factory.checkConsumer(Queue("q"), Durable("d"))
	assert.ErrorIs(t, err, ErrInvalidDestination)
}

func TestURLsOfOtherClientsAreUnderstood(t *testing.T) {
	for _, url := range []string{
		"activemq:tcp://h:61616?connection.AsyncSend=true&nms.PrefetchPolicy.QueuePrefetch=7&transport.useInactivityMonitor=false",
		"ActiveMQ://h:61616?nms.AsyncSend=true&nms.prefetchPolicy.all=7",
		"activemq:failover:(tcp://h:61616?transport.UseInactivityMonitor=false)?transport.randomize=false&connection.asyncSend=true&nms.PrefetchPolicy.All=7",
		"tcp://h:61616?jms.forceAsyncSend=true&jms.prefetchPolicy.all=7",
	} {
		factory, err := NewConnectionFactory(url, Logger(slog.New(slog.DiscardHandler)))
		must.NoError(t, err)
		assert.Equal(t, []any{"tcp://h:61616", true, 7},
			[]any{factory.endpoints[0].name(), factory.settings.producer.send.useAsync, factory.settings.consumer.queuePrefetch}, url)
	}

	var log strings.Builder
	_, err := NewConnectionFactory("failover:(tcp://h?wireFormat.host=v&connectAttemptTimeout=1)?rebalanceUpdateURIs=true"+
		"&jms.blobTransferPolicy.uploadUrl=u&jms.transactedIndividualAck=true", Logger(slog.New(slog.NewTextHandler(&log, nil))))
	must.NoError(t, err)
	assert.Equal(t, 5, strings.Count(log.String(), "has no effect"), log.String())
}
