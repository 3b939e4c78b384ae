package crash

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

type benchResult struct {
	Destination string  `json:"destination"`
	PerSecond   float64 `json:"per_second"`
}

func runBench(t testing.TB, broker *peer.Broker, flags ...string) (result benchResult) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), peer.PetrelBinary(t), append([]string{"bench", "--json", "--url", broker.URL("tcp")}, flags...)...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s", &stderr)
	require.NoError(t, json.Unmarshal(output, &result))
	return result
}

// BenchmarkAsyncAgainstActiveMQ runs petrel bench on both brokers in turns, with
// persistent 1 KiB messages and a live consumer. Run it with -benchtime 3x.
func BenchmarkAsyncAgainstActiveMQ(b *testing.B) {
	warmup, turn := "5s", "2s"
	if peer.Long() {
		warmup, turn = "20s", "5s"
	}
	activeMQ, petrel := peer.ActiveMQ(b), startBroker(b)
	runBench(b, activeMQ, "--duration", warmup)
	var theirs, ours []float64
	for b.Loop() {
		theirs = append(theirs, runBench(b, activeMQ, "--duration", turn).PerSecond)
		ours = append(ours, runBench(b, petrel, "--duration", turn).PerSecond)
	}
	median := func(rates []float64) float64 { return slices.Sorted(slices.Values(rates))[len(rates)/2] }
	ratio := median(ours) / median(theirs)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(theirs), "activemq-msg/s")
	b.ReportMetric(median(ours), "petrel-msg/s")
	b.ReportMetric(ratio, "times")
	require.GreaterOrEqual(b, ratio, 10.0, "Petrel ran at %.0f msg/s and ActiveMQ at %.0f", median(ours), median(theirs))
}
