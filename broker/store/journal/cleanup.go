package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/petrel/petrel/broker/store/internal/disk"
)

const (
	// copyBatch is about the most that is copied forward at once, while sends wait.
	copyBatch = 512 << 10
	// hastyCopyBatch takes its place when sends add waste faster than that removes it.
	hastyCopyBatch = 8 * copyBatch
)

// cleanUp checkpoints, and then removes old files for as long as that pays.
func (j *journal) cleanUp(ctx context.Context) error {
	j.mu.Lock()
	j.cleaned.Store(j.index.files.newest().end)
	j.mu.Unlock()
	return j.cleanUpWhile(ctx, func() bool { return true })
}

// recycle cleans up early if that will give a spare, which costs far less than pre-writing one.
func (j *journal) recycle(ctx context.Context) error {
	needed := func() bool { return j.spares.count() == 0 }
	j.mu.Lock()
	files := j.index.files
	waste := files.newest().end - files[0].base - j.live.Load()
	likely := len(files) > 1 && j.nearlyEmpty(files[0]) && waste > j.config.MaxFileLength/2
	j.mu.Unlock()
	if !likely || !needed() || j.config.ArchiveDataLogs || j.config.Volatile {
		return nil
	}
	return j.cleanUpWhile(ctx, needed)
}

// spareTheReserve cleans up on the writer's time. Moving a backlog, as its expiry
// does, writes it all again, and would use up the reserve before the background
// had freed the old copies.
func (j *journal) spareTheReserve() {
	j.tolerate(j.cleanUpWhile(context.Background(), j.reserveIsDwindling))
}

func (j *journal) reserveIsDwindling() bool {
	return j.spares.checkSpace() < j.config.Reserve-j.config.Reserve/4
}

func (j *journal) cleanUpWhile(ctx context.Context, needed func() bool) error {
	j.mu.Lock()
	lap := j.index.files.newest().number
	j.mu.Unlock()
	step := func() (more bool, err error) {
		j.cleanUpMu.Lock()
		defer j.cleanUpMu.Unlock()
		if err := j.checkpoint(); err != nil {
			return false, err
		}
		if err := j.retireFiles(); err != nil {
			return false, err
		}
		oldest, batch := j.worthCopying()
		if oldest == nil || oldest.number >= lap || !needed() || j.filesArePinned() {
			return false, nil
		}
		return true, j.copyForward(ctx, oldest, batch)
	}
	for {
		if more, err := step(); !more || err != nil {
			return err
		}
	}
}

// worthCopying returns the oldest file if the log holds enough waste to pay for
// copying what is live. An idle backlog is then copied at most once for every
// one and a half times its size in new traffic. On a full disk any gain pays,
// and so does a file that is all but empty: a queue's own description must not
// keep the files that its consumers have finished with.
func (j *journal) worthCopying() (oldest *segment, batch int64) {
	free := j.spares.checkSpace()
	j.mu.Lock()
	defer j.mu.Unlock()
	files, newest := j.index.files, j.index.files.newest()
	var live int64
	for _, s := range files {
		live += s.live
	}
	waste, limit := newest.end-files[0].base-live, allowedWaste(live)+j.config.MaxFileLength
	if j.spares.full() || j.nearlyEmpty(files[0]) {
		limit = j.config.MaxFileLength
	}
	room := free + j.spares.size.Load() + newest.size - (newest.end - newest.base)
	// What a dropped list still holds is about to go, and must not be copied.
	if len(j.index.dropping) > 0 || waste <= limit || files[0].live+files[0].live/4 > room {
		return nil, 0
	}
	if waste <= allowedWaste(live)+live/8+2*upkeepFiles*j.config.MaxFileLength {
		return files[0], copyBatch
	}
	return files[0], hastyCopyBatch
}

func (j *journal) nearlyEmpty(s *segment) bool { return s.live <= j.config.MaxFileLength/64 }

func allowedWaste(live int64) int64 { return live + live/2 }

// filesToGrow is how far a busy log beside a backlog will grow before it is next
// copied. Keeping that many files for reuse saves writing each one twice.
func (j *journal) filesToGrow() int {
	live := j.live.Load()
	return int((live + allowedWaste(live) - j.logSize.Load()) / j.config.MaxFileLength)
}

// retireFiles lets go of the files that the last checkpoint found unneeded:
// oldest first and each durably, because a rebuild that had a message's file but
// not the next, with its acknowledgement, would bring the message back.
func (j *journal) retireFiles() error {
	for {
		j.filesMu.Lock()
		j.mu.Lock()
		files := j.index.files
		unneeded := len(files) > 1 && files[1].base <= j.reclaimable.Load() && !j.filesArePinned()
		if unneeded {
			j.index.files = files[1:]
		}
		j.mu.Unlock()
		j.filesMu.Unlock()
		if !unneeded {
			return nil
		}
		if err := j.retire(files[0]); err != nil {
			return j.Fail(fmt.Errorf("journal: %w", err))
		}
	}
}

func (j *journal) retire(s *segment) error {
	dir := j.engine.dir
	j.logSize.Add(-s.size)
	err := j.lock.Check()
	if err == nil && j.config.ArchiveDataLogs {
		err = s.file.Truncate(s.end - s.base)
	}
	if err := errors.Join(err, s.file.Close()); err != nil {
		return err
	}
	keep := max(busySpares, j.filesToGrow())
	if j.spares.full() {
		keep = 1
		j.spares.trim(keep)
	}
	switch {
	case j.config.ArchiveDataLogs:
		return j.moveOut(s.name(), j.config.ArchiveDir)
	case j.spares.fits(s.size) && j.spares.count() < keep:
		reused := spare{j.spares.newName(), s.size}
		if err := errors.Join(dir.Rename(s.name(), reused.name), dir.Sync()); err != nil {
			return err
		}
		j.spares.add(reused)
		return nil
	default:
		return errors.Join(dir.Remove(s.name()), dir.Sync())
	}
}

// moveOut moves a file to another directory, beside any that has its name.
func (j *journal) moveOut(name, to string) error {
	to, err := filepath.Abs(to)
	if err := errors.Join(err, disk.MakeDir(to)); err != nil {
		return err
	}
	target := filepath.Join(to, name)
	for n := 1; ; n++ {
		if _, err := os.Lstat(target); errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return err
		}
		target = filepath.Join(to, fmt.Sprint(name, ".", n))
	}
	return errors.Join(j.engine.dir.Rename(name, target), disk.OS{Path: to}.Sync(), j.engine.dir.Sync())
}

// checkArchive finds out at the start whether files can be moved to the archive.
func (j *journal) checkArchive() error {
	archive, err := filepath.Abs(j.config.ArchiveDir)
	if err := errors.Join(err, disk.MakeDir(archive)); err != nil {
		return err
	}
	dir, probe := j.engine.dir, j.spares.newName()
	file, err := dir.Create(probe)
	if err != nil {
		return err
	}
	target := filepath.Join(archive, probe)
	if err := errors.Join(file.Close(), dir.Rename(probe, target)); err != nil {
		return errors.Join(fmt.Errorf("journal: the archive must be on the journal's file system: %w", err), dir.Remove(probe))
	}
	return dir.Remove(target)
}
