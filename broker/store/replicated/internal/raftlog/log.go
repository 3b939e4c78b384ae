// Package raftlog keeps a node's identity, vote and Raft log on disk, at one
// sync for each write, and tells a torn write from damage.
package raftlog

import (
	"errors"
	"slices"
	"sync"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/petrel/petrel/broker/store/internal/disk"
)

// ErrDamaged means that something which was synced cannot be read back.
var ErrDamaged = errors.New("damaged")

const (
	// cacheSize is how many bytes of the newest applied entries stay in memory.
	cacheSize = 4 << 20
	// maxSpares is how many files wait to be reused, which spares filling new ones.
	maxSpares = 2
)

// Position names an entry.
type Position struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
}

// Log is the part of raft.Storage that is not the state machine's. One goroutine
// at a time may write, while any number read. After an error in a write it must be
// closed and opened again.
type Log struct {
	dir    disk.Dir
	buffer []byte
	// sealPending says that the last seal has not been synced.
	sealPending bool

	// mu is held to change the rest, and by readers. It is never held while the disk works.
	mu       sync.Mutex
	manifest manifest
	// hard is ahead of stored until the next write. Its commit index may count on
	// that write's entries, so it must not reach the disk before them.
	hard, stored hardState
	segments     []*segment
	spares       []*segment
	// places has an element for each entry after the base.
	places []place
	// cache is the newest entries, which take cached bytes.
	cache  []*pb.Entry
	cached int
	// applied is the index up to which entries may leave the cache.
	applied uint64
}

// place is what is known of an entry without reading it.
type place struct {
	frame
	term uint64
	size int
	// whole is set for an entry that is empty or changes the members, which Raft may need at any time.
	whole *pb.Entry
}

// frame says where a frame lies.
type frame struct {
	segment *segment
	offset  int64
	length  int
}

// SetHardState notes a state for the next Append or Reset to store.
func (l *Log) SetHardState(state *pb.HardState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hard = hardState{state.GetTerm(), state.GetVote(), state.GetCommit()}
}

// VotePending reports whether the term or the vote waits for an Append. Only the writer may ask.
func (l *Log) VotePending() bool { return l.hard.Term != l.stored.Term || l.hard.Vote != l.stored.Vote }

// SetApplied lets the entries up to an index leave memory.
func (l *Log) SetApplied(index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applied = index
	l.trimCache()
}

// Append durably stores the hard state and some entries, which replace any
// from the first one's index on.
func (l *Log) Append(entries []*pb.Entry) error {
	if l.active().end >= l.manifest.SegmentSize {
		if err := l.roll(l.manifest); err != nil {
			return err
		}
	}
	s, parts := l.active(), encodeFrame(l.buffer, l.hard, entries)
	if cap(parts[0]) <= cacheSize {
		l.buffer = parts[0]
	}
	length, err := s.put(parts...)
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.stored = l.hard
	l.remember(entries)
	l.index(s, length, entries)
	l.mu.Unlock()
	if err := s.fillAhead(s.end, l.manifest.SegmentSize); err != nil {
		return err
	}
	return l.syncAndSeal(s)
}

func (l *Log) active() *segment { return l.segments[len(l.segments)-1] }

func (l *Log) syncAndSeal(s *segment) error {
	l.sealPending = false
	if err := s.Sync(); err != nil {
		return err
	}
	l.sealPending = true
	return s.seal()
}

// Settle syncs the last seal, so that damage to the last write is known as such
// even after a power cut. Nothing that is confirmed waits for it.
func (l *Log) Settle() error {
	if !l.sealPending {
		return nil
	}
	l.sealPending = false
	return l.active().Sync()
}

// index takes in the frame at the end of a segment, and moves the end past it.
func (l *Log) index(s *segment, length int, entries []*pb.Entry) {
	for _, e := range entries {
		at := place{frame: frame{s, s.end, length}, term: e.GetTerm(), size: len(e.Data)}
		if e.GetType() != pb.EntryNormal || len(e.Data) == 0 {
			at.whole = proto.CloneOf(e)
		}
		if e.GetIndex() <= l.base() {
			l.places = nil
		} else {
			l.places = append(l.places[:e.GetIndex()-l.base()-1], at)
		}
		s.highest = max(s.highest, e.GetIndex())
	}
	s.end += int64(length)
}

