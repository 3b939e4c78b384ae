package migrate

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

const rankedPolicy = `<destinationPolicy><policyMap><policyEntries>
<policyEntry queue="ranked" prioritizedMessages="true"/></policyEntries></policyMap></destinationPolicy>`

// petrel runs a command, and returns all that it printed.
func petrel(t testing.TB, wantCode int, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), peer.PetrelBinary(t), args...)
	output, _ := cmd.CombinedOutput()
	require.Equal(t, wantCode, cmd.ProcessState.ExitCode(), "petrel %v\n%s", args, output)
	return string(output)
}

// history is one seed's run of testdata/Workload.java.
type history struct {
	seed int
	// store is kahadb, mkahadb or a JDBC URL.
	store, dir string
}

// An import holds what ActiveMQ itself serves when it is started again on a copy of the store. With -artifacts the stores are kept.
func TestImportEqualsARestartedActiveMQ(t *testing.T) {
	java := peer.Java(t, "testdata/Stores.java", "testdata/Workload.java", "testdata/Served.java")
	database := peer.MariaDB(t)
	seeds := 3
	if peer.Long() {
		seeds = 50
	}
	var all []history
	for seed := 1; seed <= seeds; seed++ {
		h := history{seed, "kahadb", filepath.Join(t.ArtifactDir(), fmt.Sprint("seed", seed))}
		switch seed % 6 {
		case 2:
			h.store = "mkahadb"
		case 3:
			h.store = database.NewDatabase(t).URL
		}
		all = append(all, h)
	}
	for some := range slices.Chunk(all, 10) { // they share the start of a JVM
		t.Run(fmt.Sprint("from seed ", some[0].seed), func(t *testing.T) { compare(t, java, some) })
	}
}

func compare(t *testing.T, java *peer.JavaPrograms, histories []history) {
	workload := []string{"Workload", "200"}
	for _, h := range histories {
		workload = append(workload, strconv.Itoa(h.seed), h.store, h.dir)
	}
	cmd := java.Command(t, workload...)
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(output)
	for range histories {
		require.True(t, lines.Scan(), "the workload failed")
	}
	for _, h := range histories {
		if h.seed%5 != 0 { // the others have stopped
			assert.Contains(t, petrel(t, 1, append(h.source(), "--dry-run")...), "is running on")
		}
	}
	require.NoError(t, cmd.Process.Kill())
	require.EqualError(t, cmd.Wait(), "signal: killed")

	served := []string{"Served"}
	for _, h := range histories {
		before, target := fingerprint(t, h.dir), "journal:"+t.TempDir()
		printed := h.importInto(t, target)
		require.Equal(t, before, fingerprint(t, h.dir), "the import wrote to its source")
		t.Logf("seed %d: %s\n%s", h.seed, describeJournal(t, h.dir), printed[strings.Index(printed, "Imported"):])
		broker := peer.PetrelWith(t, append(peer.Configured(t, rankedPolicy), "--store", target))
		require.NoError(t, os.CopyFS(h.copyDir(), os.DirFS(h.dir)))
		served = append(served, h.store, h.copyDir(), broker.URL("tcp"))
	}
	java.Run(t, served...)
	for _, h := range histories {
		want, got := readLines(t, h.copyDir(), "activemq.txt"), readLines(t, h.copyDir(), "petrel.txt")
		assert.Greater(t, len(want), 30, "seed %d", h.seed)
		assert.Equal(t, want, got, "seed %d", h.seed)
		// One of a job's nine deliveries was taken. A kill between a firing and its record repeats that firing.
		assert.Contains(t, []string{"8", "9"}, readLines(t, h.copyDir(), "ticks.txt")[0], "seed %d", h.seed)
	}
}

// copyDir ends with the broker's name, as dir does.
func (h history) copyDir() string { return filepath.Join(h.dir+"-copy", filepath.Base(h.dir)) }

func (h history) source() []string {
	if strings.HasPrefix(h.store, "jdbc:") {
		return []string{"import", "--activemq", h.store, "--scheduler", filepath.Join(h.dir, filepath.Base(h.dir), "scheduler")}
	}
	if h.seed%2 == 0 {
		return []string{"import", "--activemq", h.dir}
	}
	return []string{"import", "--activemq", filepath.Join(h.dir, "kahadb")}
}

// importInto first waits until a database has noticed that its broker is gone.
func (h history) importInto(t *testing.T, target string) string {
	var dryRun []byte
	require.Eventually(t, func() bool {
		dryRun, _ = exec.Command(peer.PetrelBinary(t), append(h.source(), "--dry-run")...).CombinedOutput()
		return !bytes.Contains(dryRun, []byte("is running on"))
	}, time.Minute, 50*time.Millisecond)
	printed := petrel(t, 0, append(h.source(), "--store", target)...)
	_, counts, _ := strings.Cut(printed, "Imported")
	require.Contains(t, string(dryRun), "Would import"+counts)
	return printed
}

func readLines(t *testing.T, dir, name string) []string {
	text, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return strings.Split(string(text), "\n")
}

func eachFile(t *testing.T, dir string, visit func(path string, data []byte)) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		visit(path, data)
		return err
	}))
}

func fingerprint(t *testing.T, dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	eachFile(t, dir, func(path string, data []byte) { sums[path] = sha256.Sum256(data) })
	return sums
}

// describeJournal requires that a KahaDB has been cleaned up, and says how often it was compacted.
func describeJournal(t *testing.T, dir string) string {
	const firstCommand, compaction = 33, 16
	var files, highest, compacted int
	eachFile(t, dir, func(path string, data []byte) {
		var number int
		if _, err := fmt.Sscanf(filepath.Base(path), "db-%d.log", &number); err != nil || filepath.Dir(path) != filepath.Join(dir, "kahadb") {
			return
		}
		files, highest = files+1, max(highest, number)
		if len(data) > firstCommand && data[firstCommand] == compaction {
			compacted++
		}
	})
	if files == 0 {
		return "no single KahaDB"
	}
	assert.Less(t, files, highest, "no journal file was cleaned up")
	return fmt.Sprintf("%d of %d journal files are left, %d of them compacted", files, highest, compacted)
}
