package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/internal/disk/disktest"
)

const smallSegment = 512

// contents is what a log holds, as text that is easy to compare.
type contents struct {
	node, term, vote, base uint64
	state                  string
	entries                []string
}

func (c contents) last() uint64 { return c.base + uint64(len(c.entries)) }

// matches lets the log have been compacted up to any index that c allows.
func (c contents) matches(found contents) bool {
	return found.node == c.node && found.term == c.term && found.vote == c.vote && found.state == c.state &&
		found.base <= c.base && found.last() == c.last() && slices.Equal(found.entries[c.base-found.base:], c.entries)
}

func describe(e *pb.Entry) string { return fmt.Sprint(e.GetIndex(), e.GetTerm(), string(e.Data)) }

func read(dir disk.Dir) (c contents, err error) {
	l, err := Open(dir, smallSegment)
	if err != nil {
		return c, err
	}
	c = contents{node: l.Node(), term: l.hard.Term, vote: l.hard.Vote, base: l.Base(), state: l.State()}
	entries, err := l.Entries(l.Base()+1, l.Last()+1, math.MaxUint64)
	for _, e := range entries {
		c.entries = append(c.entries, describe(e))
	}
	return c, errors.Join(err, l.Close())
}

// script appends, overwrites, votes, compacts and resets. While a step runs,
// the log may hold what it did before or what it will after.
type script struct {
	random        *rand.Rand
	before, after contents
}

func (s *script) step(l *Log) (err error) {
	next := s.before
	next.entries = slices.Clone(next.entries)
	var action func() error
	switch choice := s.random.IntN(20); {
	case choice == 0:
		next.term++
		next.state, next.base, next.entries = fmt.Sprint("state", next.term), next.last()+3, nil
		action = func() error { return l.Reset(next.state, Position{next.base, next.term}) }
	case choice < 4:
		drop := s.random.IntN(len(next.entries) + 1)
		next.base, next.entries = next.base+uint64(drop), next.entries[drop:]
		action = func() error { return l.Compact(next.base) }
	default:
		if choice < 8 {
			next.term, next.vote = next.term+1, s.random.Uint64()
			next.entries = next.entries[:s.random.IntN(len(next.entries)+1)]
		}
		var entries []*pb.Entry
		for range 1 + s.random.IntN(3) {
			data := strings.Repeat(string(rune(s.random.IntN(3))), s.random.IntN(150))
			entries = append(entries, &pb.Entry{Index: new(next.last() + 1), Term: new(next.term), Data: []byte(data)})
			next.entries = append(next.entries, describe(entries[len(entries)-1]))
		}
		action = func() error { return l.Append(entries) }
	}
	l.SetHardState(&pb.HardState{Term: &next.term, Vote: &next.vote})
	s.after = next
	err = action()
	if err == nil {
		s.before = next
	}
	return err
}

func start(t *testing.T, seed uint64) (*disktest.Dir, *Log, *script) {
	dir := disktest.New()
	l, err := Open(dir, smallSegment)
	require.NoError(t, err)
	empty := contents{node: l.Node()}
	return dir, l, &script{rand.New(rand.NewPCG(seed, 0)), empty, empty}
}

// cutEverywhere cuts the power before each step on the disk, and returns the
// first wrong outcome. The syncs that skip chooses do nothing.
func cutEverywhere(t *testing.T, seed uint64, skip func(disktest.Op, string) bool) (wrong error) {
	dir, l, s := start(t, seed)
	random := rand.New(rand.NewPCG(seed, 1))
	dir.Before = func(op disktest.Op, name string) error {
		for _, reached := range []float64{0, 0.5, 0.9} {
			found, err := read(dir.PowerCut(random, reached))
			if err == nil && !s.before.matches(found) && !s.after.matches(found) {
				err = fmt.Errorf("found entries %d to %d in term %d, and wanted up to %d", found.base+1, found.last(), found.term, s.before.last())
			}
			if err != nil && wrong == nil {
				wrong = fmt.Errorf("cut before %s of %q: %w", op, name, err)
			}
		}
		if skip(op, name) {
			return disktest.Skip
		}
		return nil
	}
	for i := 0; i < 70 && wrong == nil; i++ {
		require.NoError(t, s.step(l))
	}
	return wrong
}

func TestPowerCutAtEveryStepLosesNothing(t *testing.T) {
	for seed := range uint64(3) {
		require.NoError(t, cutEverywhere(t, seed, func(disktest.Op, string) bool { return false }), "seed %d", seed)
	}
}

func TestPowerCutsExposeARemovedSync(t *testing.T) {
	for name, skip := range map[string]func(disktest.Op, string) bool{
		"segment":   func(op disktest.Op, name string) bool { return op == disktest.Sync && name != draftName },
		"manifest":  func(op disktest.Op, name string) bool { return op == disktest.Sync && name == draftName },
		"directory": func(op disktest.Op, _ string) bool { return op == disktest.SyncDir },
	} {
		require.Error(t, cutEverywhere(t, 0, skip), "without the sync of the %s", name)
	}
}

func TestLogGoesOnAfterEachCut(t *testing.T) {
	dir, l, s := start(t, 4)
	for range 150 {
		countdown := s.random.IntN(30)
		dir.Before = func(disktest.Op, string) error {
			countdown--
			if countdown < 0 {
				return syscall.EIO
			}
			return nil
		}
		for s.step(l) == nil {
		}
		// The process starts again and reads the log, and only then is the power cut.
		dir.Before = nil
		if s.random.IntN(2) == 0 {
			dir = dir.PowerCut(s.random, 0.7)
		}
		found, err := read(dir)
		require.NoError(t, err)
		if !s.before.matches(found) {
			require.True(t, s.after.matches(found))
			s.before = s.after
		}
		dir = dir.PowerCut(s.random, 0)
		again, err := read(dir)
		require.NoError(t, err)
		require.Equal(t, found, again)
		l, err = Open(dir, smallSegment)
		require.NoError(t, err)
	}
}

