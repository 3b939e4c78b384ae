package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/petrel/petrel/broker/store"
)

// snapshotCache is a snapshot's IndexCacheSize. An export reads each block about twice.
const snapshotCache = 256

var errSnapshotGaveWay = errors.New("the journal's disk is full, so it had to reclaim files that the export needed")

// ReadSnapshot implements store.Snapshotter with a copy of the B-tree. To read
// the tree itself for so long would stop checkpoints from growing it.
func (j *journal) ReadSnapshot(read func(store.Snapshot) error) error {
	j.snapshots.Add(1)
	defer j.due.raise()
	defer j.snapshots.Add(-1)
	path, files, err := j.copyTree()
	if err != nil {
		return fmt.Errorf("journal: copy the index: %w", err)
	}
	defer os.Remove(path)
	t, err := openTree(path, bolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer t.db.Close()
	x := newIndex(files, t, snapshotCache)
	state, err := t.load(x)
	if err != nil {
		return err
	}
	return read(view{files: &j.filesMu, withIndex: func(read func(*index)) error {
		var oldest int64
		if err := j.locked(func(now *index) { oldest = now.files[0].base }); err != nil {
			return err
		}
		if oldest > state.floor {
			return errSnapshotGaveWay
		}
		read(x)
		return x.err
	}})
}

// filesArePinned reports whether an export keeps the old files. It gives way to a full disk.
func (j *journal) filesArePinned() bool { return j.snapshots.Load() > 0 && !j.spares.full() }

// copyTree checkpoints, and returns a copy of the tree and the files that it refers to.
func (j *journal) copyTree() (path string, files segments, err error) {
	j.checkpointMu.Lock()
	defer j.checkpointMu.Unlock()
	if err := j.Usable(); err != nil {
		return "", nil, err
	}
	if err := j.checkpointLocked(); err != nil {
		j.tolerate(err)
		return "", nil, err
	}
	if err := j.locked(func(x *index) { files = x.files }); err != nil {
		return "", nil, err
	}
	file, err := os.CreateTemp(j.config.Dir, j.config.snapshotPattern())
	if err != nil {
		return "", nil, err
	}
	err = j.index.tree.view(func(tx *bolt.Tx) error {
		_, err := tx.WriteTo(file)
		return err
	})
	if err := errors.Join(err, file.Close()); err != nil {
		return "", nil, errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), files, nil
}

// removeSnapshots removes the copies that a crash has left.
func (e *Engine) removeSnapshots() error {
	names, err := e.dir.Names()
	for _, name := range names {
		if matches, _ := filepath.Match(e.config.snapshotPattern(), name); matches {
			err = errors.Join(err, e.dir.Remove(name))
		}
	}
	return err
}
