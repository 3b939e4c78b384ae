package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/cmd/petrel/internal/bench"
	"github.com/petrel/petrel/testbroker"
)

type outcome struct {
	code     int
	out, err string
}

func petrel(t *testing.T, stdin string, args ...string) outcome {
	var out, err strings.Builder
	code := run(t.Context(), args, streams{strings.NewReader(stdin), &out, &err})
	return outcome{code, out.String(), err.String()}
}

// succeed runs a command and returns what it printed.
func succeed(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	got := petrel(t, stdin, args...)
	require.Equal(t, exitOK, got.code, got.err)
	return got.out
}

func useBroker(t *testing.T) { t.Setenv("PETREL_URL", testbroker.Start(t).InProcessURL()) }

// serve runs the broker until stop is called, and returns the URL that it logs.
func serve(t *testing.T, dir string, flags ...string) (url string, stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	log, out := io.Pipe()
	code := make(chan int, 1)
	go func() {
		defer out.Close()
		code <- run(ctx, append([]string{"serve", "--data", dir, "--listen", "tcp://127.0.0.1:0"}, flags...), streams{nil, out, out})
	}()
	var printed string
	for lines := bufio.NewScanner(log); !strings.Contains(printed, "broker ready"); printed += lines.Text() + "\n" {
		require.True(t, lines.Scan(), printed)
	}
	go io.Copy(io.Discard, log) //nolint:errcheck // it ends when the broker does
	return regexp.MustCompile(`tcp://[\d.:]+`).FindString(printed), func() {
		cancel()
		require.Equal(t, exitOK, <-code)
	}
}

func TestServeKeepsMessagesAndItsDirectory(t *testing.T) {
	dir := t.TempDir()
	url, stop := serve(t, dir)
	succeed(t, "", "send", "-u", url, "orders", "kept")
	second := petrel(t, "", "serve", "--data", dir, "--listen", "tcp://127.0.0.1:0")
	require.Equal(t, exitFailure, second.code)
	require.Contains(t, second.err, "in use")
	stop()

	refused := petrel(t, "", "send", "-u", url, "orders", "x")
	require.Equal(t, exitFailure, refused.code)
	require.Contains(t, refused.err, "refused")

	url, stop = serve(t, dir)
	defer stop()
	require.Equal(t, "kept\n", succeed(t, "", "receive", "-u", url, "orders", "-n", "1"))
}

func TestReceiveTakesOnlyWhatItPrints(t *testing.T) {
	useBroker(t)
	require.Len(t, strings.Fields(succeed(t, "", "send", "orders", "a,1", "b", "c")), 3)
	require.Empty(t, succeed(t, "", "receive", "orders", "--count", "0"))
	require.Equal(t, "a,1\n", succeed(t, "", "receive", "orders", "--count", "1"))

	var stderr strings.Builder
	require.Equal(t, exitFailure, run(t.Context(), []string{"receive", "orders"}, streams{nil, brokenPipe{}, &stderr}))
	require.Contains(t, stderr.String(), "stays on the broker")

	require.Equal(t, "b\nc\n", succeed(t, "", "receive", "orders", "--count", "2"))
	require.Equal(t, exitNoMessage, petrel(t, "", "receive", "orders", "--timeout", "10ms").code)
}

type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, errors.New("broken pipe") }

func TestHeadersAndPropertiesSurviveAsJSON(t *testing.T) {
	useBroker(t)
	succeed(t, "", "send", "orders", "skipped", "-P", "n:int=1")
	id := succeed(t, "<é>", "send", "orders", "-P", "n:int=2", "-P", "s=a=b,c", "-P", "d:double=NaN",
		"--priority", "0", "--type", "T", "--reply-to", "topic://r", "--non-persistent")
	var got map[string]any
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "", "receive", "orders", "-n", "1", "-s", "n > 1", "--json")), &got))
	delete(got, "timestamp")
	require.Equal(t, map[string]any{
		"id": strings.TrimSpace(id), "destination": "queue://orders", "replyTo": "topic://r", "type": "T", "persistent": false,
		"priority": 0.0, "deliveryCount": 1.0, "properties": map[string]any{"n": 2.0, "s": "a=b,c", "d": "NaN"}, "kind": "text", "body": "<é>",
	}, got)
}

