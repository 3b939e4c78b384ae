package main

import (
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// roomUnderRlimits returns what "ulimit -d" and "ulimit -v" leave. They count
// mappings and not pages in use, so Go's reservations at the start are taken off,
// and so is a quarter of the rest for the gaps in its heap.
func roomUnderRlimits() uint64 {
	var mapped procfs.ProcStatus
	if self, err := procfs.Self(); err == nil {
		mapped, _ = self.NewStatus() // without /proc, nothing is taken off
	}
	room := uint64(unlimited)
	for resource, taken := range map[int]uint64{unix.RLIMIT_DATA: mapped.VmData, unix.RLIMIT_AS: mapped.VmSize} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil && limit.Cur < unlimited {
			room = min(room, (limit.Cur-min(taken, limit.Cur))/4*3)
		}
	}
	return room
}
