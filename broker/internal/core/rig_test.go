package core

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	memstore "github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/wire/primitive"
)

var (
	orders = address.Queue("orders")
	prices = address.Topic("prices")
	dlq    = address.Queue(policy.DefaultDeadLetterQueue)
)

// rig is a Core on a store that it can restart on.
type rig struct {
	*Core
	t      require.TestingT
	config Config
	engine store.Engine
}

func newRig(t require.TestingT, config Config) *rig { return newRigOn(t, memstore.New(), config) }

func newRigOn(t require.TestingT, engine store.Engine, config Config) *rig {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	r := &rig{t: t, config: config, engine: engine}
	r.start()
	return r
}

// withRig runs a test on fake time, which advance moves.
func withRig(t *testing.T, settings policy.Messaging, test func(*testing.T, *rig)) {
	withConfig(t, Config{Messaging: settings}, test)
}

func withConfig(t *testing.T, config Config, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, config)
		defer r.stop()
		test(t, r)
	})
}

func withPolicy(p policy.Destination) policy.Messaging {
	return policy.Messaging{Policies: []policy.Destination{p}}
}

func (r *rig) start() {
	var err error
	r.config.Store, err = r.engine.Acquire(context.Background())
	require.NoError(r.t, err)
	r.config.Spill = memstore.New()
	r.Core, err = New(r.config)
	require.NoError(r.t, err)
}

func (r *rig) stop() {
	r.Close()
	require.NoError(r.t, r.config.Store.Close())
}

func (r *rig) restart() {
	r.stop()
	r.start()
}

// crash restarts without storing what a clean stop would.
func (r *rig) crash() {
	r.mu.Lock()
	r.panicked = true
	r.mu.Unlock()
	r.restart()
}

func (r *rig) settle() { require.NoError(r.t, r.Settle(context.Background())) }

func (r *rig) advance(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
	r.settle()
}

// contents returns the labels of the messages in a queue.
func (r *rig) contents(queue address.Address) []string {
	labels := []string{}
	for _, m := range r.messages(queue) {
		labels = append(labels, m.CorrelationID)
	}
	return labels
}

func (r *rig) messages(queue address.Address) (all []*message.Message) {
	r.settle()
	if _, exists := r.Destination(queue); !exists {
		return nil
	}
	for m, err := range r.Browse(Selection{Queue: queue}) {
		require.NoError(r.t, err)
		all = append(all, m.Message)
	}
	return all
}

// client is a connection that reads its outbox when asked.
type client struct {
	*Conn
	rig    *rig
	events []Event
	tokens uint64
}

func (r *rig) connect(login Login) *client {
	c := &client{Conn: r.Open(func() {}), rig: r}
	require.NoError(r.t, c.Login(login))
	return c
}

func (r *rig) client() *client { return r.connect(Login{}) }

// read takes events until the Core has no more.
func (c *client) read() {
	for {
		c.rig.settle()
		events := c.Take(nil)
		if len(events) == 0 {
			return
		}
		c.events = append(c.events, events...)
	}
}

// pick removes and returns the events of one kind.
func (c *client) pick(kind EventKind) (picked []Event) {
	c.read()
	var rest []Event
	for _, e := range c.events {
		if e.Kind == kind {
			picked = append(picked, e)
		} else {
			rest = append(rest, e)
		}
	}
	c.events = rest
	return picked
}

func (c *client) token() Token {
	c.tokens++
	return Token{N: c.tokens}
}

// answer returns the outcome of the one request that is open.
func (c *client) answer() error {
	receipts := c.pick(Receipt)
	require.Len(c.rig.t, receipts, 1)
	return receipts[0].Err
}

// message makes a persistent message with a label; properties are name, value, name, value.
func (c *client) message(to address.Address, label string, properties ...any) *message.Message {
	set := map[string]any{}
	for i := 0; i < len(properties); i += 2 {
		set[properties[i].(string)] = properties[i+1]
	}
	encoded, err := primitive.EncodeMap(set)
	require.NoError(c.rig.t, err)
	return &message.Message{
		ID: c.NewMessageID(), Destination: to, CorrelationID: label, Properties: encoded, Timestamp: time.Now().UnixMilli(),
		Kind: message.BodyBytes, Body: []byte(label), Persistent: true, Priority: 4,
	}
}

func (c *client) try(m *message.Message) error {
	c.Send(Send{Message: m, Token: c.token()})
	return c.answer()
}

func (c *client) put(m *message.Message) { require.NoError(c.rig.t, c.try(m)) }

func (c *client) send(to address.Address, labels ...string) {
	for _, label := range labels {
		c.put(c.message(to, label))
	}
}

func (c *client) subscribe(options ConsumerOptions) *Consumer {
	consumer, err := c.Subscribe(options)
	require.NoError(c.rig.t, err)
	return consumer
}

func (c *client) consume(from address.Address) *Consumer {
	return c.subscribe(ConsumerOptions{Destination: from, Prefetch: 1000})
}

func (c *client) settle(e Event, outcome Outcome) {
	require.NoError(c.rig.t, e.Consumer.Settle(Settlement{Last: Ref{Seq: e.Seq}, Single: true, Outcome: outcome, Cause: "no good"}))
}

// received returns the labels of the new deliveries.
func (c *client) received() []string { return labels(c.pick(Delivery)) }

func labels(deliveries []Event) []string {
	all := []string{}
	for _, e := range deliveries {
		all = append(all, e.Message.CorrelationID)
	}
	return all
}

func words(text string) []string { return append([]string{}, strings.Fields(text)...) }
