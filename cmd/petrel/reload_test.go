package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
)

type sharedText struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *sharedText) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

// await returns the first match of a pattern.
func (s *sharedText) await(t *testing.T, pattern string) (match string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	require.Eventually(t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		match = wanted.FindString(s.text.String())
		return match != ""
	}, time.Minute, time.Millisecond, pattern)
	return match
}

// shop is a broker on a file that its test changes. Commands log in as boss.
type shop struct {
	*testing.T
	path, url string
	log       sharedText
}

const shopXML = `<broker persistent="false"><plugins>
<simpleAuthenticationPlugin><users>
  <authenticationUser username="boss" password="sample-1" groups="admins"/>
  <authenticationUser username="till" password="sample-1" groups="tills"/>
  <authenticationUser username="van" password="sample-1" groups="vans"/>
</users></simpleAuthenticationPlugin>
<authorizationPlugin><map><authorizationMap><authorizationEntries>
  <authorizationEntry queue=">" read="admins,tills" write="admins" admin="admins"/>
  <authorizationEntry topic=">" read="admins" write="admins" admin="admins"/>
</authorizationEntries></authorizationMap></map></authorizationPlugin>
</plugins><transportConnectors><transportConnector uri="auto://127.0.0.1:0"/></transportConnectors></broker>`

func openShop(t *testing.T, changes ...string) *shop {
	dir := t.TempDir()
	s := &shop{T: t, path: filepath.Join(dir, "activemq.xml")}
	s.edit(changes...)
	code := make(chan int, 1)
	go func() {
		code <- run(t.Context(), []string{"serve", "--config", s.path, "--data", dir, "--console", "127.0.0.1:0"}, streams{nil, &s.log, &s.log})
	}()
	t.Cleanup(func() { require.Equal(t, exitOK, <-code) })
	s.log.await(t, "broker ready")
	s.url = strings.Replace(s.log.await(t, `auto://[\d.:]+`), "auto", "tcp", 1)
	for name, value := range map[string]string{"URL": s.url, "CONSOLE": s.log.await(t, `http://[\d.:]+`), "USER": "boss", "PASSWORD": "sample-1"} {
		t.Setenv("PETREL_"+name, value)
	}
	return s
}

// edit saves shopXML with pairs of old and new text replaced.
func (s *shop) edit(changes ...string) {
	require.NoError(s, os.WriteFile(s.path, []byte(strings.NewReplacer(changes...).Replace(shopXML)), 0o600))
}

func (s *shop) session(user string) *jms.Session {
	factory, err := jms.NewConnectionFactory(s.url, jms.Credentials(user, "sample-1"), jms.ClientID(user+"-1"), jms.Reconnect(false))
	require.NoError(s, err)
	s.Cleanup(func() { _ = factory.Close() }) // the broker may have closed its connection
	conn, err := factory.Connect(s.Context())
	require.NoError(s, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(s, err)
	return session
}

const forward = `<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
<compositeQueue name="in"><forwardTo><queue physicalName="orders"/></forwardTo></compositeQueue>
</virtualDestinations></virtualDestinationInterceptor></destinationInterceptors></broker>`

func TestAReloadAppliesAllOrNothing(t *testing.T) {
	s := openShop(t)
	succeed(t, "", "send", "orders", "first")
	consumer, err := s.session("till").NewConsumer(t.Context(), jms.Queue("orders"))
	require.NoError(t, err)
	s.session("van")
	changes := []string{`"admins,tills"`, `"admins"`, `username="van"`, `username="lorry"`, "</broker>", forward, "127.0.0.1:0", "127.0.0.1:1"}

	s.edit(append(changes, "<broker ", `<broker brokerNam="x" `)...)
	refused := petrel(t, "", "reload")
	require.Equal(t, exitFailure, refused.code)
	require.Regexp(t, `(?s)nothing has changed.*activemq.xml:1: .*did you mean "brokerName"`, refused.err)
	require.Regexp(t, `van-1 +van `, succeed(t, "", "connections", "list"))
	_, err = consumer.Receive(t.Context())
	require.NoError(t, err)
	// Receive does not wait for its acknowledgement, which the next reload must not overtake.
	awaitStat(t, func(s status) bool { return s.Destinations[0].Messages == 0 }, "orders")

	s.edit(changes...)
	require.Contains(t, petrel(t, "", "reload", "--user", "till").err, "no admin permission")
	require.Equal(t, "Reloaded.\nNeeds a restart: transportConnectors\n", succeed(t, "", "reload"))
	succeed(t, "", "send", "in", "second")
	_, err = consumer.Receive(t.Context())
	require.Error(t, err)
	require.Equal(t, "second\n", succeed(t, "", "browse", "orders"))
	open := succeed(t, "", "connections", "list")
	require.Contains(t, open, "till-1")
	require.NotContains(t, open, "van-1")

	s.edit("<plugins>", "<plugins><loggingBrokerPlugin/>")
	require.JSONEq(t, `{"needRestart": []}`, succeed(t, "", "reload", "--json"))
	s.log.await(t, `unsupported setting.*loggingBrokerPlugin`)
}

func TestRuntimeConfigurationPluginNoticesAChangedFile(t *testing.T) {
	plugin := []string{"<plugins>", `<plugins><runtimeConfigurationPlugin checkPeriod="10"/>`}
	s := openShop(t, plugin...)
	s.edit(append(plugin, "</broker>", "")...)
	s.log.await(t, "was not reloaded.*not well-formed")
	s.edit(append(plugin, "</broker>", forward)...)
	s.log.await(t, "configuration reloaded")
	succeed(t, "", "send", "in", "x")
	require.Equal(t, "x\n", succeed(t, "", "browse", "orders"))
}

func TestConnectionsAreClosedByExactName(t *testing.T) {
	s := openShop(t)
	s.session("till")
	s.session("van")
	s.log.await(t, `msg=login user=van from=127.0.0.1:\d+ protocol=openwire`)
	require.Contains(t, petrel(t, "", "connections", "close", "van", "--yes").err, "no connection matches")
	require.Equal(t, exitFailure, petrel(t, "n\n", "connections", "close", "van-1").code)
	require.Equal(t, "Closed 1 connection.\n", succeed(t, "y\n", "connections", "close", "van-1"))
	require.Equal(t, "Closed 1 connection.\n", succeed(t, "", "connections", "close", "--of-user", "till", "--yes"))
	require.Equal(t, "[]\n", succeed(t, "", "connections", "list", "--json"))
}

func TestAPurgeIsLoggedAndCreatesNoQueue(t *testing.T) {
	s := openShop(t)
	for _, command := range []string{"browse typo", "purge typo --yes", "dlq retry typo --yes"} {
		got := petrel(t, "", append(strings.Fields(command), "--url", s.url)...)
		require.Equal(t, exitFailure, got.code, command)
		require.Contains(t, got.err, "typo")
		require.Equal(t, exitFailure, petrel(t, "", "stat", "typo").code, command)
	}
	require.Empty(t, succeed(t, "", "browse", "ActiveMQ.DLQ"))
	require.Equal(t, "Retried 0 messages.\n", succeed(t, "", "dlq", "retry", "--yes", "--url", s.url))

	for queue, route := range map[string][]string{"api": nil, "port": {"--url", s.url}, "stomp": {"--url", strings.Replace(s.url, "tcp", "stomp", 1)}} {
		succeed(t, "", "send", queue, "a", "b")
		succeed(t, "", append([]string{"purge", queue, "--yes"}, route...)...)
		s.log.await(t, fmt.Sprintf(`on=queue://%s (messages|count)=2 user=boss`, queue))
	}
}
