package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
)

func scrape(t *testing.T, web string) string {
	response, err := http.Get(web + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(text)
}

// awaitStat runs stat with args until what it shows is wanted.
func awaitStat(t *testing.T, wanted func(status) bool, args ...string) {
	t.Helper()
	require.Eventually(t, func() bool {
		var seen status
		shown := petrel(t, "", append([]string{"stat", "--json"}, args...)...).out
		return json.Unmarshal([]byte(shown), &seen) == nil && wanted(seen)
	}, 10*time.Second, 5*time.Millisecond)
}

func TestAListenersRetriesAndDeadLettersAreVisible(t *testing.T) {
	url, web := serveWithConsole(t, t.TempDir())
	factory, err := jms.NewConnectionFactory(url, jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	defer factory.Close()
	listener, err := container.New(factory, jms.Queue("orders"), container.Handle(func(_ context.Context, body string) error {
		if body == "later" {
			return container.RetryAfter(time.Hour, errors.New("out of stock"))
		}
		return container.Permanent(errors.New("no such customer"))
	}), container.DeadLetterTo(jms.Queue("failed")), container.Concurrency("2"))
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- listener.Run(ctx) }()
	succeed(t, "", "send", "-u", url, "orders", "never", "later")
	awaitStat(t, func(s status) bool { return s.Destinations[0].Retrying == 1 && s.Destinations[0].Messages == 1 }, "orders", "--console", web)
	stop()
	require.NoError(t, <-stopped)

	require.Contains(t, succeed(t, "", "stat", "--console", web), "failed (dead letters)")
	require.Regexp(t, `failed +1 +orders +.*no such customer`, succeed(t, "", "dlq", "list", "--console", web))
	metrics := scrape(t, web)
	require.Contains(t, metrics, `petrel_destination_dead_letters{destination="failed",kind="queue"} 1`)
	require.Contains(t, metrics, `petrel_destination_retrying{destination="orders",kind="queue"} 1`)
	require.Equal(t, "Retried 1 message.\n", succeed(t, "", "dlq", "retry", "failed", "--yes", "--console", web))
}

func TestASubscriptionsResetIsVisible(t *testing.T) {
	url, web := serveWithConsole(t, t.TempDir())
	for _, selector := range []string{"a = 1", "a=1", "a = 2"} {
		succeed(t, "", "receive", "-u", url, "topic://prices", "--client-id", "desk", "--durable", "d", "--count", "0", "--selector", selector)
	}
	require.Contains(t, succeed(t, "", "stat", "--console", web), "1 durable subscription started afresh")
	require.Contains(t, scrape(t, web), "petrel_subscription_resets_total 1\n")
}
