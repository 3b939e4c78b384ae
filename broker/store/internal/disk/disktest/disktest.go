// Package disktest is a directory in memory that knows what has been synced,
// and can show what a power cut would leave of it.
package disktest

import (
	"bytes"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"

	"github.com/petrel/petrel/broker/store/internal/disk"
)

// sector is the unit that reaches the disk whole or not at all. Real ones are
// larger; a small one tears small test records too.
const sector = 64

// Op names a kind of step.
type Op string

// The steps that Dir.Before sees.
const (
	Read     Op = "read"
	Write    Op = "write"
	Truncate Op = "truncate"
	Sync     Op = "sync"
	Create   Op = "create"
	Rename   Op = "rename"
	Remove   Op = "remove"
	SyncDir  Op = "syncdir"
)

// Skip, as the result of Dir.Before, makes a sync report success and do nothing.
var Skip = fs.SkipAll

// Dir implements disk.Dir.
type Dir struct {
	// Before, if set, is called before each step and fails it by returning an
	// error. The name is the one that the file was opened by.
	Before func(op Op, name string) error

	mu       sync.Mutex
	files    map[string]*inode
	synced   map[string]*inode
	pending  []link
	capacity int64
	written  int64
}

// link is an unsynced change to the directory: a creation, removal or renaming.
type link struct {
	from, to string
	file     *inode
}

func (l link) apply(files map[string]*inode) {
	delete(files, l.from)
	if l.to != "" {
		files[l.to] = l.file
	}
}

type inode struct {
	data, synced []byte
	pending      []change
}

// change is an unsynced write of one sector or, without data, a truncation.
type change struct {
	offset int
	data   []byte
}

func (c change) apply(data []byte) []byte {
	if end := c.offset + len(c.data); end > len(data) {
		data = append(data, make([]byte, end-len(data))...)
	}
	if c.data == nil {
		return data[:c.offset]
	}
	copy(data[c.offset:], c.data)
	return data
}

// New returns an empty directory on a disk without a limit.
func New() *Dir {
	return &Dir{files: map[string]*inode{}, synced: map[string]*inode{}, capacity: math.MaxInt64}
}

// PowerCut returns what is on the disk if the power fails now. Each unsynced
// sector and directory change has reached it with the given probability.
func (d *Dir) PowerCut(random *rand.Rand, probability float64) *Dir {
	d.mu.Lock()
	defer d.mu.Unlock()
	names := maps.Clone(d.synced)
	for _, l := range d.pending {
		if random.Float64() < probability {
			l.apply(names)
		}
	}
	after := New()
	for _, name := range slices.Sorted(maps.Keys(names)) {
		data := bytes.Clone(names[name].synced)
		for _, c := range names[name].pending {
			if random.Float64() < probability {
				data = c.apply(data)
			}
		}
		after.files[name] = &inode{data: data, synced: bytes.Clone(data)}
	}
	after.synced = maps.Clone(after.files)
	return after
}

// SetFree changes the size of the disk so that so many bytes are left.
func (d *Dir) SetFree(free int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = d.used() + free
}

// Written returns the bytes written so far.
func (d *Dir) Written() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.written
}

func (d *Dir) used() (total int64) {
	for _, file := range d.files {
		total += int64(len(file.data))
	}
	return total
}

func (d *Dir) step(op Op, name string, do func() error) error {
	if d.Before != nil {
		if err := d.Before(op, name); err == Skip { //nolint:errorlint // a signal, never wrapped
			return nil
		} else if err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return do()
}

func (d *Dir) relink(op Op, l link) error {
	return d.step(op, l.from, func() error {
		if l.file == nil {
			l.file = d.files[l.from]
			if l.file == nil {
				return fs.ErrNotExist
			}
		}
		l.apply(d.files)
		d.pending = append(d.pending, l)
		return nil
	})
}

// Names implements disk.Dir.
func (d *Dir) Names() ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.files)), nil
}

// Open implements disk.Dir.
func (d *Dir) Open(name string) (disk.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.files[name] == nil {
		return nil, fs.ErrNotExist
	}
	return &file{d, name, d.files[name]}, nil
}

// Create implements disk.Dir.
func (d *Dir) Create(name string) (disk.File, error) {
	if err := d.relink(Create, link{name, name, &inode{}}); err != nil {
		return nil, err
	}
	return d.Open(name)
}

// Rename implements disk.Dir.
func (d *Dir) Rename(from, to string) error { return d.relink(Rename, link{from: from, to: to}) }

// Remove implements disk.Dir.
func (d *Dir) Remove(name string) error { return d.relink(Remove, link{from: name}) }

// Sync implements disk.Dir.
func (d *Dir) Sync() error {
	return d.step(SyncDir, "", func() error {
		d.synced, d.pending = maps.Clone(d.files), nil
		return nil
	})
}

// Free implements disk.Dir.
func (d *Dir) Free() (int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.capacity - d.used(), nil
}

type file struct {
	dir  *Dir
	name string
	*inode
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.dir.step(Read, f.name, func() error {
		n, err = bytes.NewReader(f.data).ReadAt(p, offset)
		return err
	})
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.dir.step(Write, f.name, func() error {
		room := f.dir.capacity - f.dir.used()
		for n < len(p) {
			at := int(offset) + n
			part := p[n:min(len(p), n+sector-at%sector)]
			room -= int64(max(0, at+len(part)-len(f.data)))
			if room < 0 {
				return syscall.ENOSPC
			}
			f.change(change{at, bytes.Clone(part)})
			n += len(part)
			f.dir.written += int64(len(part))
		}
		return nil
	})
	return n, err
}

func (f *file) change(c change) {
	f.data = c.apply(f.data)
	f.pending = append(f.pending, c)
}

func (f *file) Truncate(size int64) error {
	return f.dir.step(Truncate, f.name, func() error {
		f.change(change{offset: int(size)})
		return nil
	})
}

// Sync, when it fails, forgets what was pending as Linux does: the data can
// still be read, but no later sync will write it.
func (f *file) Sync() error {
	err := f.dir.step(Sync, f.name, func() error {
		for _, c := range f.pending {
			f.synced = c.apply(f.synced)
		}
		f.pending = nil
		return nil
	})
	if err != nil {
		f.dir.mu.Lock()
		defer f.dir.mu.Unlock()
		f.pending = nil
	}
	return err
}

func (f *file) Size() (int64, error) {
	f.dir.mu.Lock()
	defer f.dir.mu.Unlock()
	return int64(len(f.data)), nil
}

func (f *file) Close() error { return nil }
