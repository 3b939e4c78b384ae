package journal

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/storetest"
)

func copyDir(t testing.TB, dir string) string {
	t.Helper()
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func dirContents(t testing.TB, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	contents := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		contents[entry.Name()] = string(data)
	}
	return contents
}

// sample is a journal with the messages 1 to 11 in three files, a batch each.
type sample struct {
	t      *testing.T
	config Config
}

func body(seq uint64) []byte { return fmt.Appendf(nil, "<message %2d>%130s", seq, "") }

func newSample(t *testing.T, crashed bool) sample {
	s := sample{t, Config{Dir: t.TempDir(), MaxFileLength: 1024, Logger: quiet}}
	j := s.open()
	storetest.Apply(t, j, storetest.PutQueue(1))
	for seq := uint64(1); seq <= 11; seq++ {
		storetest.Apply(t, j, storetest.Add(seq, body(seq), 1))
	}
	if crashed {
		kill(t, j)
	}
	require.NoError(t, j.Close())
	return s
}

func (s sample) open() *journal { return openIdle(s.t, unsynced(s.config)) }

func (s sample) path(name string) string { return filepath.Join(s.config.Dir, name) }

func (s sample) edit(path string, change func([]byte)) {
	data, err := os.ReadFile(path)
	require.NoError(s.t, err)
	change(data)
	require.NoError(s.t, os.WriteFile(path, data, 0o600))
}

// flip flips a bit at some distance from a message's payload, and returns where that is.
func (s sample) flip(seq uint64, distance int) (path string, offset int) {
	for name, data := range dirContents(s.t, s.config.Dir) {
		if offset := bytes.Index([]byte(data), body(seq)); offset >= 0 {
			s.edit(s.path(name), func(data []byte) { data[offset+distance] ^= 1 })
			return s.path(name), offset
		}
	}
	s.t.Fatalf("message %d is in no file", seq)
	return "", 0
}

func (s sample) refused() *Damage {
	_, err := unsynced(s.config).Acquire(s.t.Context())
	var damage *Damage
	require.ErrorAs(s.t, err, &damage)
	return damage
}

func (s sample) verify() Report {
	before := dirContents(s.t, s.config.Dir)
	report, err := Verify(s.t.Context(), s.config)
	require.NoError(s.t, err)
	require.Equal(s.t, before, dirContents(s.t, s.config.Dir))
	return report
}

// repair checks that a repair saves all but some messages, in the log as well as the index.
func (s sample) repair(lost ...uint64) Report {
	report, err := Repair(s.t.Context(), s.config)
	require.NoError(s.t, err)
	require.NotEmpty(s.t, report.Damage)
	after, err := Verify(s.t.Context(), s.config)
	require.NoError(s.t, err)
	require.Empty(s.t, after.Damage)
	for range 2 {
		j := s.open()
		require.Equal(s.t, allBut(lost...), storetest.Seqs(s.t, j, 1))
		for key, content := range storetest.Read(s.t, j).Entries {
			require.Equal(s.t, string(body(key.Seq)), content.Payload)
		}
		require.NoError(s.t, j.Close())
		require.NoError(s.t, os.Remove(s.path("db.data")))
	}
	return report
}

func allBut(lost ...uint64) []uint64 {
	return slices.DeleteFunc([]uint64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, func(seq uint64) bool { return slices.Contains(lost, seq) })
}

// Distances from a payload to other parts of its batch.
const (
	inPayload = 20
	inOps     = -checksumSize - 2
	inHeader  = -30
)

func TestTornTailIsCut(t *testing.T) {
	for _, distance := range []int{inPayload, inOps, inHeader} {
		s := newSample(t, true)
		s.flip(11, distance)
		require.Empty(t, s.verify().Damage)
		j := s.open()
		require.Equal(t, allBut(11), storetest.Seqs(t, j, 1))
		storetest.Apply(t, j, storetest.Add(11, body(11), 1))
		kill(t, j)
		require.Equal(t, allBut(), storetest.Seqs(t, s.open(), 1))
	}
}

func TestDamagedBatchIsNotTakenForTheTail(t *testing.T) {
	for _, seq := range []uint64{6, 10} { // in an old file, and in the newest
		for _, distance := range []int{inOps, inHeader} {
			s := newSample(t, true)
			path, offset := s.flip(seq, distance)
			damage := s.refused()
			require.Equal(t, path, damage.File)
			require.InDelta(t, offset-batchHeaderSize, damage.Offset, 16)
			require.Equal(t, []Damage{*damage}, s.verify().Damage)
			s.repair(seq)
		}
	}
}

