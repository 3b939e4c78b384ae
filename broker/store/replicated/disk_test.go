package replicated

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk/disktest"
	"github.com/petrel/petrel/broker/store/replicated/internal/raftlog"
	"github.com/petrel/petrel/broker/store/storetest"
)

// planInMemory plans a cluster on disks that can lose power. The log's
// steps are shown to before, if it is set.
func planInMemory(t *testing.T, before func(node int, op disktest.Op) error) *cluster {
	c := planCluster(t, 3)
	for i, config := range c.configs {
		log, files := disktest.New(), vfs.NewCrashableMem()
		if before != nil {
			log.Before = func(op disktest.Op, _ string) error { return before(i, op) }
		}
		path := filepath.Join(config.Dir, nodeDir)
		require.NoError(t, files.MkdirAll(path, 0o700))
		for path != filepath.Dir(path) {
			path = filepath.Dir(path)
			parent, err := files.OpenDir(path)
			require.NoError(t, err)
			require.NoError(t, errors.Join(parent.Sync(), parent.Close()))
		}
		c.media = append(c.media, medium{log, files})
	}
	return c
}

// cutPower stops all the nodes, and leaves each what it had synced. A node's two
// disks are copied until its log has stood still meanwhile.
func (c *cluster) cutPower(random *rand.Rand) {
	after := slices.Clone(c.media)
	for i, m := range c.media {
		log := m.log.(*disktest.Dir)
		for written := int64(-1); written != log.Written(); {
			written = log.Written()
			after[i] = medium{log.PowerCut(random, 0), m.state.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})}
		}
	}
	c.Close()
	c.media = after
}

func TestConfirmedBatchesSurviveAPowerCutOnAllAndTheLossOfTheMaster(t *testing.T) {
	t.Parallel()
	c, workload, random := planInMemory(t, nil), storetest.NewWorkload(9), rand.New(rand.NewPCG(1, 1))
	c.start(0, 1, 2)
	for range 4 {
		c.work(workload, 40)
		lost := c.master
		c.cutPower(random)
		c.start(c.standbys())
		c.work(workload, 0)
		c.start(lost)
	}
	c.awaitHealthy()
}

func TestBatchWaitsForAMajorityToSync(t *testing.T) {
	t.Parallel()
	var failing [3]atomic.Bool
	c := planInMemory(t, func(node int, op disktest.Op) error {
		if op == disktest.Sync && failing[node].Load() {
			return syscall.EIO
		}
		return nil
	}).impatient()
	c.start(0, 1, 2)
	c.awaitHealthy()
	const first = 0
	failing[first].Store(true)
	var s store.Store
	c.await("two nodes to confirm a batch", func() bool {
		s = storetest.Acquire(t, c)
		return store.Apply(s, storetest.PutQueue(1), storetest.Add(1, []byte("confirmed"), 1)) == nil
	})
	second := 1 + c.master%2
	failing[second].Store(true)
	require.Error(t, store.Apply(s, storetest.Add(2, []byte("in doubt"), 1)))

	failing[first].Store(false)
	failing[second].Store(false)
	c.awaitHealthy()
	var found []store.Entry
	c.await("a master to be read", func() bool {
		var err error
		s = storetest.Acquire(t, c)
		found, err = s.Scan(store.Query{List: 1, UpTo: 1, MaxCount: 1, MaxBytes: 1})
		return errors.Join(err, s.Close()) == nil
	})
	require.Len(t, found, 1)
}

var writeFixture = flag.Bool("write-fixture", false, "write the current format's directory in testdata, which must not exist")

// The fixture has its first batch in the state, and its second in the log alone.
func TestOpensEveryFormatEverWritten(t *testing.T) {
	t.Parallel()
	first, second := storetest.Fixture()
	if *writeFixture {
		c := planCluster(t, 1)
		dir := fmt.Sprint("testdata/v", raftlog.FormatVersion)
		require.NoDirExists(t, dir)
		c.configs[0].Dir = dir
		log, err := openReplica(Config{Dir: dir, LogFileSize: 4096}, osMedium(dir))
		require.NoError(t, errors.Join(err, log.close()))
		imported := storetest.Acquire(t, Stopped(dir))
		storetest.Apply(t, imported, first...)
		require.NoError(t, imported.Close())
		c.start(0)
		storetest.Apply(t, storetest.Acquire(t, c), second...)
		require.NoError(t, errors.Join(c.Close(), os.Remove(filepath.Join(dir, "lock"))))
	}
	want := storetest.NewState()
	want.Apply(slices.Concat(first, second)...)
	for version := 1; version <= raftlog.FormatVersion; version++ {
		c := planCluster(t, 1)
		require.NoError(t, os.CopyFS(c.configs[0].Dir, os.DirFS(fmt.Sprint("testdata/v", version))))
		require.Equal(t, want, readStopped(t, c.configs[0].Dir))
		c.start(0)
		require.Equal(t, want, storetest.Read(t, storetest.Acquire(t, c)))
	}
}
