//go:build unix

package kahadb

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// share takes a read lock, which excludes the write lock that Java takes. A file
// system that has no locks cannot tell, and passes.
func share(f *os.File) (held bool) {
	err := unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK})
	return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES)
}
