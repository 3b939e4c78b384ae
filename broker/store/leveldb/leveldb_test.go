package leveldb

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/ledger"
	"github.com/petrel/petrel/broker/store/internal/pebblekv"
	"github.com/petrel/petrel/broker/store/storetest"
)

func on(files vfs.FS, dir string) *Engine {
	e := New(Config{Dir: dir, Logger: slog.New(slog.DiscardHandler)})
	e.files = files
	return e
}

// inMemory returns a file system in which a store's directory durably exists.
func inMemory(t *testing.T, dir string) *vfs.MemFS {
	files := vfs.NewCrashableMem()
	path := filepath.Join(dir, Subdirectory)
	require.NoError(t, files.MkdirAll(path, 0o700))
	for path != filepath.Dir(path) {
		path = filepath.Dir(path)
		parent, err := files.OpenDir(path)
		require.NoError(t, err)
		require.NoError(t, errors.Join(parent.Sync(), parent.Close()))
	}
	return files
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Engine { return New(Config{Dir: t.TempDir()}) })
}

func TestOneBrokerAtATime(t *testing.T) {
	storetest.RunDirectoryLock(t, func(dir string, standby bool) store.Engine { return New(Config{Dir: dir, Standby: standby}) })
}

func TestConfirmedBatchesSurviveAPowerCut(t *testing.T) {
	dir := t.TempDir()
	files := inMemory(t, dir)
	// The crashed copies are opened under the same path, so they need a lock of their own.
	lockDir := t.TempDir()
	s, workload := storetest.Acquire(t, on(files, dir)), storetest.NewWorkload(5)
	for step := range 30 {
		batch := workload.Next()
		require.NoError(t, storetest.Submit(s, batch))
		if !batch.Lazy {
			after := on(files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: step % 2 * 50, RNG: rand.New(rand.NewPCG(1, 1))}), dir)
			after.lock.Path = lockDir
			recovered := storetest.Acquire(t, after)
			require.Equal(t, workload.State, storetest.Read(t, recovered))
			require.NoError(t, recovered.Close())
		}
	}
}

func TestFailedSyncEndsTheTerm(t *testing.T) {
	var failing atomic.Bool
	dir := t.TempDir()
	engine := on(errorfs.Wrap(inMemory(t, dir), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failing.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			return errorfs.ErrInjected
		}
		return nil
	})), dir)
	s := storetest.Acquire(t, engine)
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, []byte("confirmed"), 1))
	failing.Store(true)
	require.ErrorContains(t, store.Apply(s, storetest.Add(2, []byte("in doubt"), 1)), "injected")
	<-s.Lost()
	failing.Store(false)
	require.Error(t, store.Apply(s))
	s.Close()
	require.Contains(t, storetest.Seqs(t, storetest.Acquire(t, engine), 1), uint64(1))
}

func TestReportsFullBelowTheReserve(t *testing.T) {
	s := storetest.Acquire(t, New(Config{Dir: t.TempDir(), Reserve: math.MaxInt64}))
	require.True(t, s.Usage().Full)
	storetest.Apply(t, s, storetest.PutQueue(1))
}

func TestActiveMQsDirectoryIsRefused(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "dirty.index"), 0o700))
	_, err := New(Config{Dir: dir}).Acquire(t.Context())
	require.ErrorContains(t, err, "petrel migrate")
	require.NoFileExists(t, filepath.Join(dir, "lock"))
}

func TestNewerFormatIsRefused(t *testing.T) {
	engine := New(Config{Dir: t.TempDir()})
	s := storetest.Acquire(t, engine)
	require.NoError(t, s.(*database).db.Set([]byte{pebblekv.TotalsKey}, ledger.Totals{}.Encode(pebblekv.FormatVersion+1), pebble.Sync))
	require.NoError(t, s.Close())
	files := func() []string {
		names, err := vfs.Default.List(filepath.Join(engine.config.Dir, Subdirectory))
		require.NoError(t, err)
		return slices.Sorted(slices.Values(names))
	}
	before := files()
	_, err := engine.Acquire(t.Context())
	require.ErrorContains(t, err, "format version 3")
	require.Equal(t, before, files())
}

var writeFixture = flag.Bool("write-fixture", false, "write the current format's directory in testdata, which must not exist")

func TestOpensEveryFormatEverWritten(t *testing.T) {
	first, second := storetest.Fixture()
	// What each version adds to the one before.
	added := map[int][]store.Op{1: slices.Concat(first, second), 2: {storetest.PutQueue(900), storetest.Add(900, patterned(300<<10), 900)}}
	if *writeFixture {
		dir := fmt.Sprint("testdata/v", pebblekv.FormatVersion)
		require.NoDirExists(t, dir)
		for _, ops := range [][]store.Op{first, added[2], second} {
			s := storetest.Acquire(t, New(Config{Dir: dir}))
			storetest.Apply(t, s, ops...)
			require.NoError(t, s.Close())
		}
		require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
	}
	want := storetest.NewState()
	for version := 1; version <= pebblekv.FormatVersion; version++ {
		want.Apply(added[version]...)
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(fmt.Sprint("testdata/v", version))))
		require.Equal(t, want, storetest.Read(t, storetest.Acquire(t, New(Config{Dir: dir}))))
	}
}

// patterned returns bytes that compress well, and whose period divides no piece.
func patterned(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i % 7)
	}
	return data
}

func TestLargePayloadsAreStoredInPieces(t *testing.T) {
	const piece = 256 << 10
	s := storetest.Acquire(t, New(Config{Dir: t.TempDir()}))
	db := s.(*database)
	stored := func() (keys, longest int) {
		iter, err := db.db.NewIter(&pebble.IterOptions{LowerBound: []byte("m"), UpperBound: []byte("n")})
		require.NoError(t, err)
		defer iter.Close()
		for more := iter.First(); more; more = iter.Next() {
			keys, longest = keys+1, max(longest, len(iter.Value()))
		}
		return keys, longest
	}
	storetest.Apply(t, s, storetest.PutQueue(1))
	for i, c := range []struct{ size, head, pieces, version int }{
		{0, 0, 1, 1}, {piece, 9, 1, 1}, {piece + 1, 9, 2, 2}, {2 * piece, piece + 9, 2, 2}, {5, 5, 1, 2},
	} {
		seq, data := uint64(i+1), patterned(c.size)
		add := storetest.Add(seq, data[c.head:], 1)
		add.Message.Head, add.Message.Body = data[:c.head], data[c.head:]
		storetest.Apply(t, s, add)
		entries, err := s.Scan(store.Query{List: 1, Band: add.Key.Band, UpTo: seq, MaxCount: 1, MaxBytes: 1})
		require.NoError(t, err)
		require.Equal(t, data, entries[0].Payload)
		keys, longest := stored()
		require.Equal(t, c.pieces, keys)
		require.LessOrEqual(t, longest, piece)
		totals, err := pebblekv.Load(db.db)
		require.NoError(t, err)
		require.EqualValues(t, c.version, totals.Version)

		storetest.Apply(t, s, storetest.Remove(1, seq))
		keys, _ = stored()
		require.Zero(t, keys)
	}
}

// The first release stored a payload of any size under one key.
func TestLargePayloadOfVersion1IsRead(t *testing.T) {
	s, data := storetest.Acquire(t, New(Config{Dir: t.TempDir()})), patterned(600<<10)
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, data, 1))
	want, db := storetest.Read(t, s), s.(*database).db
	key := []byte("m\x00\x00\x00\x00\x00\x00\x00\x01")
	require.NoError(t, db.DeleteRange(key, []byte("n"), nil))
	require.NoError(t, db.Set(key, data, nil))
	require.Equal(t, want, storetest.Read(t, s))
}

func BenchmarkAddAndRemove(b *testing.B) {
	storetest.Flow(b, storetest.Acquire(b, New(Config{Dir: b.TempDir()})), 500)
}

func BenchmarkScale(b *testing.B) {
	storetest.Scale(b, func(b *testing.B) store.Store { return storetest.Acquire(b, New(Config{Dir: b.TempDir()})) })
}
