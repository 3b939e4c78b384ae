package stores

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/crash"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const patience = 2 * time.Minute

// stores gives, for each kind, a maker of the --store flag for a new one.
func stores() map[string]func(*testing.T) func(*testing.T) string {
	kinds := map[string]func(*testing.T) func(*testing.T) string{"journal": inDirectory("journal"), "leveldb": inDirectory("leveldb")}
	for name, start := range servers() {
		kinds[name] = inDatabase(start)
	}
	return kinds
}

func inDirectory(kind string) func(*testing.T) func(*testing.T) string {
	return func(*testing.T) func(*testing.T) string {
		return func(t *testing.T) string { return "--store=" + kind + ":" + t.TempDir() }
	}
}

func inDatabase(start starter) func(*testing.T) func(*testing.T) string {
	return func(t *testing.T) func(*testing.T) string {
		server := start(t)
		return func(t *testing.T) string { return "--store=" + server.NewDatabase(t).URL }
	}
}

func TestBrokerOnEachStore(t *testing.T) {
	t.Parallel()
	for name, start := range stores() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newStore := start(t)
			t.Run("SlaveTakesOver", func(t *testing.T) { slaveTakesOver(t, newStore(t)) })
			if name == "journal" {
				return // packages acceptance and crash run the rest on it
			}
			t.Run("PassesTheJavaSuite", func(t *testing.T) {
				suite := peer.Env(t, "PETREL_ACCEPTANCE")
				broker := peer.PetrelWith(t, []string{newStore(t)})
				output, err := exec.CommandContext(t.Context(), suite, broker.URL("tcp")).CombinedOutput()
				require.NoError(t, err, "%s", output)
				require.Regexp(t, `(?m)^[1-9]\d* passed, 0 failed$`, string(output))
				require.NotContains(t, broker.Output(), peer.DatabasePassword)
			})
			t.Run("KillsLoseNothing", func(t *testing.T) {
				kills := 2
				if peer.Long() {
					kills = 50
				}
				// A database takes a moment to notice that the last broker is gone.
				crash.KillUnderLoad(t, peer.PetrelWith(t, []string{newStore(t), "--standby"}), kills)
			})
			if strings.Contains(newStore(t), "jdbc:") {
				t.Run("SlaveTakesOverALease", func(t *testing.T) { slaveTakesOver(t, newStore(t), "--lease=2s") })
			}
		})
	}
}

func slaveTakesOver(t *testing.T, flags ...string) {
	master := peer.PetrelWith(t, flags)
	address := peer.Address(peer.FreePort(t))
	serve := append([]string{peer.PetrelBinary(t), "serve", "--data", t.TempDir(), "--listen", "tcp://" + address}, flags...)
	output, err := exec.CommandContext(t.Context(), serve[0], serve[1:]...).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "in use by another broker")

	slave := peer.Start(t, nil, append(serve, "--standby")...)
	require.Eventually(t, func() bool { return strings.Contains(slave.Output(), "waiting") }, patience, 10*time.Millisecond)
	_, err = net.Dial("tcp", address)
	require.Error(t, err, "a slave opens no port")

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	factory, err := jms.NewConnectionFactory(fmt.Sprintf("failover:(%s,tcp://%s)?maxReconnectDelay=200", master.URL("tcp"), address), jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	defer factory.Close()
	conn, err := factory.Connect(ctx)
	require.NoError(t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	producer, err := session.NewProducer(ctx, jms.Queue("orders"))
	require.NoError(t, err)
	var sent, found []string
	for n := range 40 {
		if n == 20 {
			master.Kill()
		}
		sent = append(sent, fmt.Sprint(n))
		_, err := producer.Send(ctx, jms.NewTextMessage(sent[n]))
		require.NoError(t, err)
	}
	for m, err := range conn.Browse(ctx, jms.Queue("orders")) {
		require.NoError(t, err)
		found = append(found, m.Body.String())
	}
	require.Equal(t, sent, found)
}
