package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const patience = 2 * time.Minute

// node is a petrel process, with its addresses for clients and for other nodes.
type node struct {
	*peer.Process
	dir, client, bind string
}

type cluster struct {
	t     testing.TB
	nodes []*node
	token string
}

const portsInBlock = 10

var (
	firstBlock  = rand.Uint32N(1 << 16)
	blocksTried atomic.Uint32
)

// freeAddress returns the first port of a block that it gives to nobody else. A
// standby leaves its client port closed for a long time, so the blocks lie below
// the ports of outgoing connections and of the other packages' servers.
func freeAddress(t testing.TB, host string) string {
	for {
		if listener, err := net.Listen("tcp", fmt.Sprintf("%s:%d", host, 5000+(firstBlock+blocksTried.Add(1))%700*portsInBlock)); err == nil {
			require.NoError(t, listener.Close())
			return listener.Addr().String()
		}
	}
}

func hostOf(i int) string { return fmt.Sprint("127.0.0.", i+2) }

func planCluster(t testing.TB, size int) *cluster {
	c := &cluster{t: t}
	for range size {
		c.plan()
	}
	return c
}

func (c *cluster) plan() *node {
	n := &node{dir: c.t.TempDir(), client: freeAddress(c.t, "127.0.0.1"), bind: freeAddress(c.t, hostOf(len(c.nodes)))}
	c.nodes = append(c.nodes, n)
	return n
}

func (c *cluster) serve(n *node, flags ...string) {
	command := []string{
		peer.PetrelBinary(c.t), "serve", "--store=replicated", "--data", n.dir, "--listen", "tcp://" + n.client,
		"--cluster-bind", n.bind,
	}
	if c.token != "" {
		command = append(command, "--cluster-token="+c.token)
	}
	n.Process = peer.Start(c.t, nil, append(command, flags...)...)
}

func (c *cluster) join(address func(*node) string) string {
	var addresses []string
	for _, n := range c.nodes {
		addresses = append(addresses, address(n))
	}
	return strings.Join(addresses, ",")
}

func (c *cluster) peers() string { return "--peers=" + c.join(func(n *node) string { return n.bind }) }

func (c *cluster) start() *cluster {
	for _, n := range c.nodes {
		c.serve(n, c.peers())
	}
	c.awaitHealthy()
	return c
}

// URL is the address of the present master.
func (c *cluster) URL(scheme string) string { return scheme + "://" + c.master().client }

func (c *cluster) failoverURL() string {
	return "failover:(" + c.join(func(n *node) string { return "tcp://" + n.client }) + ")?maxReconnectDelay=50"
}

// Kill kills every node.
func (c *cluster) Kill() {
	for _, n := range c.nodes {
		n.Kill()
	}
}

// Start follows Kill.
func (c *cluster) Start() {
	for _, n := range c.nodes {
		n.Start()
	}
	c.master()
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "waited in vain for %s", what)
	}
}

func (n *node) serves() bool {
	conn, err := net.Dial("tcp", n.client)
	return err == nil && conn.Close() == nil
}

// master waits until exactly one node has its client port open.
func (c *cluster) master() *node {
	c.t.Helper()
	var open []*node
	c.await("one master", func() bool {
		open = slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !n.serves() })
		return len(open) == 1
	})
	return open[0]
}

// awaitHealthy waits until each node says that all of them are there and vote.
func (c *cluster) awaitHealthy() {
	c.t.Helper()
	for _, n := range c.nodes {
		c.await(n.bind+" to vote", func() bool {
			status, err := replicated.Admin{Address: n.bind, SecurityToken: c.token}.Status(c.t.Context())
			return err == nil && len(status.Members) == len(c.nodes) &&
				(status.Role == store.Master || strings.HasSuffix(status.Waiting, "is the master")) &&
				!slices.ContainsFunc(status.Members, func(m store.Member) bool { return !m.Reachable || m.Role == replicated.Joining })
		})
	}
}

var quiet = jms.Logger(slog.New(slog.DiscardHandler))

// withSession runs work on a connection of its own.
func withSession(ctx context.Context, url string, mode jms.AckMode, work func(*jms.Session) error) error {
	factory, err := jms.NewConnectionFactory(url, quiet, jms.Reconnect(strings.HasPrefix(url, "failover:")))
	if err != nil {
		return err
	}
	defer factory.Close()
	conn, err := factory.Connect(ctx)
	if err != nil {
		return err
	}
	session, err := conn.NewSession(mode)
	if err != nil {
		return err
	}
	return work(session)
}

var orders = jms.Queue("orders")

func send(t testing.TB, url, text string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, withSession(ctx, url, jms.AutoAcknowledge, func(session *jms.Session) error {
		producer, err := session.NewProducer(ctx, orders)
		if err == nil {
			_, err = producer.Send(ctx, jms.NewTextMessage(text))
		}
		return err
	}))
}

func browse(t testing.TB, url string, queue jms.Destination) (texts []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, withSession(ctx, url, jms.AutoAcknowledge, func(session *jms.Session) error {
		for m, err := range session.Connection().Browse(ctx, queue) {
			if err != nil {
				return err
			}
			texts = append(texts, m.Body.String())
		}
		return nil
	}))
	return texts
}
