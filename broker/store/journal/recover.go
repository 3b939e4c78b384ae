package journal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
)

// recover brings the index up to the end of the log, and readies the writer.
func (j *journal) recover(ctx context.Context, onDamage damageHandler) error {
	if j.config.Volatile {
		if err := j.engine.wipe(); err != nil {
			return err
		}
		// It has no reserve yet to save its first write.
		if free := j.spares.checkSpace(); free < min(j.config.Reserve, j.config.MaxFileLength) {
			return fmt.Errorf("journal: the disk of %s has only %d bytes free", j.config.Dir, free)
		}
	}
	err := j.load(ctx, onDamage)
	if errors.Is(err, errIndex) {
		j.config.Logger.Warn("discarding the journal's index", "file", j.config.indexPath(), "cause", err)
		err = errors.Join(j.closeFiles(), os.Remove(j.config.indexPath()))
		j.index = nil
		if err == nil {
			err = j.load(ctx, onDamage)
		}
	}
	if err != nil {
		return err
	}
	for _, s := range j.index.files {
		j.logSize.Add(s.size)
	}
	if err := errors.Join(j.spares.adopt(), j.engine.removeSnapshots()); err != nil {
		return err
	}
	j.live.Store(j.index.live)
	j.indexMemory.Store(j.index.memory())
	j.spares.checkSpace()
	if j.config.ArchiveDataLogs {
		if err := j.checkArchive(); err != nil {
			return err
		}
	}
	if len(j.index.files) == 0 {
		return j.startFile(1, j.checkpointed.Load(), 0)
	}
	j.head = j.index.files.newest()
	j.synced = j.head.end
	j.cleaned.Store(j.index.files[0].base)
	// A process that died may have left renamings that are not durable yet.
	return errors.Join(j.trimNewest(), j.engine.dir.Sync())
}

func (j *journal) load(ctx context.Context, onDamage damageHandler) error {
	files, unusable, err := j.engine.openSegments(onDamage)
	if err != nil {
		return err
	}
	t, err := openTree(j.config.indexPath(), bolt.Options{NoSync: j.engine.unsyncedIndex})
	j.index = newIndex(files, t, j.config.IndexCacheSize)
	if err != nil {
		return err
	}
	state, err := t.load(j.index)
	if err != nil {
		return err
	}
	for _, name := range unusable {
		if err := j.moveOut(name, filepath.Join(j.config.Dir, damagedDir)); err != nil {
			return err
		}
	}
	j.floor = state.floor
	j.checkpointed.Store(state.position)
	if len(files) == 0 {
		if state.position > 0 {
			return onDamage(j.engine.allMissing())
		}
		return nil
	}
	if state.position == 0 {
		if len(files) > 1 || files[0].size > fileHeaderSize {
			j.config.Logger.Info("building the journal's index from its files", "dir", j.config.Dir, "files", len(files))
		}
	} else if err := state.matches(files); err != nil {
		return err
	}
	for _, s := range files {
		s.live = state.fileLive[s.number]
		j.index.lastSeq, j.index.lastList = max(j.index.lastSeq, s.lastSeq), max(j.index.lastList, s.lastList)
	}
	return j.replay(ctx, state.position, onDamage)
}

func (e *Engine) allMissing() *Damage {
	return &Damage{File: e.config.indexPath(), Problem: "the index is here, but every journal file is missing"}
}

// matches returns errIndex for a checkpoint that the files cannot carry on from.
func (s treeState) matches(files segments) error {
	if id := files.newest().journalID; id != 0 && id != s.journalID {
		return fmt.Errorf("%w: it belongs to another journal", errIndex)
	}
	if s.position < files[0].base {
		return fmt.Errorf("%w: it is older than the oldest journal file", errIndex)
	}
	return nil
}

// findEnd sets the end of the newest file, given that the log is durable up to
// a position, and reports whether a torn write lies beyond.
func (all segments) findEnd(synced int64, onDamage damageHandler) (torn bool, err error) {
	s := all.newest()
	if s.end < synced {
		return false, onDamage(s.damage(s.end, fmt.Sprintf("the journal ends %d bytes short of its last checkpoint: a file is cut or missing", synced-s.end)))
	}
	r := reader{segment: s}
	end, torn, err := r.tail(synced)
	if err == nil {
		s.end = end
	}
	return torn, err
}

func (all segments) checkFloor(floor int64, onDamage damageHandler) error {
	if oldest := all[0]; oldest.base > floor {
		return onDamage(oldest.damage(oldest.base, "a file before this one is missing, and was still needed"))
	}
	return nil
}

func (j *journal) replay(ctx context.Context, from int64, onDamage damageHandler) error {
	x := j.index
	newest := x.files.newest()
	// What a dead process wrote must be durable before anything rests on it.
	if newest.end > from {
		if err := newest.file.Sync(); err != nil {
			return err
		}
	}
	torn, err := x.files.findEnd(from, onDamage)
	if err != nil {
		return err
	}
	for _, s := range x.files {
		r := reader{segment: s}
		err := r.walk(from, s.end, onDamage, func(header batchHeader, ops []byte) error {
			j.floor = max(j.floor, header.floor)
			if err := x.apply(header, ops); err != nil || x.pages() < j.config.IndexCacheSize/4+1 {
				return errors.Join(err, ctx.Err())
			}
			return j.writeCheckpoint(x.freeze(header.end(), j.floor))
		})
		if err != nil {
			return err
		}
	}
	if torn {
		j.config.Logger.Warn("cutting off a write that a crash interrupted", "file", newest.path, "offset", newest.end-newest.base)
	}
	return x.files.checkFloor(j.floor, onDamage)
}
