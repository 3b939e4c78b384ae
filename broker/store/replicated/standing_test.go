package replicated

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/broker/store/storetest"
)

func TestAnExportOfAStoppedNodeWarnsThatItMayBeBehind(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.work(storetest.NewWorkload(5), 5)
	c.awaitHealthy()
	c.Close()
	for _, config := range c.configs {
		summary, err := snapshot.ExportFrom(t.Context(), io.Discard, storetest.Acquire(t, Stopped(config.Dir)), snapshot.Origin{})
		require.NoError(t, err)
		require.Regexp(t, `^message \d+, log entry [1-9]\d* of term [1-9]`, summary.Origin.Position)
		require.Len(t, summary.Origin.Warnings, 1)
		require.Contains(t, summary.Origin.Warnings[0], "behind")
	}
}
