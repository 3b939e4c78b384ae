package journal

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk/disktest"
	"github.com/petrel/petrel/broker/store/storetest"
)

// send adds the messages from first to last to a list, ten to a batch.
func send(t testing.TB, s store.Store, list store.ListID, first, last uint64, size int) {
	t.Helper()
	inBatches(t, s, first, last, func(seq uint64) store.Op { return storetest.Add(seq, storetest.Payload(seq, size), list) })
}

func consume(t testing.TB, s store.Store, list store.ListID, first, last uint64) {
	t.Helper()
	inBatches(t, s, first, last, func(seq uint64) store.Op { return storetest.Remove(list, seq) })
}

func inBatches(t testing.TB, s store.Store, first, last uint64, op func(uint64) store.Op) {
	t.Helper()
	var ops []store.Op
	for seq := first; seq <= last; seq++ {
		ops = append(ops, op(seq))
		if len(ops) == 10 || seq == last {
			storetest.Apply(t, s, ops...)
			ops = nil
		}
	}
}

// pass lets time go by in a synctest bubble, and the background work finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestBatchCostsOneWriteAndOneSync(t *testing.T) {
	dir := disktest.New()
	j := openIdle(t, simulated(Config{Dir: t.TempDir()}, dir))
	storetest.Apply(t, j, storetest.PutQueue(1))
	var steps []disktest.Op
	dir.Before = func(op disktest.Op, _ string) error { steps = append(steps, op); return nil }

	send(t, j, 1, 1, 10, 1024)
	require.Equal(t, []disktest.Op{disktest.Write, disktest.Sync}, steps)

	send(t, j, 1, 11, 200, 1024)
	steps = nil
	require.Len(t, storetest.Seqs(t, j, 1), 200)
	require.Equal(t, []disktest.Op{disktest.Read}, steps, "a page of a backlog is one read")
}

func TestLazyBatchIsSyncedWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := disktest.New()
		s := storetest.Acquire(t, simulated(Config{Dir: t.TempDir(), MaxFileLength: 4096}, dir))
		lists := func() int {
			after := dir.PowerCut(rand.New(rand.NewPCG(1, 1)), 0)
			return len(storetest.Read(t, openIdle(t, simulated(Config{Dir: t.TempDir()}, after))).Lists)
		}
		require.NoError(t, storetest.Submit(s, &store.Batch{Ops: []store.Op{storetest.PutQueue(1)}, Lazy: true}))
		require.Zero(t, lists())
		pass(time.Second)
		require.Equal(t, 1, lists())
	})
}

func TestFailedSyncIsNeverConfirmedNorBuiltOn(t *testing.T) {
	dir := disktest.New()
	engine := simulated(Config{Dir: t.TempDir()}, dir)
	j := openIdle(t, engine)
	storetest.Apply(t, j, storetest.PutQueue(1), storetest.Add(1, []byte("confirmed"), 1))

	syncs := 0
	dir.Before = func(op disktest.Op, _ string) error {
		if op != disktest.Sync {
			return nil
		}
		syncs++
		return syscall.EIO
	}
	require.ErrorIs(t, store.Apply(j, storetest.Add(2, []byte("in doubt"), 1)), syscall.EIO)
	<-j.Lost()
	require.ErrorIs(t, store.Apply(j), syscall.EIO)
	require.NoError(t, j.Close())
	require.Equal(t, 1, syncs, "a second sync would report success for data that is gone")

	dir.Before = nil
	storetest.Apply(t, openIdle(t, engine), storetest.Add(3, []byte("confirmed"), 1))
	after := dir.PowerCut(rand.New(rand.NewPCG(1, 1)), 0)
	require.Equal(t, []uint64{1, 3}, storetest.Seqs(t, openIdle(t, simulated(Config{Dir: t.TempDir()}, after)), 1))
}

