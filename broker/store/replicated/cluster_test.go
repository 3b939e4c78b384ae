package replicated

import (
	"context"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/storetest"
)

const patience = time.Minute

// cluster is some nodes in this process, on loopback. As an engine, it is
// whichever of them is master.
type cluster struct {
	t       *testing.T
	configs []Config
	nodes   []*Engine
	// media replaces the nodes' disks, if set.
	media  []medium
	master int
}

var (
	firstPort  = newID()
	portsTried atomic.Uint64
)

// freeAddress stays clear of the ports that outgoing connections are given,
// which could take a node's while it is stopped. For the same reason it gives no port twice.
func freeAddress(t *testing.T) string {
	for {
		if listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 10000 + int((firstPort+portsTried.Add(1))%10000)}); err == nil {
			require.NoError(t, listener.Close())
			return listener.Addr().String()
		}
	}
}

func planCluster(t *testing.T, size int) *cluster {
	c := &cluster{t: t}
	var peers []string
	for range size {
		peers = append(peers, freeAddress(t))
	}
	for _, address := range peers {
		c.plan(address, peers)
	}
	return c
}

func (c *cluster) plan(address string, peers []string) {
	c.nodes = append(c.nodes, nil)
	c.configs = append(c.configs, Config{
		Dir: c.t.TempDir(), Bind: address, Peers: peers, LogFileSize: 4096, Reserve: 1,
		// No master is deposed because the machine is busy. One that stops is replaced at once.
		ElectionTimeout: 5 * time.Second, maxTick: 10 * time.Millisecond,
		Logger: slog.New(slog.NewTextHandler(c.t.Output(), nil)),
	})
	c.t.Cleanup(func() { c.Close() })
}

// impatient is for the tests that wait for a timeout, and so must bear an election at any time.
func (c *cluster) impatient() *cluster {
	for i := range c.configs {
		c.configs[i].ElectionTimeout = 500 * time.Millisecond
	}
	return c
}

func startCluster(t *testing.T) *cluster {
	c := planCluster(t, 3)
	c.start(0, 1, 2)
	return c
}

// unsyncedFS spares the tests that cut no power the cost of syncs.
type unsyncedFS struct{ vfs.FS }

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error     { return nil }
func (unsyncedFile) SyncData() error { return nil }

func (f unsyncedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(name, category)
	return unsyncedFile{file}, err
}

func (f unsyncedFS) OpenDir(name string) (vfs.File, error) {
	file, err := f.FS.OpenDir(name)
	return unsyncedFile{file}, err
}

func (c *cluster) start(nodes ...int) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for _, i := range nodes {
		c.nodes[i] = New(c.configs[i])
		c.nodes[i].medium = medium{disk.OS{Path: filepath.Join(c.configs[i].Dir, nodeDir), NoSync: true}, unsyncedFS{vfs.Default}}
		if c.media != nil {
			c.nodes[i].medium = c.media[i]
		}
		_, err := c.nodes[i].Acquire(ended)
		require.ErrorIs(c.t, err, context.Canceled)
	}
}

func (c *cluster) stop(nodes ...int) {
	for _, i := range nodes {
		if c.nodes[i] != nil {
			require.NoError(c.t, c.nodes[i].Close())
			c.nodes[i] = nil
		}
	}
}

func (c *cluster) wipe(i int) {
	c.stop(i)
	require.NoError(c.t, os.RemoveAll(c.configs[i].Dir))
}

func (c *cluster) Acquire(ctx context.Context) (store.Store, error) {
	for {
		c.await("a master", func() bool {
			c.master = slices.IndexFunc(c.nodes, func(e *Engine) bool { return e != nil && e.Status().Role == store.Master })
			return c.master >= 0
		})
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		s, err := c.nodes[c.master].Acquire(attempt)
		cancel()
		if err == nil || ctx.Err() != nil {
			return s, err
		}
	}
}

func (c *cluster) Status() store.Status { return c.nodes[c.master].Status() }

// Close stops the master last, which spares the handing over.
func (c *cluster) Close() error {
	for i := range c.nodes {
		c.stop((c.master + 1 + i) % len(c.nodes))
	}
	return nil
}

func (c *cluster) standbys() (int, int) { return (c.master + 1) % 3, (c.master + 2) % 3 }

// member returns what the master shows of a node.
func (c *cluster) member(i int) store.Member {
	members := c.Status().Members
	return members[slices.IndexFunc(members, func(m store.Member) bool { return m.Address == c.configs[i].Bind })]
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "waited in vain for %s", what)
	}
}

func (c *cluster) awaitWaiting(i int, reason string) {
	c.t.Helper()
	c.await(reason, func() bool { return strings.Contains(c.nodes[i].Status().Waiting, reason) })
}

// awaitHealthy waits until the running nodes, and no others, vote and have everything.
func (c *cluster) awaitHealthy() {
	c.t.Helper()
	running := slices.DeleteFunc(slices.Clone(c.nodes), func(e *Engine) bool { return e == nil })
	// A status is published at each tick, so the present one, or one being made, may predate the last batch.
	for range 2 {
		for _, e := range running {
			stale := e.status.Load()
			c.await("a fresh status", func() bool { return e.status.Load() != stale })
		}
	}
	c.await("a healthy cluster", func() bool {
		return !slices.ContainsFunc(running, func(e *Engine) bool {
			status := e.Status()
			return len(status.Members) != len(running) ||
				status.Role != store.Master && !strings.HasSuffix(status.Waiting, "is the master") ||
				slices.ContainsFunc(status.Members, func(m store.Member) bool { return !m.Reachable || m.Role == Joining || m.Lag > 0 })
		})
	})
}

// work runs a term of some batches, and returns once it has ended.
func (c *cluster) work(workload *storetest.Workload, batches int) {
	c.t.Helper()
	s := storetest.Acquire(c.t, c)
	require.Equal(c.t, workload.State, storetest.Read(c.t, s))
	for range batches {
		require.NoError(c.t, storetest.Submit(s, workload.Next()))
	}
	require.NoError(c.t, s.Close())
}

// eachHolds stops the cluster, and checks every node's own copy.
func (c *cluster) eachHolds(want storetest.State) {
	c.t.Helper()
	c.awaitHealthy()
	running := slices.Clone(c.nodes)
	c.Close()
	for i, e := range running {
		if e != nil {
			require.Equal(c.t, want, readStopped(c.t, c.configs[i].Dir), "node %d", i)
		}
	}
}

func readStopped(t *testing.T, dir string) storetest.State {
	s := storetest.Acquire(t, Stopped(dir))
	defer s.Close()
	return storetest.Read(t, s)
}

// files returns the paths under a directory whose names match a pattern.
func files(t *testing.T, dir, pattern string) (paths []string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // a running node has just removed it
		}
		if matches, _ := filepath.Match(pattern, entry.Name()); matches {
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

func flipBit(t *testing.T, path string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[min(20, len(data)-1)] ^= 4
	require.NoError(t, os.WriteFile(path, data, 0o600))
}
