package migrate

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// recipe returns the arguments of each command in a section of the manual, with its paths replaced.
func recipe(t *testing.T, heading string, paths *strings.Replacer) (commands [][]string) {
	page, err := os.ReadFile("../../docs/moving.md")
	require.NoError(t, err)
	block := regexp.MustCompile("(?s)## " + heading + "\n.*?```sh\n(.*?)```").FindSubmatch(page)
	require.NotNil(t, block)
	for line := range strings.Lines(string(block[1])) {
		commands = append(commands, strings.Fields(paths.Replace(strings.TrimPrefix(line, "petrel "))))
	}
	return commands
}

// Petrel takes over ActiveMQ's own file and port, and then ActiveMQ takes them back.
func TestTheShortStopRecipe(t *testing.T) {
	old := peer.ActiveMQ(t)
	url, orders, prices := old.URL("tcp"), jms.Queue("orders"), jms.Topic("prices")
	session := peer.Session(t, url, jms.AutoAcknowledge, jms.ClientID("desk"))
	require.NoError(t, peer.Consumer(t, session, prices, jms.Durable("sub")).Close())
	require.NoError(t, peer.Consumer(t, session, jms.Topic("idle"), jms.Durable("NC-DS_other_idle")).Close()) // as a network link leaves
	producer := peer.Producer(t, session, jms.Destination{})
	send := func(to jms.Destination, options ...jms.SendOption) string {
		sent, err := producer.SendTo(t.Context(), to, jms.NewTextMessage("text"), options...)
		require.NoError(t, err)
		return sent.MessageID
	}
	order, price := send(orders), send(prices)
	send(orders, jms.Delay(time.Hour))
	require.NoError(t, session.Connection().Close())
	requireServed := func() {
		session := peer.Session(t, url, jms.AutoAcknowledge, jms.ClientID("desk"))
		require.Equal(t, order, peer.Receive(t, peer.Consumer(t, session, orders)).ID)
		require.Equal(t, price, peer.Receive(t, peer.Consumer(t, session, prices, jms.Durable("sub"))).ID)
		require.Len(t, jobsOf(t, session.Connection(), time.Now(), time.Now().Add(2*time.Hour)), 1)
		require.NoError(t, session.Connection().Close())
	}

	// As ActiveMQ's stock file does, this one names its store by the data directory.
	text, err := os.ReadFile(filepath.Join(old.Dir, "activemq.xml"))
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "activemq.xml")
	require.NoError(t, os.WriteFile(file, []byte(strings.ReplaceAll(string(text), old.Dir, "${activemq.data}")), 0o600))
	steps := recipe(t, "A short stop", strings.NewReplacer("/var/lib/activemq/data", old.Dir, "/var/lib/petrel", t.TempDir(), "activemq.xml", file))
	require.Len(t, steps, 3)
	require.Contains(t, petrel(t, 1, steps[0]...), "ActiveMQ is running")
	old.Stop()
	require.Contains(t, petrel(t, 2, "serve", "--config", file, "--data", old.Dir, "--console", "off"), "petrel import --activemq")
	require.Contains(t, petrel(t, 2, "import", "--activemq", old.Dir, "--data", filepath.Join(old.Dir, "kahadb")), "inside ActiveMQ's")
	require.Contains(t, petrel(t, 0, steps[0]...), "Would import 2 messages, 1 durable subscription, 1 scheduled job")
	require.Contains(t, petrel(t, 0, steps[1]...), "Imported 2 messages, 1 durable subscription, 1 scheduled job")
	serve := append(append([]string{peer.PetrelBinary(t)}, steps[2]...), "--console", "off")
	current := peer.Start(t, []string{strings.TrimPrefix(url, "tcp://")}, serve...)
	requireServed()

	current.Stop()
	old.Start()
	requireServed()
}

func jobsOf(t *testing.T, conn *jms.Connection, from, to time.Time) (ids []string) {
	for job, err := range conn.ScheduledJobsBetween(t.Context(), from, to) {
		require.NoError(t, err)
		ids = append(ids, job.ID)
	}
	return ids
}
