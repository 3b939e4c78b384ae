//go:build unix

package transport

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// maxDirect bounds one system call, during which the goroutine cannot be preempted.
const maxDirect = 256 << 10

// Direct reads and writes a plain TCP socket as its own methods do, deadlines
// included, at less cost. One read and one write may be under way at a time.
type Direct struct {
	conn    *net.TCPConn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is the state of a read or a write. Its step is made once, because a
// closure for each call would be allocated.
type transfer struct {
	step  func(fd uintptr) (finished bool)
	data  []byte
	done  int
	err   error
	waits bool
}

// NewDirect returns nil for any other kind of connection.
func NewDirect(conn net.Conn) *Direct {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	d := &Direct{conn: tcp, raw: raw}
	d.in.step, d.out.step = d.in.read, d.out.write
	return d
}

func (t *transfer) read(fd uintptr) bool {
	for {
		t.done, t.err = readSocket(fd, t.data[:min(len(t.data), maxDirect)])
		if !errors.Is(t.err, syscall.EINTR) {
			return !errors.Is(t.err, syscall.EAGAIN)
		}
	}
}

func (t *transfer) write(fd uintptr) bool {
	for t.done < len(t.data) {
		n, err := writeSocket(fd, t.data[t.done:min(len(t.data), t.done+maxDirect)])
		switch {
		case err == nil:
			t.done += n
		case errors.Is(err, syscall.EAGAIN):
			return !t.waits
		case !errors.Is(err, syscall.EINTR):
			t.err = err
			return true
		}
	}
	return true
}

// Read is the connection's.
func (d *Direct) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	t := &d.in
	t.data, t.done, t.err = p, 0, nil
	err := d.raw.Read(t.step)
	t.data = nil
	if err != nil || t.err != nil {
		return 0, d.failure("read", err, t.err)
	}
	if t.done == 0 {
		return 0, io.EOF
	}
	return t.done, nil
}

// Write is the connection's.
func (d *Direct) Write(p []byte) (int, error) { return d.write(p, true) }

// TryWrite writes only what the socket takes without waiting. That lets the
// goroutine that has a frame send it, which is quicker than waking another. It
// reports no error: a Write of the rest will fail too.
func (d *Direct) TryWrite(p []byte) int {
	n, _ := d.write(p, false)
	return n
}

func (d *Direct) write(p []byte, waits bool) (int, error) {
	t := &d.out
	t.data, t.done, t.err, t.waits = p, 0, nil, waits
	err := d.raw.Write(t.step)
	t.data = nil
	if err != nil || t.err != nil {
		return t.done, d.failure("write", err, t.err)
	}
	return t.done, nil
}

// failure words an error, of waiting or else of the system call, as package net does.
func (d *Direct) failure(op string, waiting, system error) error {
	cause := os.NewSyscallError(op, system)
	if waiting != nil {
		cause = errors.Unwrap(waiting)
	}
	return &net.OpError{Op: op, Net: "tcp", Source: d.conn.LocalAddr(), Addr: d.conn.RemoteAddr(), Err: cause}
}
