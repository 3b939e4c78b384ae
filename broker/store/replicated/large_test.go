package replicated

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/storetest"
)

// slowDisk is a real directory that calls wait before each sync of a file.
type slowDisk struct {
	disk.Dir
	wait func()
}

type slowFile struct {
	disk.File
	wait func()
}

func (d slowDisk) Open(name string) (disk.File, error) {
	file, err := d.Dir.Open(name)
	return slowFile{file, d.wait}, err
}

func (d slowDisk) Create(name string) (disk.File, error) {
	file, err := d.Dir.Create(name)
	return slowFile{file, d.wait}, err
}

func (f slowFile) Sync() error {
	f.wait()
	return f.File.Sync()
}

// startHoldable starts a cluster in which a node's syncs wait, once it is held, until release.
func startHoldable(t *testing.T, stuckTimeouts int) (c *cluster, held *[3]atomic.Bool, release func()) {
	held, released := new([3]atomic.Bool), make(chan struct{})
	c = planCluster(t, 3).impatient()
	for i, config := range c.configs {
		c.configs[i].stuckTimeouts = stuckTimeouts
		log := slowDisk{disk.OS{Path: filepath.Join(config.Dir, nodeDir), NoSync: true}, func() {
			if held[i].Load() {
				<-released
			}
		}}
		c.media = append(c.media, medium{log, unsyncedFS{vfs.Default}})
	}
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	c.start(0, 1, 2)
	c.awaitHealthy()
	return c, held, release
}

// awaitTimeouts waits until the master's clock has run for so many election timeouts.
func (c *cluster) awaitTimeouts(timeouts int) {
	master := c.nodes[c.master]
	for range timeouts * master.config.electionTicks() / heartbeatTicks {
		stale := master.status.Load()
		c.await("a fresh status", func() bool { return master.status.Load() != stale })
	}
}

// Disks take three election timeouts over a large entry, and the heartbeats go on meanwhile.
func TestSlowLargeEntryDeposesNobody(t *testing.T) {
	t.Parallel()
	payload := make([]byte, inflightSize+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	for _, slow := range []string{"master", "standbys"} {
		t.Run(slow, func(t *testing.T) {
			t.Parallel()
			c, held, release := startHoldable(t, 1000)
			s := storetest.Acquire(t, c)
			storetest.Apply(t, s, storetest.PutQueue(1))
			c.awaitHealthy()
			add, done := storetest.Add(1, payload, 1), make(chan error, 1)
			for node := range held {
				held[node].Store((node == c.master) == (slow == "master"))
			}
			s.Submit(&store.Batch{Ops: []store.Op{add}}, func(err error) { done <- err })
			c.awaitTimeouts(3)
			require.Empty(t, done)
			release()
			require.NoError(t, <-done)

			c.stop(c.master)
			found, err := storetest.Acquire(t, c).Scan(store.Query{List: 1, Band: add.Key.Band, UpTo: 1, MaxCount: 1, MaxBytes: 1})
			require.NoError(t, err)
			require.True(t, bytes.Equal(payload, found[0].Payload), "the next master has the whole entry")
		})
	}
}

func TestMasterWhoseDiskHangsMakesWay(t *testing.T) {
	t.Parallel()
	c, held, _ := startHoldable(t, 1)
	s := storetest.Acquire(t, c)
	stuck := c.master
	held[stuck].Store(true)
	require.ErrorIs(t, store.Apply(s, storetest.PutQueue(1)), store.ErrLockLost)
	storetest.Apply(t, storetest.Acquire(t, c), storetest.PutQueue(2))
	require.NotEqual(t, stuck, c.master)
}

// Nodes of the first release use proto.Marshal and proto.Unmarshal.
func TestMessagesAreProtobufWithoutACopy(t *testing.T) {
	want := &pb.Message{Type: new(pb.MsgApp), To: new(uint64(1)), Index: new(uint64(4)), Commit: new(uint64(3)), Entries: []*pb.Entry{
		{Term: new(uint64(2)), Index: new(uint64(5)), Data: bytes.Repeat([]byte("data"), 100)},
		{Term: new(uint64(2)), Index: new(uint64(6)), Type: new(pb.EntryConfChange), Data: []byte("members")},
	}}
	parts, err := encodeMessage(proto.CloneOf(want))
	require.NoError(t, err)
	found := new(pb.Message)
	require.NoError(t, proto.Unmarshal(bytes.Join(parts, nil), found))
	require.True(t, proto.Equal(want, found))

	frame, err := proto.Marshal(want)
	require.NoError(t, err)
	found, err = decodeMessage(frame)
	require.NoError(t, err)
	require.True(t, proto.Equal(want, found))
	require.Same(t, &frame[bytes.Index(frame, []byte("data"))], &found.Entries[0].Data[0])

	_, err = decodeMessage(frame[:len(frame)/2])
	require.Error(t, err)
}
