package container

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// settings are a container's options. They do not change after New.
type settings struct {
	name      string
	logger    *slog.Logger
	autoStart bool

	minWorkers   int
	maxWorkers   *int
	maxIsFirm    bool // the minimum may not lift it
	rateInterval time.Duration
	idleTimeout  time.Duration
	executor     *Executor

	consumerOpts []jms.ConsumerOption
	consumer     framework.ConsumerSettings // those options, merged with the URL's and the factory's
	clientID     string
	transacted   bool

	codec      codec.Codec
	codecSet   bool
	middleware []Middleware
	keyOf      func(codec.Codec, *jms.Message) (string, *decoded, error)
	keyType    reflect.Type
	// ownsBody means that nothing can change a message between OrderBy and a typed handler.
	ownsBody bool
	// endsWithReply means that no code of the program relies on a reply having been sent.
	endsWithReply bool
	batches       bool
	batchSet      bool
	batchSize     int
	batchWait     time.Duration

	sendTo        jms.Destination
	replyTemplate *template.Template

	handlerTimeout  time.Duration
	shutdownTimeout time.Duration
	deadLetterTo    jms.Destination
	onError         func(Failure)
	recovery        RecoveryPolicy
	breaker         BreakerPolicy

	errs []error
}

func newSettings(factory *jms.ConnectionFactory, from jms.Destination, h adapter, opts []Option) (settings, error) {
	s := settings{
		autoStart:       true,
		minWorkers:      1,
		idleTimeout:     5 * time.Second,
		codec:           codec.Default(),
		batches:         h.batches,
		batchSize:       100,
		batchWait:       50 * time.Millisecond,
		shutdownTimeout: 30 * time.Second,
		breaker:         DefaultBreakerPolicy(),
	}
	for _, opt := range opts {
		opt(&s)
	}
	s.ownsBody = h.takes != nil && len(s.middleware) == 0
	s.endsWithReply = h.endsWithReply && len(s.middleware) == 0
	s.checkValues(h)
	s.checkKeyType(h)
	s.checkSubscription(factory, from)
	s.checkProtocol(factory, h)

	s.name = cmp.Or(s.name, from.String())
	s.logger = cmp.Or(s.logger, factory.Logger()).With("listener", s.name)
	recovery, breaker := DefaultRecoveryPolicy(), DefaultBreakerPolicy()
	fillBackOff(&s.recovery.InitialDelay, &s.recovery.MaxDelay, recovery.InitialDelay, recovery.MaxDelay)
	fillBackOff(&s.breaker.Probe, &s.breaker.MaxProbe, breaker.Probe, breaker.MaxProbe)
	if !s.batches {
		s.batchSize = 1
	} else if s.consumer.PrefetchSet && s.consumer.Prefetch > 0 {
		s.batchSize = min(s.batchSize, s.consumer.Prefetch)
	}
	return s, errors.Join(s.errs...)
}

// fillBackOff fills in the ends of a back-off that were left zero.
func fillBackOff(first, longest *time.Duration, defaultFirst, defaultLongest time.Duration) {
	*longest = cmp.Or(*longest, max(*first, defaultLongest))
	*first = cmp.Or(*first, min(defaultFirst, *longest))
}

// workerLimits returns the least and most workers to start with.
func (s *settings) workerLimits() (least, most int) {
	if s.maxWorkers == nil {
		return s.minWorkers, s.minWorkers
	}
	return s.minWorkers, max(s.minWorkers, *s.maxWorkers)
}

