package journal

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/dirlock"
	"github.com/petrel/petrel/broker/store/internal/term"
)

// journal is one term. Its locks are taken in the order in which they are declared.
type journal struct {
	*term.Term
	view
	engine *Engine
	config Config
	lock   *dirlock.Lock

	// cleanUpMu allows one step of a clean-up at a time. It comes before the other locks.
	cleanUpMu sync.Mutex
	// checkpointMu allows one checkpoint at a time.
	checkpointMu sync.Mutex
	// checkpointed and reclaimable are the last checkpoint's position and floor.
	checkpointed, reclaimable atomic.Int64
	// cleaned is where the log ended when the last clean-up began. A term starts
	// it at the oldest file, since earlier terms may have been too short for one.
	cleaned atomic.Int64
	// complained is when a file that cannot be reclaimed was last logged.
	complained atomic.Pointer[time.Time]
	// snapshots counts the exports under way, which need the old files.
	snapshots atomic.Int32

	// writeMu is held to append to the log.
	writeMu sync.Mutex
	writer

	// filesMu is shared while records are read, and held to close a file.
	filesMu sync.RWMutex

	// mu guards the index and its files, and is never held across a write. Only
	// the holder of writeMu changes lists, values and the newest file.
	mu    sync.Mutex
	index *index

	spares spares
	// These answer Usage without a lock. prewritten is what the newest file has yet to use.
	live, logSize, treeSize, prewritten atomic.Int64
	// These answer Memory without a lock.
	indexMemory, bufferMemory atomic.Int64

	stop       context.CancelFunc
	background sync.WaitGroup
	// These wake the background goroutines.
	unsynced, due, dropped signal
}

// signal is a wake-up that does not queue.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newJournal(e *Engine, lock *dirlock.Lock) *journal {
	j := &journal{
		Term: term.New(), engine: e, config: e.config, lock: lock,
		spares: spares{dir: e.dir, lock: lock, config: e.config, wanted: make(signal, 1)},
		stop:   func() {}, unsynced: make(signal, 1), due: make(signal, 1), dropped: make(signal, 1),
	}
	j.view = view{files: &j.filesMu, withIndex: j.locked}
	return j
}

func (j *journal) Submit(batch *store.Batch, done func(error)) { done(j.submit(batch)) }

func (j *journal) submit(batch *store.Batch) error {
	j.writeMu.Lock()
	err := j.Usable()
	if err == nil {
		err = j.commit(batch.Ops, batch.Lazy)
	}
	overCache := j.pages >= j.config.IndexCacheSize
	cramped := j.cramped
	j.cramped = false
	j.writeMu.Unlock()
	if err == nil && cramped {
		j.spareTheReserve()
	}
	if err == nil && overCache && !j.spares.starved.Load() {
		// The batch is safe whatever becomes of the checkpoint.
		j.tolerate(j.makeRoomInIndex())
	}
	return err
}

// locked calls read with the index, and ends the term if that proves damaged.
func (j *journal) locked(read func(*index)) error {
	j.mu.Lock()
	defer j.unlockIndex()
	if err := j.Usable(); err != nil {
		return err
	}
	read(j.index)
	if j.index.err != nil {
		return j.Fail(j.index.err)
	}
	return nil
}

func (j *journal) Usage() store.Usage {
	// A batch goes whole into the newest file, or else into a new one.
	room, forAcks := max(j.prewritten.Load(), j.spares.free.Load()+j.spares.size.Load()), j.config.Reserve/8
	return store.Usage{
		Live: j.live.Load(),
		Disk: j.logSize.Load() + j.treeSize.Load() + j.spares.size.Load(),
		Full: j.spares.full(),
		Room: max(room-forAcks, 1),
	}
}

func (j *journal) Close() (err error) {
	if !j.End() {
		return nil
	}
	j.stop()
	j.background.Wait()
	if j.Err() == nil && !j.config.Volatile {
		j.tolerate(j.checkpoint())
		err = j.trimNewest()
	}
	j.cleanUpMu.Lock()
	defer j.cleanUpMu.Unlock()
	j.checkpointMu.Lock()
	defer j.checkpointMu.Unlock()
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.filesMu.Lock()
	defer j.filesMu.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	defer j.lock.Release()
	err = errors.Join(err, j.closeFiles())
	switch {
	case j.lock.Check() != nil: // the files may be another broker's by now
	case j.config.Volatile:
		err = errors.Join(err, j.engine.wipe())
	case errors.Is(j.Err(), errIndex):
		err = errors.Join(err, os.Remove(j.config.indexPath()))
	}
	return err
}

func (j *journal) closeFiles() error {
	if j.index == nil {
		return nil
	}
	err := j.index.files.close()
	if j.index.tree.db != nil {
		err = errors.Join(err, j.index.tree.db.Close())
	}
	return err
}
