package journal

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/internal/disk"
)

const (
	// maxWrite is the most that is gathered for one write. Only a larger batch
	// takes more than one.
	maxWrite = 1 << 20
	// smallBatch is the size below which a sync costs much more in a growing file.
	smallBatch = 64 << 10
	// upkeepFiles is how many files of log start a checkpoint and a clean-up,
	// which bounds what a restart replays and what waits to be reclaimed.
	upkeepFiles = 2
)

// writer is the state that journal.writeMu guards.
type writer struct {
	head   *segment
	synced int64
	floor  int64
	buffer []byte
	// pages is the index's memory after the last batch.
	pages int
	// spaceChecked is the position at which free space was last looked at.
	spaceChecked int64
	// cramped says that the last look found the reserve dwindling.
	cramped bool
}

// commit appends a batch, syncs it unless it is lazy, and applies it to the
// index. Any failure but store.ErrFull ends the term.
func (j *journal) commit(ops []store.Op, lazy bool) error {
	if len(ops) == 0 && lazy {
		return nil
	}
	if len(ops) == 0 {
		return j.sync()
	}
	return j.append(ops, lazy)
}

func (j *journal) append(ops []store.Op, lazy bool) error {
	if err := j.Err(); err != nil {
		return err
	}
	if err := j.lock.Check(); err != nil {
		return j.Fail(err)
	}
	header, err := j.encode(ops)
	if err != nil {
		return j.Fail(err)
	}
	if err := j.writeOrFindRoom(&header, ops); err != nil {
		return err
	}
	if lazy {
		j.unsynced.raise()
	} else if err := j.syncTo(header.end()); err != nil {
		return err
	}
	if err := j.publish(header); err != nil {
		return j.Fail(err)
	}
	if cap(j.buffer) > 2*maxWrite {
		j.buffer = nil
	}
	j.bufferMemory.Store(int64(cap(j.buffer)))
	if header.end()-j.spaceChecked > j.config.Reserve/16 || j.spares.full() && header.recordsSize > 0 {
		j.spaceChecked = header.end()
		j.cramped = j.reserveIsDwindling()
		if j.spares.full() {
			j.due.raise()
		}
	}
	if j.checkpointIsDue() || j.cleanUpIsDue() {
		j.due.raise()
	}
	return nil
}

func (j *journal) checkpointIsDue() bool {
	return j.pages >= min(j.config.IndexWriteBatchSize, (j.config.IndexCacheSize+1)/2) ||
		j.head.end-j.checkpointed.Load() >= upkeepFiles*j.config.MaxFileLength
}

func (j *journal) cleanUpIsDue() bool {
	return j.head.end-j.cleaned.Load() >= upkeepFiles*j.config.MaxFileLength
}

// encode fills the buffer with room for a header and the operations. A message
// is logged with only those of its lists that exist, so replay can trust that
// they do even when their descriptions have moved.
func (j *journal) encode(ops []store.Op) (header batchHeader, err error) {
	j.buffer = append(j.buffer[:0], make([]byte, batchHeaderSize)...)
	var changed map[store.ListID]bool
	missing := func(id store.ListID) bool {
		if exists, ok := changed[id]; ok {
			return !exists
		}
		return j.index.lists[id] == nil
	}
	for i := range ops {
		op := ops[i]
		if err := op.Validate(); err != nil {
			return header, err
		}
		if changed == nil && (op.Kind == store.PutList || op.Kind == store.DropList) {
			changed = map[store.ListID]bool{}
		}
		switch {
		case op.Kind == store.PutList:
			changed[op.List.ID] = true
		case op.Kind == store.DropList:
			changed[op.Key.List] = false
		case op.Kind == store.AddMessage && slices.ContainsFunc(op.Message.Lists, missing):
			op.Message = new(*op.Message)
			op.Message.Lists = slices.DeleteFunc(slices.Clone(op.Message.Lists), missing)
		}
		j.buffer = batchcodec.AppendOp(j.buffer, &op)
		if head, body, ok := batchcodec.Payload(&op); ok {
			size := int64(len(head)) + int64(len(body))
			if size > math.MaxUint32 {
				return header, fmt.Errorf("journal: a payload of %d bytes is over the limit of 4 GiB", size)
			}
			header.recordsSize += checksumSize + size
		}
	}
	header.opsSize = int64(len(j.buffer) - batchHeaderSize)
	header.opsChecksum = checksum(j.buffer[batchHeaderSize:])
	return header, nil
}

// writeOrFindRoom answers a full disk by going on in a spare file, whose space no
// other program can take, and only then by removing the spares.
func (j *journal) writeOrFindRoom(header *batchHeader, ops []store.Op) error {
	err := j.write(header, ops)
	lacksRoom := func() bool { return disk.IsFull(err) && j.Err() == nil }
	if lacksRoom() && !j.config.Volatile && j.spares.count() > 0 {
		j.spares.starve()
		err = j.roll()
		if err == nil {
			err = j.write(header, ops)
		}
	}
	if lacksRoom() && j.spares.sacrifice() {
		err = j.write(header, ops)
	}
	switch {
	case err == nil:
		return nil
	case lacksRoom():
		return fmt.Errorf("journal: %w: %w", store.ErrFull, err)
	}
	return j.Fail(fmt.Errorf("journal: %w", err))
}

