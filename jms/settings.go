package jms

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/jms/driver"
)

const (
	maxPrefetch     = 32767
	maxPriority     = 9
	defaultPriority = 4
	// unset marks a prefetch that nobody chose.
	unset = -1
)

// settings are a factory's or a connection's, with the defaults they pass on.
type settings struct {
	credentials    func(context.Context) (user, password string, err error)
	clientID       string
	clock          clock.Clock
	logger         *slog.Logger
	tls            *tls.Config
	connectTimeout time.Duration
	closeTimeout   time.Duration
	onError        func(error)
	onStateChange  func(State, error)
	// auditDepth is how many acknowledged messages a consumer remembers.
	auditDepth         int
	checkForDuplicates bool
	copyOnSend         bool
	reconnect          reconnectSettings
	consumer           consumerSettings
	producer           producerSettings
	// failures is shared by a factory and all its connections.
	failures *failureLog
}

type reconnectSettings struct {
	enabled bool
	// failover makes calls wait for a connection, and replays unconfirmed sends.
	failover                     bool
	delays                       backoff.Policy
	maxAttempts, startupAttempts int
	warnAfter                    int
	// sendWait bounds how long a send waits for a connection, unless negative.
	sendWait      time.Duration
	randomize     bool
	trackMessages bool
	// returnToPreferred leaves another broker once a preferred one is back.
	returnToPreferred bool
	acceptURLs        bool
	acceptMoves       bool
}

type consumerSettings struct {
	queuePrefetch, topicPrefetch, durablePrefetch, browserPrefetch int

	optimizeAcknowledge bool
	acknowledgeInterval time.Duration
	dispatchAsync       bool
	redelivery          RedeliveryPolicy
	exclusive           bool
	retroactive         bool
	checkExpiry         bool
	sortByPriority      bool
	strictPrefetch      bool
	noLocal             bool
	selector, durable   string
	priority            int
	pendingLimit        int
	browser             bool
}

type producerSettings struct {
	window                  int
	maxInFlight, maxInBytes int
	send                    sendSettings
}

type sendSettings struct {
	persistent bool
	compress   bool
	useAsync   bool
	alwaysSync bool
	priority   uint8
	timeToLive time.Duration
	timeout    time.Duration
	schedule   driver.Schedule
	deliverAt  time.Time
	expiration time.Time
	observers  []func(SendResult, error)

	onMessageID func(string)
}

func defaultSettings() settings {
	return settings{
		clock:              clock.System{},
		logger:             slog.Default(),
		connectTimeout:     30 * time.Second,
		closeTimeout:       15 * time.Second,
		auditDepth:         2048,
		checkForDuplicates: true,
		copyOnSend:         true,
		failures:           new(failureLog),
		reconnect: reconnectSettings{
			delays:      backoff.Policy{First: 10 * time.Millisecond, Longest: 30 * time.Second, Factor: 2},
			maxAttempts: -1, startupAttempts: -1, warnAfter: 10, sendWait: -1,
		},
		consumer: consumerSettings{
			queuePrefetch: unset, topicPrefetch: unset, durablePrefetch: unset, browserPrefetch: unset,
			acknowledgeInterval: 300 * time.Millisecond,
			dispatchAsync:       true,
			redelivery:          DefaultRedeliveryPolicy(),
			checkExpiry:         true,
		},
		producer: producerSettings{
			maxInFlight: 4096, maxInBytes: 32 << 20,
			send: sendSettings{persistent: true, priority: defaultPriority},
		},
	}
}

func (s *consumerSettings) setPrefetch(n int) {
	s.queuePrefetch, s.topicPrefetch, s.durablePrefetch, s.browserPrefetch = n, n, n, n
}

// prefetch returns the figure for a consumer of d, and whether anyone chose it.
func (s *consumerSettings) prefetch(d Destination) (n int, chosen bool) {
	n, standard := s.queuePrefetch, 1000
	switch {
	case s.browser:
		// A browser has nothing to gain from pulling.
		n, standard = cmp.Or(s.browserPrefetch, 1), 500
	case s.durable != "":
		n = s.durablePrefetch
	case d.IsTopic():
		n, standard = s.topicPrefetch, maxPrefetch
	}
	if n == unset {
		return standard, false
	}
	return min(n, maxPrefetch), true
}

func (s *consumerSettings) needs(d Destination) Capabilities {
	prefetch, _ := s.prefetch(d)
	return d.needs() |
		when(prefetch == 0, Pulling) |
		when(s.browser, Browsing) |
		when(s.selector != "", Selectors) |
		when(s.durable != "", DurableSubscriptions) |
		when(s.noLocal, NoLocalConsumers) |
		when(s.exclusive, ExclusiveConsumers) |
		when(s.retroactive, RetroactiveConsumers) |
		when(s.priority != 0, ConsumerPriorities) |
		when(s.pendingLimit != 0, PendingLimits) |
		when(s.sortByPriority, Priorities)
}

func (s *producerSettings) needs() Capabilities {
	return s.send.needs() | when(s.window > 0, ProducerWindows)
}

func (s *sendSettings) needs() Capabilities {
	return when(s.compress, Compression) |
		when(s.priority != defaultPriority, Priorities) |
		when(s.timeToLive > 0 || !s.expiration.IsZero(), Expiry) |
		when(s.schedule.Delay > 0 || !s.deliverAt.IsZero(), Delays) |
		when(s.schedule.Period > 0 || s.schedule.Cron != "", Schedules)
}

// waits is ActiveMQ's rule for which sends wait for the broker.
func (s *sendSettings) waits(transacted bool) bool {
	return s.alwaysSync || s.timeout > 0 || s.persistent && !transacted && !s.useAsync
}

func when(condition bool, c Capabilities) Capabilities {
	if condition {
		return c
	}
	return 0
}
