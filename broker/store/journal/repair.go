package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/petrel/petrel/broker/store"
)

// damagedDir is where damaged files and records go once they have been given up.
const damagedDir = "damaged"

// Repair makes a damaged journal usable, and reports what it could not save.
// It copies all that can be read into new files, for which the disk needs room,
// and moves the old ones to the subdirectory "damaged". A sound journal is left
// alone. No broker may be using the directory.
//
// Where a batch is unreadable and the index does not cover it, its messages are
// lost and those that it acknowledged come back.
func Repair(ctx context.Context, config Config) (Report, error) {
	report, err := Verify(ctx, config)
	if err != nil || len(report.Damage) == 0 {
		return report, err
	}
	config.Standby, config.ArchiveDataLogs, config.ArchiveDir = false, false, filepath.Join(config.Dir, damagedDir)
	engine := New(config)
	if report.indexDamaged {
		if err := engine.exclusively(ctx, func() error { return os.Remove(config.indexPath()) }); err != nil {
			return report, err
		}
	}
	j, err := engine.open(ctx, func(*Damage) error { return nil }) // Verify has listed it
	if err != nil {
		return report, err
	}
	inLog := func(d Damage) bool { return d.File != config.indexPath() }
	if !report.indexDamaged || slices.ContainsFunc(report.Damage, inLog) {
		err = (&salvage{journal: j, report: &report}).run(ctx)
	}
	return report, errors.Join(err, j.Close())
}

// salvage copies forward all that the index knows of. It is the only user of its journal.
type salvage struct {
	*journal
	report  *Report
	pending []placedOp
	size    int64
}

func (s *salvage) run(ctx context.Context) error {
	x := s.index
	if err := s.reclaimDropped(ctx); err != nil {
		return err
	}
	// The new files start past every position that the index may still name.
	fresh := max(s.head.end, s.checkpointed.Load())
	if err := s.startFile(s.head.number+1, fresh, s.head.journalID); err != nil {
		return err
	}
	ids := slices.Sorted(maps.Keys(x.lists))
	var descriptions []store.Op
	for _, id := range ids {
		list := x.lists[id].List
		if x.lists[id].position == 0 {
			list.Kind, list.Destination = store.Queue, fmt.Sprint("queue://petrel.recovered.", id)
			s.report.Lost = append(s.report.Lost, "the name of a destination, whose messages are now in "+list.Destination)
		}
		descriptions = append(descriptions, store.Op{Kind: store.PutList, List: &list})
	}
	if err := s.commit(descriptions, false); err != nil {
		return err
	}
	for key, place := range maps.Clone(x.values) {
		if err := s.copy(placedOp{store.Op{Kind: store.PutValue, Value: &store.Value{Space: key.space, Name: key.name}}, place}); err != nil {
			return err
		}
	}
	for i, id := range ids {
		for band := range uint8(store.Bands) {
			if err := errors.Join(s.copyLane(lane{id, band}, ids[i:], fresh), ctx.Err()); err != nil {
				return err
			}
		}
	}
	if err := s.flush(); err != nil {
		return err
	}
	// A file before a missing one has been charged for that one's contents.
	for _, file := range x.files {
		if file.base < fresh {
			file.live = 0
		}
	}
	if err := s.checkpoint(); err != nil {
		return err
	}
	s.config.ArchiveDataLogs = true
	return s.retireFiles()
}

// copyLane copies the lane's entries that lie before a position. A shared one
// is copied once for all the lists that may hold it.
func (s *salvage) copyLane(l lane, lists []store.ListID, before int64) error {
	for from := uint64(0); ; {
		var page []item
		s.index.each(l, from, store.MaxSeq, func(it item) bool {
			page = append(page, it)
			return len(page) < blockSize
		})
		if len(page) == 0 {
			return errors.Join(s.index.err, s.flush())
		}
		for _, it := range page {
			from = it.seq + 1
			if it.position >= before {
				continue
			}
			message := &store.Message{Lists: []store.ListID{l.list}, Deadline: it.deadline}
			if it.flags&shared != 0 {
				message.Lists = slices.Clone(lists)
			}
			op := store.Op{Kind: store.AddMessage, Key: store.Key{Band: l.band, Seq: it.seq}, Message: message}
			if err := s.copy(placedOp{op, it.record()}); err != nil {
				return err
			}
		}
	}
}

func (s *salvage) copy(op placedOp) error {
	if !s.index.keepLive(&op) {
		return s.index.err
	}
	s.pending = append(s.pending, op)
	s.size += op.span() + overhead
	if s.size < copyBatch {
		return nil
	}
	return s.flush()
}

func (s *salvage) flush() error {
	batch := s.pending
	s.pending, s.size = nil, 0
	err := s.relog(batch, func(i int, problem error) error {
		if errors.Is(problem, store.ErrUnreadable) {
			return problem
		}
		op := batch[i]
		if op.Kind == store.PutValue {
			s.report.Lost = append(s.report.Lost, fmt.Sprintf("the %s record %q", op.Value.Space, op.Value.Name))
			return nil
		}
		for _, id := range op.Message.Lists {
			s.report.Lost = append(s.report.Lost, fmt.Sprintf("message %d of %s", op.Key.Seq, s.index.lists[id].Label()))
		}
		return nil
	})
	if err == nil && s.checkpointIsDue() {
		err = s.checkpoint()
	}
	return err
}
