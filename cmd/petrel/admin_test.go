package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/config"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

// serveWithConsole runs a broker until the test ends, and returns the two addresses that it logs.
func serveWithConsole(t *testing.T, dir string) (url, web string) {
	log, out := io.Pipe()
	code := make(chan int, 1)
	go func() {
		defer out.Close()
		code <- run(t.Context(), []string{"serve", "--data", dir, "--listen", "tcp://127.0.0.1:0", "--console", "127.0.0.1:0"}, streams{nil, out, out})
	}()
	t.Cleanup(func() { require.Equal(t, exitOK, <-code) })
	var printed string
	for lines := bufio.NewScanner(log); !strings.Contains(printed, "broker ready") || !strings.Contains(printed, "http://"); printed += lines.Text() + "\n" {
		require.True(t, lines.Scan(), printed)
	}
	go io.Copy(io.Discard, log) //nolint:errcheck // it ends when the broker does
	url, web = regexp.MustCompile(`tcp://[\d.:]+`).FindString(printed), regexp.MustCompile(`http://[\d.:]+`).FindString(printed)
	require.Eventually(t, func() bool {
		ready, err := http.Get(web + "/readyz")
		return err == nil && ready.Body.Close() == nil && ready.StatusCode == http.StatusOK
	}, time.Minute, time.Millisecond)
	return url, web
}

func rejectOne(t *testing.T, url, queue string) {
	err := connectionFlags{URL: url}.withSession(t.Context(), streams{err: io.Discard}, jms.IndividualAcknowledge, func(s *jms.Session) error {
		consumer, err := s.NewConsumer(t.Context(), jms.Queue(queue))
		require.NoError(t, err)
		m, err := consumer.Receive(t.Context())
		require.NoError(t, err)
		return m.DeadLetter(io.ErrUnexpectedEOF)
	})
	require.NoError(t, err)
}

func TestOperatorCommands(t *testing.T) {
	url, web := serveWithConsole(t, t.TempDir())
	require.Equal(t, "Retried 0 messages.\n", succeed(t, "", "dlq", "retry", "--yes", "--console", web))
	for queue, route := range map[string][]string{"api": {"--console", web}, "port": {"--url", url}} {
		via := func(args ...string) []string { return append(args, route...) }
		succeed(t, "", "send", "-u", url, queue, "one")
		succeed(t, "", "send", "-u", url, queue, "two", "--priority", "7")
		require.Equal(t, "two\n", succeed(t, "", "browse", "-u", url, queue, "-s", "JMSPriority = 7"))
		require.Equal(t, "one\n", succeed(t, "", "browse", "-u", url, queue, "-n", "1"))

		var seen status
		require.NoError(t, json.Unmarshal([]byte(succeed(t, "", via("stat", queue, "--json")...)), &seen))
		require.Len(t, seen.Destinations, 1)
		require.EqualValues(t, 2, seen.Destinations[0].Messages)
		require.Equal(t, exitFailure, petrel(t, "", via("stat", "missing")...).code)

		rejectOne(t, url, queue)
		require.Equal(t, "Retried 1 message.\n", succeed(t, "y\n", via("dlq", "retry")...))
		for _, answer := range []string{"", "n\n"} {
			declined := petrel(t, answer, via("purge", queue)...)
			require.Equal(t, exitFailure, declined.code)
			require.Contains(t, declined.err, "--yes")
		}
		require.JSONEq(t, `{"count":1}`, succeed(t, "", via("purge", queue, "--yes", "--json", "-s", "JMSPriority = 7")...))
		require.Equal(t, "one\n", succeed(t, "", "browse", "-u", url, queue))
		require.Equal(t, exitUsage, petrel(t, "", via("purge", ">", "--yes")...).code)
	}

	succeed(t, "", "send", "-u", url, "evil\x1b[2J\nrow\u202e", "x")
	shown := succeed(t, "", "stat", "--console", web)
	require.Contains(t, shown, `evil\x1b[2J\x0arow\u202e`)
	require.Regexp(t, `Role +master`, shown)
}

func TestAFlagBeatsAVariableForTheOtherKindOfAddress(t *testing.T) {
	t.Setenv("PETREL_URL", "")
	t.Setenv("PETREL_CONSOLE", "")
	require.Equal(t, console.DefaultAddress, adminFlags{}.broker())
	t.Setenv("PETREL_URL", "tcp://a:1")
	require.Equal(t, "tcp://a:1", adminFlags{}.broker())
	t.Setenv("PETREL_CONSOLE", "b:2")
	require.Equal(t, "b:2", adminFlags{}.broker())
	require.Equal(t, "tcp://c:3", adminFlags{URL: "tcp://c:3"}.broker())
}

func TestStatWatchesUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	looks, out := 0, new(strings.Builder)
	err := (&statCommand{Watch: true, Interval: 1}).repeat(ctx, streams{nil, out, out}, func() (status, error) {
		looks++
		switch looks {
		case 2:
			return status{}, io.EOF
		case 4:
			interrupt()
		}
		return status{Broker: console.Overview{Store: store.Status{Kind: "replicated", Role: store.Standby, Members: []store.Member{{ID: "n2", Address: "b:1", Role: store.Standby, Lag: 1200}}}}}, nil
	})
	require.NoError(t, err)
	require.Len(t, regexp.MustCompile(`n2 +b:1 +standby +1,200 +unreachable`).FindAllString(out.String(), -1), 2)
	require.Contains(t, out.String(), "EOF")
}

