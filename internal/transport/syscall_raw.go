//go:build linux && !race

package transport

import (
	"syscall"
	"unsafe"
)

// Go's sockets never block in the kernel, so the scheduler need not hear of
// these calls. If it does, it wakes its monitor thread for them and hands the
// processor to another thread during a long one, and both cost context switches.

func readSocket(fd uintptr, p []byte) (int, error) { return rawTransfer(syscall.SYS_READ, fd, p) }

func writeSocket(fd uintptr, p []byte) (int, error) { return rawTransfer(syscall.SYS_WRITE, fd, p) }

func rawTransfer(call, fd uintptr, p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