// write puts the encoded batch and its payloads at the end of the log.
func (j *journal) write(header *batchHeader, ops []store.Op) error {
	if j.needsNewFile(batchHeaderSize + header.opsSize + header.recordsSize) {
		if err := j.roll(); err != nil {
			return err
		}
	}
	s := j.head
	header.salt, header.position, header.synced, header.floor = s.salt, s.end, j.synced, j.floor
	header.put(j.buffer)

	// The operations stay at the front of the buffer for publish.
	front := batchHeaderSize + int(header.opsSize)
	j.buffer = slices.Grow(j.buffer[:front], int(min(header.recordsSize, maxWrite)))
	offset, unwritten := s.end-s.base, 0
	var err error
	emit := func(data []byte) {
		if err == nil {
			_, err = s.file.WriteAt(data, offset)
			offset += int64(len(data))
		}
	}
	gather := func(data []byte) {
		if len(j.buffer)-front+len(data) > maxWrite {
			emit(j.buffer[unwritten:])
			j.buffer, unwritten = j.buffer[:front], front
		}
		if len(data) > maxWrite {
			emit(data)
		} else {
			j.buffer = append(j.buffer, data...)
		}
	}
	position := header.records()
	for i := range ops {
		if head, body, ok := batchcodec.Payload(&ops[i]); ok {
			j.buffer = order.AppendUint32(j.buffer, recordChecksum(s.salt, position, head, body))
			gather(head)
			gather(body)
			position += int64(checksumSize + len(head) + len(body))
		}
	}
	emit(j.buffer[unwritten:])
	if disk.IsFull(err) {
		// The part that did fit must not keep room from a smaller batch.
		if err := s.file.Truncate(s.size); err != nil {
			return j.Fail(err)
		}
	}
	return err
}

func (j *journal) needsNewFile(batchSize int64) bool {
	used := j.head.end - j.head.base
	if used+batchSize > j.config.MaxFileLength {
		return used > fileHeaderSize
	}
	// After a start the log grows its file, until a pre-written one is ready.
	growing := used+batchSize > j.head.size
	return growing && !j.config.Volatile && batchSize < smallBatch && j.spares.size.Load() > 0 && !j.spares.full()
}

// publish makes a written batch part of the log and the index.
func (j *journal) publish(header batchHeader) error {
	j.mu.Lock()
	defer j.unlockIndex()
	s := j.head
	s.end = header.end()
	if s.end-s.base > s.size {
		j.logSize.Add(s.end - s.base - s.size)
		s.size = s.end - s.base
	}
	err := j.index.apply(header, j.buffer[batchHeaderSize:][:header.opsSize])
	if len(j.index.dropping) > 0 {
		j.dropped.raise()
	}
	j.pages = j.index.pages()
	j.live.Store(j.index.live)
	j.prewritten.Store(s.size - (s.end - s.base))
	return err
}

func (j *journal) sync() error {
	if err := j.Err(); err != nil || j.synced == j.head.end {
		return err
	}
	return j.syncTo(j.head.end)
}

func (j *journal) syncTo(end int64) error {
	if err := j.head.file.Sync(); err != nil {
		// The system may go on showing data that it has given up writing. The
		// next term must not take that for durable and build on it.
		err = errors.Join(err, j.head.file.Truncate(j.synced-j.head.base))
		return j.Fail(fmt.Errorf("journal: %w", err))
	}
	j.synced = end
	return nil
}

// roll starts a new file after the newest.
func (j *journal) roll() error {
	if err := j.sync(); err != nil {
		return err
	}
	return j.startFile(j.head.number+1, j.head.end, j.head.journalID)
}

// startFile gives a file its header before its name, so that no crash leaves a
// log file without one.
func (j *journal) startFile(number uint64, base int64, journalID uint64) error {
	dir := j.engine.dir
	s := &segment{
		fileHeader: fileHeader{rand.Uint32(), cmp.Or(journalID, rand.Uint64()|1), base, j.index.lastSeq, j.index.lastList},
		number:     number, path: filepath.Join(j.config.Dir, j.config.logName(number)), end: base + fileHeaderSize,
	}
	spare, file, err := j.spares.take()
	if err != nil {
		return err
	}
	_, err = file.WriteAt(s.encode(), 0)
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = dir.Rename(spare.name, s.name())
	}
	if err != nil {
		return errors.Join(err, dir.Remove(spare.name))
	}
	err = dir.Sync()
	if err == nil {
		s.file, err = dir.Open(s.name())
	}
	if err != nil {
		return j.Fail(fmt.Errorf("journal: %w", err))
	}
	s.size = max(spare.size, fileHeaderSize)
	j.logSize.Add(s.size)
	j.head, j.synced = s, s.end
	j.mu.Lock()
	defer j.mu.Unlock()
	j.index.files = append(j.index.files, s)
	return nil
}

// trimNewest syncs the newest file and cuts it where the log ends, so that
// nothing after that can be mistaken for a later batch.
func (j *journal) trimNewest() error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	s := j.head
	if used := s.end - s.base; s.size > used && j.Err() == nil {
		if err := s.file.Truncate(used); err != nil {
			return err
		}
		j.logSize.Add(used - s.size)
		s.size = used
		return j.syncTo(s.end)
	}
	return j.sync()
}
