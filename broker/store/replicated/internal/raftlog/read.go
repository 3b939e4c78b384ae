package raftlog

import (
	"bytes"
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// unread stands for an entry's data between Outline and Fill.
var unread = []byte("unread")

func (l *Log) currentManifest() manifest {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.manifest
}

// Node returns the id that was drawn when the log was made.
func (l *Log) Node() uint64 { return l.currentManifest().Node }

// State returns the name given to Reset, or "".
func (l *Log) State() string { return l.currentManifest().State }

// Base returns the index before the first entry.
func (l *Log) Base() uint64 { return l.currentManifest().Base.Index }

func (l *Log) base() uint64 { return l.manifest.Base.Index }

// Last returns the index of the last entry.
func (l *Log) Last() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last()
}

func (l *Log) last() uint64 { return l.base() + uint64(len(l.places)) }

// Size returns about how many bytes the files take.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return int64(len(l.segments)+len(l.spares)) * l.manifest.SegmentSize
}

// HardState returns the term, the vote and the commit index.
func (l *Log) HardState() *pb.HardState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &pb.HardState{Term: new(l.hard.Term), Vote: new(l.hard.Vote), Commit: new(l.hard.Commit)}
}

// FirstIndex is raft.Storage's.
func (l *Log) FirstIndex() (uint64, error) { return l.Base() + 1, nil }

// LastIndex is raft.Storage's.
func (l *Log) LastIndex() (uint64, error) { return l.Last(), nil }

// Term is raft.Storage's.
func (l *Log) Term(index uint64) (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case index < l.base():
		return 0, raft.ErrCompacted
	case index == l.base():
		return l.manifest.Base.Term, nil
	case index > l.last():
		return 0, raft.ErrUnavailable
	}
	return l.places[index-l.base()-1].term, nil
}

// Entries is raft.Storage's.
func (l *Log) Entries(from, to, maxSize uint64) ([]*pb.Entry, error) {
	entries, err := l.Outline(from, to, maxSize)
	if err != nil {
		return nil, err
	}
	return l.Fill(entries)
}

// Outline is Entries without the disk. An entry that is not in memory comes with
// its index and term alone, and must go through Fill.
func (l *Log) Outline(from, to, maxSize uint64) (entries []*pb.Entry, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if from <= l.base() {
		return nil, raft.ErrCompacted
	}
	if to > l.last()+1 {
		return nil, raft.ErrUnavailable
	}
	var size uint64
	for index := from; index < to; index++ {
		at := l.places[index-l.base()-1]
		size += uint64(entryHeaderSize + at.size)
		if size > maxSize && index > from {
			break
		}
		switch {
		case at.whole != nil:
			entries = append(entries, at.whole)
		case len(l.cache) > 0 && index >= l.cache[0].GetIndex():
			entries = append(entries, l.cache[index-l.cache[0].GetIndex()])
		default:
			entries = append(entries, &pb.Entry{Index: new(index), Term: new(at.term), Data: unread})
		}
	}
	return entries, nil
}

func isUnread(e *pb.Entry) bool { return bytes.Equal(e.Data, unread) }

// Fill returns entries with the data that Outline left out. It fails with
// raft.ErrCompacted if one of those has since been dropped or replaced.
func (l *Log) Fill(outline []*pb.Entry) ([]*pb.Entry, error) {
	if !slices.ContainsFunc(outline, isUnread) {
		return outline, nil
	}
	entries := slices.Clone(outline)
	var (
		loaded frame
		read   []*pb.Entry
	)
	for i, e := range entries {
		if !isUnread(e) {
			continue
		}
		at, found := l.find(e)
		if !found {
			return nil, raft.ErrCompacted
		}
		if at != loaded {
			var err error
			read, err = at.read()
			if err != nil {
				// A file that is closed or reused during the read is not damaged.
				if now, _ := l.find(e); now != at {
					err = raft.ErrCompacted
				}
				return nil, err
			}
			loaded = at
		}
		entries[i] = read[e.GetIndex()-read[0].GetIndex()]
	}
	return entries, nil
}

func (l *Log) find(e *pb.Entry) (frame, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index := e.GetIndex(); index > l.base() && index <= l.last() {
		if at := l.places[index-l.base()-1]; at.term == e.GetTerm() {
			return at.frame, true
		}
	}
	return frame{}, false
}

func (f frame) read() ([]*pb.Entry, error) {
	data := make([]byte, f.length)
	_, err := f.segment.ReadAt(data, f.offset)
	body, ok := f.segment.body(data, f.offset)
	if err != nil || !ok {
		return nil, errors.Join(f.segment.damaged(f.offset), err)
	}
	_, entries := decodeBody(body)
	return entries, nil
}
