// Package disk is the little that a log needs of a file system, so that tests
// can put one in its place that loses power, fills up or fails.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Dir is one directory. Creating, renaming and removing are durable only after Sync.
type Dir interface {
	// Names lists the directory.
	Names() ([]string, error)
	Open(name string) (File, error)
	// Create makes an empty file, in place of any of that name.
	Create(name string) (File, error)
	// Rename moves a file that is not open. The new name may be an absolute path
	// elsewhere on the file system.
	Rename(from, to string) error
	Remove(name string) error
	Sync() error
	// Free returns the bytes that can still be written.
	Free() (int64, error)
}

// File is an open file. Writes and truncation are durable only after Sync.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	Sync() error
}

// IsFull reports whether an error means that the disk or the quota is used up.
func IsFull(err error) bool {
	return slices.ContainsFunc(noSpaceErrors, func(full error) bool { return errors.Is(err, full) })
}

// MakeDir durably creates a directory and its parents, for its owner alone.
func MakeDir(path string) error {
	path = filepath.Clean(path)
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := MakeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return syncDir(parent)
}

// OS is a directory of the operating system.
type OS struct {
	Path string
	// NoSync skips every sync, for data that need not outlive the process.
	NoSync bool
}

func (d OS) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(d.Path, name)
}

// Names implements Dir.
func (d OS) Names() ([]string, error) {
	dir, err := os.Open(d.Path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}

// Open implements Dir.
func (d OS) Open(name string) (File, error) { return d.open(name, 0) }

// Create implements Dir.
func (d OS) Create(name string) (File, error) { return d.open(name, os.O_CREATE|os.O_TRUNC) }

func (d OS) open(name string, flags int) (File, error) {
	file, err := os.OpenFile(d.path(name), os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{file, d.NoSync}, nil
}

// Rename implements Dir.
func (d OS) Rename(from, to string) error { return os.Rename(d.path(from), d.path(to)) }

// Remove implements Dir.
func (d OS) Remove(name string) error { return os.Remove(d.path(name)) }

// Sync implements Dir.
func (d OS) Sync() error {
	if d.NoSync {
		return nil
	}
	return syncDir(d.Path)
}

// Free implements Dir.
func (d OS) Free() (int64, error) { return free(d.Path) }

type osFile struct {
	*os.File
	noSync bool
}

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) Sync() error {
	if f.noSync {
		return nil
	}
	return syncData(f.File)
}
