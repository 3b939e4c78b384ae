//go:build unix

package auth

import (
	"os"
	"syscall"
)

// keepOwner lets a broker go on reading a file that root has edited.
func keepOwner(file *os.File, old os.FileInfo) error {
	owner := old.Sys().(*syscall.Stat_t)
	return file.Chown(int(owner.Uid), int(owner.Gid))
}