func TestDamagedPayloadIsNeverDelivered(t *testing.T) {
	for seq, crashed := range map[uint64]bool{6: true, 10: true, 11: false} {
		s := newSample(t, crashed)
		path, offset := s.flip(seq, inPayload)
		j := s.open()
		_, err := j.Scan(store.Query{List: 1, UpTo: 99, MaxCount: 99, MaxBytes: 9999})
		require.ErrorContains(t, err, fmt.Sprintf("%s at offset %d", path, offset-checksumSize))
		require.NoError(t, j.Close())

		require.Equal(t, []string{fmt.Sprintf("message %d of queue://q1", seq)}, s.repair(seq).Lost)
		require.FileExists(t, filepath.Join(s.config.Dir, damagedDir, filepath.Base(path)))
	}
}

func TestRepairUsesTheIndexWhereTheLogIsDamaged(t *testing.T) {
	s := newSample(t, false)
	s.flip(6, inOps)
	s.edit(s.path("db-1.log"), func(data []byte) { clear(data[:fileHeaderSize]) })
	require.Equal(t, s.path("db-1.log"), s.refused().File)
	require.Empty(t, s.repair().Lost)
}

func TestRepairRehomesMessagesWhoseDestinationIsLost(t *testing.T) {
	s := newSample(t, true)
	s.edit(s.path("db-1.log"), func(data []byte) { data[fileHeaderSize+batchHeaderSize] ^= 1 })
	require.Contains(t, s.repair().Lost[0], "queue://petrel.recovered.1")
}

func TestMissingFileIsNoticed(t *testing.T) {
	for name, lost := range map[string][]uint64{"db-1.log": {1, 2, 3, 4}, "db-2.log": {5, 6, 7, 8}, "db-3.log": {9, 10, 11}} {
		s := newSample(t, false)
		require.NoError(t, os.Remove(s.path(name)))
		require.Contains(t, s.refused().Problem, "missing")
		require.Len(t, s.repair(lost...).Lost, len(lost))
	}
	s := newSample(t, false)
	require.NoError(t, os.Remove(s.path("db-1.log")))
	require.NoError(t, os.Remove(s.path("db.data")))
	require.Contains(t, s.refused().Problem, "missing", "a rebuild notices too")
}

func TestLostOrDamagedIndexIsRebuilt(t *testing.T) {
	other := dirContents(t, newSample(t, false).config.Dir)["db.data"]
	for name, harm := range map[string]func(sample, string){
		"removed": func(_ sample, path string) { require.NoError(t, os.Remove(path)) },
		"cut":     func(_ sample, path string) { require.NoError(t, os.Truncate(path, int64(2*os.Getpagesize()))) },
		"zeroed":  func(s sample, path string) { s.edit(path, func(data []byte) { clear(data) }) },
		"garbled": func(s sample, path string) {
			s.edit(path, func(data []byte) { copy(data[2*os.Getpagesize():], storetest.Payload(1, len(data))) })
		},
		"foreign": func(_ sample, path string) { require.NoError(t, os.WriteFile(path, []byte(other), 0o600)) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSample(t, false)
			harm(s, s.path("db.data"))
			require.Equal(t, allBut(), storetest.Seqs(t, s.open(), 1))
		})
	}
}

func TestIndexDamageFoundLaterEndsTheTermAndHeals(t *testing.T) {
	damaged := func() sample {
		s := newSample(t, false)
		key := lane{list: 1}.key(11)
		s.edit(s.path("db.data"), func(data []byte) { data[bytes.LastIndex(data, key)+len(key)] ^= 1 })
		return s
	}
	s := damaged()
	j := s.open()
	_, err := j.Scan(store.Query{List: 1, UpTo: 99, MaxCount: 99, MaxBytes: 9999})
	require.ErrorIs(t, err, errIndex)
	<-j.Lost()
	require.NoError(t, j.Close())
	require.Equal(t, allBut(), storetest.Seqs(t, s.open(), 1))

	require.Empty(t, damaged().repair().Lost)
}

