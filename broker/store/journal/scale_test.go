package journal

import (
	"io"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk/disktest"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/broker/store/storetest"
)

const smallFile = 8 << 10

// withBadFile starts a journal in which an old file holds the first message
// of list 2, and fails to be read while the flag is set.
func withBadFile(t *testing.T) (store.Store, *atomic.Bool) {
	dir, failing, bad := disktest.New(), new(atomic.Bool), ""
	dir.Before = func(op disktest.Op, name string) error {
		if op == disktest.Read && failing.Load() && name == bad {
			return syscall.EIO
		}
		return nil
	}
	s := storetest.Acquire(t, simulated(Config{Dir: t.TempDir(), MaxFileLength: smallFile}, dir))
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.PutQueue(2), storetest.Add(1, []byte("old"), 2))
	synctest.Wait()
	bad = s.(*journal).head.name()
	failing.Store(true)
	send(t, s, 1, 2, 500, 500)
	storetest.Apply(t, s, storetest.Add(501, []byte("new"), 2))
	consume(t, s, 1, 2, 500)
	pass(time.Minute)
	require.NoError(t, s.Err(), "the clean-up has met the read error")
	return s, failing
}

func TestReadErrorHidesOneMessageUntilItPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, failing := withBadFile(t)
		query := store.Query{List: 2, UpTo: store.MaxSeq, MaxCount: 9, MaxBytes: 99}
		_, err := s.Scan(query)
		require.ErrorIs(t, err, syscall.EIO)
		query.PastDamage = true
		entries, err := s.Scan(query)
		require.NoError(t, err)
		require.ErrorIs(t, entries[0].Damage, store.ErrUnreadable)
		require.EqualValues(t, 3, entries[0].Size)
		require.Equal(t, store.Entry{Seq: 501, Payload: []byte("new")}, entries[1])

		failing.Store(false)
		pass(time.Minute)
		require.Equal(t, []uint64{1, 501}, storetest.Seqs(t, s, 2))
		require.Less(t, s.Usage().Disk, int64(100_000))
	})
}

func TestPurgingAnUnreadableMessageFreesItsFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := withBadFile(t)
		require.Greater(t, s.Usage().Disk, int64(250_000))
		entries, err := s.Scan(store.Query{List: 2, UpTo: store.MaxSeq, MaxCount: 9, IndexOnly: true})
		require.NoError(t, err)
		require.Len(t, entries, 2)
		storetest.Apply(t, s, storetest.Remove(2, 1))
		pass(time.Minute)
		require.Less(t, s.Usage().Disk, int64(100_000))
		require.Len(t, storetest.Read(t, s).Lists, 2)
	})
}

func TestExportKeepsItsFilesUnlessTheDiskIsFull(t *testing.T) {
	for _, full := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dir, config := disktest.New(), Config{Dir: t.TempDir(), MaxFileLength: smallFile, Reserve: 4 * smallFile}
			s := storetest.Acquire(t, simulated(config, dir))
			storetest.Apply(t, s, storetest.PutQueue(1))
			send(t, s, 1, 1, 500, 500)
			var totals snapshot.Totals
			err := s.(store.Snapshotter).ReadSnapshot(func(moment store.Snapshot) (err error) {
				consume(t, s, 1, 1, 500)
				if full {
					dir.SetFree(2 * smallFile)
				}
				pass(time.Minute)
				totals, err = snapshot.Export(t.Context(), io.Discard, moment)
				return err
			})
			if full {
				require.ErrorIs(t, err, errSnapshotGaveWay)
			} else {
				require.NoError(t, err)
				require.EqualValues(t, 500, totals.Messages)
			}
			pass(time.Minute)
			require.Less(t, s.Usage().Disk, int64(100_000))
			copies, err := filepath.Glob(filepath.Join(config.Dir, config.snapshotPattern()))
			require.NoError(t, err)
			require.Empty(t, copies)
		})
	}
}

func TestDroppedListIsReleasedInSlicesAcrossCrashes(t *testing.T) {
	const length = 3 * dropSlice
	engine := unsynced(Config{Dir: t.TempDir()})
	j := openIdle(t, engine)
	ops := []store.Op{storetest.PutQueue(1)}
	for seq := range uint64(length) {
		ops = append(ops, storetest.Add(seq+1, []byte("m"), 1))
	}
	storetest.Apply(t, j, append(ops, storetest.Drop(1))...)
	require.EqualValues(t, length, j.Usage().Live, "the batch itself released nothing")
	kill(t, j)

	j = openIdle(t, engine)
	j.index.shorten(j.index.dropping[1])
	require.NoError(t, j.checkpoint())
	kill(t, j)

	j = openIdle(t, engine)
	require.EqualValues(t, length-dropSlice, j.Usage().Live)
	require.NoError(t, j.reclaimDropped(t.Context()))
	require.Equal(t, storetest.NewState(), storetest.Read(t, j))
}

func TestFanOutTakesFewBytesOfLogAndBoundedMemory(t *testing.T) {
	const lists, messages, cachePages = 3000, 60, 200
	j := openIdle(t, unsynced(Config{Dir: t.TempDir(), IndexCacheSize: cachePages}))
	var (
		ids []store.ListID
		ops []store.Op
	)
	for id := range store.ListID(lists) {
		ids, ops = append(ids, id+1), append(ops, storetest.PutSubscription(id+1))
	}
	storetest.Apply(t, j, ops...)
	start := j.head.end
	for seq := range uint64(messages) {
		storetest.Apply(t, j, storetest.Add(seq+1, make([]byte, 100), ids...))
		require.Less(t, j.index.pages(), cachePages)
	}
	require.Less(t, j.head.end-start, int64(3*lists*messages))
	for _, id := range ids {
		_, err := j.Scan(store.Query{List: id, UpTo: store.MaxSeq, MaxCount: 1, IndexOnly: true})
		require.NoError(t, err)
	}
	require.LessOrEqual(t, j.index.cache.held*itemSize, cachePages/3*pageSize)
}
