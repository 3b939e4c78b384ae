package release

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

const patience = 2 * time.Minute

// ownLoopback returns an address on which ActiveMQ's usual ports are free. Linux answers on all of 127/8.
func ownLoopback() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.N(250), rand.N(250), 1+rand.N(250))
}

// installed returns the program that a variable names, or else the one that .ci/setup installs.
func installed(t *testing.T, variable, usual string) string {
	return peer.Program(t, cmp.Or(os.Getenv(variable), "/opt/petrel-ci/"+usual))
}

// get gives status 0 if there is no answer. A host that is not empty is sent in place of the URL's.
func get(target url.URL, host string) (status int, body string) {
	request := &http.Request{Method: http.MethodGet, URL: &target, Host: host, Header: http.Header{}, Close: true}
	response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{}}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a caller checks the text
	return response.StatusCode, string(text)
}

func consoleAt(host, path string, user *url.Userinfo) url.URL {
	return url.URL{Scheme: "http", Host: host + ":8161", Path: path, User: user}
}

func statusOf(target url.URL) int {
	status, _ := get(target, "")
	return status
}

func awaitOK(t *testing.T, target url.URL) {
	t.Helper()
	require.Eventually(t, func() bool { return statusOf(target) == http.StatusOK }, patience, 20*time.Millisecond, target.Redacted())
}

func readFile(t *testing.T, path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}
