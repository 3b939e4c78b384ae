package migrate

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// BenchmarkImportAgainstMigrate moves one queue of b.N messages in both ways. Run it with -benchtime 1000000x.
func BenchmarkImportAgainstMigrate(b *testing.B) {
	old := peer.ActiveMQ(b)
	session := peer.Session(b, old.URL("tcp"), jms.Transacted)
	producer := peer.Producer(b, session, jms.Queue("orders"))
	for i := range b.N {
		_, err := producer.Send(b.Context(), jms.NewBytesMessage(make([]byte, 256)))
		require.NoError(b, err)
		if i%1000 == 999 || i == b.N-1 {
			require.NoError(b, session.Commit(b.Context()))
		}
	}
	require.NoError(b, session.Connection().Close())
	measure := func(args ...string) (took time.Duration, peakKiB int64) {
		cmd, began := exec.Command(peer.PetrelBinary(b), append(args, "--json")...), time.Now()
		output, err := cmd.Output()
		took = time.Since(began)
		require.NoError(b, err)
		require.Contains(b, string(output), fmt.Sprintf(`"orders","messages":%d}`, b.N))
		return took, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	}
	old.Stop()
	imported, peak := measure("import", "--activemq", old.Dir, "--data", b.TempDir())
	old.Start()
	migrated, _ := measure("migrate", "--from", old.URL("tcp"), "--to", peer.Petrel(b).URL("tcp"), "--yes")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(imported.Seconds(), "import-s")
	b.ReportMetric(float64(peak)/1024, "import-MiB")
	b.ReportMetric(migrated.Seconds(), "migrate-s")
}
