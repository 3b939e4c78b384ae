package main

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pollMillis is how long a wait for the reader goes without looking at its context.
const pollMillis = 50

// spinTime is enough for a reader that keeps up, which then need not wake this process for each message.
const spinTime = 50 * time.Microsecond

// pipe is the writing end of a pipe, which shows what its reader has taken.
type pipe struct {
	fd int
	// size is its capacity as it was found.
	size int
}

func watchPipe(file *os.File) (*pipe, error) {
	fd := int(file.Fd())
	size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	return &pipe{fd, size}, err
}

// resize fails while the pipe holds more than the new size, and only speed depends on it.
func (p *pipe) resize(size int) { _, _ = unix.FcntlInt(uintptr(p.fd), unix.F_SETPIPE_SZ, size) }

func (p *pipe) restore() { p.resize(p.size) }

// awaitTaken returns nil once the reader has taken all that was written.
func (p *pipe) awaitTaken(ctx context.Context) error {
	began := time.Now()
	for events := int16(0); ; {
		// A reader may take the rest and leave, which ends ctx, so the pipe is looked at last.
		ended := ctx.Err()
		unread, err := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
		switch {
		case err != nil || unread == 0:
			return err
		case time.Since(began) < spinTime:
			_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // the reader may be waiting for this processor
			continue
		case events&unix.POLLERR != 0:
			return errReaderLeft
		case ended != nil:
			return ended
		case events&unix.POLLOUT != 0:
			// A pipe of one page is writable only when it is empty, which poll can wait for.
			p.resize(os.Getpagesize())
			time.Sleep(50 * time.Microsecond)
		}
		events, err = p.poll(unix.POLLOUT)
		if err != nil {
			return err
		}
	}
}

// awaitClosed reports whether the pipe lost its reader before ctx ended.
func (p *pipe) awaitClosed(ctx context.Context) bool {
	for ctx.Err() == nil {
		if events, err := p.poll(0); err != nil || events != 0 {
			return err == nil
		}
	}
	return false
}

func (p *pipe) poll(wanted int16) (events int16, err error) {
	fds := []unix.PollFd{{Fd: int32(p.fd), Events: wanted}}
	if _, err := unix.Poll(fds, pollMillis); err != nil && !errors.Is(err, unix.EINTR) {
		return 0, err
	}
	return fds[0].Revents, nil
}
