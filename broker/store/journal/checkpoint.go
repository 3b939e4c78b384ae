package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk"
)

const (
	// lazyDelay is how long a lazy batch waits for another batch's sync.
	lazyDelay = 200 * time.Millisecond
	// watchEvery is how often the lock and the free space are looked at.
	watchEvery = time.Second
)

func (j *journal) startBackground() {
	ctx, stop := context.WithCancel(context.Background())
	j.stop = stop
	j.background.Go(func() { j.syncLazyBatches(ctx) })
	j.background.Go(func() { j.watchDisk(ctx) })
	j.background.Go(func() { j.maintain(ctx) })
	j.background.Go(func() { j.watchDrops(ctx) })
}

func (j *journal) syncLazyBatches(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-j.unsynced:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(lazyDelay):
		}
		j.writeMu.Lock()
		err := j.sync()
		j.writeMu.Unlock()
		if err != nil {
			return
		}
	}
}

func (j *journal) watchDisk(ctx context.Context) {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	for failing := false; j.Err() == nil; {
		if err := j.lock.Check(); err != nil {
			j.tolerate(err)
			return
		}
		j.tolerate(j.recycle(ctx))
		err := j.spares.replenish(ctx)
		if j.spares.full() {
			j.spares.trim(1)
		}
		if err != nil && !failing && ctx.Err() == nil {
			j.config.Logger.Warn("cannot pre-write a journal file", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-j.spares.wanted:
		case <-tick.C:
			if j.spares.full() {
				j.due.raise()
			}
		}
	}
}

func (j *journal) maintain(ctx context.Context) {
	checkpoints, cleanups := time.NewTicker(j.config.CheckpointInterval), time.NewTicker(j.config.CleanupInterval)
	defer checkpoints.Stop()
	defer cleanups.Stop()
	for j.Err() == nil {
		select {
		case <-ctx.Done():
			return
		case <-checkpoints.C:
			j.tolerate(j.checkpoint())
		case <-cleanups.C:
			j.tolerate(j.cleanUp(ctx))
			j.spares.trimToDemand(j.filesToGrow())
		case <-j.due:
			// Batches keep raising the signal until the checkpoint they asked for is done.
			j.writeMu.Lock()
			j.mu.Lock()
			j.pages = j.index.pages()
			j.mu.Unlock()
			due := j.checkpointIsDue() || j.cleanUpIsDue()
			j.writeMu.Unlock()
			if due || j.spares.full() {
				j.tolerate(j.cleanUp(ctx))
			}
		}
	}
}

// tolerate deals with the result of upkeep. A full disk may pass, and damage or
// a read error in an old file harms only what it holds; anything else ends the term.
func (j *journal) tolerate(err error) {
	switch {
	case err == nil || errors.Is(err, context.Canceled) || j.Err() != nil:
	case disk.IsFull(err) || errors.Is(err, store.ErrFull):
		j.spares.sacrifice()
	case isLocal(err):
		if last := j.complained.Load(); last == nil || time.Since(*last) >= j.config.CleanupInterval {
			j.complained.Store(new(time.Now()))
			j.config.Logger.Error("cannot reclaim the journal's space", "error", err)
		}
	default:
		j.config.Logger.Error("the journal has stopped", "error", j.Fail(err))
	}
}

// checkpoint brings the B-tree up to the end of the log.
func (j *journal) checkpoint() error {
	j.checkpointMu.Lock()
	defer j.checkpointMu.Unlock()
	return j.checkpointLocked()
}

// makeRoomInIndex waits for any checkpoint under way, and makes one only if that was not enough.
func (j *journal) makeRoomInIndex() error {
	j.checkpointMu.Lock()
	defer j.checkpointMu.Unlock()
	j.mu.Lock()
	pages := j.index.pages()
	j.mu.Unlock()
	if pages < j.config.IndexCacheSize {
		return nil
	}
	return j.checkpointLocked()
}

func (j *journal) checkpointLocked() error {
	// Only holders of checkpointMu change frozen. One is left if the disk was full.
	if left := j.index.frozen; left != nil {
		if err := j.writeCheckpoint(left); err != nil {
			return err
		}
	}
	changes, err := j.freeze()
	if changes == nil {
		return err
	}
	return j.writeCheckpoint(changes)
}

// freeze returns the changes since the last checkpoint, if there are any. It
// first logs an empty batch, whose header vouches for all before it and tells a
// rebuild which files may be gone.
func (j *journal) freeze() (*layer, error) {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if err := j.sync(); err != nil {
		return nil, err
	}
	j.mu.Lock()
	floor, changed := j.index.floor(), len(j.index.changedLists) > 0
	j.mu.Unlock()
	if j.head.end == j.checkpointed.Load() && floor == j.reclaimable.Load() && !changed {
		return nil, nil
	}
	j.floor = floor
	if err := j.append(nil, false); err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.index.freeze(j.head.end, floor), nil
}

func (j *journal) writeCheckpoint(changes *layer) error {
	size, err := j.index.tree.write(changes)
	if err != nil && !errors.Is(err, errIndex) && j.spares.checkSpace() < treeGrowth {
		// bbolt gives only the text of a failure to grow its file.
		err = fmt.Errorf("%w: %w", store.ErrFull, err)
	}
	if err != nil {
		return fmt.Errorf("checkpoint %s: %w", j.config.indexPath(), err)
	}
	j.mu.Lock()
	defer j.unlockIndex()
	j.index.thaw()
	j.treeSize.Store(size)
	j.checkpointed.Store(changes.state.position)
	j.reclaimable.Store(changes.state.floor)
	return nil
}
