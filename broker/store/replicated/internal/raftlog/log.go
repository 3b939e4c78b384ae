// Package raftlog keeps a node's identity, vote and Raft log on disk, at one
// sync for each write, and tells a torn write from damage.
package raftlog

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/petrel/petrel/broker/store/internal/disk"
)

// ErrDamaged means that something which was synced cannot be read back.
var ErrDamaged = errors.New("damaged")

const (
	// cacheSize is how many bytes of the newest committed entries stay in memory.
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
// at a time may use it. After an error it must be closed and opened again.
type Log struct {
	dir      disk.Dir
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
	buffer []byte
	// sealPending says that the last seal has not been synced.
	sealPending bool
}

// place is an entry's term and frame.
type place struct {
	term    uint64
	segment *segment
	offset  int64
	size    int
}

// Node returns the id that was drawn when the log was made.
func (l *Log) Node() uint64 { return l.manifest.Node }

// State returns the name given to Reset, or "".
func (l *Log) State() string { return l.manifest.State }

// Base returns the index before the first entry.
func (l *Log) Base() uint64 { return l.manifest.Base.Index }

// Last returns the index of the last entry.
func (l *Log) Last() uint64 { return l.Base() + uint64(len(l.places)) }

// Size returns about how many bytes the files take.
func (l *Log) Size() int64 { return int64(len(l.segments)+len(l.spares)) * l.manifest.SegmentSize }

// HardState returns the term, the vote and the commit index.
func (l *Log) HardState() *pb.HardState {
	return &pb.HardState{Term: new(l.hard.Term), Vote: new(l.hard.Vote), Commit: new(l.hard.Commit)}
}

// SetHardState notes a state for the next Append or Reset to store.
func (l *Log) SetHardState(state *pb.HardState) {
	l.hard = hardState{state.GetTerm(), state.GetVote(), state.GetCommit()}
	l.trimCache()
}

// FirstIndex is raft.Storage's.
func (l *Log) FirstIndex() (uint64, error) { return l.Base() + 1, nil }

// LastIndex is raft.Storage's.
func (l *Log) LastIndex() (uint64, error) { return l.Last(), nil }

// Term is raft.Storage's.
func (l *Log) Term(index uint64) (uint64, error) {
	switch {
	case index < l.Base():
		return 0, raft.ErrCompacted
	case index == l.Base():
		return l.manifest.Base.Term, nil
	case index > l.Last():
		return 0, raft.ErrUnavailable
	}
	return l.places[index-l.Base()-1].term, nil
}

// Entries is raft.Storage's.
func (l *Log) Entries(from, to, maxSize uint64) (entries []*pb.Entry, err error) {
	if from <= l.Base() {
		return nil, raft.ErrCompacted
	}
	if to > l.Last()+1 {
		return nil, raft.ErrUnavailable
	}
	var (
		size   uint64
		loaded place
		frame  []*pb.Entry
	)
	for index := from; index < to; index++ {
		source := l.cache
		if len(source) == 0 || index < source[0].GetIndex() {
			if at := l.places[index-l.Base()-1]; at != loaded {
				if frame, err = at.read(); err != nil {
					return nil, err
				}
				loaded = at
			}
			source = frame
		}
		entry := source[index-source[0].GetIndex()]
		if size += uint64(entryHeaderSize + len(entry.Data)); size > maxSize && index > from {
			break
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (p place) read() ([]*pb.Entry, error) {
	frame := make([]byte, p.size)
	_, err := p.segment.ReadAt(frame, p.offset)
	body, ok := p.segment.body(frame, p.offset)
	if err != nil || !ok {
		return nil, errors.Join(p.segment.damaged(p.offset), err)
	}
	_, entries := decodeBody(body)
	return entries, nil
}

// Append durably stores the hard state and some entries, which replace any
// from the first one's index on.
func (l *Log) Append(entries []*pb.Entry) error {
	if l.active().end >= l.manifest.SegmentSize {
		if err := l.roll(l.manifest); err != nil {
			return err
		}
	}
	s, frame := l.active(), appendFrame(l.buffer[:0], l.hard, entries)
	if cap(frame) <= cacheSize {
		l.buffer = frame
	}
	if err := s.put(frame); err != nil {
		return err
	}
	l.stored = l.hard
	l.remember(entries)
	l.index(s, len(frame), entries)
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
func (l *Log) index(s *segment, size int, entries []*pb.Entry) {
	for _, e := range entries {
		if e.GetIndex() <= l.Base() {
			l.places = nil
		} else {
			l.places = append(l.places[:e.GetIndex()-l.Base()-1], place{e.GetTerm(), s, s.end, size})
		}
		s.highest = max(s.highest, e.GetIndex())
	}
	s.end += int64(size)
}

func (l *Log) remember(entries []*pb.Entry) {
	if len(entries) > 0 && entries[0].GetIndex() != l.Last()+1 {
		l.cache, l.cached = nil, 0
	}
	l.cache = append(l.cache, entries...)
	for _, e := range entries {
		l.cached += cacheCost(e)
	}
	l.trimCache()
}

// trimCache spares entries that are not yet committed, since they are about to be read to be applied.
func (l *Log) trimCache() {
	for l.cached > cacheSize && l.cache[0].GetIndex() <= l.hard.Commit {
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
	l.segments = append(l.segments, s)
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
	l.spares, s.filled = l.spares[1:], spare.filled
	if err = l.dir.Rename(segmentName(spare.number), name); err == nil {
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
	l.manifest = next
	for len(l.segments) > len(next.Segments) {
		old := l.segments[0]
		l.segments = l.segments[1:]
		if err := old.Close(); err != nil {
			return err
		}
		if len(l.spares) < maxSpares {
			l.spares = append(l.spares, old)
		} else if err := l.dir.Remove(segmentName(old.number)); err != nil {
			return err
		}
	}
	return nil
}

// Surplus returns the highest index that must go for the log to have no more
// than so many files, or 0 if it has not.
func (l *Log) Surplus(files int) (index uint64) {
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
	if next.Base.Term, err = l.Term(next.Base.Index); err != nil {
		return err
	}
	l.places = slices.Clone(l.places[next.Base.Index-l.Base():])
	return l.adopt(next)
}

// Reset empties the log, to go on from the named state, which is durable and
// holds everything up to a position.
func (l *Log) Reset(state string, at Position) error {
	next := l.manifest
	next.State, next.Base, next.Segments = state, at, nil
	l.hard.Term, l.hard.Commit = max(l.hard.Term, at.Term), at.Index
	l.stored, l.places, l.cache, l.cached = l.hard, nil, nil, 0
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
