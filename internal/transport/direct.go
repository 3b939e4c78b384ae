package transport

import (
	"io"
	"net"
)

// Or returns d, or conn if d is nil.
func (d *Direct) Or(conn net.Conn) io.ReadWriter {
	if d == nil {
		return conn
	}
	return d
}
