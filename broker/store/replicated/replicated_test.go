package replicated

import (
	"context"
	"flag"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/storetest"
)

func TestMain(m *testing.M) {
	// The tests mostly wait for ticks, so more run at once than there are cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func TestContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) store.Engine {
		t.Parallel()
		c := planCluster(t, 3)
		for i := range c.configs {
			c.configs[i].LogFileSize = 64 << 10
		}
		c.start(0, 1, 2)
		return c
	})
}

func TestEachMasterInTurnHasEverything(t *testing.T) {
	t.Parallel()
	c, workload := startCluster(t), storetest.NewWorkload(1)
	for range 3 {
		c.work(workload, 10)
		old := c.master
		c.stop(old)
		c.work(workload, 10)
		c.start(old)
	}
	c.eachHolds(workload.State)
}

func TestMasterWithoutAMajorityConfirmsNothing(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3).impatient()
	c.start(0, 1, 2)
	s := storetest.Acquire(t, c)
	c.stop(c.standbys())
	require.ErrorIs(t, store.Apply(s, storetest.PutQueue(1)), store.ErrLockLost)
	<-s.Lost()
	c.awaitWaiting(c.master, "an election needs 2 of the 3 nodes, and it sees 1")
}

func TestLogIsCompactedAndALateNodeGetsASnapshot(t *testing.T) {
	t.Parallel()
	c, workload := startCluster(t), storetest.NewWorkload(2)
	c.work(workload, 1)
	late, _ := c.standbys()
	c.stop(late)
	before := files(t, c.configs[late].Dir, statePrefix+"*")
	c.work(workload, 10)
	s := storetest.Acquire(t, c)
	for seq := range uint64(20) {
		filler := storetest.PutValue("xa", "filler", storetest.Payload(seq, int(c.configs[late].LogFileSize)))
		storetest.Apply(t, s, filler)
		workload.State.Apply(filler)
	}
	// Each of those batches fills a file. Two of those that are dropped stay, under their old names, to be reused.
	c.await("compaction", func() bool { return len(files(t, c.configs[c.master].Dir, "raft-*.log")) <= keptFiles+2 })
	require.Positive(t, c.member(late).Lag)
	c.start(late)
	c.eachHolds(workload.State)
	after := files(t, c.configs[late].Dir, statePrefix+"*")
	require.Len(t, after, 1)
	require.NotEqual(t, before, after)
}

func TestNewMasterKnowsHowFarItsPredecessorCame(t *testing.T) {
	t.Parallel()
	c, workload := startCluster(t), storetest.NewWorkload(10)
	c.work(workload, 50)
	// The standbys show the master's list, so once they show that a restarted node
	// has caught up, they have a card that the master made after those batches.
	old := c.master
	restarted, other := c.standbys()
	c.stop(restarted)
	c.await("the loss to show", func() bool {
		return slices.ContainsFunc(c.nodes[other].Status().Members, func(m store.Member) bool { return !m.Reachable })
	})
	c.start(restarted)
	c.awaitHealthy()
	c.stop(old)
	c.work(workload, 5)
	c.await("its lag to show", func() bool { return c.member(old).Lag >= 5 })
	require.Less(t, c.member(old).Lag, uint64(50))
}

// Only the master and the harmed node have the last batches, so a vote from the
// harmed node would let the third lead without them.
func TestHarmedNodeDoesNotVoteUntilItIsRebuilt(t *testing.T) {
	t.Parallel()
	each := func(pattern string, harm func(*testing.T, string)) func(*cluster, int) {
		return func(c *cluster, i int) {
			paths := files(c.t, c.configs[i].Dir, pattern)
			require.NotEmpty(c.t, paths)
			for _, path := range paths {
				harm(c.t, path)
			}
		}
	}
	remove := func(t *testing.T, path string) { require.NoError(t, os.RemoveAll(path)) }
	for name, harm := range map[string]func(*cluster, int){
		"Wiped":           (*cluster).wipe,
		"BitInLog":        each("raft-*.log", flipBit),
		"BitInState":      each("*.sst", flipBit),
		"MissingManifest": each("manifest", remove),
		"MissingState":    each(statePrefix+"*", remove),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, workload := startCluster(t), storetest.NewWorkload(3)
			c.work(workload, 5)
			c.awaitHealthy()
			master := c.master
			harmed, behind := c.standbys()
			c.stop(behind)
			c.work(workload, 5)
			c.stop(harmed, master)
			harm(c, harmed)

			c.start(harmed, behind)
			c.awaitWaiting(harmed, "needs a majority")
			c.awaitWaiting(behind, "an election needs 2 of the 3 nodes, and it sees 1")
			if name != "Wiped" {
				require.Len(t, files(t, c.configs[harmed].Dir, damagedPrefix+"*"), 1)
			}
			c.start(master)
			c.work(workload, 5)
			c.await("the damaged files to go", func() bool { return files(t, c.configs[harmed].Dir, damagedPrefix+"*") == nil })
			c.eachHolds(workload.State)
		})
	}
}