func TestBackUpARunningBrokerAndRestoreIt(t *testing.T) {
	dir, restored, file := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "backup.jsonl")
	url, web := serveWithConsole(t, dir)
	succeed(t, "", "send", "-u", url, "orders", "kept")
	require.Contains(t, petrel(t, "", "export", "--data", dir, file).err, "--console")
	require.Contains(t, succeed(t, "", "export", "--console", web, "--json", file), `"messages":1`)
	succeed(t, "", "import", "--data", restored, file)
	url, _ = serveWithConsole(t, restored)
	require.Equal(t, "kept\n", succeed(t, "", "browse", "-u", url, "orders"))
}

func TestWhereTheConsoleListens(t *testing.T) {
	jetty := &config.Console{Address: "127.0.0.1:9000", TLS: broker.TLS{KeyStore: "jetty.jks"}, Authenticate: func(broker.Credentials) (broker.Identity, error) { return nil, io.EOF }}
	settings := func(flag string, listen ...string) *console.Config {
		c := serveCommand{brokerFlags: brokerFlags{Listen: listen}, consoleFlags: consoleFlags{Console: flag}}
		got, err := c.consoleConfig(broker.TLS{}, jetty)
		require.NoError(t, err)
		return got
	}
	require.Equal(t, jetty.Address, settings("").Address)
	require.Nil(t, settings("off"))
	require.Nil(t, settings("", "tcp://127.0.0.1:0"))
	moved := settings("9001", "tcp://127.0.0.1:0")
	require.Equal(t, "127.0.0.1:9001", moved.Address)
	require.Equal(t, &jetty.TLS, moved.TLS)
	require.NotNil(t, moved.Authenticate)

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	refused := petrel(t, "", "serve", "--data", t.TempDir(), "--listen", "tcp://127.0.0.1:0", "--console", taken.Addr().String())
	require.Equal(t, exitFailure, refused.code)
	require.Contains(t, refused.err, "open the console")
}

func TestMigrateListsWhatItLeaves(t *testing.T) {
	from, to := testbroker.Start(t), testbroker.Start(t)
	for _, queue := range []string{"a", "a", "a", "busy"} {
		succeed(t, "", "send", "-u", from.URL(), queue, "text")
	}
	succeed(t, "", "send", "-u", from.URL(), "later", "text", "--delay", "1h")
	conn, err := from.Factory().Connect(t.Context())
	require.NoError(t, err)
	session, err := conn.NewSession(jms.ClientAcknowledge)
	require.NoError(t, err)
	_, err = session.NewConsumer(t.Context(), jms.Queue("busy"))
	require.NoError(t, err)
	before := succeed(t, "", "browse", "-u", from.URL(), "a", "--json")

	args := []string{"migrate", "--from", from.URL(), "--to", to.URL(), "--batch", "2"}
	require.Equal(t, exitFailure, petrel(t, "n\n", args...).code)
	require.Regexp(t, `(?s)queue +a +at least 3.*Would move.*queue +busy +it has a consumer`, petrel(t, "", append(args, "--dry-run")...).out)
	got := petrel(t, "y\n", args...)
	require.Equal(t, exitLeftBehind, got.code, got.err)
	require.Regexp(t, `(?s)scheduled +queue://later +1.*Moved 3 messages from 1 queue.*1 scheduled job.*queue +busy +it has a consumer`, got.out)
	require.Equal(t, before, succeed(t, "", "browse", "-u", to.URL(), "a", "--json"))
	require.Empty(t, from.Peek(jms.Queue("a")))
	require.Len(t, from.Peek(jms.Queue("busy")), 1)

	require.Equal(t, exitUsage, petrel(t, "", "migrate", "--from", "failover:(tcp://a:1)", "--to", to.URL(), "--yes").code)
}

func TestStoreCommandsFindTheStoreOfAFile(t *testing.T) {
	dir, restored, file := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "activemq.xml")
	require.NoError(t, os.WriteFile(file, []byte(`<broker><persistenceAdapter><kahaDB directory="${activemq.data}/kahadb"/></persistenceAdapter></broker>`), 0o600))
	url, stop := serve(t, dir)
	succeed(t, "", "send", "-u", url, "orders", "kept")
	stop()
	succeed(t, succeed(t, "", "export", "--data", dir), "import", "--config", file, "--data", restored)
	require.Contains(t, succeed(t, "", "store", "verify", "--config", file, "--data", restored), "no damage")
	require.Contains(t, petrel(t, "", "export", "--store", "journal:"+filepath.Join(restored, "kahadb")).err, "Exported 1 message ")
}

func TestMigrateTakesALoginFromAURL(t *testing.T) {
	chosen, err := parse([]string{"migrate", "--from", "tcp://ann:sample%401@a:1", "--to", "tcp://b:1"}, io.Discard)
	require.NoError(t, err)
	from := chosen.(*migrateCommand).From
	require.Equal(t, []string{"ann", "sample@1"}, []string{from.User, from.Password})
}

func TestDeadLettersAreListedAndThoseThatStayAreCounted(t *testing.T) {
	url, web := serveWithConsole(t, t.TempDir())
	succeed(t, "", "send", "-u", url, "orders", "one")
	rejectOne(t, url, "orders")
	succeed(t, "", "send", "-u", url, "ActiveMQ.DLQ", "from nowhere")
	require.Regexp(t, `ActiveMQ.DLQ +1 +orders +.*unexpected EOF`, succeed(t, "", "dlq", "list", "--console", web))

	out, errOut := expect(t, exitOK, "", "dlq", "retry", "--yes", "--console", web)
	require.Equal(t, "Retried 1 message.\n", out)
	require.Contains(t, errOut, "Left 1 message in ActiveMQ.DLQ")
}
