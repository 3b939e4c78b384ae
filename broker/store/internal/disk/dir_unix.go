//go:build unix

package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

var noSpaceErrors = []error{unix.ENOSPC, unix.EDQUOT}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func free(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(stat.Bavail * blockSize(&stat)), nil
}