func TestFullDiskLetsConsumersDrainAndRecovers(t *testing.T) {
	const fileLength = 16 << 10
	for name, free := range map[string]int64{"filled by the backlog": 20 * fileLength, "filled by another program": 0} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := disktest.New()
				s := storetest.Acquire(t, simulated(Config{Dir: t.TempDir(), MaxFileLength: fileLength, Reserve: 3 * fileLength}, dir))
				storetest.Apply(t, s, storetest.PutQueue(1), storetest.PutQueue(2), storetest.Add(1, []byte("old"), 2))
				last := uint64(500)
				send(t, s, 1, 2, last, 500)
				pass(time.Second)
				dir.SetFree(free)
				for pass(time.Second); !s.Usage().Full; last += 10 {
					send(t, s, 1, last+1, last+10, 500)
					synctest.Wait()
				}

				for seq := uint64(2); seq <= last; seq++ {
					consume(t, s, 1, seq, seq)
					synctest.Wait()
				}
				pass(3 * time.Second)
				require.False(t, s.Usage().Full)
				for seq := last; seq < last+100; seq += 10 {
					pass(time.Second)
					if s.Usage().Full {
						pass(time.Second) // as the broker would, until clean-up has run
					}
					require.False(t, s.Usage().Full)
					send(t, s, 1, seq+1, seq+10, 500)
				}
				require.Len(t, storetest.Seqs(t, s, 1), 100)
				require.Equal(t, []uint64{1}, storetest.Seqs(t, s, 2))
			})
		})
	}
}

func TestOldMessageDoesNotPinTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fileLength = 8 << 10
		dir := disktest.New()
		s := storetest.Acquire(t, simulated(Config{Dir: t.TempDir(), MaxFileLength: fileLength}, dir))
		storetest.Apply(t, s, storetest.PutQueue(1), storetest.PutSubscription(2), storetest.PutSubscription(3),
			storetest.Add(1, []byte("old"), 2, 3), storetest.PutValue("xa", "prepared", []byte("old")))
		before := storetest.Read(t, s)
		send(t, s, 1, 2, 1000, 500)
		require.Greater(t, s.Usage().Disk, int64(500_000))
		consume(t, s, 1, 2, 1000)
		pass(time.Minute)

		names, err := dir.Names()
		require.NoError(t, err)
		require.LessOrEqual(t, len(names), 5, "%v", names)
		require.Equal(t, before, storetest.Read(t, s))
		require.EqualValues(t, 6, s.Usage().Live, "the shared payload is still stored once")
	})
}

// Each term is shorter than the clean-up interval, and its checkpoints come before it has filled two files.
func TestSpaceIsReclaimedHoweverShortTheTerms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fileLength = 16 << 10
		engine := simulated(Config{Dir: t.TempDir(), MaxFileLength: fileLength}, disktest.New())
		s := storetest.Acquire(t, engine)
		storetest.Apply(t, s, storetest.PutQueue(1), storetest.PutSubscription(2), storetest.Add(1, []byte("old"), 2))
		for seq := uint64(1); seq < 1000; seq += 10 {
			send(t, s, 1, seq+1, seq+10, 500)
			consume(t, s, 1, seq+1, seq+10)
			pass(3 * time.Second)
			require.Less(t, s.Usage().Disk-s.(*journal).treeSize.Load(), int64(9*fileLength))
			if seq%40 == 1 {
				require.NoError(t, s.Close())
				s = storetest.Acquire(t, engine)
			}
		}
		require.Equal(t, []uint64{1}, storetest.Seqs(t, s, 2))
	})
}

func TestIdleBacklogIsNotRewrittenOnEveryLap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlog, traffic, size = 500, 4000, 1024
		dir := disktest.New()
		s := storetest.Acquire(t, simulated(Config{Dir: t.TempDir(), MaxFileLength: 32 << 10}, dir))
		storetest.Apply(t, s, storetest.PutQueue(1), storetest.PutQueue(2))
		send(t, s, 1, 1, backlog, size)
		synctest.Wait()
		before := dir.Written()
		for seq := uint64(backlog); seq < backlog+traffic; seq += 10 {
			send(t, s, 2, seq+1, seq+10, size)
			consume(t, s, 2, seq+1, seq+10)
			synctest.Wait()
			require.Less(t, s.Usage().Disk, int64(4*backlog*size))
		}
		require.Less(t, dir.Written()-before, int64(2.4*traffic*size))
		require.Len(t, storetest.Seqs(t, s, 1), backlog)
		pass(time.Minute)
		require.Equal(t, 1, s.(*journal).spares.count(), "an idle journal gives its spare files back")
	})
}

