// Package kahadb reads ActiveMQ's KahaDB and scheduler stores, and never writes to them.
//
// It recovers as ActiveMQ does: it reads the index, and replays the journal from the
// index's last checkpoint. The journal alone would not do, since a clean-up drops the
// records that removed a destination, and those that counted a job's repeats.
package kahadb

import (
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
)

// Folder is the directory of one store.
type Folder struct {
	FS fs.FS
	// Path names it in errors.
	Path string
}

// DamageError says where a store cannot be read.
type DamageError struct {
	File   string
	Offset int64
	Reason string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged at offset %d: %s", e.File, e.Offset, e.Reason)
}

// file is an open file of a store.
type file struct {
	io.ReaderAt
	io.Closer
	path string
	size int64
}

func (f Folder) pathOf(name string) string { return filepath.Join(f.Path, name) }

func (f Folder) open(name string) (*file, error) {
	opened, err := f.FS.Open(name)
	if err != nil {
		return nil, fmt.Errorf("in %s: %w", f.Path, err)
	}
	info, err := opened.Stat()
	at, seekable := opened.(io.ReaderAt)
	if err != nil || !seekable || !info.Mode().IsRegular() {
		opened.Close()
		return nil, fmt.Errorf("%s cannot be read as a file", f.pathOf(name))
	}
	return &file{at, opened, f.pathOf(name), info.Size()}, nil
}

func (f *file) damage(offset int64, format string, args ...any) error {
	return &DamageError{f.path, offset, fmt.Sprintf(format, args...)}
}

// fill reads all of b.
func (f *file) fill(b []byte, offset int64) error {
	if offset < 0 || offset > f.size-int64(len(b)) {
		return f.damage(offset, "the file ends at %d", f.size)
	}
	if n, err := f.ReadAt(b, offset); n < len(b) {
		return f.damage(offset, "%v", err)
	}
	return nil
}

// window spares a system call for each of many small reads that lie close together.
type window struct {
	*file
	start int64
	bytes []byte
}

const windowSize = 64 << 10

// read returns n bytes, or fewer at the file's end. They are good until the next call.
func (w *window) read(offset, n int64) ([]byte, error) {
	n = min(n, w.size-offset)
	if n <= 0 {
		return nil, nil
	}
	if offset < w.start || offset+n > w.start+int64(len(w.bytes)) {
		size := min(max(n, windowSize), w.size-offset)
		if int64(cap(w.bytes)) < size {
			w.bytes = make([]byte, size)
		}
		w.start, w.bytes = offset, w.bytes[:size]
		if err := w.fill(w.bytes, offset); err != nil {
			w.bytes = nil
			return nil, err
		}
	}
	return w.bytes[offset-w.start:][:n], nil
}
