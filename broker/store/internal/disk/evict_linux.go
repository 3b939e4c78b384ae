package disk

import "syscall"

// Evict removes a part of a file's shared mapping from the process's resident
// memory. The mapping stays valid, so a failure does no harm.
func Evict(address uintptr, length int64) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, address, uintptr(length), syscall.MADV_DONTNEED)
}
