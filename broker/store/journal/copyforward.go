package journal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/internal/disk"
)

// copyForward logs again what is still needed from a file, so many bytes at a time.
func (j *journal) copyForward(ctx context.Context, s *segment, batchSize int64) error {
	var (
		ops     decoder
		pending []placedOp
		size    int64
		errDone = errors.New("nothing more is live")
	)
	// A list that is dropped meanwhile is not copied, and counts until it is reclaimed.
	j.mu.Lock()
	drops := j.index.drops - len(j.index.dropping)
	j.mu.Unlock()
	relog := func(batch []placedOp) error {
		return j.relog(batch, func(i int, problem error) error { return j.giveUp(s, batch[i], problem) })
	}
	r := reader{segment: s}
	err := r.walk(s.base, s.end, refuse, func(header batchHeader, encoded []byte) error {
		return ops.each(header, encoded, func(op placedOp) error {
			j.mu.Lock()
			live, left := j.index.keepLive(&op), s.live
			j.mu.Unlock()
			if left == 0 {
				return errDone
			}
			if live {
				op.Op = batchcodec.Retain(op.Op)
				pending, size = append(pending, op), size+op.span()+overhead
			}
			if size < batchSize {
				return nil
			}
			batch := pending
			pending, size = pending[:0], 0
			return errors.Join(relog(batch), ctx.Err())
		})
	})
	if err == nil || errors.Is(err, errDone) {
		err = relog(pending)
	}
	if isLocal(err) {
		return errors.Join(err, j.copyStateForward(s))
	} else if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if s.live != 0 && j.index.drops == drops {
		return fmt.Errorf("%w: it counts on more than %s holds", errIndex, s.name())
	}
	return nil
}

// isLocal reports whether an error harms only what one file holds.
func isLocal(err error) bool {
	_, isDamage := errors.AsType[*Damage](err)
	return isDamage || errors.Is(err, store.ErrUnreadable)
}

// giveUp lets a damaged message go, so that it does not keep every later file
// on the disk. A value may be all that is left of a promise, so it waits for a
// repair, and a read error may pass.
func (j *journal) giveUp(s *segment, op placedOp, problem error) error {
	d, isDamage := errors.AsType[*Damage](problem)
	if !isDamage || op.Kind != store.AddMessage {
		return problem
	}
	kept, err := j.keepDamaged(s, op.record)
	if err != nil {
		return errors.Join(d, err)
	}
	j.config.Logger.Error("a damaged message is given up", "message", op.Key.Seq, "damage", d.String(), "copy", kept)
	return nil
}

// copyStateForward saves the descriptions and values of a file that cannot be
// read through. The file then goes once its messages are consumed or purged.
func (j *journal) copyStateForward(s *segment) error {
	var lists, values []placedOp
	j.mu.Lock()
	for id, l := range j.index.lists {
		if l.position > 0 && l.position < s.end {
			lists = append(lists, placedOp{store.Op{Kind: store.PutList, List: &store.List{ID: id}}, record{position: l.position}})
		}
	}
	for key, place := range j.index.values {
		if place.position < s.end {
			values = append(values, placedOp{store.Op{Kind: store.PutValue, Value: &store.Value{Space: key.space, Name: key.name}}, place})
		}
	}
	j.mu.Unlock()
	err := j.relog(lists, refuseRecord)
	for page := range slices.Chunk(values, blockSize) {
		if err == nil {
			err = j.relog(page, refuseRecord)
		}
	}
	return err
}

// keepDamaged durably copies what is left of a record, which must precede its
// removal, and returns the copy's path. A volatile journal keeps nothing.
func (j *journal) keepDamaged(s *segment, r record) (string, error) {
	if j.config.Volatile {
		return "", nil
	}
	raw := make([]byte, r.span())
	n, err := s.file.ReadAt(raw, r.position-s.base)
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	dir, name := disk.OS{Path: filepath.Join(j.config.Dir, damagedDir)}, fmt.Sprint(s.name(), ".at-", r.position-s.base)
	if err := disk.MakeDir(dir.Path); err != nil {
		return "", err
	}
	file, err := dir.Create(name)
	if err != nil {
		return "", err
	}
	_, err = file.WriteAt(raw[:n], 0)
	return filepath.Join(dir.Path, name), errors.Join(err, file.Sync(), file.Close(), dir.Sync())
}

// keepLive narrows an operation to what the index still has from it, and
// reports whether that is anything.
func (x *index) keepLive(op *placedOp) bool {
	switch op.Kind {
	case store.PutList:
		l := x.lists[op.List.ID]
		if l == nil || l.position != op.position {
			return false
		}
		op.List = new(l.List)
		return true
	case store.AddMessage:
		op.Message.Lists = slices.DeleteFunc(op.Message.Lists, func(id store.ListID) bool {
			e, ok := x.get(lane{id, op.Key.Band}, op.Key.Seq)
			return !ok || e.position != op.position || x.dropping[id] != nil
		})
		return len(op.Message.Lists) > 0
	case store.PutValue:
		return x.values[valueKey{op.Value.Space, op.Value.Name}].position == op.position
	}
	return false
}

// relog appends those of the operations that are still live once their payloads
// are read. What has a damaged payload is removed instead, if onDamage allows.
func (j *journal) relog(placed []placedOp, onDamage func(int, error) error) error {
	var (
		records []record
		owners  []int
	)
	for i, op := range placed {
		if op.hasRecord() {
			records, owners = append(records, op.record), append(owners, i)
		}
	}
	j.mu.Lock()
	files := j.index.files
	j.mu.Unlock()
	payloads, err := files.read(records, func(i int, problem error) error { return onDamage(owners[i], problem) })
	if err != nil {
		return err
	}

	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	var ops []store.Op
	j.mu.Lock()
	for _, op := range placed {
		var payload []byte
		if op.hasRecord() {
			payload, payloads = payloads[0], payloads[1:]
		}
		if j.index.keepLive(&op) {
			ops = appendCopy(ops, op, payload)
		}
	}
	err = j.index.err
	j.mu.Unlock()
	if err != nil {
		return err
	}
	return j.commit(ops, false)
}

func appendCopy(ops []store.Op, op placedOp, payload []byte) []store.Op {
	switch {
	case op.Kind == store.AddMessage && payload == nil:
		for _, op.Key.List = range op.Message.Lists {
			ops = append(ops, store.Op{Kind: store.RemoveEntry, Key: op.Key})
		}
		return ops
	case op.Kind == store.AddMessage:
		op.Message.Body = payload
	case op.Kind == store.PutValue && payload == nil:
		op.Kind = store.DeleteValue
	case op.Kind == store.PutValue:
		op.Value.Data = payload
	}
	return append(ops, op.Op)
}