func TestLinesAreReadAsPeopleSaveThem(t *testing.T) {
	useBroker(t)
	for _, input := range []string{"a\né\n", "\ufeffa\r\n\r\né", "\xff\xfea\x00\r\x00\n\x00\xe9\x00"} {
		require.Len(t, strings.Fields(succeed(t, input, "send", "orders", "--lines")), 2)
		require.Equal(t, "a\né\n", succeed(t, "", "receive", "orders", "-n", "2"))
	}
	for _, input := range []string{"a\n\xe9\n", "\ufeffa\n\xe9\n"} {
		latin1 := petrel(t, input, "send", "other", "--lines")
		require.Equal(t, exitFailure, latin1.code)
		require.Regexp(t, "line 2: .*UTF-8", latin1.err)
	}
}

func TestBytesTravelUnchanged(t *testing.T) {
	useBroker(t)
	const data = "\xff\xfe\x00\r\n\x1b"
	succeed(t, data, "send", "images", "--bytes")
	require.Equal(t, data, succeed(t, "", "receive", "images", "-n", "1", "--raw"))
}

func TestATerminalGetsNoControlCharacters(t *testing.T) {
	require.Equal(t, "\\x1b[2J\té\n", escapeControls("\x1b[2J\té\r\n"))
}

func TestMistakesAreNamed(t *testing.T) {
	useBroker(t)
	for want, args := range map[string][]string{
		`mean "send"`:            {"sned", "-u", "x"},
		"must come before":       {"--config", "activemq.xml"},
		`mean "--data"`:          {"serve", "--dta", "x"},
		"DESTINATION is missing": {"receive"},
		"too many arguments":     {"passwd", "ann", "secret"},
		"want 0 to 9":            {"send", "q", "x", "--priority", "12"},
		"one of: retry":          {"dlq"},
		"--users is empty":       {"serve", "--users", ""},
		"--config is empty":      {"serve", "--config="},
		"--tls-cert is empty":    {"serve", "--tls-cert", " "},
		"--url is empty":         {"purge", "orders", "--yes", "--url", ""},
		"--queue is empty":       {"migrate", "--from", "tcp://127.0.0.1:1", "--to", "tcp://127.0.0.1:2", "--queue", ""},
		"--selector is empty":    {"receive", "orders", "--selector", ""},
		"leave it out":           {"purge", "orders", "--yes", "--selector", " "},
		"jms.useAsyncSnd":        {"send", "-u", "tcp://ann:secret@127.0.0.1:1?jms.useAsyncSnd=true", "q", "x"},
		"queue:// or topic://":   {"send", "tropic://x", "x"},
		"not a valid int":        {"send", "q", "x", "-P", "n:int=1.5"},
		"--repeat":               {"send", "q", "x", "--period", "1s"},
		"no --user":              {"receive", "q", "--password", "secret"},
		"at least 16 bytes":      {"bench", "--size", "3B"},
		"maximumConnectons":      {"serve", "--listen", "tcp://127.0.0.1:0?maximumConnectons=1"},
	} {
		got := petrel(t, "", args...)
		require.Equal(t, exitUsage, got.code, "%v: %s", args, got.err)
		require.Contains(t, got.err, want)
		require.NotContains(t, got.err, "secret")
	}
}

func TestHelpAndVersion(t *testing.T) {
	t.Setenv("PETREL_PASSWORD", "secret")
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		help := succeed(t, "", append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
		require.Contains(t, help, "Usage: "+cmd.CommandPath())
		require.NotContains(t, help, "secret")
		for _, member := range cmd.Commands() {
			check(member)
		}
	}
	check(new(parser).commands())
	require.Contains(t, succeed(t, "", "send", "--help"), "    petrel send orders")
	require.Contains(t, succeed(t, "", "version"), "petrel ")
}

func TestBenchAccountsForEveryMessage(t *testing.T) {
	useBroker(t)
	for _, flags := range []string{
		"--mode async", "--mode sync -p 3 -c 2 --client-id bench", "--mode transacted --batch 7 -p 2", "--mode request -p 2",
		"--mode non-persistent --topic -c 3", "--destinations 4 --rate 100000",
	} {
		var result bench.Result
		out := succeed(t, "", strings.Fields("bench --json --count 50 "+flags)...)
		require.NoError(t, json.Unmarshal([]byte(out), &result))
		require.EqualValues(t, 50, result.Messages, flags)
		require.Positive(t, result.Latency.P50, flags)
	}
	succeed(t, "", "bench", "--consumers", "0", "--count", "3", "--prefix", "left")
	require.Equal(t, 3, strings.Count(succeed(t, "", "receive", "left.*", "-n", "3", "--json"), "\n"))
}
