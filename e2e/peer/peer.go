// Package peer starts the outside programs that the end-to-end tests talk to:
// ActiveMQ, Java clients and real petrel processes. Each listens on loopback, on
// a free port, and is stopped when its test ends.
//
// A peer that is missing skips the test, or fails it when CI=true.
package peer

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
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

// Ports are tried in turn, so that a package is not given one that one of its
// servers is about to open, or has closed for a restart.
var (
	firstPort  = rand.Int64N(1 << 32)
	portsTried atomic.Int64
)

// FreePorts returns n different loopback ports that were free just now. They lie
// below those that the system gives to outgoing connections, which could
// otherwise take one while its server starts or restarts.
func FreePorts(t testing.TB, n int) []int {
	t.Helper()
	const lowest, span, patience = 12_000, 20_000, 100
	var ports []int
	for failures := 0; len(ports) < n; {
		port := lowest + int((firstPort+portsTried.Add(1))%span)
		listener, err := net.Listen("tcp", Address(port))
		if err != nil {
			failures++
			require.Less(t, failures, patience, "no free port: %v", err)
			continue
		}
		listener.Close()
		ports = append(ports, port)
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
