package journal

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/storetest"
)

const entriesPerPage = pageSize / itemSize

// running starts a journal with one queue in a synctest bubble.
func running(t *testing.T, config Config, test func(*testing.T, *journal)) {
	synctest.Test(t, func(t *testing.T) {
		config.Dir = t.TempDir()
		if config.MaxFileLength == 0 {
			config.MaxFileLength = 1 << 20
		}
		s := storetest.Acquire(t, unsynced(config))
		storetest.Apply(t, s, storetest.PutQueue(1))
		synctest.Wait()
		test(t, s.(*journal))
	})
}

func logFiles(t testing.TB, dir string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "db-*.log"))
	require.NoError(t, err)
	return paths
}

func TestMaxFileLengthSizesTheFiles(t *testing.T) {
	running(t, Config{MaxFileLength: 16 << 10}, func(t *testing.T, j *journal) {
		send(t, j, 1, 1, 100, 1000)
		synctest.Wait()
		paths := logFiles(t, j.config.Dir)
		require.Greater(t, len(paths), 6)
		for _, path := range paths {
			info, err := os.Stat(path)
			require.NoError(t, err)
			require.LessOrEqual(t, info.Size(), int64(16<<10))
		}
	})
}

func TestBatchLargerThanAWriteIsAtomic(t *testing.T) {
	engine := unsynced(Config{Dir: t.TempDir(), MaxFileLength: 4096})
	j := openIdle(t, engine)
	payload := storetest.Payload(1, maxWrite+1)
	storetest.Apply(t, j, storetest.PutQueue(1))
	storetest.Apply(t, j, storetest.Add(1, payload, 1), storetest.PutValue("xa", "v", payload), storetest.Add(2, nil, 1))
	want := storetest.Read(t, j)
	kill(t, j)
	j = openIdle(t, unsynced(Config{Dir: copyDir(t, engine.config.Dir)}))
	require.True(t, want.Equal(storetest.Read(t, j)))
	require.Equal(t, string(payload), want.Values[[2]string{"xa", "v"}])

	require.NoError(t, os.Truncate(filepath.Join(engine.config.Dir, "db-2.log"), 2*maxWrite))
	require.Empty(t, storetest.Seqs(t, openIdle(t, engine), 1))
}

func TestIndexWriteBatchSizeStartsACheckpoint(t *testing.T) {
	running(t, Config{IndexWriteBatchSize: 2}, func(t *testing.T, j *journal) {
		send(t, j, 1, 1, 2*entriesPerPage-1, 1)
		synctest.Wait()
		require.Zero(t, j.checkpointed.Load())
		send(t, j, 1, 2*entriesPerPage, 2*entriesPerPage, 1)
		synctest.Wait()
		require.Positive(t, j.checkpointed.Load())
	})
}

func TestIndexCacheSizeBoundsMemoryByForcingCheckpoints(t *testing.T) {
	// With no background work, only the bound can cause a checkpoint.
	j := openIdle(t, unsynced(Config{Dir: t.TempDir(), IndexCacheSize: 3}))
	storetest.Apply(t, j, storetest.PutQueue(1))
	most := 0
	for seq := uint64(0); seq < 2000; seq += 10 {
		send(t, j, 1, seq+1, seq+10, 1)
		most = max(most, j.index.recent.count)
	}
	require.InDelta(t, 3*entriesPerPage-5, most, 5)
	require.Len(t, storetest.Seqs(t, j, 1), 2000)
}

func TestCheckpointIntervalBoundsReplay(t *testing.T) {
	running(t, Config{CheckpointInterval: 7 * time.Second}, func(t *testing.T, j *journal) {
		pass(6 * time.Second)
		require.Zero(t, j.checkpointed.Load())
		pass(time.Second)
		position := j.checkpointed.Load()
		require.Positive(t, position)
		pass(time.Minute)
		require.Equal(t, position, j.checkpointed.Load(), "an idle journal writes nothing")
	})
}

func TestCleanupIntervalTimesTheRemovalOfFiles(t *testing.T) {
	running(t, Config{MaxFileLength: 16 << 10, CleanupInterval: time.Hour}, func(t *testing.T, j *journal) {
		// Starting a file also cleans up, so the drop must find room in the newest.
		for seq := uint64(0); seq < 100; seq += 10 {
			send(t, j, 1, seq+1, seq+10, 1000)
			pass(6 * time.Second)
		}
		storetest.Apply(t, j, storetest.Drop(1))
		pass(58 * time.Minute)
		require.Greater(t, len(logFiles(t, j.config.Dir)), 6)
		pass(time.Minute)
		require.LessOrEqual(t, len(logFiles(t, j.config.Dir)), 2)
	})
}

func TestArchiveDataLogsKeepsEveryFile(t *testing.T) {
	running(t, Config{MaxFileLength: 16 << 10, ArchiveDataLogs: true}, func(t *testing.T, j *journal) {
		send(t, j, 1, 1, 100, 1000)
		consume(t, j, 1, 1, 99)
		pass(time.Minute)
		require.NoError(t, j.Close())
		archive := filepath.Join(j.config.Dir, "data-archive")
		require.Greater(t, len(logFiles(t, archive)), 6)

		// With the files still in use, the archive is the whole history.
		for _, path := range logFiles(t, j.config.Dir) {
			require.NoError(t, os.Rename(path, filepath.Join(archive, filepath.Base(path))))
		}
		require.FileExists(t, filepath.Join(archive, "db-1.log"))
		require.Equal(t, []uint64{100}, storetest.Seqs(t, openIdle(t, unsynced(Config{Dir: archive})), 1))
	})
}

func TestBadSettingsAreRefused(t *testing.T) {
	for problem, config := range map[string]Config{
		"no directory": {},
		"file length":  {Dir: t.TempDir(), MaxFileLength: 32},
		"index sizes":  {Dir: t.TempDir(), IndexCacheSize: -1},
		"intervals":    {Dir: t.TempDir(), CleanupInterval: -1},
	} {
		_, err := New(config).Acquire(t.Context())
		require.ErrorContains(t, err, problem)
	}
}

func TestVolatileJournalKeepsNothingAndSparesADurableOne(t *testing.T) {
	dir := t.TempDir()
	durable := openIdle(t, unsynced(Config{Dir: dir}))
	storetest.Apply(t, durable, storetest.PutQueue(7))
	require.NoError(t, durable.Close())
	before := dirContents(t, dir)

	s := storetest.Acquire(t, New(Config{Dir: dir, Volatile: true, MaxFileLength: 4096}))
	storetest.Apply(t, s, storetest.PutQueue(1))
	send(t, s, 1, 1, 100, 200)
	require.Len(t, storetest.Seqs(t, s, 1), 100)
	require.NoError(t, s.Close())
	require.Equal(t, before, dirContents(t, dir))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "spill-3.log"), []byte("left by a crash"), 0o600))
	require.Empty(t, storetest.Read(t, storetest.Acquire(t, New(Config{Dir: dir, Volatile: true}))).Lists)
}

func TestOneBrokerAtATime(t *testing.T) {
	storetest.RunDirectoryLock(t, func(dir string, standby bool) store.Engine {
		return unsynced(Config{Dir: dir, Standby: standby, MaxFileLength: 4096})
	})
}
