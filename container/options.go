package container

import (
	"fmt"
	"log/slog"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Option adjusts a [Container]. A later one overrides an earlier.
type Option func(*settings)

// Name is used in logs, errors and readiness reports. The default is the destination.
func Name(name string) Option { return func(s *settings) { s.name = name } }

// ConcurrentConsumers is how many workers are kept when idle, 1 by default. The
// maximum rises to match it, unless [MaxConcurrentConsumers] set that.
func ConcurrentConsumers(n int) Option { return func(s *settings) { s.minWorkers = n } }

// MaxConcurrentConsumers is how many handlers may run at once. With 1, the
// default, all messages are handled in order.
func MaxConcurrentConsumers(n int) Option {
	return func(s *settings) { s.maxWorkers, s.maxIsFirm = &n, true }
}

// Concurrency sets both limits as Spring writes them: "3-10", or "10" for 1 to 10.
func Concurrency(limits string) Option {
	return func(s *settings) {
		low, high, isRange := strings.Cut(limits, "-")
		if !isRange {
			low, high = "1", low
		}
		least, errLow := strconv.Atoi(strings.TrimSpace(low))
		most, errHigh := strconv.Atoi(strings.TrimSpace(high))
		if errLow != nil || errHigh != nil || least < 1 || most < least {
			s.refuse(`concurrency %q is not a maximum such as "10" or a range such as "3-10"`, limits)
			return
		}
		s.minWorkers, s.maxWorkers, s.maxIsFirm = least, &most, false
	}
}

// IdleTimeout is the longest that a surplus worker is kept with no work, 5 seconds by default.
func IdleTimeout(d time.Duration) Option { return func(s *settings) { s.idleTimeout = d } }

// TaskExecutor makes handlers wait for a place in a pool that other containers may share.
func TaskExecutor(e *Executor) Option { return func(s *settings) { s.executor = e } }

// RateLimit starts at most so many messages in each period, evenly spaced.
// Retries count, and so does each message of a batch. It is for this container
// alone, not for its replicas together.
func RateLimit(messages int, per time.Duration) Option {
	return func(s *settings) {
		if messages < 1 || per <= 0 {
			s.refuse("RateLimit is %d in %v, and both must be more than 0", messages, per)
			return
		}
		s.rateInterval = (per-1)/time.Duration(messages) + 1
	}
}

// Prefetch is the most messages that the container holds, running or waiting,
// for all its workers together, apart from up to 1,000 that wait for a retry or
// behind one. It never caps the concurrency: there is always room for one message,
// or batch, for each worker. With 0 a message comes only when a worker is free.
// If neither this nor the URL sets it, it starts at twice the maximum concurrency
// and grows, up to 64 MiB, while handlers are fast; but a topic subscription that
// is not durable takes the client's default.
func Prefetch(n int) Option { return ConsumerOptions(jms.Prefetch(n)) }

// OptimizeAcknowledge sends acknowledgements in batches. None covers unfinished
// work, but after a crash more finished messages come again.
func OptimizeAcknowledge(on bool) Option { return ConsumerOptions(jms.OptimizeAcknowledge(on)) }

// Selector takes only the messages that match a JMS selector.
func Selector(expression string) Option { return ConsumerOptions(jms.Selector(expression)) }

// Durable names a topic subscription that collects messages while the container
// is away. It needs a [ClientID], here or on the factory.
func Durable(subscription string) Option { return ConsumerOptions(jms.Durable(subscription)) }

// NoLocal skips a topic's messages that were sent on the container's own
// connection, which are those of its transacted handlers.
func NoLocal(on bool) Option { return ConsumerOptions(jms.NoLocal(on)) }

// Redelivery sets how often, and after what delays, a failed message is tried
// again. The default is the factory's policy.
func Redelivery(policy jms.RedeliveryPolicy) Option { return ConsumerOptions(jms.Redelivery(policy)) }

// ConsumerOptions passes on options of package jms, such as jms.Exclusive.
func ConsumerOptions(opts ...jms.ConsumerOption) Option {
	return func(s *settings) { s.consumerOpts = append(s.consumerOpts, opts...) }
}

// ClientID identifies the subscribing connection, and no other. While another
// process has the id, the container waits as a standby.
func ClientID(id string) Option { return func(s *settings) { s.clientID = id } }

// Transacted runs each handler in a transaction. Its reply, and what it sends
// through a template with its context, commit with the acknowledgement.
func Transacted(on bool) Option { return func(s *settings) { s.transacted = on } }

// OrderBy handles messages with the same key one after another, in place of
// those with the same group. An empty key orders nothing. T is the handler's type
// or *jms.Message. The handler gets the same value, so key must not change it.
func OrderBy[T any](key func(T) string) Option {
	return func(s *settings) {
		if key == nil {
			s.refuse("the OrderBy function is nil")
		}
		s.keyType = reflect.TypeFor[T]()
		s.keyOf = func(c codec.Codec, m *jms.Message) (_ string, _ *decoded, err error) {
			defer catchPanic(&err)
			read := &struct {
				decoded
				v T
			}{decoded: decoded{message: m, body: m.Body, contentType: m.ContentType}}
			read.v, err = codec.As[T](c, m)
			if err != nil {
				return "", nil, err
			}
			read.value = &read.v
			return key(read.v), &read.decoded, nil
		}
	}
}

// BatchSize is the most messages that a [HandleBatch] handler gets at once, 100 by default.
func BatchSize(n int) Option { return func(s *settings) { s.batchSize, s.batchSet = n, true } }

// BatchWait is how long a batch may wait to fill, 50 ms by default.
func BatchWait(d time.Duration) Option {
	return func(s *settings) { s.batchWait, s.batchSet = d, true }
}

// Codec decodes messages and encodes replies, in place of [codec.Default].
func Codec(c codec.Codec) Option { return func(s *settings) { s.codec, s.codecSet = c, true } }

// SendTo is where replies go when the request has no reply-to.
func SendTo(d jms.Destination) Option { return func(s *settings) { s.sendTo = d } }

// ReplyTemplate sends replies, with its defaults and interceptors, and with its
// codec unless the container is given a [Codec].
func ReplyTemplate(t *template.Template) Option { return func(s *settings) { s.replyTemplate = t } }

// Use wraps the handler in middleware, the first outermost.
func Use(middleware ...Middleware) Option {
	return func(s *settings) { s.middleware = append(s.middleware, middleware...) }
}

// HandlerTimeout ends a handler's context after d. By default there is no limit.
// A handler that goes on regardless is logged, with its message's id.
func HandlerTimeout(d time.Duration) Option { return func(s *settings) { s.handlerTimeout = d } }

// ShutdownTimeout is how long running handlers get to finish before their
// contexts are cancelled, 30 seconds by default.
func ShutdownTimeout(d time.Duration) Option { return func(s *settings) { s.shutdownTimeout = d } }

// DeadLetterTo sends failed messages to d, in place of the broker's dead-letter queue.
func DeadLetterTo(d jms.Destination) Option { return func(s *settings) { s.deadLetterTo = d } }

// ErrorHandler is told of each failure, in place of the log. Several workers may call it at once.
func ErrorHandler(f func(Failure)) Option { return func(s *settings) { s.onError = f } }

// Logger replaces the factory's.
func Logger(l *slog.Logger) Option { return func(s *settings) { s.logger = l } }

// AutoStart(false) makes Run wait for [Container.Start] before it subscribes.
func AutoStart(on bool) Option { return func(s *settings) { s.autoStart = on } }

// RecoveryPolicy paces the attempts to subscribe again after a connection or
// subscription is lost. Each delay is spread at random by up to a quarter.
type RecoveryPolicy struct {
	// InitialDelay doubles up to MaxDelay. Zero means the default.
	InitialDelay, MaxDelay time.Duration
	// MaxAttempts is how many may fail in a row before Run does. Zero means no limit.
	MaxAttempts int
}

// DefaultRecoveryPolicy tries for ever, after 100 ms at first and 5 seconds at most.
func DefaultRecoveryPolicy() RecoveryPolicy {
	return RecoveryPolicy{InitialDelay: 100 * time.Millisecond, MaxDelay: 5 * time.Second}
}

// Recovery sets the [RecoveryPolicy].
func Recovery(policy RecoveryPolicy) Option { return func(s *settings) { s.recovery = policy } }

// BreakerPolicy says when failures look like an outage. The container then
// probes in rounds until a handler succeeds. A round starts up to 32 untried
// messages or, if there are none, one retry. The breaker only postpones tries:
// every failure counts toward the redelivery policy's limit.
type BreakerPolicy struct {
	// Failures is how many different messages must fail in a row. One is enough
	// after two in a row have used up their retries. Zero turns the breaker off.
	Failures int
	// Probe is the length of the first round, which doubles up to MaxProbe. Zero means the default.
	Probe, MaxProbe time.Duration
}

// DefaultBreakerPolicy trips after five failures, and probes after 1 second at first and 5 at most.
func DefaultBreakerPolicy() BreakerPolicy {
	return BreakerPolicy{Failures: 5, Probe: time.Second, MaxProbe: 5 * time.Second}
}

// Breaker sets the [BreakerPolicy].
func Breaker(policy BreakerPolicy) Option { return func(s *settings) { s.breaker = policy } }

func (s *settings) refuse(format string, args ...any) {
	s.errs = append(s.errs, fmt.Errorf("%w: "+format, append([]any{jms.ErrInvalidOption}, args...)...))
}
