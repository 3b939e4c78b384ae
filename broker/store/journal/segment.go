package journal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk"
)

// segment is one file of the log.
type segment struct {
	fileHeader
	number uint64
	path   string
	file   disk.File
	// end is the position after its last batch. For the newest file, until
	// recovery has found that, it is the end of the file.
	end int64
	// size is the file's length, which pre-writing takes past end.
	size int64
	// live estimates the bytes that copying the file forward would write. It is
	// zero exactly when nothing in the file is needed.
	live int64
}

func (s *segment) name() string { return filepath.Base(s.path) }

func (s *segment) damage(position int64, problem string) *Damage {
	return &Damage{File: s.path, Offset: position - s.base, Problem: problem}
}

func (s *segment) unreadable(position int64, cause error) error {
	return fmt.Errorf("%s at offset %d %w: %w", s.path, position-s.base, store.ErrUnreadable, cause)
}

// segments are the files of the log, oldest first.
type segments []*segment

func (all segments) newest() *segment { return all[len(all)-1] }

// at returns the last file that starts at or before a position, or nil.
func (all segments) at(position int64) *segment {
	i, found := slices.BinarySearchFunc(all, position, func(s *segment, p int64) int { return cmp.Compare(s.base, p) })
	if found {
		return all[i]
	}
	if i == 0 {
		return nil
	}
	return all[i-1]
}

func (all segments) close() (err error) {
	for _, s := range all {
		err = errors.Join(err, s.file.Close())
	}
	return err
}

