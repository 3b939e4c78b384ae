package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, so that a write into space that is
// already allocated does not wait for the file system's own journal.
func syncData(file *os.File) error {
	for {
		err := unix.Fdatasync(int(file.Fd()))
		if err == nil {
			return nil
		}
		if err != unix.EINTR {
			return &os.PathError{Op: "fdatasync", Path: file.Name(), Err: err}
		}
	}
}
