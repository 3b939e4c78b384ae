package disk

import "golang.org/x/sys/unix"

// blockSize is the unit of the block counts. Linux's Bsize is only the best size
// for a transfer, which FUSE and virtiofs may set far higher.
func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }
