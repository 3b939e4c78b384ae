//go:build !unix

package transport

import (
	"io"
	"net"
)

// Direct is a cheaper way onto a socket, which only Unix has.
type Direct struct{ io.ReadWriter }

// NewDirect returns nil.
func NewDirect(net.Conn) *Direct { return nil }

// TryWrite takes nothing.
func (*Direct) TryWrite([]byte) int { return 0 }
