package limits

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/transport"
)

func request(t *testing.T, client *http.Client, method, url string, body []byte, header http.Header) (status int, answer string) {
	r, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
	if !assert.NoError(t, err) {
		return 0, ""
	}
	maps.Copy(r.Header, header)
	response, err := client.Do(r)
	if !assert.NoError(t, err) {
		return 0, ""
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	assert.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestRESTIsBounded(t *testing.T) {
	t.Parallel()
	broker := cappedWith(t, residentCap, "", "tcp", fmt.Sprint("http?wireFormat.maxFrameSize=", frameLimit))
	api, client := broker.URL("http")+"/api/message/", &http.Client{Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	t.Run("headers", func(t *testing.T) {
		socket := broker.Dial(t, "http")
		_, err := io.WriteString(socket, "GET /api/message/t HTTP/1.1\r\nFiller: "+strings.Repeat("x", 70<<10))
		require.NoError(t, err)
		status, _ := bufio.NewReader(socket).ReadString('\n')
		require.Contains(t, status, "431")
	})
	t.Run("bodies", func(t *testing.T) {
		body := make([]byte, frameLimit+1)
		var posts sync.WaitGroup
		for range residentCap / frameLimit {
			posts.Go(func() {
				status, answer := request(t, client, http.MethodPost, api+"t", body[1:], http.Header{"Content-Type": {"application/octet-stream"}})
				assert.Equal(t, http.StatusOK, status, answer)
			})
		}
		posts.Wait()
		status, _ := request(t, client, http.MethodPost, api+"t", body, nil)
		require.Equal(t, http.StatusRequestEntityTooLarge, status)
	})
	t.Run("subscriptions", func(t *testing.T) {
		n, err := untilRefused(t, 10_001, func(i int) error {
			if status, answer := request(t, client, http.MethodGet, fmt.Sprint(api, "t?readTimeout=0&clientId=", i), nil, nil); status != http.StatusNoContent {
				return errors.New(answer)
			}
			return nil
		})
		require.Equal(t, 10_000, n)
		require.ErrorContains(t, err, "10000 REST subscriptions")
	})
}

// These connections hold no socket, so the limit on open files does not bound them.
func TestTunnelsAndUDPLinksAreBoundedByDefault(t *testing.T) {
	t.Parallel()
	const patient = "?connectAttemptTimeout=0"
	broker := cappedWith(t, residentCap, "", "tcp", "http"+patient, "udp"+patient)
	client := &http.Client{Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	for range 10_001 {
		request(t, client, http.MethodPost, broker.URL("http"), nil, http.Header{transport.TunnelAction: {transport.TunnelOpen}})
	}
	awaitLog(t, broker, "connector=http limit=10000")
	for range 1001 {
		conn, err := transport.Dial(patiently(t), broker.URL("udp"))
		require.NoError(t, err)
		defer conn.Close()
	}
	awaitLog(t, broker, "connector=udp limit=1000")
}
