//go:build unix && (!linux || race)

package transport

import "syscall"

// Only Linux has stable raw system calls, and the race detector must see these
// to know that a write comes before its read.

func readSocket(fd uintptr, p []byte) (int, error) { return syscall.Read(int(fd), p) }

func writeSocket(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }
