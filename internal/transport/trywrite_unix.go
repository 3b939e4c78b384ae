//go:build unix

package transport

import (
	"net"
	"syscall"
)

// TryWriter writes to a plain TCP socket only what it takes without waiting.
// That lets the goroutine that has a frame send it, which is quicker than waking
// another. Its calls must not overlap each other or the socket's other writes.
type TryWriter struct {
	socket syscall.RawConn
	// attempt is made once, because a closure for each write would be allocated.
	attempt func(fd uintptr) bool
	data    []byte
	taken   int
}

// NewTryWriter returns nil for any other kind of connection.
func NewTryWriter(conn net.Conn) *TryWriter {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	socket, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	w := &TryWriter{socket: socket}
	w.attempt = func(fd uintptr) bool {
		n, _ := syscall.Write(int(fd), w.data)
		w.taken = max(n, 0)
		return true
	}
	return w
}

// Write returns how many bytes the socket took. It reports no error: an
// ordinary write of the rest will meet the same.
func (w *TryWriter) Write(data []byte) int {
	w.data, w.taken = data, 0
	_ = w.socket.Write(w.attempt)
	w.data = nil
	return w.taken
}
