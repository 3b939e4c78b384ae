package disks

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const stored, damaged = 20, 7

var ledger = jms.Queue("ledger")

func entry(n int) string { return fmt.Sprintf("entry %02d %s", n, strings.Repeat(".", 1000)) }

func stoppedWithEntries(t *testing.T) *peer.Broker {
	broker := peer.Petrel(t)
	producer := peer.Producer(t, peer.Session(t, broker.URL("tcp"), jms.AutoAcknowledge), ledger)
	for n := range stored {
		_, err := producer.Send(t.Context(), jms.NewTextMessage(entry(n)))
		require.NoError(t, err)
	}
	require.Zero(t, broker.Stop())
	return broker
}

func requireEntries(t *testing.T, broker *peer.Broker, except int) {
	receiveEntries(t, peer.Consumer(t, peer.Session(t, broker.URL("tcp"), jms.AutoAcknowledge), ledger), except)
}

func receiveEntries(t *testing.T, consumer *jms.Consumer, except int) {
	for n := range stored {
		if n != except {
			require.Equal(t, entry(n), peer.Receive(t, consumer).Body.String())
		}
	}
}

// spoil flips a bit of an entry, and returns a pattern for the report of that.
func spoil(t *testing.T, broker *peer.Broker, n int) string {
	logs, _ := filepath.Glob(filepath.Join(broker.Dir, "journal", "db-*.log"))
	for _, log := range logs {
		content, err := os.ReadFile(log)
		require.NoError(t, err)
		if at := bytes.Index(content, []byte(entry(n))); at >= 0 {
			content[at+500] ^= 1
			require.NoError(t, os.WriteFile(log, content, 0o600))
			return regexp.QuoteMeta(filepath.Base(log)) + `.*offset \d+`
		}
	}
	t.Fatalf("entry %d is in none of %v", n, logs)
	return ""
}

func TestDamageIsReportedNeverDeliveredAndRepaired(t *testing.T) {
	broker := stoppedWithEntries(t)
	place := spoil(t, broker, damaged)

	broker.Start()
	consumer := peer.Consumer(t, peer.Session(t, broker.URL("tcp"), jms.ClientAcknowledge), ledger)
	receiveEntries(t, consumer, damaged)
	broker.AwaitOutput(place)
	require.NoError(t, consumer.Close())
	broker.Kill()

	store := func(args ...string) (string, error) {
		output, err := exec.Command(peer.PetrelBinary(t), append([]string{"store"}, append(args, "--data", broker.Dir)...)...).CombinedOutput()
		return string(output), err
	}
	report, err := store("verify")
	require.Error(t, err)
	require.Regexp(t, place, report)
	report, err = store("repair", "--yes")
	require.NoError(t, err, report)
	require.Regexp(t, `Lost:.*ledger`, report)
	report, err = store("verify")
	require.NoError(t, err, report)

	broker.Start()
	requireEntries(t, broker, damaged)
}

func TestALostIndexIsRebuilt(t *testing.T) {
	broker := stoppedWithEntries(t)
	require.NoError(t, os.Remove(filepath.Join(broker.Dir, "journal", "db.data")))
	broker.Start()
	requireEntries(t, broker, -1)
}
