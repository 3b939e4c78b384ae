package acceptance

import (
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

func TestJMSSuitePasses(t *testing.T) {
	suite := peer.Env(t, "PETREL_ACCEPTANCE")
	output, err := exec.CommandContext(t.Context(), suite, peer.Petrel(t).URL("tcp")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Regexp(t, `(?m)^[1-9]\d* passed, 0 failed$`, string(output))
}

func TestJavaSeesWhatItSeesOnActiveMQ(t *testing.T) {
	java := peer.Java(t, "testdata/Observe.java")
	want, got := map[string]string{}, map[string]string{}
	var both sync.WaitGroup // the scenarios mostly wait
	observe := func(name string, start func(testing.TB, ...string) *peer.Broker, seen map[string]string) {
		both.Go(func() {
			t.Run(name, func(t *testing.T) {
				for line := range strings.Lines(java.Run(t, "Observe", start(t).URL("tcp"))) {
					scenario, observations, _ := strings.Cut(strings.TrimSpace(line), "\t")
					seen[scenario] = observations
				}
			})
		})
	}
	observe("ActiveMQ", peer.ActiveMQ, want)
	observe("Petrel", peer.Petrel, got)
	both.Wait()
	require.NotEmpty(t, want)
	for scenario := range want {
		assert.NotEmpty(t, want[scenario], scenario)
		assert.NotContains(t, want[scenario], "FAILED", "%s on ActiveMQ", scenario)
		assert.Equal(t, want[scenario], got[scenario], scenario)
	}
}