func TestLargeIndexAgreesWithTheModel(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	j := openIdle(t, unsynced(Config{Dir: t.TempDir()}))
	model := storetest.NewState()
	ops := []store.Op{storetest.PutQueue(1), storetest.PutQueue(2)}
	for round := range 12 {
		for range 600 {
			if seq := 1 + random.Uint64N(uint64(200*round+400)); random.IntN(12) >= round {
				ops = append(ops, storetest.Add(seq, body(seq)[:12], []store.ListID{1, 2}[seq%2:]...))
			} else {
				ops = append(ops, storetest.Remove(store.ListID(1+random.IntN(2)), seq))
			}
		}
		if round == 7 {
			ops = slices.Insert(ops, 300, storetest.Drop(1), storetest.PutQueue(1))
		}
		// Write while a checkpoint is under way, and read on both sides of its commit.
		frozen, err := j.freeze()
		require.NoError(t, err)
		storetest.Apply(t, j, ops...)
		model.Apply(ops...)
		ops = nil
		require.True(t, model.Equal(storetest.Read(t, j)))
		require.NoError(t, j.writeCheckpoint(frozen))
		require.True(t, model.Equal(storetest.Read(t, j)))
	}
}

func TestKahaDBDirectoryIsRefusedUntouched(t *testing.T) {
	for name, data := range map[string]string{"db.redo": "", "db-7.log": "\x00\x00\x00\x1c\x02WRITE BATCH\x00\x00"} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600))
		_, err := New(Config{Dir: dir}).Acquire(t.Context())
		require.ErrorContains(t, err, "petrel import --activemq")
		_, err = Repair(t.Context(), Config{Dir: dir})
		require.Error(t, err)
		require.Equal(t, map[string]string{name: data}, dirContents(t, dir))
	}
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	s := newSample(t, true)
	s.edit(s.path("db-3.log"), func(data []byte) {
		order.PutUint32(data[len(fileMagic):], formatVersion+1)
		seal(data[:fileHeaderSize])
	})
	before := dirContents(t, s.config.Dir)
	_, err := New(s.config).Acquire(t.Context())
	require.ErrorContains(t, err, "format version 2")
	_, err = Repair(t.Context(), s.config)
	require.ErrorContains(t, err, "format version 2")
	require.Equal(t, before, dirContents(t, s.config.Dir))
}

var writeFixture = flag.Bool("write-fixture", false, "write the current format's directory in testdata, which must not exist")

func TestOpensEveryFormatEverWritten(t *testing.T) {
	checkpointed, replayed := storetest.Fixture()
	if *writeFixture {
		dir := filepath.Join("testdata", fmt.Sprint("v", formatVersion))
		require.NoDirExists(t, dir)
		j := openIdle(t, New(Config{Dir: dir, MaxFileLength: 1024}))
		storetest.Apply(t, j, checkpointed...)
		require.NoError(t, j.checkpoint())
		storetest.Apply(t, j, replayed...)
		kill(t, j)
		require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
	}
	want := storetest.NewState()
	want.Apply(slices.Concat(checkpointed, replayed)...)
	for version := 1; version <= formatVersion; version++ {
		config := Config{Dir: copyDir(t, fmt.Sprint("testdata/v", version))}
		report, err := Verify(t.Context(), config)
		require.NoError(t, err)
		require.Empty(t, report.Damage)
		require.Equal(t, want, storetest.Read(t, openIdle(t, unsynced(config))))
	}
}

func TestDamagedPayloadHoldsUpNeitherAScanNorTheCleanUp(t *testing.T) {
	s := newSample(t, false)
	path, offset := s.flip(6, inPayload)
	j := s.open()
	found, err := j.Scan(store.Query{List: 1, UpTo: 99, MaxCount: 99, MaxBytes: 9999, PastDamage: true})
	require.NoError(t, err)
	require.Len(t, found, 11)
	require.ErrorContains(t, found[5].Damage, fmt.Sprintf("%s at offset %d", path, offset-checksumSize))
	require.Nil(t, found[5].Payload)
	require.EqualValues(t, len(body(6)), found[5].Size)
	require.Equal(t, body(7), found[6].Payload)

	send(t, j, 1, 12, 100, 200)
	consume(t, j, 1, 12, 100)
	aside := s.path(damagedDir)
	require.NoError(t, os.WriteFile(aside, nil, 0o600))
	require.Error(t, j.cleanUp(t.Context()))
	require.EqualValues(t, 11*len(body(6)), j.Usage().Live, "it was given up with no copy")
	require.NoError(t, os.Remove(aside))
	require.NoError(t, j.cleanUp(t.Context()))
	require.Equal(t, allBut(6), storetest.Seqs(t, j, 1))
	require.NoFileExists(t, path)
	want := body(6)
	want[inPayload] ^= 1
	require.Contains(t, dirContents(t, aside)[fmt.Sprint(filepath.Base(path), ".at-", offset-checksumSize)], string(want))
}
