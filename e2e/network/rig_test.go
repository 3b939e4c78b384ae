package network

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const (
	patience = 2 * time.Minute
	// user and password are the login on a broker that has users.
	user, password = "link", "open sesame"
)

type product string

const activeMQ, petrel product = "activemq", "petrel"

// node is a broker whose ports are known before it starts, so that others can name them.
type node struct {
	*peer.Process
	product
	name, dir     string
	port, console string
	// morePorts is further transportConnector elements.
	morePorts string
	login     []jms.Option
}

func newNode(t testing.TB, kind product, name string) *node {
	ports := peer.FreePorts(t, 2)
	return &node{product: kind, name: name, dir: t.TempDir(), port: peer.Address(ports[0]), console: peer.Address(ports[1])}
}

func (n *node) url() string { return "tcp://" + n.port }

// configure writes the same file for either product, with these elements inside its <broker>.
func (n *node) configure(t testing.TB, elements string) (path string) {
	const file = `<beans xmlns="http://www.springframework.org/schema/beans" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
  http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <broker xmlns="http://activemq.apache.org/schema/core" useJmx="false" brokerName="%s" dataDirectory="%s" schedulerSupport="true">
    %s
    <transportConnectors><transportConnector uri="%s"/>%s</transportConnectors>
  </broker>
</beans>`
	path = filepath.Join(n.dir, "activemq.xml")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, file, n.name, n.dir, elements, n.url(), n.morePorts), 0o600))
	return path
}

func (n *node) start(t testing.TB, elements string) *node {
	path := n.configure(t, elements)
	if n.product == activeMQ {
		n.Process = peer.Start(t, []string{n.port}, peer.ActiveMQCommand(t, path)...)
	} else {
		n.Process = peer.Start(t, []string{n.port, n.console}, peer.PetrelBinary(t), "serve", "--config", path, "--console", n.console)
	}
	return n
}

func connectors(elements string) string {
	return "<networkConnectors>" + elements + "</networkConnectors>"
}

// connector is a networkConnector element. ActiveMQ's own pauses between tries would grow to 30 s.
func connector(url, attributes, lists string) string {
	return fmt.Sprintf(`<networkConnector uri="static:(%s)?initialReconnectDelay=100&amp;maxReconnectDelay=200" %s>%s</networkConnector>`, url, attributes, lists)
}

func command(t testing.TB, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), peer.PetrelBinary(t), args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// get returns a page of Petrel's console.
func (n *node) get(t testing.TB, path string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n.console+path, nil)
	require.NoError(t, err)
	if n.login != nil {
		request.SetBasicAuth(user, password)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

type client struct {
	t testing.TB
	*jms.Session
}

// client does not hide duplicates, as the Go client otherwise would.
func (n *node) client(t testing.TB, options ...jms.Option) client {
	options = append(options, jms.CheckForDuplicates(false), jms.Logger(slog.New(slog.DiscardHandler)), jms.Reconnect(false))
	return client{t, peer.Session(t, n.url(), jms.AutoAcknowledge, append(options, n.login...)...)}
}

func (c client) listen(from jms.Destination, options ...jms.ConsumerOption) *jms.Consumer {
	c.t.Helper()
	return peer.Consumer(c.t, c.Session, from, options...)
}

func (c client) sendMessage(to jms.Destination, m *jms.Message, options ...jms.SendOption) jms.SendResult {
	c.t.Helper()
	producer := peer.Producer(c.t, c.Session, to)
	defer producer.Close()
	result, err := producer.Send(c.t.Context(), m, options...)
	require.NoError(c.t, err)
	return result
}

func (c client) send(to jms.Destination, texts ...string) {
	c.t.Helper()
	producer := peer.Producer(c.t, c.Session, to)
	defer producer.Close()
	for _, text := range texts {
		_, err := producer.Send(c.t.Context(), jms.NewTextMessage(text))
		require.NoError(c.t, err)
	}
}

// awaitConsumers returns once the broker has so many consumers of a destination, counting those of its links.
func (c client) awaitConsumers(of jms.Destination, count int) {
	c.t.Helper()
	advisories := c.listen(jms.ConsumerAdvisories(of))
	defer advisories.Close()
	take(c.t, advisories, count)
}

func (c client) depth(queue jms.Destination) (count int) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	for _, err := range c.Connection().Browse(ctx, queue) {
		require.NoError(c.t, err)
		count++
	}
	return count
}

func take(t testing.TB, consumer *jms.Consumer, count int) (texts []string) {
	t.Helper()
	for range count {
		texts = append(texts, peer.Receive(t, consumer).Body.String())
	}
	return texts
}

func numbers(prefix string, count int) (all []string) {
	for n := range count {
		all = append(all, prefix+strconv.Itoa(n))
	}
	return all
}

// nothing is the selector of a consumer that draws messages over a link, and takes none.
var nothing = jms.Selector("absent = 1")
