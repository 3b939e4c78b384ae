package transports

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

// visit loads testdata/page.html in a browser, as a page of site, and returns
// what the page reports.
func visit(t *testing.T, site string, b *peer.Broker) string {
	reports := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			http.ServeFile(w, r, "testdata/page.html")
			return
		}
		report, _ := io.ReadAll(r.Body)
		reports <- string(report)
	}))
	defer server.Close()

	// The browser's helpers may still be writing here when it is killed.
	profile, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	defer os.RemoveAll(profile)
	command := []string{
		peer.Program(t, "chromium"), "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--user-data-dir=" + profile,
		"--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		command = append(command, "--no-sandbox")
	}
	page := strings.Replace(server.URL, "127.0.0.1", site, 1) + "/?" + url.Values{"ws": {b.URL("ws")}, "http": {b.URL("http")}}.Encode()
	defer peer.Start(t, nil, append(command, page)...).Stop()
	select {
	case report := <-reports:
		return report
	case <-time.After(patience):
		return "the page reported nothing"
	}
}

func TestBrowser(t *testing.T) {
	t.Parallel()
	const allowed = "?allowedOrigins=shop.test"
	b := peer.Petrel(t, "ws"+allowed, "http"+allowed)
	const works = "stomp: v12.stomp héllo 🐦 closed cleanly\nmqtt: mqtt héllo 🐦\nrest: héllo 🐦"
	assert.Equal(t, works, visit(t, "127.0.0.1", b))
	assert.Equal(t, works, visit(t, "shop.test", b))

	status := func(method, query string) int {
		request, err := http.NewRequest(method, b.URL("http")+"/api/message/browser?type=queue&readTimeout=0"+query, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		response.Body.Close()
		return response.StatusCode
	}
	require.Equal(t, http.StatusOK, status(http.MethodPost, "&body=mine"))
	assert.Equal(t, "stomp: refused\nmqtt: refused\nrest: refused", visit(t, "other.test", b))
	assert.Equal(t, http.StatusOK, status(http.MethodGet, ""), "the other site consumed nothing")
	assert.Equal(t, http.StatusNoContent, status(http.MethodGet, ""), "the other site sent nothing")
}
