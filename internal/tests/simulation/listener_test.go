package simulation_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

var (
	orders   = jms.Queue("orders")
	events   = jms.Topic("events")
	failed   = jms.Queue("failed")   // for DeadLetterTo
	receipts = jms.Queue("receipts") // what transacted handlers send
)

// order is every message's body.
type order struct {
	N        int
	Customer string
}

type ordering string

const (
	unordered ordering = "no groups"
	byGroup   ordering = "groups"
	byKey     ordering = "OrderBy"
)

// listener is a queue or a durable subscription, and the containers that serve it.
type listener struct {
	name         string
	from         jms.Destination
	ordering     ordering
	replicas     int
	concurrency  int
	prefetch     int // -1 leaves it to the container
	batch        int // 0 for a handler of single messages
	transacted   bool
	optimize     bool
	breaker      bool
	deadLetterTo bool
	failover     bool
	policy       jms.RedeliveryPolicy

	running []*replica
}

func newListener(r *rand.Rand, name string, from jms.Destination, o ordering) *listener {
	l := &listener{
		name: name, from: from, ordering: o, replicas: 1,
		concurrency: pick(r, 1, 2, 8), prefetch: pick(r, -1, -1, 0, 1, 3, 100), batch: pick(r, 0, 0, 4),
		transacted: oneIn(r, 3), optimize: oneIn(r, 3), breaker: oneIn(r, 2), deadLetterTo: oneIn(r, 4), failover: oneIn(r, 2),
		policy: jms.RedeliveryPolicy{
			MaxRedeliveries: pick(r, 0, 1, 2, 3), InitialDelay: pick(r, 0, time.Second, 40*time.Second),
			Multiplier: pick(r, 1.0, 2), NonBlocking: oneIn(r, 6),
		},
	}
	if l.policy.MaxRedeliveries == 0 {
		l.policy.InitialDelay, l.policy.Multiplier = 0, 1
	}
	if from.IsQueue() && oneIn(r, 3) {
		l.replicas = 2
	}
	return l
}

func (l *listener) String() string {
	s := fmt.Sprintf("%s listens to %s: %d replicas, concurrency %d, %s, %d tries, first delay %v times %v",
		l.name, l.from, l.replicas, l.concurrency, l.ordering, l.tries(), l.policy.InitialDelay, l.policy.Multiplier)
	add := func(on bool, what string) {
		if on {
			s += ", " + what
		}
	}
	add(l.policy.NonBlocking, "NonBlocking")
	add(l.prefetch >= 0, fmt.Sprint("prefetch ", l.prefetch))
	add(l.batch > 0, fmt.Sprint("batches of ", l.batch))
	add(l.transacted, "transacted")
	add(l.optimize, "optimizeAcknowledge")
	add(!l.breaker, "no breaker")
	add(l.deadLetterTo, "DeadLetterTo")
	add(l.failover, "failover URL")
	return s
}

func (l *listener) tries() int { return l.policy.MaxRedeliveries + 1 }

func (l *listener) options() []container.Option {
	options := []container.Option{
		container.MaxConcurrentConsumers(l.concurrency), container.Redelivery(l.policy),
		container.Transacted(l.transacted), container.OptimizeAcknowledge(l.optimize),
		container.Recovery(container.RecoveryPolicy{InitialDelay: 100 * time.Millisecond, MaxDelay: time.Second}),
	}
	add := func(on bool, more ...container.Option) {
		if on {
			options = append(options, more...)
		}
	}
	add(l.from.IsTopic(), container.Durable(l.name), container.ClientID(l.name))
	add(l.ordering == byKey, container.OrderBy(func(o order) string { return o.Customer }))
	add(l.prefetch >= 0, container.Prefetch(l.prefetch))
	add(l.batch > 0, container.BatchSize(l.batch))
	add(!l.breaker, container.Breaker(container.BreakerPolicy{}))
	add(l.deadLetterTo, container.DeadLetterTo(failed))
	return options
}

// replica is one process that runs a listener. It shares nothing with the next.
type replica struct {
	*container.Container
	stop func()
}

func (w *world) startReplica(l *listener) *replica {
	factory := w.newFactory(l.failover)
	tmpl, err := template.New(factory)
	require.NoError(w.t, err)
	handle := func(ctx context.Context, messages []*jms.Message) error {
		t := w.model.begin(l, messages)
		var err error
		for i := 0; l.transacted && err == nil && i < len(messages); i++ {
			_, err = tmpl.Send(ctx, receipts, nil, template.Property("n", numberOf(messages[i])), template.Property("listener", l.name))
		}
		time.Sleep(t.work)
		if err != nil {
			w.model.end(t, transient)
			return err
		}
		w.model.end(t, t.outcome)
		return t.outcome.act(messages[0])
	}
	handler := container.Handle(func(ctx context.Context, m *jms.Message) error { return handle(ctx, []*jms.Message{m}) })
	if l.batch > 0 {
		handler = container.HandleBatch(handle)
	}
	c, err := container.New(factory, l.from, handler, l.options()...)
	require.NoError(w.t, err, l)

	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- c.Run(ctx) }()
	return &replica{c, func() {
		cancel()
		assert.NoError(w.t, errors.Join(<-ended, factory.Close()), l)
	}}
}

func numberOf(m *jms.Message) int {
	n, _ := m.Properties["n"].(int32)
	return int(n)
}

// outcome is how a handler ends.
type outcome string

const (
	success       outcome = "succeeds"
	transient     outcome = "fails"
	panics        outcome = "panics"
	permanent     outcome = "fails with Permanent"
	postpones     outcome = "fails with RetryAfter a minute"
	acksThenFails outcome = "calls Acknowledge, and fails"
)

var errHandler = errors.New("the handler failed")

func (o outcome) act(m *jms.Message) error {
	switch o {
	case success:
		return nil
	case panics:
		panic(errHandler)
	case permanent:
		return container.Permanent(errHandler)
	case postpones:
		return container.RetryAfter(time.Minute, errHandler)
	case acksThenFails:
		_ = m.Acknowledge() // whatever it answers, the message is the container's to settle
	case transient:
	}
	return errHandler
}
