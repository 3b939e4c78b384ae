package network_test

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/jms"
)

// The tests run in a synctest bubble over vm://, so a wait costs nothing and ends only when all else has come to rest.

type connector = policy.NetworkConnector

// node is a broker that keeps its store and its address over restarts.
type node struct {
	t      *testing.T
	config broker.Config
	*broker.Broker
}

func urlOf(name string) string { return "vm://" + name }

func to(name string) string { return "static:(" + urlOf(name) + ")" }

func start(t *testing.T, name string, connectors ...connector) *node {
	return startWith(t, broker.Config{Name: name, NetworkConnectors: connectors})
}

func startWith(t *testing.T, config broker.Config) *node {
	config.Store, config.Connectors = memory.New(), []broker.Connector{{URI: urlOf(config.Name)}}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	n := &node{t: t, config: config}
	n.start()
	t.Cleanup(func() { n.stop() })
	return n
}

func (n *node) start() {
	var err error
	n.Broker, err = broker.Start(n.t.Context(), n.config)
	require.NoError(n.t, err)
	rest()
}

func (n *node) stop() { require.NoError(n.t, n.Close()) }

// rest outlasts the longest pause of a link.
func rest() { time.Sleep(6 * time.Second) }

func (n *node) admin() broker.Admin {
	admin, err := n.Admin()
	require.NoError(n.t, err)
	return admin
}

func (n *node) link() broker.LinkStats {
	n.t.Helper()
	rest()
	links := n.admin().Stats().Links
	require.Len(n.t, links, 1)
	return links[0]
}

func (n *node) depth(queue string) int {
	rest()
	stats, _ := n.admin().Destination(address.Queue(queue))
	return int(stats.Messages)
}

// loseConfirmations has each acknowledgement of a queue's message cut the link instead.
func (n *node) loseConfirmations(queue string) {
	n.admin().SetFaults(broker.Faults{AtStep: func(s broker.Step) broker.Cut {
		if s.Kind == broker.StepAck && s.Destination == address.Queue(queue) {
			return broker.CutBefore
		}
		return broker.NoCut
	}})
}

type client struct {
	t *testing.T
	*jms.Session
}

func (n *node) client(options ...jms.Option) client {
	factory, err := jms.NewConnectionFactory(urlOf(n.config.Name), append(options, jms.CheckForDuplicates(false))...)
	require.NoError(n.t, err)
	n.t.Cleanup(func() { factory.Close() })
	conn, err := factory.Connect(n.t.Context())
	require.NoError(n.t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(n.t, err)
	return client{n.t, session}
}

func (c client) listen(from jms.Destination, options ...jms.ConsumerOption) *jms.Consumer {
	consumer, err := c.NewConsumer(c.t.Context(), from, options...)
	require.NoError(c.t, err)
	rest()
	return consumer
}

func (c client) send(to jms.Destination, texts ...string) {
	for _, text := range texts {
		m := jms.NewTextMessage(text)
		m.SetProperty("text", text)
		c.sendMessage(to, m)
	}
}

func (c client) sendMessage(to jms.Destination, m *jms.Message) {
	producer, err := c.NewProducer(c.t.Context(), to)
	require.NoError(c.t, err)
	defer producer.Close()
	_, err = producer.Send(c.t.Context(), m)
	require.NoError(c.t, err)
}

// all returns every message that reaches a consumer.
func all(consumer *jms.Consumer) (messages []*jms.Message) {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 6*time.Second)
		m, err := consumer.Receive(ctx)
		cancel()
		if err != nil {
			return messages
		}
		messages = append(messages, m)
	}
}

func texts(consumer *jms.Consumer) (found []string) {
	for _, m := range all(consumer) {
		text, _ := m.Properties["text"].(string)
		found = append(found, text)
	}
	return found
}

func numbers(count int) (all []string) {
	for n := range count {
		all = append(all, strconv.Itoa(n))
	}
	return all
}

func list(texts ...string) []string { return texts }

func queues(names ...string) (all []address.Address) {
	for _, name := range names {
		all = append(all, address.Queue(name))
	}
	return all
}