// openSegments opens the log's files and checks that they follow one another.
// It also returns the names of the files that onDamage let it pass over.
func (e *Engine) openSegments(onDamage damageHandler) (all segments, unusable []string, err error) {
	names, err := e.dir.Names()
	if err != nil {
		return nil, nil, err
	}
	var numbers []uint64
	for _, name := range names {
		if number, ok := e.config.logNumber(name); ok {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	for _, number := range numbers {
		s := &segment{number: number, path: filepath.Join(e.config.Dir, e.config.logName(number))}
		s.file, err = e.dir.Open(s.name())
		if err != nil {
			return nil, nil, errors.Join(err, all.close())
		}
		usable, err := s.readHeader(onDamage)
		if usable && len(all) > 0 {
			usable, err = s.follow(all.newest(), onDamage)
		}
		if err != nil {
			return nil, nil, errors.Join(err, s.file.Close(), all.close())
		}
		if usable {
			all = append(all, s)
		} else {
			s.file.Close()
			unusable = append(unusable, s.name())
		}
	}
	return all, unusable, nil
}

func (s *segment) readHeader(onDamage damageHandler) (usable bool, err error) {
	s.size, err = s.file.Size()
	if err != nil {
		return false, err
	}
	raw := make([]byte, fileHeaderSize)
	if _, err := s.file.ReadAt(raw, 0); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	header, version, ok := decodeFileHeader(raw)
	if version > formatVersion {
		return false, newerFormat(s.path, version)
	}
	if !ok {
		if err := onDamage(s.damage(0, "the file's header is damaged, or it is not a Petrel journal")); err != nil {
			return false, err
		}
		// Any batch can stand in for the header.
		s.end = s.size
		r := reader{segment: s}
		batch, offset, found := r.search(0, func(batchHeader, int64) bool { return true })
		if !found {
			return false, r.err
		}
		header = fileHeader{salt: batch.salt, base: batch.position - offset}
	}
	s.fileHeader, s.end = header, header.base+s.size
	return true, nil
}

// follow checks that s comes after previous, which then ends where s starts.
func (s *segment) follow(previous *segment, onDamage damageHandler) (usable bool, err error) {
	s.journalID = cmp.Or(s.journalID, previous.journalID)
	previous.journalID = cmp.Or(previous.journalID, s.journalID)
	switch {
	case s.journalID != previous.journalID || s.base <= previous.base:
		return false, onDamage(s.damage(s.base, "the file belongs to another journal than "+previous.name()))
	case s.number != previous.number+1:
		err = onDamage(s.damage(s.base, fmt.Sprintf("%d file(s) between %s and this one are missing", s.number-previous.number-1, previous.name())))
	case previous.end < s.base:
		err = onDamage(previous.damage(previous.end, fmt.Sprintf("the file's last %d bytes are missing", s.base-previous.end)))
	}
	previous.end = min(previous.end, s.base)
	return true, err
}

// reader reads a file's batches through a window, and remembers its first I/O error.
type reader struct {
	*segment
	window []byte
	start  int64 // the position of window
	err    error
}

const windowSize = 64 << 10

// read returns n bytes at a position, or fewer at the file's end. They are good
// until the next read.
func (r *reader) read(position, n int64) []byte {
	n = min(n, r.end-position)
	if n <= 0 || r.err != nil {
		return nil
	}
	if position < r.start || position+n > r.start+int64(len(r.window)) {
		size := int(min(max(n, windowSize), r.end-position))
		r.start, r.window = position, slices.Grow(r.window[:0], size)[:size]
		_, r.err = r.file.ReadAt(r.window, position-r.base)
		if r.err != nil {
			r.err = r.unreadable(position, r.err)
			return nil
		}
	}
	return r.window[position-r.start:][:n]
}

// search finds the first whole header at or after a position that accept takes.
func (r *reader) search(from int64, accept func(batchHeader, int64) bool) (batchHeader, int64, bool) {
	magic := order.AppendUint32(nil, batchMagic)
	for at := from; ; {
		raw := r.read(at, batchHeaderSize)
		if len(raw) < batchHeaderSize {
			return batchHeader{}, 0, false
		}
		if header, ok := decodeBatchHeader(raw); ok && accept(header, at) {
			return header, at, true
		}
		rest := r.window[at+1-r.start:]
		if i := bytes.Index(rest, magic); i >= 0 {
			at += 1 + int64(i)
		} else {
			at += 1 + int64(len(rest)-len(magic))
		}
	}
}

// next finds the file's first batch header at or after a position.
func (r *reader) next(from int64) (batchHeader, bool) {
	header, _, found := r.search(from, func(h batchHeader, at int64) bool { return h.salt == r.salt && h.position == at })
	return header, found
}

// ops returns a batch's operations if the batch is all there and they are intact.
func (r *reader) ops(header batchHeader) ([]byte, bool) {
	if header.end() > r.end {
		return nil, false
	}
	ops := r.read(header.position+batchHeaderSize, header.opsSize)
	return ops, r.err == nil && checksum(ops) == header.opsChecksum
}

// walk visits the batches from a position up to limit, and reports what lies
// between them that cannot be read.
func (r *reader) walk(from, limit int64, onDamage damageHandler, visit func(batchHeader, []byte) error) error {
	for at := max(from, r.base+fileHeaderSize); at < limit; {
		header, found := r.next(at)
		resume := limit
		if found && header.position == at {
			if ops, ok := r.ops(header); ok {
				if err := visit(header, ops); err != nil {
					return err
				}
				at = header.end()
				continue
			}
			resume = min(header.end(), limit)
		} else if found {
			resume = min(header.position, limit)
		}
		if r.err != nil {
			return r.err
		}
		if err := onDamage(r.damage(at, fmt.Sprintf("%d bytes of batches cannot be read", resume-at))); err != nil {
			return err
		}
		at = resume
	}
	return r.err
}

// damagedRecords returns the positions of the batch's payloads that fail their checksum.
func (r *reader) damagedRecords(header batchHeader, ops []byte) (positions []int64, err error) {
	err = new(decoder).each(header, bytes.Clone(ops), func(op placedOp) error {
		if op.hasRecord() && !r.intact(op.position, r.read(op.position, op.span())) {
			positions = append(positions, op.position)
		}
		return r.err
	})
	return positions, err
}

func (s *segment) intact(position int64, record []byte) bool {
	return len(record) >= checksumSize && order.Uint32(record) == recordChecksum(s.salt, position, nil, record[checksumSize:])
}

// tail finds where the newest file's log ends, given that it is durable up to
// synced. Later batches may show that more was; past that, the first fault is a
// write that was cut short, and torn says whether any of it is to be seen.
func (r *reader) tail(synced int64) (end int64, torn bool, err error) {
	end = max(synced, r.base+fileHeaderSize)
	seen := end
	for header, found := r.next(seen); found; header, found = r.next(seen) {
		end, seen = max(end, header.synced), header.end()
	}
	for end < seen {
		header, found := r.next(end)
		if !found || header.position != end {
			break
		}
		ops, ok := r.ops(header)
		if !ok {
			break
		}
		damaged, err := r.damagedRecords(header, ops)
		if err != nil {
			return 0, false, err
		}
		if len(damaged) > 0 {
			break
		}
		end = header.end()
	}
	return end, end < seen, r.err
}
