package raftlog

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"

	"github.com/petrel/petrel/broker/store/internal/disk"
)

// Open recovers the log in a directory. In an empty one it starts the log of a
// new node, with files of the given size.
func Open(dir disk.Dir, segmentSize int64) (*Log, error) {
	names, err := dir.Names()
	if err != nil {
		return nil, err
	}
	l := &Log{dir: dir}
	if slices.ContainsFunc(names, func(name string) bool { return name != draftName }) {
		l.manifest, err = readManifest(dir)
	} else {
		l.manifest = manifest{Version: FormatVersion, Node: 1 + rand.Uint64N(1<<63), Salt: rand.Uint64(), SegmentSize: segmentSize}
		err = l.manifest.write(dir)
	}
	if err == nil {
		err = l.recover(names)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if err != nil {
		return nil, errors.Join(err, l.closeFiles())
	}
	return l, nil
}

func (l *Log) recover(names []string) error {
	for i, number := range l.manifest.Segments {
		file, err := l.dir.Open(segmentName(number))
		if err != nil {
			return err
		}
		s := &segment{File: file, number: number, salt: l.manifest.Salt}
		l.segments = append(l.segments, s)
		if err := l.replay(s, i == len(l.manifest.Segments)-1); err != nil {
			return err
		}
	}
	l.stored = l.hard
	// The manifest that was read may not have been synced when the process ended.
	if err := l.dir.Sync(); err != nil {
		return err
	}
	for _, name := range names {
		var number uint64
		if _, err := fmt.Sscanf(name, segmentPattern, &number); err == nil && !slices.Contains(l.manifest.Segments, number) {
			if err := l.dir.Remove(name); err != nil {
				return err
			}
		}
	}
	if len(l.segments) == 0 {
		return l.roll(l.manifest)
	}
	return nil
}

func (l *Log) replay(s *segment, isLast bool) error {
	data, err := readAll(s)
	if err != nil {
		return err
	}
	if int64(len(data)) < l.manifest.SegmentSize {
		return s.damaged(int64(len(data)))
	}
	if isLast {
		l.hard = l.manifest.Hard
	}
	var lastFrame int64
	body, ok := s.body(data, 0)
	for ; ok && len(body) > 0; body, ok = s.body(data[s.end:], s.end) {
		hard, entries := decodeBody(body)
		if len(entries) > 0 && entries[0].GetIndex() > l.Last()+1 {
			return s.damaged(s.end)
		}
		l.hard, lastFrame = hard, s.end
		l.index(s, headerSize+len(body), entries)
	}
	if !ok && !isLast || s.headerAfter(data, s.end) {
		return s.damaged(s.end)
	}
	if ok {
		return nil
	}
	// An unsealed frame may be in the page cache alone, even marked clean by a
	// sync that failed. It is about to be acknowledged, so it is written again.
	if _, err := s.WriteAt(data[lastFrame:s.end], lastFrame); err != nil {
		return err
	}
	return l.syncAndSeal(s)
}