func (l *Log) remember(entries []*pb.Entry) {
	if len(entries) > 0 && entries[0].GetIndex() != l.last()+1 {
		l.cache, l.cached = nil, 0
	}
	l.cache = append(l.cache, entries...)
	for _, e := range entries {
		l.cached += cacheCost(e)
	}
	l.trimCache()
}

// trimCache spares entries that are not yet applied, since they are about to be read.
func (l *Log) trimCache() {
	for l.cached > cacheSize && l.cache[0].GetIndex() <= l.applied {
		l.cached -= cacheCost(l.cache[0])
		l.cache[0], l.cache = nil, l.cache[1:]
	}
}

func cacheCost(e *pb.Entry) int { return 128 + len(e.Data) }

// roll adds a segment to a manifest, and makes that the log's.
func (l *Log) roll(next manifest) error {
	if err := l.Settle(); err != nil {
		return err
	}
	s := &segment{number: 1, salt: next.Salt}
	if len(l.segments) > 0 {
		s.number = l.active().number + 1
	}
	if err := l.giveFile(s); err != nil {
		return err
	}
	l.mu.Lock()
	l.segments = append(l.segments, s)
	l.mu.Unlock()
	if err := errors.Join(s.Truncate(next.SegmentSize), s.seal(), s.Sync(), l.dir.Sync()); err != nil {
		return err
	}
	next.Segments = append(slices.Clone(next.Segments), s.number)
	return l.adopt(next)
}

func (l *Log) giveFile(s *segment) (err error) {
	name := segmentName(s.number)
	if len(l.spares) == 0 {
		s.File, err = l.dir.Create(name)
		return err
	}
	spare := l.spares[0]
	l.mu.Lock()
	l.spares, s.filled = l.spares[1:], spare.filled
	l.mu.Unlock()
	err = l.dir.Rename(segmentName(spare.number), name)
	if err == nil {
		s.File, err = l.dir.Open(name)
	}
	return err
}

// adopt stores a manifest, and lets go of the segments that it leaves out.
func (l *Log) adopt(next manifest) error {
	next.Hard = l.stored
	if err := next.write(l.dir); err != nil {
		return err
	}
	l.mu.Lock()
	if len(l.places) > 0 && next.Base.Index > l.base() {
		l.places = slices.Clone(l.places[next.Base.Index-l.base():])
	}
	dropped := l.segments[:len(l.segments)-len(next.Segments)]
	spared := min(len(dropped), maxSpares-len(l.spares))
	l.manifest, l.segments, l.spares = next, l.segments[len(dropped):], append(l.spares, dropped[:spared]...)
	l.mu.Unlock()
	var err error
	for i, old := range dropped {
		err = errors.Join(err, old.Close())
		if i >= spared {
			err = errors.Join(err, l.dir.Remove(segmentName(old.number)))
		}
	}
	return err
}

// Surplus returns the highest index that must go for the log to have no more
// than so many files, or 0 if it has not.
func (l *Log) Surplus(files int) (index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments[:max(len(l.segments)-files, 0)] {
		index = max(index, s.highest, 1)
	}
	return index
}

// Compact drops the oldest files whose entries are all at or below an index,
// which the state machine must durably hold.
func (l *Log) Compact(index uint64) (err error) {
	next := l.manifest
	for _, s := range l.segments[:len(l.segments)-1] {
		if s.highest > index {
			break
		}
		next.Segments, next.Base.Index = next.Segments[1:], max(next.Base.Index, s.highest)
	}
	if len(next.Segments) == len(l.segments) {
		return nil
	}
	next.Base.Term, err = l.Term(next.Base.Index)
	if err != nil {
		return err
	}
	return l.adopt(next)
}

// Reset empties the log, to go on from the named state, which is durable and
// holds everything up to a position.
func (l *Log) Reset(state string, at Position) error {
	next := l.manifest
	next.State, next.Base, next.Segments = state, at, nil
	l.mu.Lock()
	l.hard.Term, l.hard.Commit = max(l.hard.Term, at.Term), at.Index
	l.stored, l.places, l.cache, l.cached = l.hard, nil, nil, 0
	l.mu.Unlock()
	return l.roll(next)
}

// Close closes the files.
func (l *Log) Close() error { return errors.Join(l.Settle(), l.closeFiles()) }

func (l *Log) closeFiles() (err error) {
	for _, s := range l.segments {
		err = errors.Join(err, s.Close())
	}
	return err
}