func TestSteadyTrafficReusesFilesInsteadOfPrewriting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := disktest.New()
		var created atomic.Int64
		dir.Before = func(op disktest.Op, _ string) error {
			if op == disktest.Create {
				created.Add(1)
			}
			return nil
		}
		s := storetest.Acquire(t, simulated(Config{Dir: t.TempDir(), MaxFileLength: 32 << 10}, dir))
		storetest.Apply(t, s, storetest.PutQueue(1))
		for seq := uint64(1); seq < 2000; seq++ { // about 60 files
			storetest.Apply(t, s, storetest.Add(seq, make([]byte, 1000), 1), storetest.Remove(1, seq-4))
			synctest.Wait()
		}
		require.LessOrEqual(t, created.Load(), int64(6))
	})
}

func TestStartDoesNotWaitForAPrewrite(t *testing.T) {
	dir := disktest.New()
	release := make(chan struct{})
	dir.Before = func(op disktest.Op, name string) error {
		// The first spare becomes db-1.log, and the second is pre-written.
		if op == disktest.Write && strings.HasSuffix(name, "spare-2") {
			<-release
		}
		return nil
	}
	s := storetest.Acquire(t, simulated(Config{Dir: t.TempDir(), MaxFileLength: 4096}, dir))
	defer close(release)
	storetest.Apply(t, s, storetest.PutQueue(1))
	require.Less(t, dir.Written(), int64(4096))
}

// The other program takes every byte that comes free, so only pre-written files have room.
func TestBatchWithNoRoomHasNoEffectAndMayBeRepeated(t *testing.T) {
	const fileLength = 16 << 10
	dir := disktest.New()
	engine := simulated(Config{Dir: t.TempDir(), MaxFileLength: fileLength, Reserve: 3 * fileLength}, dir)
	j := openIdle(t, engine)
	storetest.Apply(t, j, storetest.PutQueue(1))
	require.NoError(t, j.spares.replenish(t.Context()))
	dir.Before = func(disktest.Op, string) error { dir.SetFree(100); return nil }
	dir.SetFree(0)
	j.spares.checkSpace()
	require.InDelta(t, fileLength-j.config.Reserve/8, j.Usage().Room, 10)

	add := func(seq uint64) error { return store.Apply(j, storetest.Add(seq, storetest.Payload(seq, 1000), 1)) }
	next := uint64(1)
	for add(next) == nil {
		next++
	}
	require.Greater(t, next, uint64(10), "the spare file was not used")
	require.ErrorIs(t, add(next), store.ErrFull)
	require.EqualValues(t, 1, j.Usage().Room)
	storetest.Apply(t, j, storetest.Remove(1, 1))
	after := dir.PowerCut(rand.New(rand.NewPCG(1, 1)), 0.5)
	require.Len(t, storetest.Seqs(t, openIdle(t, simulated(Config{Dir: t.TempDir()}, after)), 1), int(next-2))

	dir.Before = nil
	dir.SetFree(j.config.Reserve + fileLength/2)
	require.NoError(t, j.spares.replenish(t.Context()))
	require.False(t, j.Usage().Full)
	require.NoError(t, add(next))
	kill(t, j)
	require.Len(t, storetest.Seqs(t, openIdle(t, engine), 1), int(next-1))
}

func TestConsumingABacklogFreesItsFilesAsItGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlog, size, fileLength = 500, 1024, 32 << 10
		dir := disktest.New()
		s := storetest.Acquire(t, simulated(Config{Dir: t.TempDir(), MaxFileLength: fileLength}, dir))
		storetest.Apply(t, s, storetest.PutQueue(1), storetest.PutValue("core", "format", []byte("1")))
		send(t, s, 1, 1, backlog, size)
		synctest.Wait()
		before, written := s.Usage().Disk, dir.Written()
		for seq := uint64(0); seq < 3*backlog; seq += 10 {
			send(t, s, 1, backlog+seq+1, backlog+seq+10, size)
			consume(t, s, 1, seq+1, seq+10)
			synctest.Wait()
			names, err := dir.Names()
			require.NoError(t, err)
			require.Less(t, s.Usage().Disk, before+backlog*size/2, "%v", names)
		}
		require.Less(t, dir.Written()-written, int64(1.4*3*backlog*size))
	})
}
