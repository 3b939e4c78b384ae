// Package dirlock gives one broker at a time a data directory, through the
// operating system's lock on the file "lock" in it.
package dirlock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/petrel/petrel/broker/store"
)

const retryEvery = 100 * time.Millisecond

// Dir is a directory that brokers take turns with.
type Dir struct {
	Path string
	// Standby makes Acquire wait for a directory that is in use.
	Standby bool
	// Logger hears that a standby is waiting.
	Logger *slog.Logger

	held, waiting atomic.Bool
	free          atomic.Pointer[int64]
}

// Status describes the directory as the location of a store of some kind.
func (d *Dir) Status(kind string) store.Status {
	status := store.Status{Kind: kind, Location: d.Path, Role: store.Standby}
	if d.held.Load() {
		status.Role, status.DiskFree = store.Master, d.free.Load()
	} else if d.waiting.Load() {
		status.Waiting = "another broker holds the lock of " + d.Path
	}
	return status
}

// Acquire locks the directory and calls open, which on success must keep the
// lock until its store closes. Open may itself find the store in use, when a
// master whose lock file was removed still has its other files open.
func (d *Dir) Acquire(ctx context.Context, open func(*Lock) error) error {
	defer d.waiting.Store(false)
	for ctx.Err() == nil {
		lock, err := d.lock()
		if err == nil {
			err = open(lock)
			if err == nil {
				d.held.Store(true)
				return nil
			}
			lock.Release()
		}
		if !errors.Is(err, store.ErrInUse) {
			return err
		}
		if !d.Standby {
			return fmt.Errorf("%s: %w; stop that broker, choose another directory, or start this one as a standby", d.Path, store.ErrInUse)
		}
		if !d.waiting.Swap(true) {
			d.Logger.Info("waiting to become master", "dir", d.Path, "reason", store.ErrInUse)
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryEvery):
		}
	}
	return ctx.Err()
}

func (d *Dir) lock() (*Lock, error) {
	file := flock.New(filepath.Join(d.Path, "lock"))
	locked, err := file.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", d.Path, err)
	}
	if !locked {
		return nil, store.ErrInUse
	}
	identity, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Lock{dir: d, file: file, identity: identity}, nil
}

// Lock is a held directory.
type Lock struct {
	dir      *Dir
	file     *flock.Flock
	identity os.FileInfo
}

// Check returns store.ErrLockLost if the lock file was removed or replaced,
// which would let another broker lock the directory.
func (l *Lock) Check() error {
	now, err := os.Stat(l.file.Path())
	if err != nil {
		return fmt.Errorf("%w: %w", store.ErrLockLost, err)
	}
	if !os.SameFile(now, l.identity) {
		return fmt.Errorf("%w: %s was replaced", store.ErrLockLost, l.file.Path())
	}
	return nil
}

// NoteFree has the directory's Status show the free space of its disk.
func (l *Lock) NoteFree(bytes int64) { l.dir.free.Store(&bytes) }

// Release gives the directory up.
func (l *Lock) Release() {
	l.dir.held.Store(false)
	l.file.Close()
}
