// Package filestamp tells when files have changed, without reading them.
package filestamp

import (
	"os"
	"slices"
)

// Stamps are the states of some files at one time.
type Stamps []stamp

// stamp has no info if its file is missing.
type stamp struct {
	path string
	info os.FileInfo
}

// Of returns the files' states. Take them before reading, so that no change goes unnoticed.
func Of(paths ...string) (stamps Stamps) {
	for _, path := range paths {
		info, _ := os.Stat(path) // reading the file reports what is wrong
		stamps = append(stamps, stamp{path, info})
	}
	return stamps
}

// Now returns the present states of the same files.
func (s Stamps) Now() (now Stamps) {
	for _, old := range s {
		now = append(now, Of(old.path)...)
	}
	return now
}

// Equal reports whether no file was written, replaced, created or removed between the two.
func (s Stamps) Equal(other Stamps) bool {
	return slices.EqualFunc(s, other, func(a, b stamp) bool {
		if a.info == nil || b.info == nil {
			return a.info == b.info
		}
		return os.SameFile(a.info, b.info) && a.info.Size() == b.info.Size() && a.info.ModTime().Equal(b.info.ModTime())
	})
}
