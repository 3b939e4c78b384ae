package simulation_test

import (
	"crypto/rand"
	"log/slog"
	mathrand "math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/jms"
)

const (
	mainConnector = "main"
	// doomed ends the URL of a second connector, whose connections can be cut alone.
	doomed = "-doomed"
)

var silent = slog.New(slog.DiscardHandler)

// world is the real broker and its clients. Only the test's goroutine uses it.
type world struct {
	t      *testing.T
	random *mathrand.Rand
	model  *model

	url    string
	store  *memory.Engine
	broker *broker.Broker
	admin  broker.Admin

	factory   *jms.ConnectionFactory // of the senders and the plain consumers
	conn      *jms.Connection
	listeners []*listener // the first is the queue's
	idlers    []*jms.Connection
}

func newWorld(t *testing.T, r *mathrand.Rand) *world {
	w := &world{t: t, random: r, url: "vm://" + strings.ToLower(rand.Text()), store: memory.New()}
	w.listeners = []*listener{newListener(r, "shipping", orders, pick(r, unordered, byGroup, byKey))}
	if oneIn(r, 2) {
		o := pick(r, unordered, byGroup, byKey)
		w.listeners = append(w.listeners, newListener(r, "billing", events, o), newListener(r, "mail", events, o))
	}
	w.model = newModel(w.listeners)
	w.startBroker()
	w.factory = w.newFactory(false)
	for _, l := range w.listeners {
		for range l.replicas {
			l.running = append(l.running, w.startReplica(l))
		}
	}
	synctest.Wait()
	return w
}

func (w *world) startBroker() {
	var err error
	w.broker, err = broker.Start(w.t.Context(), broker.Config{Store: w.store, Logger: silent, Connectors: []broker.Connector{
		{Name: mainConnector, URI: w.url}, {URI: w.url + doomed},
	}})
	require.NoError(w.t, err)
	w.admin, err = w.broker.Admin()
	require.NoError(w.t, err)
}

func (w *world) newFactory(failover bool) *jms.ConnectionFactory {
	url := w.url
	if failover {
		url = "failover:(" + url + ")?maxReconnectDelay=1000"
	}
	factory, err := jms.NewConnectionFactory(url, jms.Logger(silent))
	require.NoError(w.t, err)
	return factory
}

func (w *world) connect() *jms.Connection {
	conn, err := w.factory.Connect(w.t.Context())
	require.NoError(w.t, err)
	return conn
}

// session opens one on a connection that lasts until it is cut.
func (w *world) session(mode jms.AckMode) *jms.Session {
	if w.conn == nil || w.conn.State() != jms.Connected {
		w.conn = w.connect()
	}
	session, err := w.conn.NewSession(mode)
	require.NoError(w.t, err)
	return session
}

func (w *world) close() {
	for _, l := range w.listeners {
		for _, r := range l.running {
			r.stop()
		}
	}
	assert.NoError(w.t, w.factory.Close())
	assert.NoError(w.t, w.broker.Close())
}

// check holds what the broker has against the model, and reports whether the rules still hold.
func (w *world) check() bool {
	synctest.Wait()
	var seen snapshot
	for _, l := range w.listeners {
		selection := broker.Selection{ClientID: l.name, Subscription: l.name}
		if l.from.IsQueue() {
			selection = queueSelection(l.from)
		}
		for _, m := range w.browse(selection) {
			seen.waiting = append(seen.waiting, place{l.name, numberAtBroker(m)})
		}
	}
	seen.dead = append(w.deadLetters(jms.DeadLetterQueue), w.deadLetters(failed)...)
	for _, m := range w.browse(queueSelection(receipts)) {
		name, _ := m.Property("listener").(string)
		seen.receipts = append(seen.receipts, place{name, numberAtBroker(m)})
	}
	return w.model.check(seen)
}

func (w *world) deadLetters(queue jms.Destination) (places []place) {
	for _, m := range w.browse(queueSelection(queue)) {
		name, durable := m.Property("originalSubscriptionName").(string)
		if !durable {
			name = w.listeners[0].name
		}
		places = append(places, place{name, numberAtBroker(m)})
	}
	return places
}

func (w *world) browse(s broker.Selection) (messages []*broker.Message) {
	if _, exists := w.admin.Destination(s.Queue); !exists && s.Subscription == "" {
		return nil
	}
	for m, err := range w.admin.Browse(s) {
		require.NoError(w.t, err)
		messages = append(messages, m.Message)
	}
	return messages
}

func queueSelection(queue jms.Destination) broker.Selection {
	return broker.Selection{Queue: address.Queue(queue.Name())}
}

func numberAtBroker(m *broker.Message) int {
	n, _ := m.Property("n").(int32)
	return int(n)
}
