package main

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func scrape(t *testing.T, web string) string {
	response, err := http.Get(web + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(text)
}

func TestASubscriptionsResetIsVisible(t *testing.T) {
	url, web := serveWithConsole(t, t.TempDir())
	for _, selector := range []string{"a = 1", "a=1", "a = 2"} {
		succeed(t, "", "receive", "-u", url, "topic://prices", "--client-id", "desk", "--durable", "d", "--count", "0", "--selector", selector)
	}
	require.Contains(t, succeed(t, "", "stat", "--console", web), "1 durable subscription started afresh")
	require.Contains(t, scrape(t, web), "petrel_subscription_resets_total 1\n")
}
