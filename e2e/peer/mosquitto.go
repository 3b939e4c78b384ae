package peer

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Mosquitto starts mosquitto with the connector "mqtt". It lets anyone in, and
// keeps everything in memory, with no limit on a session's backlog.
func Mosquitto(t testing.TB) *Broker {
	t.Helper()
	program := Program(t, "/usr/sbin/mosquitto")
	b, _, addresses := newBroker(t, []string{"mqtt"})
	host, port, err := net.SplitHostPort(addresses[0])
	require.NoError(t, err)
	config := filepath.Join(b.Dir, "mosquitto.conf")
	settings := fmt.Appendf(nil, "listener %s %s\nallow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true\nconnection_messages false\n", port, host)
	require.NoError(t, os.WriteFile(config, settings, 0o600))
	b.Process = Start(t, addresses, program, "-c", config)
	return b
}
