// Package peer starts the outside programs that the end-to-end tests talk to:
// ActiveMQ, Java clients and real petrel processes. Each listens on loopback, on
// a free port, and is stopped when its test ends.
//
// A peer that is missing skips the test, or fails it when CI=true.
package peer

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Missing ends a test whose peer is not installed.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Env returns an environment variable that locates a peer.
func Env(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		Missing(t, "%s is not set", name)
	}
	return value
}

// Program returns the path of a program that is on PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "%v", err)
	}
	return path
}

// Long reports whether PETREL_LONG=1 asks for the long form of a test.
func Long() bool { return os.Getenv("PETREL_LONG") == "1" }

// FreePorts returns n different loopback ports that were free just now.
func FreePorts(t testing.TB, n int) []int {
	t.Helper()
	ports := make([]int, n)
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports
}

// FreePort returns a loopback port that was free just now.
func FreePort(t testing.TB) int {
	t.Helper()
	return FreePorts(t, 1)[0]
}

// Address returns the loopback address with a port.
func Address(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