func (s *settings) checkValues(h adapter) {
	if h.err != nil {
		s.refuse("%w", h.err)
	}
	atLeast := func(name string, value, least int) {
		if value < least {
			s.refuse("%s is %d, and must be at least %d", name, value, least)
		}
	}
	atLeast("ConcurrentConsumers", s.minWorkers, 1)
	if s.maxWorkers != nil {
		atLeast("MaxConcurrentConsumers", *s.maxWorkers, 1)
		if s.maxIsFirm && *s.maxWorkers < s.minWorkers {
			s.refuse("MaxConcurrentConsumers is %d, which is below the ConcurrentConsumers of %d", *s.maxWorkers, s.minWorkers)
		}
	}
	if s.executor != nil {
		atLeast("the executor's size", s.executor.size, 1)
	}
	atLeast("BatchSize", s.batchSize, 1)
	atLeast("the recovery's MaxAttempts", s.recovery.MaxAttempts, 0)
	atLeast("the breaker's Failures", s.breaker.Failures, 0)

	notNegative := func(name string, d time.Duration) {
		if d < 0 {
			s.refuse("%s is negative: %v", name, d)
		}
	}
	notNegative("IdleTimeout", s.idleTimeout)
	notNegative("BatchWait", s.batchWait)
	notNegative("HandlerTimeout", s.handlerTimeout)
	notNegative("ShutdownTimeout", s.shutdownTimeout)
	backOff := func(name string, first, longest time.Duration) {
		notNegative("a "+name+" delay", min(first, longest))
		if longest > 0 && first > longest {
			s.refuse("the first %s delay, %v, is above the longest, %v", name, first, longest)
		}
	}
	backOff("recovery", s.recovery.InitialDelay, s.recovery.MaxDelay)
	backOff("probe", s.breaker.Probe, s.breaker.MaxProbe)

	if s.batchSet && !s.batches {
		s.refuse("BatchSize and BatchWait need a handler made by HandleBatch; to wrap one, use the Use option")
	}
	if s.codec == nil {
		s.refuse("the codec is nil")
	}
	for _, wrap := range s.middleware {
		if wrap == nil {
			s.refuse("a middleware is nil")
		}
	}
}

// checkKeyType refuses an OrderBy that would read the body as something else, and most likely find no key.
func (s *settings) checkKeyType(h adapter) {
	if s.keyType == nil || h.takes == nil {
		return
	}
	pointee := func(t reflect.Type) reflect.Type {
		if t.Kind() == reflect.Pointer {
			return t.Elem()
		}
		return t
	}
	message := reflect.TypeFor[*jms.Message]()
	if s.keyType != message && h.takes != message && pointee(s.keyType) != pointee(h.takes) {
		s.refuse("OrderBy takes %v, but the handler takes %v", s.keyType, h.takes)
	}
}

func (s *settings) checkSubscription(factory *jms.ConnectionFactory, from jms.Destination) {
	var err error
	s.consumer, err = framework.CheckConsumer(factory, from, s.consumerOpts...)
	if err != nil {
		s.errs = append(s.errs, err)
	}
	if s.consumer.Durable != "" {
		s.clientID = cmp.Or(s.clientID, factory.ClientID())
		if s.clientID == "" {
			s.refuse("durable subscription %q needs a client id, on the container or the factory", s.consumer.Durable)
		}
	}
	if from.IsTemporary() {
		s.refuse("only the connection that made %s may read it, and a container has its own", from)
	}
	if s.transacted && s.replyTemplate != nil && s.replyTemplate.Factory() != factory {
		s.refuse("the ReplyTemplate has another factory, so its replies could not commit with the acknowledgement")
	}
	if s.deadLetterTo == from && !from.IsZero() {
		s.refuse("DeadLetterTo is the destination that the container listens to")
	}
}

// checkProtocol refuses what the factory's protocol cannot do.
func (s *settings) checkProtocol(factory *jms.ConnectionFactory, h adapter) {
	check := func(purpose string, err error) {
		if err != nil {
			s.errs = append(s.errs, fmt.Errorf("%s: %w", purpose, err))
		}
	}
	check("routing", framework.Require(factory, h.needs))
	if s.transacted {
		check("Transacted", framework.Require(factory, jms.Transactions))
	}
	if !s.sendTo.IsZero() {
		replies := factory
		if s.replyTemplate != nil {
			replies = s.replyTemplate.Factory()
		}
		check("SendTo", framework.CheckSend(replies, s.sendTo))
	} else if h.answersSender {
		check("a Reply handler with no SendTo needs the request's reply-to", framework.Require(factory, jms.Headers))
	}
	if !s.deadLetterTo.IsZero() {
		check("DeadLetterTo", framework.CheckSend(factory, s.deadLetterTo))
	} else if s.onError == nil && !factory.Capabilities().Has(jms.Queues) { // a queue can take a copy
		check("messages whose retries are spent need DeadLetterTo or an ErrorHandler", framework.Require(factory, jms.DeadLetters))
	}
}