func filled(t *testing.T) (*disktest.Dir, *Log) {
	dir, l, _ := start(t, 0)
	for index := range uint64(12) {
		require.NoError(t, l.Append([]*pb.Entry{{Index: new(index + 1), Term: new(uint64(1)), Data: make([]byte, 40)}}))
	}
	require.NoError(t, l.Settle())
	require.Len(t, l.segments, 2)
	return dir, l
}

func clone(dir *disktest.Dir) *disktest.Dir { return dir.PowerCut(rand.New(rand.NewPCG(0, 0)), 1) }

func flip(t *testing.T, dir disk.Dir, name string, offset int64) {
	file, err := dir.Open(name)
	require.NoError(t, err)
	data, err := readAll(file)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte{data[offset] ^ 1<<(offset%8)}, offset)
	require.NoError(t, err)
}

func TestFlippedBitIsNeverTakenForATornTail(t *testing.T) {
	dir, l := filled(t)
	used := map[string]int64{manifestName: 100}
	for _, s := range l.segments {
		used[segmentName(s.number)] = s.end
	}
	for name, end := range used {
		for offset := range end {
			harmed := clone(dir)
			flip(t, harmed, name, offset)
			_, err := read(harmed)
			require.ErrorIs(t, err, ErrDamaged, "%s at %d", name, offset)
			require.ErrorContains(t, err, name)
		}
	}
}

func TestMissingOrShortFileIsDamage(t *testing.T) {
	dir, _ := filled(t)
	names, err := dir.Names()
	require.NoError(t, err)
	for _, name := range names {
		missing, short := clone(dir), clone(dir)
		file, err := short.Open(name)
		require.NoError(t, errors.Join(err, file.Truncate(101), missing.Remove(name)))
		for _, harmed := range []disk.Dir{missing, short} {
			_, err := read(harmed)
			require.ErrorIs(t, err, ErrDamaged, name)
		}
	}
}

func TestDamageIsNotSentToAPeer(t *testing.T) {
	dir, _ := filled(t)
	l, err := Open(dir, smallSegment)
	require.NoError(t, err)
	flip(t, dir, segmentName(1), 70)
	_, err = l.Entries(1, 3, math.MaxUint64)
	require.ErrorIs(t, err, ErrDamaged)
}

func TestEntriesComeFromDiskAndMemoryWithinTheLimit(t *testing.T) {
	l, err := Open(disk.OS{Path: t.TempDir(), NoSync: true}, cacheSize)
	require.NoError(t, err)
	defer l.Close()
	for index := range uint64(5) {
		require.NoError(t, l.Append([]*pb.Entry{{Index: new(index + 1), Data: bytes.Repeat([]byte{byte(index)}, cacheSize/3)}}))
	}
	require.Greater(t, len(l.cache), 2, "what is yet to be applied need not be read back")
	l.SetApplied(l.Last())
	require.Equal(t, 2, len(l.cache))
	entries, err := l.Entries(2, 6, cacheSize+1000)
	require.NoError(t, err)
	require.Len(t, entries, 3)
	for i, e := range entries {
		require.True(t, bytes.Equal(bytes.Repeat([]byte{byte(i + 1)}, cacheSize/3), e.Data))
	}
}

func TestOutlineReadsNothingAndIsNotFilledWithAnotherEntry(t *testing.T) {
	dir, _ := filled(t)
	l, err := Open(dir, smallSegment)
	require.NoError(t, err)
	want, err := l.Entries(1, 3, math.MaxUint64)
	require.NoError(t, err)
	dir.Before = func(disktest.Op, string) error { return syscall.EIO }
	outline, err := l.Outline(1, 3, math.MaxUint64)
	require.NoError(t, err)
	dir.Before = nil
	found, err := l.Fill(outline)
	require.NoError(t, err)
	require.Equal(t, describe(want[1]), describe(found[1]))

	require.NoError(t, l.Append([]*pb.Entry{{Index: new(uint64(2)), Term: new(want[1].GetTerm() + 1), Data: []byte("other")}}))
	_, err = l.Fill(outline)
	require.ErrorIs(t, err, raft.ErrCompacted)
}

func TestLargeEntriesAmongSmallOnesAreReadBack(t *testing.T) {
	dir := disk.OS{Path: t.TempDir(), NoSync: true}
	l, err := Open(dir, smallSegment)
	require.NoError(t, err)
	var entries []*pb.Entry
	var want []string
	for i, size := range []int{3, copyLimit + 1, copyLimit + 2, 0, 5, copyLimit + 3} {
		entries = append(entries, &pb.Entry{Index: new(uint64(i + 1)), Data: bytes.Repeat([]byte{byte(i)}, size)})
		want = append(want, describe(entries[i]))
	}
	require.NoError(t, errors.Join(l.Append(entries[:5]), l.Append(entries[5:]), l.Close()))
	found, err := read(dir)
	require.NoError(t, err)
	require.True(t, slices.Equal(want, found.entries))
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	dir, l := filled(t)
	l.manifest.Version++
	require.NoError(t, l.manifest.write(dir))
	dir.Before = func(op disktest.Op, _ string) error {
		require.Equal(t, disktest.Read, op)
		return nil
	}
	_, err := read(dir)
	require.ErrorContains(t, err, "format version 2")
	require.NotErrorIs(t, err, ErrDamaged)
}
