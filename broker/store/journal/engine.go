package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/dirlock"
	"github.com/petrel/petrel/broker/store/internal/disk"
)

// Engine is a journal's directory. It implements store.Engine.
type Engine struct {
	config Config
	dir    disk.Dir
	lock   dirlock.Dir
	// unsyncedIndex spares the B-tree its syncs where the log is not durable either.
	unsyncedIndex bool
}

// New returns the engine for a directory, which it first touches in Acquire.
func New(config Config) *Engine {
	config = config.withDefaults()
	return &Engine{
		config:        config,
		dir:           disk.OS{Path: config.Dir, NoSync: config.Volatile},
		lock:          dirlock.Dir{Path: config.Dir, Standby: config.Standby, Logger: config.Logger},
		unsyncedIndex: config.Volatile,
	}
}

// Acquire locks the directory and recovers the journal. Damage is reported as
// a *Damage, and the log is then left as it is.
func (e *Engine) Acquire(ctx context.Context) (store.Store, error) {
	j, err := e.open(ctx, refuse)
	if err != nil {
		return nil, err
	}
	j.startBackground()
	return j, nil
}

// Status implements store.Engine.
func (e *Engine) Status() store.Status { return e.lock.Status("journal") }

// Close does nothing: a journal keeps nothing open between terms.
func (e *Engine) Close() error { return nil }

func (e *Engine) open(ctx context.Context, onDamage damageHandler) (j *journal, err error) {
	if err := e.config.Validate(); err != nil {
		return nil, err
	}
	if err := disk.MakeDir(e.config.Dir); err != nil {
		return nil, fmt.Errorf("journal: %w", err)
	}
	if err := e.refuseForeign(); err != nil {
		return nil, err
	}
	err = e.lock.Acquire(ctx, func(lock *dirlock.Lock) error {
		j = newJournal(e, lock)
		if err := j.recover(ctx, onDamage); err != nil {
			return errors.Join(err, j.closeFiles())
		}
		return nil
	})
	return j, err
}

// refuseForeign looks for another store's files before anything is written.
func (e *Engine) refuseForeign() error {
	names, err := e.dir.Names()
	if err != nil {
		return fmt.Errorf("journal: %w", err)
	}
	for _, name := range names {
		foreign := name == "db.redo" || name == "db.free" || name == "txStore"
		if _, isLog := (Config{}).logNumber(name); isLog && !foreign {
			foreign, err = e.isKahaDBLog(name)
			if err != nil {
				return fmt.Errorf("journal: %w", err)
			}
		}
		if foreign {
			return fmt.Errorf("%s belongs to ActiveMQ's KahaDB, whose files Petrel does not serve or change: "+
				"use an empty directory, and fill it with `petrel import --activemq %s`", filepath.Join(e.config.Dir, name), e.config.Dir)
		}
	}
	return nil
}

func (e *Engine) isKahaDBLog(name string) (bool, error) {
	file, err := e.dir.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // a running master has just removed it
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	// KahaDB starts a file with a control record: length, type and this text.
	const mark, markOffset = "WRITE BATCH", 5
	var found [len(mark)]byte
	n, _ := file.ReadAt(found[:], markOffset)
	return string(found[:n]) == mark, nil
}

// wipe removes a volatile journal's files.
func (e *Engine) wipe() error {
	names, err := e.dir.Names()
	for _, name := range names {
		if _, isLog := e.config.logNumber(name); isLog || strings.HasPrefix(name, e.config.sparePrefix()) {
			err = errors.Join(err, e.dir.Remove(name))
		}
	}
	return errors.Join(err, os.RemoveAll(e.config.indexPath()))
}
