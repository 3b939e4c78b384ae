package peer

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Heap returns the resident bytes that no file backs.
func (p *Process) Heap() int64 { return p.figure("status", "RssAnon") << 10 }

// PeakMemory returns the most bytes that the latest run has had resident.
func (p *Process) PeakMemory() int64 { return p.figure("status", "VmHWM") << 10 }

// BytesWritten returns how much the latest run has sent to the disk.
func (p *Process) BytesWritten() int64 { return p.figure("io", "write_bytes") }

func (p *Process) figure(file, name string) int64 {
	p.t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID(), file))
	require.NoError(p.t, err, "the process has ended")
	match := regexp.MustCompile(`(?m)^` + name + `:\s+(\d+)`).FindSubmatch(text)
	require.NotNil(p.t, match, "%s has no %s", file, name)
	n, err := strconv.ParseInt(string(match[1]), 10, 64)
	require.NoError(p.t, err)
	return n
}

// Descriptors returns how many files and sockets the process has open.
func (p *Process) Descriptors() int64 {
	p.t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	require.NoError(p.t, err)
	return int64(len(open))
}

// CapMemory makes the latest run die if it ever maps more writable memory than this.
func (p *Process) CapMemory(bytes uint64) {
	p.t.Helper()
	require.NoError(p.t, unix.Prlimit(p.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: bytes, Max: bytes}, nil))
}

// Quit ends a Go process with SIGQUIT, and returns how many goroutines it had.
func (p *Process) Quit() int {
	p.t.Helper()
	before := len(p.Output())
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGQUIT))
	select {
	case <-p.exited:
	case <-time.After(stopTimeout):
		p.t.Fatalf("%s ignored SIGQUIT", p.command[0])
	}
	goroutines := strings.Count(p.Output()[before:], "\ngoroutine ")
	require.NoError(p.t, os.Truncate(p.logPath, int64(before))) // the dump would bury the log
	return goroutines
}