func TestNodeRestoredFromAnOldCopyIsRebuilt(t *testing.T) {
	t.Parallel()
	c, workload := startCluster(t), storetest.NewWorkload(4)
	c.work(workload, 5)
	node, _ := c.standbys()
	old := t.TempDir()
	c.stop(node)
	require.NoError(t, os.CopyFS(old, os.DirFS(c.configs[node].Dir)))
	c.start(node)
	c.work(workload, 5)
	c.awaitHealthy()
	c.stop(node)
	c.configs[node].Dir = old
	before := files(t, old, statePrefix+"*")
	c.start(node)
	c.await("the old copy to be set aside", func() bool { _, err := os.Stat(before[0]); return err != nil })
	c.eachHolds(workload.State)
}

func TestNoSecondClusterIsFounded(t *testing.T) {
	t.Parallel()
	c, workload := startCluster(t), storetest.NewWorkload(5)
	c.work(workload, 5)
	c.awaitHealthy()
	c.Close()
	c.wipe(0)
	c.wipe(1)
	require.Empty(t, readStopped(t, c.configs[0].Dir).Lists, "looking must not make a founder")
	c.start(0, 1)
	c.awaitWaiting(0, "all 3 nodes are up, and it sees 2; no answer from "+c.configs[2].Bind)
	c.start(2)
	c.awaitWaiting(0, "it has no data, and needs a majority")
	c.awaitWaiting(1, "it has no data, and needs a majority")
	c.Close()
	require.Equal(t, workload.State, readStopped(t, c.configs[2].Dir))

	flipBit(t, files(t, c.configs[2].Dir, "manifest")[0])
	c.start(0, 1, 2)
	c.awaitWaiting(0, "it has no data, and needs a majority")
	c.awaitWaiting(1, "it has no data, and needs a majority")
	c.awaitWaiting(2, "its data was damaged")
}

func TestImportedNodeFoundsACluster(t *testing.T) {
	t.Parallel()
	c, workload := planCluster(t, 3), storetest.NewWorkload(6)
	s := storetest.Acquire(t, Stopped(c.configs[1].Dir))
	for range 20 {
		require.NoError(t, storetest.Submit(s, workload.Next()))
	}
	require.NoError(t, s.Close())
	c.start(0, 1, 2)
	c.work(workload, 5)
	c.eachHolds(workload.State)
	require.ErrorContains(t, store.Apply(storetest.Acquire(t, Stopped(c.configs[1].Dir)), storetest.PutQueue(1)), "only its master can write")
}

func TestMembersAreAddedAndRemovedWhileRunning(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c, workload := startCluster(t), storetest.NewWorkload(7)
	c.work(workload, 10)
	standby, other := c.standbys()
	admin, address := Admin{Address: c.configs[standby].Bind}, freeAddress(t)
	c.plan(address, append(slices.Clone(c.configs[0].Peers), address))
	c.start(3)
	c.awaitWaiting(3, "petrel cluster add "+address)

	status, err := admin.Add(ctx, address)
	require.NoError(t, err)
	require.Len(t, status.Members, 4)
	c.work(workload, 10)

	master := c.master
	status, err = admin.Remove(ctx, c.configs[master].Bind)
	require.NoError(t, err)
	require.Len(t, status.Members, 3)
	c.awaitWaiting(master, "it was removed")
	c.stop(master)
	c.work(workload, 10)
	_, err = admin.Remove(ctx, "nobody")
	require.ErrorContains(t, err, "nobody is not a member")

	c.stop(other)
	c.work(workload, 10)
	c.await("the loss to show", func() bool {
		return slices.ContainsFunc(c.Status().Members, func(m store.Member) bool { return !m.Reachable })
	})
	_, err = admin.Remove(ctx, address)
	require.ErrorContains(t, err, "no majority")
	_, err = admin.Remove(ctx, c.configs[other].Bind)
	require.NoError(t, err)
	c.eachHolds(workload.State)
}

func TestNodesNeedTheSameToken(t *testing.T) {
	t.Parallel()
	const token = "a long enough shared secret"
	c := planCluster(t, 2)
	c.configs[0].SecurityToken = token
	c.start(0, 1)
	c.awaitWaiting(0, "same security token")
	c.awaitWaiting(1, "same security token")
	_, err := Admin{Address: c.configs[0].Bind, SecurityToken: "another"}.Status(t.Context())
	require.ErrorContains(t, err, "same security token")

	c.stop(1)
	c.configs[1].SecurityToken = token
	c.start(1)
	c.work(storetest.NewWorkload(8), 3)
}

func TestSilentZooKeeperIsGivenUp(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	c := planCluster(t, 1).impatient()
	c.configs[0].Peers = nil
	c.configs[0].ZooKeeper = ZooKeeper{Address: silent.Addr().String(), SessionTimeout: 200 * time.Millisecond}
	c.start(0)
	c.awaitWaiting(0, "no answer within 700ms")
}

// The resolver refuses a name with an empty label without asking anyone.
func TestZooKeeperNameThatDoesNotResolveIsLeftOut(t *testing.T) {
	t.Parallel()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer server.Close()
	c := planCluster(t, 2)
	for i, address := range []string{"no..name", "no..name:2181," + server.Addr().String()} {
		c.configs[i].Peers, c.configs[i].ZooKeeper = nil, ZooKeeper{Address: address}
	}
	c.start(0, 1)
	c.awaitWaiting(0, "lookup no..name")
	require.NoError(t, server.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
	conn, err := server.Accept()
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}

func TestCopiedDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.awaitHealthy()
	c.Close()
	c.wipe(1)
	require.NoError(t, os.CopyFS(c.configs[1].Dir, os.DirFS(c.configs[0].Dir)))
	c.start(0)
	c.awaitWaiting(0, "an election needs")
	copied := New(c.configs[1])
	defer copied.Close()
	_, err := copied.Acquire(t.Context())
	require.ErrorIs(t, err, errCopied)
}

func TestFullWhenNoMajorityHasRoom(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3)
	c.start(0, 1, 2)
	s := storetest.Acquire(t, c)
	require.False(t, s.Usage().Full)
	first, second := c.standbys()
	for _, i := range []int{first, second} {
		c.stop(i)
		c.configs[i].Reserve = math.MaxInt64
		c.start(i)
		c.awaitHealthy()
	}
	c.await("a full store", func() bool { return s.Usage().Full })
}

func TestDirectoriesOfOthersAreRefused(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 1)
	c.start(0)
	_, err := Stopped(c.configs[0].Dir).Acquire(t.Context())
	require.ErrorIs(t, err, store.ErrInUse)

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nodeid.txt"), nil, 0o600))
	_, err = Stopped(dir).Acquire(t.Context())
	require.ErrorContains(t, err, "petrel migrate")
}

func TestSettingsThatCannotWorkAreNamed(t *testing.T) {
	one := []string{"localhost"}
	for want, config := range map[string]Config{
		"either a list of peers":        {},
		"0.0.0.0:61619 is not on loopb": {Bind: "tcp://0.0.0.0", Peers: one},
		"mq2:61619 is not on loopback":  {Peers: []string{"127.0.0.1", "mq2"}},
		"listed twice":                  {Peers: []string{"localhost", " TCP://LocalHost:61619"}},
		"3 replicas, but 1 peers":       {Peers: one, Replicas: 3},
		"port 0 needs ZooKeeper":        {Bind: "127.0.0.1:0", Peers: one},
		`"ssl://a:1" is not an address`: {Bind: "ssl://a:1", Peers: one},
		`"a:99999" is not an address`:   {Peers: []string{"a:99999"}},
		"there must be 1 to 9":          {ZooKeeper: ZooKeeper{Address: "localhost"}, Replicas: 10},
		"is below 100ms":                {Peers: one, ElectionTimeout: 5},
	} {
		config.Dir = "unused"
		require.ErrorContains(t, config.Validate(), want)
		_, err := New(config).Acquire(t.Context())
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, Config{Dir: "unused", Bind: "tcp://0.0.0.0:0", SecurityToken: "s", ZooKeeper: ZooKeeper{Address: "zk"}}.Validate())
	require.NoError(t, Config{Dir: "unused", Bind: "[::1]:1", Peers: []string{"::1"}}.Validate())
}
